# SPDX-License-Identifier: BSD-3-Clause
"""Prints the RDMA tables of docs/reference/performance.md. It boots a guest of its own:

make all build/tests/verbs_host && sudo PYTHONPATH=tests python3 tests/guest/rdma_figures.py
"""

import contextlib
import tempfile
from pathlib import Path

from rdma_rig import RdmaTarget, ScriptedHost, connect
from roce import ROCE
from vm import Guest

BIN_DIR = Path(__file__).resolve().parents[2] / "build" / "bin"
LOADS = (("randread", 4), ("randwrite", 4), ("randwrite", 16))
IO_COUNT = 4096
FIO = "fio --name=load --direct=1 --ioengine=libaio --iodepth=32 --thread --cpus_allowed=0"
COLUMNS = (
    "send_requests",
    "receive_requests",
    "send_doorbells",
    "receive_doorbells",
    "completions",
)


def row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def running(guest: Guest, no_srq: bool):
    flags = RdmaTarget.configure(guest, no_srq=no_srq)
    return contextlib.closing(RdmaTarget(guest, BIN_DIR / "nvmfxd", "--cores=1", *flags))


def work_per_io(target: RdmaTarget, disk: str, pattern: str, kibibytes: int, count: int) -> dict:
    load = f"--rw={pattern} --bs={kibibytes}k --io_size={count * kibibytes}k --filename={disk}"
    before = target.status()["counters"]
    target.guest.run(*FIO.split(), *load.split())
    grown = {name: value - before[name] for name, value in target.status()["counters"].items()}
    return {name: grown[f"rdma_{name}"] / grown["rdma_commands"] for name in COLUMNS}


def print_work(guest: Guest, no_srq: bool) -> None:
    with running(guest, no_srq) as target, connect(guest) as host:
        for pattern, kibibytes in LOADS:
            work = work_per_io(target, host.disk, pattern, kibibytes, IO_COUNT)
            figures = (f"{value:.3f}" for value in work.values())
            row(f"{kibibytes} KiB {pattern}", "off" if no_srq else "on", *figures)


def print_memory(guest: Guest, no_srq: bool, connections: int) -> None:
    steps = ["connect"]
    for qid in range(1, connections + 1):
        steps += [f"connect qid={qid} hsqsize=127", "write in_capsule=1 count=32"]
    with running(guest, no_srq) as target:
        idle, (reserved,) = target.kibibytes("VmRSS"), target.holdings()["buffers"]
        host = ScriptedHost(guest, BIN_DIR, *steps, "pause")
        host.await_pause()
        assert len(target.io_flows()) == connections
        resident, (in_pool,) = target.kibibytes("VmRSS"), target.holdings()["buffers"]
        host.kill()
    row(
        connections,
        "off" if no_srq else "on",
        resident,
        resident - idle,
        (in_pool - reserved) // 1024,
    )


def main() -> None:
    with (
        tempfile.TemporaryDirectory(prefix="nvmfx-guest-") as directory,
        contextlib.closing(Guest(Path(directory), [])) as guest,
        ROCE.present(guest),
    ):
        row("load", "shared queue", *COLUMNS)
        for no_srq in (False, True):
            print_work(guest, no_srq)
        row(
            "I/O queues",
            "shared queue",
            "resident KiB",
            "above idle",
            "receives in the pool",
        )
        for connections in (1, 64):
            for no_srq in (False, True):
                print_memory(guest, no_srq, connections)


if __name__ == "__main__":
    main()
