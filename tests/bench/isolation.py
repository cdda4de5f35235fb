# SPDX-License-Identifier: BSD-3-Clause
"""What one tenant's trouble costs another. docs/reference/performance.md has the method."""

import argparse
import contextlib
import mmap
import os
import re
import select
import signal
import statistics
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from bench.handshake_flood import HandshakeFlood
from bench.tables import table
from lab import PATIENCE, Lab, wait_until
from lab.nvme.commands import Command, keep_alive
from lab.nvme.queue import Queue
from lab.target import KIB, MIB, PATHS
from lab.tenants import BLOCK, CAPSULE, DEPTH, LARGE, Tenants
from lab.usage import resident_bytes

LOAD_DEPTH = 8
SETTLING_SECONDS = 1
GIVING_BACK_SECONDS = 2
THINKING_SECONDS = 0.001
BULK = "128 KiB reads at depth 127"
Trouble = Callable[[Tenants, contextlib.ExitStack], object]

ON_THE_HEALTHY_DISK = ("no-r2t-answer", "not-reading")
TROUBLES: dict[str, Trouble] = {
    "lost-reads": lambda target, _: target.flood(target.lost_remote().read(0, LARGE), 4),
    "lost-writes": lambda target, _: target.flood(
        target.lost_remote().write(0, bytes(CAPSULE)), DEPTH
    ),
    "no-r2t-answer": lambda target, _: target.flood(target.healthy.write(0, bytes(LARGE)), 4),
    "not-reading": lambda target, _: target.flood(target.healthy.read(0, LARGE), DEPTH),
    "rate-limit": lambda target, _: target.flood(
        target.limited_disk(10_000).write(0, bytes(CAPSULE)), DEPTH
    ),
    "hung-file": lambda target, stack: target.flood(target.hung_file(stack).read(0, LARGE), 4),
}

# The first is cheap, and so loads the control thread. The second keeps the handshakes' thread busy.
FLOODS = {"tls-x25519": "X25519", "tls-ffdhe8192": "ffdhe8192"}


class Speed(NamedTuple):
    iops: float
    p99_us: float
    longest_us: float


def measure(target: Tenants, seconds: float, **load: int | str) -> Speed:
    report = target.lab.perf(
        target.network.host, target.address, nsid=1, verify=False, seconds=seconds, **load
    )
    return Speed(report["iops"], report["latency_us"]["p99"], report["latency_us"]["max"])


def start(lab: Lab, path: str, arguments: argparse.Namespace) -> Tenants:
    return Tenants(lab, path, ["--xdp-mode", arguments.xdp_mode] if path == "xdp" else [])


def keep_off_the_workers_core(lab: Lab) -> None:
    """A real host never waits for that core. Start the daemons first."""
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, allowed - {min(allowed)})
    lab.callback(os.sched_setaffinity, 0, allowed)


def one_round(calm: Tenants, troubled: Tenants, size: int, seconds: float) -> tuple[Speed, Speed]:
    """The machine's speed changes within seconds, so a ratio is of two loads in a row."""
    troubled.daemon.suspend()  # the two share a core
    try:
        alone = measure(calm, seconds, size=size, depth=LOAD_DEPTH)
    finally:
        troubled.daemon.resume()
    return alone, measure(troubled, seconds, size=size, depth=LOAD_DEPTH)


def summarize(rounds: Sequence[tuple[Speed, Speed]]) -> list[str]:
    kept = [beside.iops / alone.iops for alone, beside in rounds]
    return [
        f"{statistics.median(kept):.2f} ({min(kept):.2f}-{max(kept):.2f})",
        f"{statistics.median(beside.p99_us / alone.p99_us for alone, beside in rounds):.2f}",
        f"{max(beside.longest_us for _, beside in rounds) / 1000:.1f}",
        f"{max(alone.longest_us for alone, _ in rounds) / 1000:.1f}",
    ]


def kernel_tcp_bytes() -> int:
    """Of the whole machine, so of the hosts too."""
    sockets = Path("/proc/net/sockstat").read_text()
    return int(re.findall(r"TCP:.* mem (\d+)", sockets)[0]) * mmap.PAGESIZE


def expect_writes_left(target: Tenants) -> None:
    written = target.rpc("bdev_get_iostat", name="Slow")["bdevs"][0]["num_write_ops"]
    if written >= len(target.queues) * DEPTH:
        raise AssertionError("the limited writes ended early; use more --queues or fewer --rounds")


def beside_trouble(
    lab: Lab, path: str, name: str, arguments: argparse.Namespace
) -> list[list[str]]:
    calm, target = (start(lab, path, arguments) for _ in range(2))
    keep_off_the_workers_core(lab)
    sizes = (BLOCK, LARGE)
    one_round(calm, target, LARGE, arguments.seconds)  # which makes the RAM disks resident
    at_rest = resident_bytes(target.daemon.pid)
    if name not in ON_THE_HEALTHY_DISK:
        target.use_another_subsystem()
    with contextlib.ExitStack() as stack:
        target.connect(arguments.queues)
        TROUBLES[name](target, stack)
        time.sleep(SETTLING_SECONDS)
        rounds = [
            [one_round(calm, target, size, arguments.seconds) for size in sizes]
            for _ in range(arguments.rounds)
        ]
        if name == "rate-limit":
            expect_writes_left(target)
        in_kernel = kernel_tcp_bytes()
        target.disconnect()
    time.sleep(GIVING_BACK_SECONDS)
    memory = (at_rest, target.daemon.peak_resident_bytes(), resident_bytes(target.daemon.pid))
    usage = [" / ".join(f"{each / MIB:.0f}" for each in memory), f"{in_kernel / MIB:.0f}"]
    return [
        [name, path, str(size // KIB), *summarize(pairs), *usage]
        for size, pairs in zip(sizes, zip(*rounds, strict=True), strict=True)
    ]


def time_one_by_one(queue: Queue, command: Command, seconds: float) -> list[float]:
    """In microseconds. Unlike nvmfxperf this host sleeps, so it can share a core with another."""
    times: list[float] = []
    with contextlib.suppress(PermissionError):
        os.sched_setscheduler(0, os.SCHED_FIFO, os.sched_param(1))
    try:
        end = time.monotonic() + seconds
        while len(times) < 100 or time.monotonic() < end:
            time.sleep(THINKING_SECONDS)
            request = queue.prepare(command)
            started = time.perf_counter()
            queue.send(request.capsule)
            select.select([queue.socket], [], [], PATIENCE)
            times.append(1e6 * (time.perf_counter() - started))
            queue.finish(request)
    finally:
        os.sched_setscheduler(0, os.SCHED_OTHER, os.sched_param(0))
    return times


def p99(times: Sequence[float]) -> float:
    return statistics.quantiles(times, n=100)[-1]


def lone_p99(target: Tenants, seconds: float) -> float:
    queue = target.io_queue(target.controller())
    return p99(time_one_by_one(queue, target.healthy.read(0, BLOCK), seconds))


def beside_flood(lab: Lab, path: str, name: str, arguments: argparse.Namespace) -> list[str]:
    calm, target = (start(lab, path, arguments) for _ in range(2))
    keep_off_the_workers_core(lab)
    one_round(calm, target, LARGE, arguments.seconds)  # which makes the RAM disks resident
    admin, seconds = target.controller().admin, arguments.rounds * arguments.seconds
    alone = time_one_by_one(admin, keep_alive(), seconds)
    flood = HandshakeFlood(target, FLOODS[name], arguments.handshakes, arguments.queues)
    with flood.running():
        time.sleep(SETTLING_SECONDS)
        beside = time_one_by_one(admin, keep_alive(), seconds)
        rounds = [
            one_round(calm, target, BLOCK, arguments.seconds) for _ in range(arguments.rounds)
        ]
    keep_alives = [f"{p99(each) / 1000:.2f} / {max(each) / 1000:.1f}" for each in (beside, alone)]
    return [name, path, f"{flood.rate:.0f}", *summarize(rounds), *keep_alives]


def beside_bulk(lab: Lab, path: str, arguments: argparse.Namespace) -> list[str]:
    target, seconds = start(lab, path, arguments), arguments.rounds * arguments.seconds
    keep_off_the_workers_core(lab)
    bulk: dict[str, int | str] = {"size": LARGE, "depth": DEPTH, "workload": "randread"}
    bulk_alone = measure(target, seconds, **bulk).iops
    alone = lone_p99(target, seconds)
    commands = target.daemon.counters()[f"{path}_commands"]
    neighbour = lab.start_perf(
        target.network.host, target.address, nsid=1, verify=False, seconds=3600, **bulk
    )
    wait_until(lambda: target.daemon.counters()[f"{path}_commands"] > commands + DEPTH, "the load")
    beside = lone_p99(target, seconds)
    neighbour.interrupt()
    kept = neighbour.result()["iops"] / bulk_alone
    return [path, f"{beside:.0f}", f"{alone:.0f}", f"{beside / alone:.1f}", f"{kept:.2f}"]


def parse_arguments() -> argparse.Namespace:
    cases = [*TROUBLES, "bulk", *FLOODS]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=Path("build"), help="make's BUILD folder")
    parser.add_argument("--queues", type=int, default=1000, help="that are in trouble")
    parser.add_argument("--handshakes", type=int, default=1000, help="of a flood, each second")
    parser.add_argument("--seconds", type=float, default=0.2, help="of each load")
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--cases", nargs="+", choices=cases, default=cases)
    parser.add_argument("--paths", nargs="+", choices=PATHS, default=PATHS)
    parser.add_argument("--xdp-mode", choices=["native", "generic"], default="generic")
    arguments = parser.parse_args()
    if not 1 <= arguments.queues <= 1500 or not arguments.seconds > 0 or arguments.rounds < 1:
        parser.error("--queues must be from 1 to 1500, and --seconds and --rounds above zero")
    if arguments.handshakes < 1:
        parser.error("--handshakes must be above zero")
    if len(os.sched_getaffinity(0)) < 2:
        parser.error("it needs a core for the worker, and one for the hosts")
    if os.geteuid() != 0:
        parser.error("network namespaces and XDP need root; run: sudo make bench-isolation")
    return arguments


def run(arguments: argparse.Namespace) -> None:
    bin_dir = arguments.build.resolve() / "bin"
    troubles = [[f"beside {arguments.queues} queues", "path", "KiB", "IOPS / alone", "p99 / alone"]]
    troubles[0] += ["longest, ms", "alone, ms", "MiB before / peak / after", "kernel TCP MiB"]
    bulk = [[f"depth 1 beside {BULK}", "p99, us", "alone, us", "p99 / alone", "bulk IOPS / alone"]]
    floods = [["4 KiB beside a flood", "path", "handshakes/s", "IOPS / alone", "p99 / alone"]]
    floods[0] += ["longest, ms", "alone, ms", "Keep Alive p99 / longest, ms", "alone, ms"]
    for name in arguments.cases:
        for path in arguments.paths:
            print(f"bench: {name}, {path} path", file=sys.stderr)
            with Lab(bin_dir) as lab:
                if name == "bulk":
                    bulk.append(beside_bulk(lab, path, arguments))
                elif name in FLOODS:
                    floods.append(beside_flood(lab, path, name, arguments))
                else:
                    troubles += beside_trouble(lab, path, name, arguments)
    for lines in (troubles, bulk, floods):
        if lines[1:]:
            print("\n" + table(lines), end="")


def main() -> None:
    arguments = parse_arguments()
    os.environ["PATH"] += ":/usr/sbin:/sbin"
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        run(arguments)
    except KeyboardInterrupt:
        sys.exit("bench: interrupted, and cleaned up")
    except AssertionError as failure:
        sys.exit(f"bench: {failure}")


if __name__ == "__main__":
    main()
