# SPDX-License-Identifier: BSD-3-Clause
"""nvmfxd's commands when they are used as they should be."""

import json
import os
import re
import shlex
import signal
import stat
from pathlib import Path

import pytest

from lab import NQN, RpcClient, wait_until
from lab.lease import LeasedFile
from lab.sandbox import NOBODY, Sandbox
from lab.target import MIB, PATHS, Target

ROOT_SOCKET = "/run/nvmfxd/rpc.sock"
ALLOWED_CORES = sorted(os.sched_getaffinity(0))


@pytest.fixture
def box(lab):
    return Sandbox(lab)


def subsystem_of(rpc):
    _discovery, subsystem = rpc("nvmf_get_subsystems")
    return subsystem


def listeners_of(rpc):
    addresses = subsystem_of(rpc)["listen_addresses"]
    return sorted((each["traddr"], int(each["trsvcid"])) for each in addresses)


def connect_lines(daemon):
    return [shlex.split(line) for line in daemon.stdout.splitlines() if "nvme connect" in line]


def table_rows(text, first_heading):
    """Cut a table at the columns of its headings, which works only if it is aligned."""
    lines = text.splitlines()
    top = next(n for n, line in enumerate(lines) if line.startswith(f"  {first_heading}  "))
    headings = list(re.finditer(r"\S+( \S+)*", lines[top]))
    ends = [heading.start() for heading in headings[1:]] + [None]
    rows = []
    for line in lines[top + 1 :]:
        if not line.startswith("  "):
            break
        rows.append(
            {h[0]: line[h.start() : e].rstrip() for h, e in zip(headings, ends, strict=True)}
        )
    return rows


def test_version_is_the_daemons(box):
    box.start("--empty")
    version = json.loads(box.output("status", "--json"))["version"]
    assert re.fullmatch(r"\d+\.\d+\.\d+", version)
    assert box.output("--version") == f"nvmfxd {version}\n"


@pytest.mark.parametrize("command", ["start", "status", "stop", "adopt", "bind", "unbind"])
def test_help_and_manual_cover_each_command(box, command):
    assert f"\n  {command} " in box.output("--help")
    text = box.output(command, "--help")
    assert text.startswith(f"Usage: nvmfxd {command} ")
    assert max(map(len, text.splitlines())) <= 80
    manual = (Path(__file__).parents[2] / "docs/reference/command-line.md").read_text()
    assert [flag for flag in re.findall(r"--[a-z-]+", text) if flag not in manual] == []
    assert box.files() == set()


def test_no_flags_export_a_ram_disk_on_loopback_and_say_so(box):
    daemon = box.start()
    rpc = RpcClient(box.path(ROOT_SOCKET))
    (bdev,) = rpc("bdev_get_bdevs")
    assert (bdev["block_size"], bdev["num_blocks"]) == (512, 256 * MIB // 512)
    assert subsystem_of(rpc)["allow_any_host"]
    assert listeners_of(rpc) == [("127.0.0.1", 4420)]
    for words in ("path: socket", "RAM disk", "256 MiB", "any host that reaches it"):
        assert words in daemon.stdout
    nqn = subsystem_of(rpc)["nqn"]
    assert re.fullmatch(r"nqn\.2026-12\.io\.nvmfxd:[-\da-f]{36}", nqn)
    assert f"nvme connect -t tcp -a 127.0.0.1 -s 4420 -n {nqn}\n" in daemon.stdout
    assert daemon.stdout.splitlines()[-1].startswith("ready")
    assert 1 <= len(rpc("nvmfx_get_status")["cores"]) <= min(4, max(1, len(ALLOWED_CORES) // 2))


def test_namespaces_are_numbered_in_the_order_given(lab):
    file = lab.file(3 * MIB)
    target = Target(lab, "socket", "null:1T", str(file), "ram:64k", "ram:2MiB")
    controller = target.controller()
    assert controller.active_namespaces() == [1, 2, 3, 4]
    sizes = {b["name"]: b["block_size"] * b["num_blocks"] for b in target.rpc("bdev_get_bdevs")}
    names = [each["bdev_name"] for each in subsystem_of(target.rpc)["namespaces"]]
    assert [sizes[name] for name in names] == [1 << 40, 3 * MIB, 64 << 10, 2 * MIB]
    assert [
        (row["SIZE"], row["BACKEND"]) for row in table_rows(target.daemon.stdout, "NSID")[:3]
    ] == [
        ("1 TiB", "Null disk"),
        ("3 MiB", str(file)),
        ("64 KiB", "Malloc disk"),
    ]
    assert "note:" not in target.daemon.stdout


def test_allow_host_admits_only_those_named(lab):
    hosts = ["nqn.2014-08.org.example:a", "nqn.2014-08.org.example:b"]
    flags = [word for host in hosts for word in ("--allow-host", host)]
    target = Target(lab, "socket", "ram:1M", flags=flags)
    for host in hosts:
        assert target.controller(host_nqn=host).active_namespaces() == [1]
        assert f"allows {host}\n" in target.daemon.stdout
    assert target.host(host_nqn="nqn.2014-08.org.example:c").try_connect().status != 0


def test_listen_takes_every_form(lab):
    namespace = lab.namespace()
    forms = ["127.0.0.2", "tcp://127.0.0.1:4421", "[::1]:4422", "127.0.0.2:4420"]
    daemon = lab.daemon(namespace, *(f"--listen={form}" for form in forms))
    assert listeners_of(daemon.rpc) == [("127.0.0.1", 4421), ("127.0.0.2", 4420), ("::1", 4422)]
    assert len(namespace.run("ss", "-Hltn").stdout.splitlines()) == 3
    assert len(connect_lines(daemon)) == 3


def test_connect_line_can_be_pasted(lab):
    network = lab.network()
    nqn = "nqn.2014-08.org.example:it's $odd"
    daemon = lab.daemon(network.target, "--listen=0.0.0.0:4420", "--listen=[::]:4421", "--nqn", nqn)
    assert connect_lines(daemon) == [
        [
            "nvme",
            "connect",
            "-t",
            "tcp",
            "-a",
            network.target_address(family),
            "-s",
            port,
            "-n",
            nqn,
        ]
        for family, port in ((4, "4420"), (6, "4421"))
    ]


def test_iface_alone_listens_on_its_routable_addresses(lab):
    network = lab.network()
    network.target.ip(
        "address add 169.254.7.7/16 dev target0",
        "address add 10.77.9.1/24 dev target0 label target0:extra",
    )
    daemon = lab.daemon(network.target, "--iface", "target0")
    expected = [network.target_address(4), "10.77.9.1", network.target_address(6)]
    assert listeners_of(daemon.rpc) == [(address, 4420) for address in expected]


@pytest.mark.parametrize(("mode", "transmit"), [("native", "ring"), ("generic", "super-frames")])
def test_start_prints_the_xdp_mode_that_it_got(lab, mode, transmit):
    network = lab.network(queues=2)
    flags = ["--iface", "target0", "--xdp-mode", mode, "--xdp-transmit", transmit]
    daemon = lab.daemon(network.target, *flags)
    assert "path: xdp" in daemon.stdout
    (row,) = table_rows(daemon.stdout, "INTERFACE")
    assert (row["INTERFACE"], row["XDP MODE"], row["TRANSMIT"]) == ("target0", mode, transmit)
    assert (row["RX QUEUES"], row["MTU"], row["ZERO-COPY"]) == ("2", "1500", "no")
    assert ("xdpgeneric" in network.target.ip("link show target0")) == (mode == "generic")


def test_empty_makes_nothing(lab):
    namespace = lab.namespace()
    daemon = lab.daemon(namespace, "--empty")
    assert daemon.rpc("nvmf_get_transports") == daemon.rpc("bdev_get_bdevs") == []
    assert [each["subtype"] for each in daemon.rpc("nvmf_get_subsystems")] == ["Discovery"]
    assert namespace.run("ss", "-Hltn").stdout == ""
    assert connect_lines(daemon) == []


def test_workers_run_on_the_cores_given(lab):
    cores = ALLOWED_CORES[:2]
    consecutive = cores[-1] - cores[0] < 2
    text = f"{cores[0]}-{cores[-1]}" if consecutive else ",".join(map(str, cores))
    daemon = lab.daemon(lab.namespace(), "--empty", "--cores", text)
    assert daemon.status()["cores"] == cores
    masks = [os.sched_getaffinity(int(task)) for task in os.listdir(f"/proc/{daemon.pid}/task")]
    assert all({core} in masks for core in cores)


def test_default_cores_keep_to_the_affinity_mask(box):
    box.through("taskset", "-c", ALLOWED_CORES[0]).start("--empty")
    assert json.loads(box.output("status", "--json"))["cores"] == [ALLOWED_CORES[0]]


def test_descriptor_limit_is_raised(box):
    daemon = box.through("prlimit", "--nofile=100:900").start("--empty")
    assert re.search(r"open files +900 +900", Path(f"/proc/{daemon.pid}/limits").read_text())


@pytest.mark.parametrize(("flags", "logged"), [((), False), (("--log-level", "debug"), True)])
def test_log_level(box, flags, logged):
    assert ("debug: call to bdev_malloc_create" in box.start(*flags).stderr) == logged


def without_samples(flows):
    """The daemon samples these figures on a timer, so two readings may differ."""
    sampled = "iops latency_us rtt_us retransmits congestion_window send_window receive_window"
    return [flow | dict.fromkeys(sampled.split()) for flow in flows]


@pytest.mark.parametrize("path", PATHS)
def test_status_shows_each_flow_and_its_path(lab, path):
    target = Target(lab, path, "ram:1M")
    controller = target.controller()
    queue = target.io_queue(controller)
    command = ["nvmfxd", "status", "--rpc-socket", target.daemon.rpc_socket]

    text = lab.run(target.network.target, *command, check=True).stdout
    assert f"subsystem: {NQN}\n  listens on {target.address}:4420\n" in text
    admin, io = sorted(table_rows(text, "ID"), key=lambda row: row["QID"])
    assert (admin["QID"], admin["CORE"], admin["PATH"]) == ("0", "-", "socket")
    assert (io["QID"], io["CORE"], io["PATH"]) == ("1", str(ALLOWED_CORES[0]), path)
    assert io["PEER"] == f"{target.network.host_address()}:{queue.local_port}"

    status = json.loads(lab.run(target.network.target, *command, "--json", check=True).stdout)
    assert status["pid"] == target.daemon.pid
    assert without_samples(status["flows"]) == without_samples(target.daemon.status()["flows"])


@pytest.mark.parametrize("way", ["stop", "SIGTERM", "SIGINT", "SIGHUP"])
def test_stopping_leaves_nothing_behind(lab, way):
    network = lab.network()
    box = Sandbox(lab, network.target)
    daemon = box.start("--iface", "target0")
    assert network.xdp_attached()
    assert stat.S_IMODE(box.path(ROOT_SOCKET).stat().st_mode) == 0o600
    if way == "stop":
        assert box.output("stop") == ""
        assert not daemon.running()
    else:
        daemon.process.send_signal(signal.Signals[way])
    daemon.wait()
    assert not network.xdp_attached()
    assert box.files() == set()


def test_hangup_under_nohup_is_ignored(box):
    daemon = box.through("nohup").start("--empty")
    daemon.process.send_signal(signal.SIGHUP)
    assert json.loads(box.output("status", "--json"))["pid"] == daemon.pid


def test_closed_standard_descriptors_are_not_reused(box):
    daemon = box.through("sh", "-c", 'exec "$@" <&- >&- 2>&-', "sh").launch("--empty")
    wait_until(lambda: box.run("status").returncode == 0, "the daemon to answer")
    assert {os.readlink(f"/proc/{daemon.pid}/fd/{fd}") for fd in range(3)} == {"/dev/null"}


def test_stop_from_another_pid_namespace_waits_too(lab):
    network = lab.network()
    box = Sandbox(lab, network.target)
    daemon = box.start("--iface", "target0")
    box.through("unshare", "--pid", "--fork", "--mount-proc").output("stop")
    assert not network.xdp_attached()
    assert box.files() == set()
    daemon.wait()


def test_sigkill_leaves_nothing_attached_and_a_restart_works(lab):
    network = lab.network()
    box = Sandbox(lab, network.target)
    box.start("--iface", "target0").kill()
    network.wait_detached()
    assert ROOT_SOCKET in box.files()
    daemon = box.start("--iface", "target0")
    assert json.loads(box.output("status", "--json"))["pid"] == daemon.pid


def test_rpc_answers_only_once_the_flags_are_applied(lab, box):
    box.path("/tmp/slow").write_bytes(bytes(MIB))
    slow = LeasedFile(lab, box.path("/tmp/slow"))
    box.launch("--ns", "ram:1M", "--ns", "/tmp/slow", "--allow-any-host")
    slow.wait_for_opener()
    with RpcClient(box.path(ROOT_SOCKET)).connect() as early, early.makefile() as replies:
        early.sendall(b'{"jsonrpc": "2.0", "id": 1, "method": "nvmf_get_subsystems"}')
        assert box.namespace.run("ss", "-Hltn").stdout == ""
        slow.release()
        subsystem = json.loads(replies.readline())["result"][1]
    assert (len(subsystem["namespaces"]), len(subsystem["listen_addresses"])) == (2, 1)


def test_a_signal_during_start_up_ends_it_cleanly(lab, box):
    box.path("/tmp/slow").write_bytes(bytes(MIB))
    slow = LeasedFile(lab, box.path("/tmp/slow"))
    daemon = box.launch("--ns", "/tmp/slow", "--allow-any-host")
    slow.wait_for_opener()
    daemon.process.terminate()
    status = Path(f"/proc/{daemon.pid}/status")
    wait_until(lambda: re.search(r"ShdPnd:\s+0+\n", status.read_text()), "the signal's delivery")
    slow.release()
    daemon.wait()
    assert daemon.stdout == ""
    assert box.files() == {"/tmp/slow"}


@pytest.mark.parametrize("runtime_directory", ["unset", "own", "root's"])
def test_nobody_gets_a_socket_target(box, runtime_directory):
    box.path("/run/user").mkdir()
    expected = f"/tmp/nvmfxd-{NOBODY}/rpc.sock"
    if runtime_directory == "own":
        os.chown(box.path("/run/user"), NOBODY, NOBODY)
        expected = "/run/user/nvmfxd/rpc.sock"
    user = box.as_nobody()
    if runtime_directory != "unset":
        user = user.through("env", "XDG_RUNTIME_DIR=/run/user")
    daemon = user.start()
    assert expected in box.files()
    assert "listens on 127.0.0.1:4420" in user.output("status")
    user.output("stop")
    daemon.wait()
    assert box.files() == {"/run/user"}


@pytest.mark.parametrize(("command", "driver"), [("bind", "vfio-pci"), ("unbind", "nvme")])
def test_a_drive_that_is_there_already_is_no_error(box, command, driver):
    box.add_pci_device("0000:1a:00.0", iommu=True, driver=driver)
    assert box.output(command, "1A:00.0").startswith("0000:1a:00.0 is already bound")


def test_the_help_of_ns_lists_every_prefix(box):
    words = " ".join(box.output("start", "--help").split())
    assert "export ram:SIZE, null:SIZE, vfio:PCI-ADDR, volume:STORE/NAME, or the path of" in words
