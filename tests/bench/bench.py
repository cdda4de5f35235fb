# SPDX-License-Identifier: BSD-3-Clause
"""Compares a bare socket, the socket path and the XDP path. docs/performance.md has the method."""

import argparse
import os
import re
import signal
import statistics
import sys
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from lab import NQN, PORT, Lab, Network, wait_until
from lab.process import Process

KIB, MIB = 1 << 10, 1 << 20
CEILING, SOCKET, XDP = "bare socket", "socket path", "XDP path"
CEILING_RECEIVE_KIB = (32, 64, 128, 256, 512)
WARM_UP_SECONDS = 0.2

# What each daemon is started with; None for no XDP.
TRANSMIT_MODES = {
    SOCKET: None,
    XDP: "auto",
    "XDP, super-frames": "super-frames",
    "XDP, ring": "ring",
}


@dataclass(frozen=True)
class Workload:
    name: str
    pattern: str
    size: int
    depth: int


HEADLINE = Workload("4 KiB read, depth 128", "randread", 4 * KIB, 128)
LATENCY = Workload("4 KiB read, depth 1", "randread", 4 * KIB, 1)
WORKLOADS = (
    HEADLINE,
    Workload("4 KiB write, depth 128", "randwrite", 4 * KIB, 128),
    Workload("128 KiB read, depth 16", "read", 128 * KIB, 16),
    LATENCY,
)


class Bench:
    def __init__(self, build: Path, seconds: float, target_core: int, host_core: int) -> None:
        self.build = build
        self.seconds = seconds
        self.target_core, self.host_core = target_core, host_core
        self.receive_kib = CEILING_RECEIVE_KIB[0]
        # (figure, contender): one value for each round
        self.samples: dict[tuple[str, str], list[float]] = defaultdict(list)

    @staticmethod
    def network(lab: Lab) -> Network:
        """CUBIC whatever the machine's default is, so that machines can be compared."""
        network = lab.network()
        network.host.ip(f"route add {network.target_address()} dev host0 congctl cubic")
        network.target.ip(f"route add {network.host_address()} dev target0 congctl cubic")
        return network

    def ceiling(self, receive_kib: int) -> float:
        program = self.build / "bench" / "ceiling"
        with Lab(self.build / "bin") as lab:
            network = self.network(lab)
            address = network.target_address()
            serve = ["taskset", "-c", self.target_core, program, "serve", address]
            server = Process(network.target, serve, lab.directory())
            lab.callback(server.kill)
            wait_until(lambda: server.stdout or not server.running(), "the ceiling's server")
            load = ["taskset", "-c", self.host_core, program, "load", address]
            rate = network.host.run(*load, self.seconds, receive_kib, timeout=None).stdout
            server.wait()
        return float(rate)

    def tune_ceiling(self) -> None:
        rates = {size: max(self.ceiling(size) for _ in range(2)) for size in CEILING_RECEIVE_KIB}
        self.receive_kib = max(rates, key=rates.__getitem__)

    def load(self, lab: Lab, network: Network, workload: Workload, seconds: float) -> dict:
        shape = {"workload": workload.pattern, "size": workload.size, "depth": workload.depth}
        where = (network.host, network.target_address(), "-c", f"[{self.host_core}]")
        return lab.start_perf(*where, seconds=seconds, verify=False, **shape).result(timeout=None)

    def measure_daemon(self, contender: str) -> None:
        transmit = TRANSMIT_MODES[contender]
        counter = "xdp_commands" if transmit else "socket_commands"
        with Lab(self.build / "bin") as lab:
            network = self.network(lab)
            flags = ["--listen", f"{network.target_address()}:{PORT}", "--nqn", NQN]
            flags += ["--ns", "null:1G", "--cores", self.target_core]
            if transmit:
                flags += ["--iface", network.target_interface, "--xdp-transmit", transmit]
            started = time.monotonic()
            daemon = lab.daemon(network.target, *flags)
            self.samples["ready", contender].append((time.monotonic() - started) * 1000)

            self.load(lab, network, HEADLINE, min(WARM_UP_SECONDS, self.seconds))
            for workload in WORKLOADS:
                before = daemon.counters()[counter]
                report = self.load(lab, network, workload, self.seconds)
                if daemon.counters()[counter] - before < report["ios"]:
                    sys.exit(f"bench: {contender}: some I/O took the other path\n{daemon.log}")
                self.samples[workload.name, contender].append(report["iops"])
                if workload is LATENCY:
                    for name in ("p50", "p99"):
                        self.samples[name, contender].append(report["latency_us"][name])
            self.samples["memory", contender].append(daemon.peak_resident_bytes() / MIB)

    def run_round(self, number: int) -> None:
        """Every other round goes backwards, so that a drift in the machine favours nobody."""
        for contender in [CEILING, *TRANSMIT_MODES][:: -1 if number % 2 else 1]:
            if contender == CEILING:
                self.samples[HEADLINE.name, CEILING].append(self.ceiling(self.receive_kib))
            else:
                self.measure_daemon(contender)

    def figure(self, name: str, contender: str, digits: int, unit: float = 1) -> str:
        return summary([value / unit for value in self.samples[name, contender]], digits)

    def ratio(self, name: str, contender: str, base: str) -> str:
        pairs = zip(self.samples[name, contender], self.samples[name, base], strict=True)
        return summary([value / base_value for value, base_value in pairs], 2)


def summary(values: list[float], digits: int) -> str:
    if not values:
        return ""
    median, least, most = (f"{pick(values):.{digits}f}" for pick in (statistics.median, min, max))
    return f"{median} ({least}-{most})"


def print_table(
    title: str, columns: list[str], rows: dict[str, str], cell: Callable[[str, str], str]
) -> None:
    """In Markdown. `rows` gives each row's label and the name of its figure."""
    lines = [[title, *columns]]
    lines += [[label, *(cell(name, column) for column in columns)] for label, name in rows.items()]
    widths = [max(map(len, cells)) for cells in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    print()
    for line in lines:
        print("|", " | ".join(map(str.ljust, line, widths)), "|")


def print_report(bench: Bench, rounds: int) -> None:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    print(f"{model[1] if model else os.uname().machine}, Linux {os.uname().release}")
    print(f"Target on core {bench.target_core}, host on core {bench.host_core}, veth, MTU 1500.")
    print(f"Median (least-most) of {rounds} rounds of {bench.seconds:g} s.")
    print(f"The bare socket did best with receives of {bench.receive_kib} KiB.\n")
    for contender, base in ((SOCKET, CEILING), (XDP, SOCKET)):
        ratio = bench.ratio(HEADLINE.name, contender, base)
        print(f"{HEADLINE.name}: {contender} / {base} = {ratio}")

    daemons = list(TRANSMIT_MODES)
    workloads = {workload.name: workload.name for workload in WORKLOADS}
    others = {
        "depth-1 read, p50, us": "p50",
        "depth-1 read, p99, us": "p99",
        "peak resident, one worker, MiB": "memory",
        "time to ready, ms": "ready",
    }
    print_table(
        "thousand IOPS", [CEILING, *daemons], workloads, lambda *at: bench.figure(*at, 0, 1000)
    )
    print_table(
        "IOPS / the socket path's", daemons[1:], workloads, lambda *at: bench.ratio(*at, SOCKET)
    )
    print_table("", daemons, others, lambda *at: bench.figure(*at, 1))


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=Path("build"), help="make's BUILD folder")
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--seconds", type=float, default=1, help="of each measurement")
    allowed = sorted(os.sched_getaffinity(0))
    parser.add_argument("--target-core", type=int, choices=allowed, default=allowed[0], metavar="N")
    parser.add_argument("--host-core", type=int, choices=allowed, metavar="N")
    arguments = parser.parse_args()
    if arguments.host_core is None:
        arguments.host_core = min(set(allowed) - {arguments.target_core}, default=allowed[0])
    if arguments.host_core == arguments.target_core:
        parser.error("the target and the host each need a core of their own")
    if arguments.rounds < 1 or not arguments.seconds >= 0.001:
        parser.error("--rounds must be at least 1, and --seconds at least 0.001")
    if os.geteuid() != 0:
        parser.error("network namespaces and XDP need root; run: sudo make bench")
    return arguments


def main() -> None:
    arguments = parse_arguments()
    os.environ["PATH"] += ":/usr/sbin:/sbin"
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    build = arguments.build.resolve()
    bench = Bench(build, arguments.seconds, arguments.target_core, arguments.host_core)
    try:
        print("tuning the bare socket", file=sys.stderr)
        bench.tune_ceiling()
        for number in range(arguments.rounds):
            print(f"round {number + 1} of {arguments.rounds}", file=sys.stderr)
            bench.run_round(number)
    except KeyboardInterrupt:
        sys.exit("bench: interrupted, and cleaned up")
    except AssertionError as failure:
        sys.exit(f"bench: {failure}")
    print_report(bench, arguments.rounds)


if __name__ == "__main__":
    main()
