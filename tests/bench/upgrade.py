# SPDX-License-Identifier: BSD-3-Clause
"""The longest that a host's command waits across an upgrade, beside the same load without one."""

import argparse
import os
import resource
import statistics
import time
from dataclasses import dataclass
from pathlib import Path

from lab import NQN, Lab
from lab.target import KIB, MIB, PATHS, Target

BUSY_QUEUES = 16
LONGEST_LOAD_SECONDS = 300


@dataclass
class Case:
    name: str
    goal_ms: int
    disk_mib: int
    size: int = 4 * KIB
    depth: int = 8
    subsystems: int = 0  # further ones, each with a RAM disk, a controller and an I/O queue


def start(lab: Lab, path: str, case: Case) -> Target:
    """The worker gets the last core, and the load the first."""
    flags = ["--cores", str(max(os.sched_getaffinity(0)))]
    target = Target(lab, path, f"ram:{case.disk_mib}M", flags=flags)
    for nqn in (f"{NQN}{number}" for number in range(case.subsystems)):
        target.rpc("nvmf_create_subsystem", nqn=nqn, allow_any_host=True)
        target.add_ram_disk(nqn, size=64 * KIB)
        target.add_listener(nqn)
        target.controller(nqn).io_queue()
    # A disk costs an upgrade nothing while it has no pages.
    controller = target.controller()
    volume, queue = controller.volume(1), controller.io_queue()
    data = os.urandom(128 * KIB)
    for offset in range(0, case.disk_mib * MIB, len(data)):
        queue.run(volume.write(offset, data))
    return target


def measure(target: Target, case: Case, seconds: float, upgrades: bool) -> tuple[float, float]:
    """The load's longest command, and the pause that the daemon reports, in ms."""
    daemon, core = target.daemon, hex(1 << min(os.sched_getaffinity(0)))
    perf = target.lab.start_perf(
        target.network.host,
        target.address,
        "-c",
        core,
        connections=BUSY_QUEUES,
        depth=case.depth,
        size=case.size,
        seconds=LONGEST_LOAD_SECONDS,
        verify=False,
    )
    time.sleep(seconds)
    pause_ms = daemon.upgrade()["pause_us"] / 1000 if upgrades else 0
    time.sleep(seconds)  # the flows are lifted again meanwhile
    perf.interrupt()
    return perf.result()["latency_us"]["max"] / 1000, pause_ms


def report(bin_dir: Path, path: str, case: Case, options: argparse.Namespace) -> None:
    with Lab(bin_dir) as lab:
        target = start(lab, path, case)
        kept = {flow["peer"] for flow in target.daemon.io_flows()}
        rounds = [
            [measure(target, case, options.seconds, upgrades) for upgrades in (False, True)]
            for _ in range(options.runs)
        ]
        if not kept <= {flow["peer"] for flow in target.daemon.io_flows()}:
            raise SystemExit(f"{case.name}: a queue was lost")
    without = statistics.median(plain[0] for plain, _ in rounds)
    longest = [upgraded[0] for _, upgraded in rounds]
    pause = statistics.median(upgraded[1] for _, upgraded in rounds)
    verdict = "holds" if max(longest) <= case.goal_ms else "MISSED"
    print(
        f"{case.name:<34} {path:<7} {without:10.1f} {statistics.median(longest):7.1f}"
        f" {max(longest):7.1f} {pause:12.1f} {case.goal_ms:5}  {verdict}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=Path("build"))
    parser.add_argument("--paths", nargs="+", choices=PATHS, default=PATHS)
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=0.5, help="of load on either side")
    parser.add_argument("--subsystems", type=int, default=1024)
    parser.add_argument("--large-mib", type=int, default=2048, help="of the large RAM disk")
    parser.add_argument("--only", default="", help="the rows that have this text")
    options = parser.parse_args()
    cases = [
        Case("16 queues, 4 KiB, a 64 MiB disk", 20, 64),
        Case("16 queues, 128 KiB, a 64 MiB disk", 20, 64, size=128 * KIB, depth=2),
        Case(f"16 queues, a {options.large_mib} MiB disk", 20, options.large_mib),
        Case(f"beside {options.subsystems} subsystems", 250, 64, subsystems=options.subsystems),
    ]

    _, descriptors = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (descriptors, descriptors))
    print(f"The longest command of {BUSY_QUEUES} busy queues in ms, over {options.runs} runs")
    print(f"{'':<34} path    no upgrade  median   worst  the daemon's  goal")
    for case in (case for case in cases if options.only in case.name):
        for path in options.paths:
            report(options.build.resolve() / "bin", path, case, options)


if __name__ == "__main__":
    main()
