# SPDX-License-Identifier: BSD-3-Clause
"""A move's pause, and idle CPU use. docs/reference/performance.md has the method."""

import argparse
import gc
import math
import os
import select
import signal
import socket
import sys
import time
from pathlib import Path

from bench.tables import print_table
from lab import Lab
from lab.steering import POLICIES, Steered, expect_moved, move_request
from lab.usage import cpu_seconds

BLOCK = 4096
IDLE_HOSTS, IDLE_QUEUES = 4, 4
AFTERMATH_NS = 2_000_000  # what a move leaves behind may still hold up the next commands
PERCENTILES = {"median": 0.5, "p90": 0.9, "p99": 0.99, "worst": 1}

# Each step's name, and the worker and path that it leads to from the step before.
CYCLE = (
    ("none (to where it is)", 0, "xdp"),
    ("core, XDP path", 1, "xdp"),
    ("hand-back", 1, "socket"),
    ("core, socket path", 0, "socket"),
    ("lift", 0, "xdp"),
    ("core and hand-back", 1, "socket"),
    ("core and lift", 0, "xdp"),
)


class Host:
    """Reads a block at a time, and asks for moves without waiting for them."""

    def __init__(self, target: Steered) -> None:
        controller = target.controller()
        self.queue = target.io_queue(controller)
        self.flow = target.flow(self.queue)
        self.data = os.urandom(BLOCK)
        volume = controller.volume(1)
        self.queue.run(volume.write(0, self.data))
        self.read = volume.read(0, BLOCK)
        self.control: socket.socket = target.lab.enter_context(target.rpc.connect())

    def pause_of(self, core: int, path: str) -> float:
        """The longest time between two completions, in microseconds, around one move."""
        request = move_request(self.flow, core=core, path=path)
        self.queue.run(self.read)
        longest, last, end = 0, time.perf_counter_ns(), math.inf
        self.control.sendall(request)
        while last < end:
            assert self.queue.run(self.read) == self.data, "wrong data"
            now = time.perf_counter_ns()
            longest, last = max(longest, now - last), now
            if end == math.inf and select.select([self.control], [], [], 0)[0]:
                end = now + AFTERMATH_NS
        expect_moved(self.control)
        return longest / 1000


def keep_clear_of(lab: Lab, worker_cores: list[int]) -> None:
    """A real host never waits for the target's cores, so this one should not either."""
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, allowed - set(worker_cores) or allowed)
    lab.callback(os.sched_setaffinity, 0, allowed)
    try:
        os.sched_setscheduler(0, os.SCHED_FIFO, os.sched_param(1))
    except PermissionError:
        print("bench: no real-time priority; the host's own waits count as pause", file=sys.stderr)
    else:
        lab.callback(os.sched_setscheduler, 0, os.SCHED_OTHER, os.sched_param(0))


def measure_pauses(lab: Lab, moves: int) -> dict[str, list[float]]:
    target = Steered(lab)
    host = Host(target)
    target.move(host.flow, core=target.cores[0])
    keep_clear_of(lab, target.cores)
    pauses: dict[str, list[float]] = {name: [] for name, _, _ in CYCLE}
    for _ in range(moves):
        for name, worker, path in CYCLE:
            pauses[name].append(host.pause_of(target.cores[worker], path))
    return pauses


def measure_idle(lab: Lab, path: str, seconds: float) -> dict[str, float]:
    """The percentage of one core, for each policy."""
    target = Steered(lab, path)
    for _ in range(IDLE_HOSTS):
        controller = target.controller()
        for _ in range(IDLE_QUEUES):
            target.io_queue(controller).run(controller.volume(1).read(0, BLOCK))
    shares = {}
    for policy in POLICIES:
        target.rpc("nvmfx_set_policy", name=policy)
        used, started = cpu_seconds(target.daemon.pid), time.monotonic()
        time.sleep(seconds)
        used = cpu_seconds(target.daemon.pid) - used
        shares[policy] = 100 * used / (time.monotonic() - started)
    return shares


def print_report(pauses: dict[str, list[float]], idle: dict[str, dict[str, float]]) -> None:
    def pause(name: str, column: str) -> str:
        values = sorted(pauses[name])
        return f"{values[math.ceil(PERCENTILES[column] * len(values)) - 1]:.0f}"

    title = f"pause of {len(pauses['lift'])} moves, us"
    print_table(title, list(PERCENTILES), {name: name for name in pauses}, pause)
    print_table(
        "idle, % of one core",
        list(POLICIES),
        {f"{path} path": path for path in idle},
        lambda path, policy: f"{idle[path][policy]:.3f}",
    )


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=Path("build"), help="make's BUILD folder")
    parser.add_argument("--moves", type=int, default=500, help="of each kind")
    parser.add_argument("--idle-seconds", type=float, default=3, help="for each policy and path")
    arguments = parser.parse_args()
    if arguments.moves < 1 or not arguments.idle_seconds > 0:
        parser.error("--moves and --idle-seconds must be above zero")
    if len(os.sched_getaffinity(0)) < 2:
        parser.error("moves need two cores")
    if os.geteuid() != 0:
        parser.error("network namespaces and XDP need root; run: sudo make bench")
    return arguments


def main() -> None:
    arguments = parse_arguments()
    os.environ["PATH"] += ":/usr/sbin:/sbin"
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    gc.disable()  # a collection would count as a pause
    bin_dir, idle = arguments.build.resolve() / "bin", {}
    try:
        with Lab(bin_dir) as lab:
            pauses = measure_pauses(lab, arguments.moves)
        for path in ("socket", "xdp"):
            with Lab(bin_dir) as lab:
                idle[path] = measure_idle(lab, path, arguments.idle_seconds)
    except KeyboardInterrupt:
        sys.exit("bench: interrupted, and cleaned up")
    except AssertionError as failure:
        sys.exit(f"bench: {failure}")
    print_report(pauses, idle)


if __name__ == "__main__":
    main()
