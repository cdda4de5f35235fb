# SPDX-License-Identifier: BSD-3-Clause
"""What one tenant's trouble costs another. docs/reference/performance.md has the method."""

import argparse
import contextlib
import os
import select
import signal
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path

from bench.tables import table
from lab import PATIENCE, Lab, wait_until
from lab.target import KIB, MIB, PATHS
from lab.tenants import BLOCK, CAPSULE, DEPTH, LARGE, Tenants
from lab.usage import resident_bytes

LOAD_DEPTH = 8
SETTLING_SECONDS = 1
ROUNDS = 3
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


def measure(target: Tenants, seconds: float, **load: int | str) -> tuple[float, float, float]:
    """IOPS, p99 and the longest time in microseconds: the medians of a few rounds' own."""
    reports = [
        target.lab.perf(
            target.network.host, target.address, nsid=1, verify=False, seconds=seconds, **load
        )
        for _ in range(ROUNDS)
    ]
    return (
        statistics.median(each["iops"] for each in reports),
        statistics.median(each["latency_us"]["p99"] for each in reports),
        statistics.median(each["latency_us"]["max"] for each in reports),
    )


def start(lab: Lab, path: str) -> Tenants:
    """A real host never waits for the worker's core, so these keep off it."""
    target = Tenants(lab, path)
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, allowed - {min(allowed)})
    lab.callback(os.sched_setaffinity, 0, allowed)
    return target


def beside_trouble(lab: Lab, path: str, name: str, queues: int, seconds: float) -> list[list[str]]:
    target = start(lab, path)
    sizes = (BLOCK, LARGE)
    alone = [measure(target, seconds, size=size, depth=LOAD_DEPTH) for size in sizes]
    at_rest = resident_bytes(target.daemon.pid)
    if name not in ON_THE_HEALTHY_DISK:
        target.use_another_subsystem()
    with contextlib.ExitStack() as stack:
        target.connect(queues)
        TROUBLES[name](target, stack)
        time.sleep(SETTLING_SECONDS)
        beside = [measure(target, seconds, size=size, depth=LOAD_DEPTH) for size in sizes]
        target.disconnect()
    time.sleep(SETTLING_SECONDS)
    memory = (at_rest, target.daemon.peak_resident_bytes(), resident_bytes(target.daemon.pid))
    return [
        [
            name,
            path,
            str(size // KIB),
            f"{after[0] / before[0]:.2f}",
            f"{after[1] / before[1]:.2f}",
            f"{after[2] / 1000:.1f}",
            f"{before[2] / 1000:.1f}",
            " / ".join(f"{each / MIB:.0f}" for each in memory),
        ]
        for size, before, after in zip(sizes, alone, beside, strict=True)
    ]


def lone_p99(target: Tenants, seconds: float) -> float:
    """In microseconds. Unlike nvmfxperf this host sleeps, so it can share a core with another."""
    queue, read = target.io_queue(target.controller()), target.healthy.read(0, BLOCK)
    times: list[float] = []
    with contextlib.suppress(PermissionError):
        os.sched_setscheduler(0, os.SCHED_FIFO, os.sched_param(1))
    try:
        end = time.monotonic() + seconds
        while len(times) < 100 or time.monotonic() < end:
            time.sleep(THINKING_SECONDS)
            request = queue.prepare(read)
            started = time.perf_counter()
            queue.send(request.capsule)
            select.select([queue.socket], [], [], PATIENCE)
            times.append(1e6 * (time.perf_counter() - started))
            queue.finish(request)
    finally:
        os.sched_setscheduler(0, os.SCHED_OTHER, os.sched_param(0))
    return statistics.quantiles(times, n=100)[-1]


def beside_bulk(lab: Lab, path: str, seconds: float) -> list[str]:
    target = start(lab, path)
    bulk: dict[str, int | str] = {"size": LARGE, "depth": DEPTH, "workload": "randread"}
    bulk_alone = measure(target, seconds, **bulk)[0]
    alone = lone_p99(target, ROUNDS * seconds)
    commands = target.daemon.counters()[f"{path}_commands"]
    neighbour = lab.start_perf(
        target.network.host, target.address, nsid=1, verify=False, seconds=3600, **bulk
    )
    wait_until(lambda: target.daemon.counters()[f"{path}_commands"] > commands + DEPTH, "the load")
    beside = lone_p99(target, ROUNDS * seconds)
    neighbour.interrupt()
    kept = neighbour.result()["iops"] / bulk_alone
    return [path, f"{beside:.0f}", f"{alone:.0f}", f"{beside / alone:.1f}", f"{kept:.2f}"]


def parse_arguments() -> argparse.Namespace:
    cases = [*TROUBLES, "bulk"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=Path("build"), help="make's BUILD folder")
    parser.add_argument("--queues", type=int, default=1000, help="that are in trouble")
    parser.add_argument("--seconds", type=float, default=1, help="of each load")
    parser.add_argument("--cases", nargs="+", choices=cases, default=cases)
    parser.add_argument("--paths", nargs="+", choices=PATHS, default=PATHS)
    arguments = parser.parse_args()
    if not 1 <= arguments.queues <= 1500 or not arguments.seconds > 0:
        parser.error("--queues must be from 1 to 1500, and --seconds above zero")
    if len(os.sched_getaffinity(0)) < 2:
        parser.error("it needs a core for the worker, and one for the hosts")
    if os.geteuid() != 0:
        parser.error("network namespaces and XDP need root; run: sudo make bench-isolation")
    return arguments


def run(arguments: argparse.Namespace) -> None:
    bin_dir = arguments.build.resolve() / "bin"
    troubles = [[f"beside {arguments.queues} queues", "path", "KiB", "IOPS / alone", "p99 / alone"]]
    troubles[0] += ["longest, ms", "alone, ms", "MiB before / peak / after"]
    bulk = [[f"depth 1 beside {BULK}", "p99, us", "alone, us", "p99 / alone", "bulk IOPS / alone"]]
    for name in arguments.cases:
        for path in arguments.paths:
            print(f"bench: {name}, {path} path", file=sys.stderr)
            with Lab(bin_dir) as lab:
                if name == "bulk":
                    bulk.append(beside_bulk(lab, path, arguments.seconds))
                else:
                    troubles += beside_trouble(lab, path, name, arguments.queues, arguments.seconds)
    for lines in (troubles, bulk):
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
