# SPDX-License-Identifier: BSD-3-Clause
"""The daemon keeps going at the limits on file size, descriptors and huge pages, and when nobody
reads its log."""

import contextlib
import os
import resource
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from lab import NQN, RpcError, wait_until
from lab.metrics import METRICS_ADDRESS, fetch
from lab.rpc import RpcClient
from lab.shim import build_shim, preloaded
from lab.target import KIB, MIB, Target, cores
from lab.usage import threads
from lab.waiting import PATIENCE

CAPACITY_EXCEEDED = 0x081


@contextlib.contextmanager
def limited(daemon, kind, limit):
    before = resource.prlimit(daemon.pid, kind)
    resource.prlimit(daemon.pid, kind, (limit, before[1]))
    try:
        yield
    finally:
        resource.prlimit(daemon.pid, kind, before)


def test_a_terminal_that_nobody_reads(lab):
    folder = lab.directory()
    rpc = RpcClient(folder / "rpc.sock")
    master, terminal = os.openpty()
    lab.callback(os.close, master)
    command = [*lab.namespace().prefix, lab.bin_dir / "nvmfxd", "start", "--empty"]
    command += ["--cores", cores(1), "--log-level", "debug"]
    command += ["--rpc-socket", rpc.path, "--state-dir", folder / "state"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=terminal) as daemon:
        os.close(terminal)
        try:
            assert any(line.startswith(b"ready") for line in daemon.stdout)
            for _ in range(500):  # each is logged, which is more than terminal and daemon hold
                with pytest.raises(RpcError):
                    rpc("x" * KIB)
            daemon.terminate()
            assert daemon.wait(PATIENCE) == 0
        finally:
            daemon.kill()


def test_a_log_at_the_file_size_limit(lab):
    daemon = lab.daemon(lab.namespace(), "--empty", "--log-level", "debug")
    daemon.status()
    with limited(daemon, resource.RLIMIT_FSIZE, len(daemon.stderr)):
        for _ in range(3):
            daemon.status()
    wait_until(lambda: "dropped 3 lines" in daemon.stderr, "the count of lost lines")


def test_state_at_the_file_size_limit(lab):
    target = Target(lab, "socket", "null:1M")
    other = {"nqn": f"{NQN}2"}
    with (
        limited(target.daemon, resource.RLIMIT_FSIZE, 4 * KIB),
        pytest.raises(RpcError, match="cannot be stored, and is undone.*ulimit -f"),
    ):
        target.rpc("nvmf_create_subsystem", **other)
    assert target.rpc("nvmf_create_subsystem", **other)


def test_an_exported_file_at_the_file_size_limit(lab):
    file = lab.file(8 * MIB)
    target = Target(lab, "socket", str(file))
    controller = target.controller()
    volume, queue = controller.volume(1), target.io_queue(controller)
    data = os.urandom(8 * KIB)
    with limited(target.daemon, resource.RLIMIT_FSIZE, 4 * MIB):
        for offset in (4 * MIB - 4 * KIB, 6 * MIB):
            assert queue.execute(volume.write(offset, data)).status == CAPACITY_EXCEEDED
        queue.run(volume.write(0, data))
    queue.run(volume.write(6 * MIB, data))
    assert queue.run(volume.read(6 * MIB, len(data))) == data


def test_metrics_wait_for_a_descriptor_without_spinning(lab):
    def sleeps():
        found = threads(daemon.pid, "comm", "status")
        (status,) = (status for name, status in found if name == "nvmfx-metrics\n")
        return int(status.split("\nvoluntary_ctxt_switches:")[1].split()[0])

    namespace = lab.namespace()
    daemon = lab.daemon(namespace, "--empty", "--metrics", METRICS_ADDRESS)
    with ThreadPoolExecutor() as pool:
        with limited(daemon, resource.RLIMIT_NOFILE, 3):
            scrape = pool.submit(fetch, namespace)
            wait_until(lambda: "cannot accept a metrics client" in daemon.stderr, "the warning")
            before = sleeps()
            wait_until(lambda: sleeps() >= before + 3, "the thread to sleep between attempts")
        assert scrape.result().status == 200


@pytest.mark.parametrize("limit", [0, 2 * MIB, 1024 * MIB])
def test_huge_pages_beyond_a_cgroups_limit_are_not_used(lab, monkeypatch, limit):
    monkeypatch.setenv("HUGE_PAGE_LIMIT", str(limit))
    with preloaded(build_shim(lab, Path(__file__).with_name("huge_pages.c"))):
        target = Target(lab, "socket", "ram:1M")
    controller = target.controller()
    volume, queue = controller.volume(1), target.io_queue(controller)
    data = os.urandom(128 * KIB)
    queue.run(volume.write(0, data))
    assert queue.run(volume.read(0, len(data))) == data
    has_them = "huge-pages" in Path(f"/proc/{target.daemon.pid}/maps").read_text()
    assert has_them == (limit == 1024 * MIB) == ("hugetlb limit" not in target.daemon.stderr)
