# SPDX-License-Identifier: BSD-3-Clause
"""The daemon's parent: signals and the exit status pass through it, and privileges do not."""

import json
import os
import re
import shutil
import signal
import socket
import struct
from pathlib import Path

import pytest

from lab import Daemon, wait_until
from lab.namespace import run
from lab.process import children
from lab.sandbox import PROGRAM, Sandbox, refusal
from lab.target import Target
from lab.upgrade import script
from lab.waiting import PATIENCE


def status_lines(pid, pattern):
    return re.findall(rf"^(?:{pattern}):.*", Path(f"/proc/{pid}/status").read_text(), re.MULTILINE)


@pytest.mark.parametrize("victim", ["parent", "daemon"])
@pytest.mark.parametrize("name", ["SIGTERM", "SIGHUP", "SIGKILL", "SIGABRT"])
def test_a_signal_to_either_ends_both_after_an_upgrade(lab, victim, name):
    namespace, directory, number = lab.namespace(), lab.directory(), signal.Signals[name]
    daemons = []
    for _ in range(2):
        daemon = Daemon(namespace, lab.bin_dir / "nvmfxd", ["--ns", "ram:1M"], directory)
        lab.callback(daemon.kill)
        daemon.wait_ready()  # the second time, at once after the parent's end
        daemons.append(pid := daemon.upgrade()["pid"])
        namespace.run("prlimit", "--core=0", f"--pid={pid}")
        os.kill(daemon.process.pid if victim == "parent" else pid, number)
        daemon.wait(0 if name in ("SIGTERM", "SIGHUP") else -number)
    wait_until(lambda: not any(map(is_alive, daemons)), "the daemons' end")


def is_alive(pid):
    try:
        return "zombie" not in status_lines(pid, "State")[0]
    except OSError:
        return False


def test_systemd_hears_from_the_main_process_only(lab, monkeypatch):
    manager = lab.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM))
    manager.bind(path := str(lab.directory() / "notify"))
    manager.setsockopt(socket.SOL_SOCKET, socket.SO_PASSCRED, 1)
    manager.settimeout(PATIENCE)
    monkeypatch.setenv("NOTIFY_SOCKET", path)
    daemon = lab.daemon(lab.namespace(), "--empty")
    daemon.upgrade()
    daemon.stop()
    for expected in (b"READY=1", b"STOPPING=1"):
        message, ((_, _, sender),), *_ = manager.recvmsg(64, 64)
        assert (message, int.from_bytes(sender[:4], "little")) == (expected, daemon.process.pid)


def test_a_successor_has_the_same_privileges_and_namespaces(lab, path):
    daemon = Target(lab, path, "ram:1M").daemon

    def surroundings():
        spaces = {link.name: link.readlink() for link in Path(f"/proc/{daemon.pid}/ns").iterdir()}
        threads = os.listdir(f"/proc/{daemon.pid}/task")
        return spaces, {tuple(status_lines(each, "Cap...|NoNewPrivs|Uid")) for each in threads}

    before = surroundings()
    lab.namespace().run(*daemon.upgrade_command("--max-pause=60000"))
    assert surroundings() == before


def test_a_caller_with_fewer_privileges_cannot_upgrade(lab):
    daemon = lab.daemon(lab.namespace(), "--empty")
    pid, witness = daemon.pid, lab.directory() / "ran"
    command = daemon.upgrade_command("--binary", script(lab, f"touch {witness}"))
    # Root, with all but the capabilities that the daemon itself has given up first.
    weaker = ["setpriv", "--bounding-set=-sys_admin,-sys_ptrace", "--inh-caps=-all"]
    result = daemon.namespace.run(*weaker, *command, check=False)
    assert result.returncode == 1 and "the capabilities that the daemon was" in result.stderr
    assert daemon.pid == pid and not witness.exists()
    daemon.namespace.run(*command, check=False)
    assert witness.exists()


def test_a_successor_that_may_have_gained_privileges_refuses_its_parent(lab):
    """A true parent has no_new_privs, so file capabilities give its successors nothing more."""
    ours, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    ours.close()
    with theirs:
        command = [*Sandbox(lab).prefix, PROGRAM, "start", f"--upgrade-fd={theirs.fileno()}"]
        result = run(*command, pass_fds=[theirs.fileno()], check=False)
    assert result.returncode == 1 and "is for `nvmfxd upgrade` alone" in result.stderr


def test_a_daemon_with_file_capabilities_is_upgraded_only_by_root(lab):
    root, control = Sandbox(lab), ["--rpc-socket", "/tmp/rpc.sock"]
    effective_net_bind_service = struct.pack("<5I", 0x02000001, 1 << 10, 0, 0, 0)
    os.setxattr(root.path(PROGRAM), "security.capability", effective_net_bind_service)
    daemon = root.as_nobody().start("--ns", "ram:1M", *control)
    refusal(root.as_nobody().run("upgrade", *control), "file capabilities do not count")
    assert "upgraded from" in root.output("upgrade", "--max-pause=60000", *control)
    assert status_lines(daemon.pid, "CapPrm") == [f"CapPrm:\t{1 << 10:016x}"]


def test_a_user_without_privileges_or_a_state_directory_can_upgrade(lab):
    box = Sandbox(lab).as_nobody().through("env", "HOME=/nonexistent")
    daemon = box.start("--ns", "ram:1M")
    before = json.loads(box.output("status", "--json"))
    assert "upgraded from" in box.output("upgrade", "--max-pause=60000")
    after = json.loads(box.output("status", "--json"))
    assert before["pid"] != after["pid"] == daemon.pid and after["state_directory"] is None
    box.output("stop")
    assert daemon.process.poll() == 0 and box.files() == set()


def test_the_default_successor_is_what_the_started_path_leads_to_now(lab):
    folder = lab.directory()
    for version in ("a", "b"):
        (folder / version).mkdir()
        shutil.copy(lab.bin_dir / "nvmfxd", folder / version)
    (link := folder / "nvmfxd").symlink_to("a/nvmfxd")
    daemon = Daemon(lab.namespace(), link, ["--empty"], folder)
    lab.callback(daemon.stop)
    daemon.wait_ready()
    link.unlink()
    link.symlink_to("b/nvmfxd")
    shutil.rmtree(folder / "a")
    daemon.namespace.run(link, "upgrade", "--max-pause=60000", "--pid", daemon.process.pid)
    assert os.readlink(f"/proc/{daemon.pid}/exe") == str(folder / "b/nvmfxd")


def test_it_is_a_fit_first_process_of_a_container(lab):
    box = Sandbox(lab)
    container = box.through("unshare", "--pid", "--kill-child").start("--ns", "ram:1M")
    (first,) = children(container.process.pid)
    assert "upgraded from" in box.output("upgrade", "--max-pause=60000", "--binary", PROGRAM)
    os.kill(first, signal.SIGTERM)
    container.wait()
