# SPDX-License-Identifier: BSD-3-Clause
"""What mirrors and moves cost, beside the bare device, dd and SPDK's raid1 on the same devices."""

import argparse
import contextlib
import os
import statistics
import subprocess
import time
from collections.abc import Callable
from datetime import datetime
from itertools import pairwise
from pathlib import Path
from typing import Any

from bench.volumes import (
    BLOCK,
    MIB,
    OURS,
    SPDK,
    TARGET_CORE,
    Figures,
    Options,
    Server,
    new_file,
    print_table,
    to_bare,
)
from lab import NQN, PORT, Lab
from lab.access import PATH_STATUS, ana_log
from lab.nvme.controller import Controller
from lab.nvme.queue import Queue
from lab.process import Process

DEVICES = ("Bare", "First", "Second", "Third")
POLL_SECONDS, PATIENCE = 0.001, 600
IDLE_FLUSH_SECONDS = 0.25  # by when our mirror has begun to flush what idle hosts wrote
FAR_PORT = 4430
IN_STEP = " is in step"


def poll(condition: Callable[[], object], what: str) -> None:
    deadline = time.monotonic() + PATIENCE
    while not condition():
        if time.monotonic() > deadline:
            raise SystemExit(f"waited {PATIENCE} s for {what}")
        time.sleep(POLL_SECONDS)


class Mirror:
    """A raid1 of First and one other. The other two take turns, so that each rebuild is whole."""

    def __init__(self, server: Server) -> None:
        self.server, self.member, self.spare = server, "Second", "Third"
        self.overwrite = {"nvmfx_force": True} if server.name == OURS else {}
        members = {"raid_level": "raid1", "base_bdevs": ["First", self.member]}
        server.rpc("bdev_raid_create", name="Mirror", **members, **self.overwrite)
        poll(self.has_settled, "the new mirror")
        self.nsid = server.export("Mirror")

    def report(self) -> dict[str, Any]:
        return dict(self.server.rpc("bdev_raid_get_bdevs", category="all")[0])

    def is_in_step(self) -> bool:
        report = self.report()
        return "process" not in report and report["num_base_bdevs_discovered"] == 2

    def has_settled(self) -> bool:
        """Ours makes new members equal, which SPDK's reply has no word for."""
        if self.server.name == SPDK:
            return self.is_in_step()
        return "progress" not in self.server.rpc("nvmfx_get_status")["mirrors"][0]

    def remove(self) -> None:
        self.server.rpc("bdev_raid_remove_base_bdev", name=self.member)

    def add_spare(self) -> None:
        self.member, self.spare = self.spare, self.member
        member = {"raid_bdev": "Mirror", "base_bdev": self.member}
        self.server.rpc("bdev_raid_add_base_bdev", **member, **self.overwrite)

    def rebuild(self) -> float:
        self.remove()
        began = time.monotonic()
        self.add_spare()
        poll(self.is_in_step, "the rebuild")
        return time.monotonic() - began

    def count_ios(self) -> int:
        (counts,) = self.server.rpc("bdev_get_iostat", names=["Mirror"])["bdevs"]
        return int(counts["num_read_ops"] + counts["num_write_ops"])

    def iops_until(self, has_ended: Callable[[], bool]) -> float:
        """For at most --window seconds. Both windows ask as often, since asking has its cost."""
        began, before = time.monotonic(), self.count_ios()
        while time.monotonic() - began < self.server.options.window and not has_ended():
            time.sleep(10 * POLL_SECONDS)
        return (self.count_ios() - before) / (time.monotonic() - began)

    def share_during_rebuild(self) -> Figures:
        server = self.server
        load = server.start_load(self.nsid, read_percent=70, seconds=PATIENCE)
        idle = self.count_ios()
        poll(lambda: self.count_ios() > idle, "the load to run")
        before = self.iops_until(lambda: not self.is_in_step())
        self.remove()
        self.add_spare()
        began = time.monotonic()
        during = self.iops_until(self.is_in_step)
        process = self.report().get("process")
        done = process["progress"]["blocks"] * BLOCK / MIB if process else server.options.mib
        rate = done / (time.monotonic() - began)
        load.interrupt()
        load.result()
        poll(self.is_in_step, "the rebuild")
        return {"share": during / before, "loaded rebuild": rate}


def median_of(options: Options, measure: Callable[[], float]) -> float:
    return statistics.median(measure() for _ in range(options.rebuilds))


def settle(files: dict[str, Path]) -> None:
    """So that no run of either target meets the flush, or the dirty cache, of the one before."""
    time.sleep(IDLE_FLUSH_SECONDS)
    for path in files.values():
        with path.open("rb") as file:
            os.fsync(file)


def measure_mirror(options: Options, name: str, files: dict[str, Path]) -> Figures:
    with Lab(options.build / "bin") as lab:
        server = Server(lab, options, name, 0 if files else len(DEVICES) * options.mib)
        for bdev in DEVICES:
            if files:
                server.open_file(bdev, files[bdev])
            else:
                geometry = {"num_blocks": options.mib * MIB // BLOCK, "block_size": BLOCK}
                server.rpc("bdev_malloc_create", name=bdev, **geometry)
        mirror, bare = Mirror(server), server.export("Bare")
        if not files:
            server.fill(bare)
            server.fill(mirror.nsid)
        mirror.rebuild()  # a RAM disk gets its pages
        seen: dict[str, list[float]] = {"randread": [], "randwrite": []}

        def iops(nsid: int, workload: str) -> float:
            rate = server.iops(nsid, workload)
            if nsid == mirror.nsid:
                seen[workload].append(rate)
            if files and workload == "randwrite":
                settle(files)
            return rate

        def ratio(workload: str) -> float:
            return to_bare(
                options, lambda: iops(mirror.nsid, workload), lambda: iops(bare, workload)
            )

        figures = {f"{each} to bare": ratio(each) for each in seen}
        figures |= {each: statistics.median(rates) for each, rates in seen.items()}
        figures["rebuild"] = options.mib / median_of(options, mirror.rebuild)
        shares = [mirror.share_during_rebuild() for _ in range(options.rebuilds)]
        return figures | {key: statistics.median(x[key] for x in shares) for key in shares[0]}


def logged_times(server: Server, words: str) -> list[float]:
    lines = [line for line in server.process.stderr.splitlines() if words in line]
    return [datetime.fromisoformat(line.split()[0]).timestamp() for line in lines]


def await_logged_copy(server: Server, number: int) -> float:
    """Seconds from the daemon's line that a member is catching up, to its line that it has."""
    poll(lambda: len(logged_times(server, IN_STEP)) > number, "the copy")
    return logged_times(server, IN_STEP)[number] - logged_times(server, " is catching up")[number]


def measure_catch_up(options: Options, files: dict[str, Path]) -> float:
    """In percent of a rebuild. The member's file is away at a start, and then comes back."""
    with Lab(options.build / "bin") as lab:
        flags = ["--no-default-export", "--state-dir", lab.directory()]
        server, file = Server(lab, options, OURS, flags=flags), files["Second"]
        for bdev in ("First", "Second"):
            server.open_file(bdev, files[bdev])
        mirror = Mirror(server)
        mirror.spare = mirror.member  # one that is added by a call is always filled anew
        mirror.rebuild()
        whole = await_logged_copy(server, 0)
        server.process.stop()
        away = file.rename(file.with_suffix(".away"))
        try:
            server.process = lab.daemon(server.network.target, *flags, "--cores", str(TARGET_CORE))
            count = options.mib * MIB // BLOCK // 100
            server.first_writes(mirror.nsid, BLOCK, count, count * BLOCK)
        finally:
            away.rename(file)
        return 100 * await_logged_copy(server, 0) / max(whole, POLL_SECONDS)


def dd_rate(options: Options, source: Path, target: Path, *flags: str) -> float:
    """In MiB/s, on the targets' core."""
    command = ["taskset", "-c", str(TARGET_CORE), "dd", f"if={source}", f"of={target}", "bs=1M"]

    def copy() -> float:
        began = time.monotonic()
        subprocess.run([*command, "conv=notrunc,fsync", "status=none", *flags], check=True)
        return float(options.mib) / (time.monotonic() - began)

    return median_of(options, copy)


def report_mirrors(options: Options, device: str) -> None:
    is_ram = device == "ram"
    where = argparse.Namespace(file_dir=Path("/dev/shm") if is_ram else options.file_dir)
    with contextlib.ExitStack() as stack:
        files = {
            name: stack.enter_context(new_file(where, options.mib * MIB, is_written=True))
            for name in (DEVICES[1:3] if is_ram else DEVICES)
        }
        direct = () if is_ram else ("iflag=direct", "oflag=direct")
        dd = dd_rate(options, files["First"], files["Second"], *direct)
        results = {
            name: measure_mirror(options, name, {} if is_ram else files)
            for name in ([OURS, SPDK] if options.spdk_tgt else [OURS])
        }
        results[OURS]["catch up"] = median_of(options, lambda: measure_catch_up(options, files))
    for figures in results.values():
        figures["to dd"] = figures["rebuild"] / dd
    if SPDK in results:
        for workload in ("randread", "randwrite"):
            results[OURS][f"{workload} to SPDK"] = results[OURS][workload] / results[SPDK][workload]
    rows = [
        ("randread", "4 KiB random reads at depth 32, IOPS", "", 0),
        ("randread to bare", "  to the bare device's", ">=", 0.95),
        ("randread to SPDK", "  to SPDK's", "", 0),
        ("randwrite", "4 KiB random writes at depth 32, IOPS", "", 0),
        ("randwrite to bare", "  to the bare device's", "", 0),
        ("randwrite to SPDK", "  to SPDK's", ">=", 1),
        ("rebuild", "a rebuild with no host I/O, MiB/s", "", 0),
        ("to dd", f"  to dd's {dd:.0f} MiB/s", ">=", 0.8),
        ("share", "hosts' IOPS during a rebuild, to before", ">=", 0.7),
        ("loaded rebuild", "  that rebuild, MiB/s", "", 0),
        ("catch up", "catching up on 1% of the blocks, % of a rebuild", "<=", 5),
    ]
    print_table(f"Two members of {options.mib} MiB, on {device}", rows, results)


# Moves.


def connect(server: Server, port: int, like: Any = None) -> Any:
    def dial() -> Queue:
        stream = server.lab.enter_context(server.network.host.socket())
        stream.connect((server.address, port))
        return Queue(stream)

    controller = Controller(dial, NQN, like and like.host_nqn)
    controller.host_id = (like or controller).host_id
    ana_log(controller.connect().enable())  # which shows that the host follows ANA
    return controller


def write_during(process: Process, queues: list[Any], write: object) -> list[float]:
    """Writes at depth 1. Returns when it began, and when each ended. A refusal changes the path."""
    times, path = [time.time()], 0
    while True:
        is_last = not process.running()
        while status := queues[path].execute(write).status:
            if status not in PATH_STATUS.values() or time.time() - times[-1] > PATIENCE:
                raise SystemExit(f"a write failed with status {status:#x}")
            path = (path + 1) % len(queues)
        times.append(time.time())
        if is_last:
            process.wait()
            return times


def longest_gap(times: list[float], since: float = 0) -> float:
    """In ms. One that began earlier counts in full."""
    return 1000 * max(end - start for start, end in pairwise(times) if end >= since)


def start(server: Server, *command: object) -> Process:
    process = Process(server.network.target, list(command), server.lab.directory())
    server.lab.callback(process.kill)
    return process


def start_verb(server: Server, *words: object) -> Process:
    program = server.options.build / "bin" / "nvmfxd"
    return start(server, program, *words, "--rpc-socket", server.process.rpc_socket)


def measure_moves(options: Options) -> Figures:
    with Lab(options.build / "bin") as lab:
        size = options.move_mib * MIB
        first = lab.enter_context(new_file(options, size, is_written=True))
        second, third, spare = (
            lab.enter_context(new_file(options, size, is_written=False)) for _ in range(3)
        )
        server = Server(lab, options, OURS, flags=["--no-default-export"], nvmfx_optimized_ana=True)
        server.open_file("First", first)
        nsid = server.export("First")
        near = connect(server, PORT)
        queues, write = [near.io_queue()], near.volume(nsid).write(0, os.urandom(BLOCK))

        def gap_during(process: Process) -> float:
            return longest_gap(write_during(process, queues, write))

        figures = {"no move": gap_during(start_verb(server, "status"))}
        dd = ["dd", f"if={first}", f"of={spare}", "bs=256K", "iflag=direct", "oflag=direct"]
        figures["dd"] = gap_during(start(server, *dd, "conv=notrunc,fsync"))
        times = write_during(start_verb(server, "ns", "move", nsid, "--to", second), queues, write)
        figures["whole"] = longest_gap(times)
        figures["within"] = longest_gap(times, since=logged_times(server, IN_STEP)[0])

        far = lab.daemon(server.network.target, "--no-default-export", "--cores", str(TARGET_CORE))
        move = ["subsystem", "move", NQN, "--to", far.rpc_socket]
        where = ["--listen", f"{server.address}:{FAR_PORT}", "--storage", third]
        start_verb(server, *move, *where, "--no-switch").wait(timeout=PATIENCE)
        queues.append(connect(server, FAR_PORT, near).io_queue())
        return figures | {"between": gap_during(start_verb(server, *move))}


def report_moves(options: Options) -> None:
    rounds = [measure_moves(options) for _ in range(options.rebuilds)]
    rows = [
        ("within", "across the switch within a daemon", "<=", 20.0),
        ("whole", "  across all of that move", "", 0.0),
        ("dd", "  with no move, while dd copies as much", "", 0.0),
        ("between", "across the switch between two", "<=", 1000.0),
        ("no move", "across `nvmfxd status`", "", 0.0),
    ]
    figures = {key: statistics.median(each[key] for each in rounds) for key in rounds[0]}
    print_table("The longest gap between writes, ms", rows, {OURS: figures})


def main() -> None:
    parts = ["ram", "file", "moves"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=lambda text: Path(text).resolve(), default="build")
    parser.add_argument("--spdk-tgt", type=Path, help="SPDK's nvmf_tgt")
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    parser.add_argument("--file-dir", type=Path, default=Path("/var/tmp"))
    parser.add_argument("--mib", type=int, default=1024, help="of each member")
    parser.add_argument("--move-mib", type=int, default=64, help="of the namespace that moves")
    parser.add_argument("--seconds", type=float, default=0.25, help="of each measurement of IOPS")
    parser.add_argument("--rounds", type=int, default=15, help="of those")
    parser.add_argument("--rebuilds", type=int, default=3, help="of each sort, and moves")
    parser.add_argument("--window", type=float, default=1, help="seconds before and in a rebuild")
    options = parser.parse_args()
    for part in options.parts:
        if part == "moves":
            report_moves(options)
        else:
            report_mirrors(options, part)


if __name__ == "__main__":
    main()
