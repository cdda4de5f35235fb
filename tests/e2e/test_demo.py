# SPDX-License-Identifier: BSD-3-Clause
"""`make demo` and the loading benchmark work, fail when they should, and leave nothing."""

import os
import re
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from lab import PATIENCE, require_root, wait_until
from lab.namespace import run

REPOSITORY = Path(__file__).resolve().parents[2]
NOBODY = 65534


class Demo:
    """Its temporary files go to `tmpdir`."""

    def __init__(self, lab, bin_dir, seconds):
        require_root()
        self.tmpdir = lab.directory()
        script = REPOSITORY / "tools" / "demo" / "demo.py"
        self.process = subprocess.Popen(
            [sys.executable, "-B", script, f"--bin-dir={bin_dir}", f"--seconds={seconds}"],
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            env=os.environ | {"TMPDIR": str(self.tmpdir)},
            start_new_session=True,
        )
        lab.enter_context(self.process)
        lab.callback(self.process.terminate)
        self.namespaces = re.findall(r"nvmfx-demo-\S+", self.process.stdout.readline())
        assert len(self.namespaces) == 2

    def finish(self, status):
        """Returns what it printed, having checked that it left no trace."""
        self.process.wait(4 * PATIENCE)
        output = self.process.stdout.read()
        assert self.process.returncode == status, output
        assert not set(self.namespaces) & set(os.listdir("/run/netns"))
        assert not list(self.tmpdir.iterdir())
        wait_until(lambda: not self.has_processes(), "the demo's processes to end")
        return output

    def has_processes(self):
        try:
            os.killpg(self.process.pid, 0)
        except ProcessLookupError:
            return False
        return True


def programs_with(lab, name, script):
    """A bin folder in which `name` is a shell script, to which $real is the real program."""
    folder = lab.directory()
    for program in lab.bin_dir.iterdir():
        if program.name != name:
            (folder / program.name).symlink_to(program)
    real = shlex.quote(str(lab.bin_dir / name))
    (folder / name).write_text(f"#!/bin/bash\nreal={real}\n{script}\n")
    (folder / name).chmod(0o755)
    return folder


def test_demo(lab):
    output = Demo(lab, lab.bin_dir, 0.05).finish(0)
    assert re.search(r"^path: +XDP .*: [1-9][\d,]* commands through AF_XDP", output, re.MULTILINE)
    assert re.search(r"^verified: [1-9]", output, re.MULTILINE)
    assert re.search(r"^4 KiB random reads, depth 128 +[1-9]", output, re.MULTILINE)


@pytest.mark.parametrize(
    ("send", "number"), [(os.killpg, signal.SIGINT), (os.kill, signal.SIGTERM)], ids=["^C", "kill"]
)
def test_interrupted_demo(lab, send, number):
    demo = Demo(lab, lab.bin_dir, 3600)
    wait_until(lambda: run("ip", "netns", "pids", demo.namespaces[0]).stdout, "nvmfxperf")
    send(demo.process.pid, number)
    assert "interrupted" in demo.finish(130)


@pytest.mark.parametrize(
    ("script", "complaint"),
    [
        ('[ "$1" != start ] || set -- start "${@:6}"; exec "$real" "$@"', "not all take the XDP"),
        ('exec "$real" "${@/ram:/null:}"', "mismatch at LBA"),
        ('exec "$real" "${@/target0/absent0}"', "did not start"),
    ],
    ids=["without --iface", "wrong data", "no daemon"],
)
def test_failing_demo(lab, script, complaint):
    assert complaint in Demo(lab, programs_with(lab, "nvmfxd", script), 0.05).finish(1)


@pytest.mark.parametrize("goal", ["demo", "bench"])
def test_without_root(lab, goal):
    require_root()
    # A copy, since another user may not be able to reach the repository.
    folder = lab.directory()
    folder.chmod(0o755)
    run("cp", "-r", "--no-preserve=mode", REPOSITORY / "Makefile", REPOSITORY / "mk", folder)
    environment = {"PATH": os.environ["PATH"]}
    result = run("make", goal, cwd=folder, user=NOBODY, env=environment, check=False)
    assert result.returncode != 0 and f"run: sudo make {goal}" in result.stderr


def test_loading_benchmark_reports_each_kind_of_device(bin_dir):
    require_root()
    script = REPOSITORY / "tests" / "bench" / "loading.py"
    flags = [f"--build={bin_dir.parent}", "--runs=1", "--subsystems=8"]
    environment = os.environ | {"PYTHONPATH": str(REPOSITORY / "tests")}
    output = run(sys.executable, "-B", script, *flags, env=environment).stdout
    kinds = re.findall(r"^(\w+) +8 +[\d.]+ +1\.0000 +[\d.]+$", output, re.MULTILINE)
    assert kinds == ["null", "malloc", "aio"]
