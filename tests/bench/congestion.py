# SPDX-License-Identifier: BSD-3-Clause
"""The engine beside Linux's TCP under congestion. docs/reference/performance.md has the method."""

import argparse
import contextlib
import json
import shlex
import statistics
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from fabric import Fabric, FabricTarget
from vm import Guest
from vm.target import RPC_SOCKET

from bench.tables import table
from lab.perf import perf_arguments

FLOWS, DEPTH, IO_SIZE = 16, 16, 8192
# The guest's clock counts its instructions, so neither emulation nor other work slows it.
VIRTUAL_TIME = ("-icount", "shift=2,sleep=off")
BOTTLENECK = (
    "tbf rate 20mbit burst 3100 limit 1m",
    "codel limit 100 target 10s interval 10s ce_threshold 12ms",  # it marks, and drops only if full
)
GOAL, FAIR = 0.9, (0.7, 1.3)


@dataclass(frozen=True)
class Case:
    congestion_control: str
    workload: str = "randread"
    is_lossy: bool = False
    delay_ms: int = 40
    warm_up: float = 1
    seconds: float = 2.5


CASES = {
    "dctcp-read": Case("dctcp"),
    "dctcp-write": Case("dctcp", "randwrite"),
    "cubic-read": Case("cubic"),
    "bbr-read": Case("bbr"),
    "loss-read": Case("cubic", is_lossy=True, delay_ms=120, warm_up=3, seconds=8),
}
USUAL_CASES = ["dctcp-read", "cubic-read", "loss-read"]


def host_nqn(path: str, half: int) -> str:
    return f"nqn.2014-08.org.example:{path}-{half}"


class Bed:
    def __init__(self, guest: Guest, programs: Path) -> None:
        self.guest, self.programs, self.fabric = guest, programs, Fabric(guest)
        self.steerctl = shlex.join([str(programs / "steerctl"), "--rpc-socket", RPC_SOCKET])

    def prepare(self, case: Case) -> None:
        ways = ("to-host", "to-target")
        data, acks = ways if case.workload == "randread" else reversed(ways)
        self.fabric.use(case.congestion_control, ecn=not case.is_lossy)
        self.fabric.shape(data, *(("netem loss 1%",) if case.is_lossy else BOTTLENECK))
        self.fabric.shape(acks, f"netem delay {case.delay_ms}ms")

    def load(self, case: Case, host: str) -> str:
        options = {"depth": DEPTH * FLOWS // 2, "connections": FLOWS // 2, "size": IO_SIZE}
        arguments = perf_arguments(
            FabricTarget.IPV4, workload=case.workload, seconds=600, verify=False, **options
        )
        arguments[arguments.index("-r") + 1] += f" hostnqn:{host}"
        return shlex.join(map(str, [self.programs / "nvmfxperf", *arguments]))

    def measure(self, case: Case, *paths: str) -> dict[str, list[float]]:
        """Each flow's Mbit/s, by path. Half of the flows take each of the two paths."""
        loads = [self.load(case, host_nqn(path, half)) for half, path in enumerate(paths)]
        # One script does it all, since only the guest knows how its time passes.
        script = f"""
            read_flows() {{ {self.steerctl} flows --json | tr -d '\\n'; echo; date +%s.%N; }}
            {loads[0]} >&2 & one=$!
            {loads[1]} >&2 & other=$!
            until [ $(ss -Htn state established | wc -l) = {FLOWS + len(loads)} ]
            do sleep 0.3; done
            sleep {case.warm_up}; read_flows; sleep {case.seconds}; read_flows
            kill -KILL $one $other; sleep 2
        """
        first, start, last, end = map(json.loads, self.guest.shell(script).splitlines())
        before = {flow["id"]: flow for flow in first}
        rates: dict[str, list[float]] = {"socket": [], "xdp": []}
        for flow in last:
            commands = flow["commands"] - before[flow["id"]]["commands"]
            if flow["qid"] and commands:
                rates[flow["path"]].append(commands * IO_SIZE * 8 / (end - start) / 1e6)
        if any(len(rates[path]) != paths.count(path) * FLOWS // 2 for path in rates):
            sys.exit(f"a flow was starved, or not on its path: {last}")
        return rates


def judged(value: float, least: float, most: float = float("inf")) -> str:
    return f"{value:.2f}" if least <= value <= most else f"**{value:.2f}**"


def run_case(bed: Bed, name: str) -> list[str]:
    case = CASES[name]
    bed.prepare(case)
    on_sockets = sum(bed.measure(case, "socket", "socket")["socket"])
    lifted = sum(bed.measure(case, "xdp", "xdp")["xdp"])
    row = [f"`{name}`", f"{on_sockets:.1f}", f"{lifted:.1f}", judged(lifted / on_sockets, GOAL)]
    if case.is_lossy:
        return [*row, "", "", ""]
    mixed = bed.measure(case, "socket", "xdp")
    fair = statistics.mean(mixed["socket"] + mixed["xdp"])
    spreads = (f"{min(each) / fair:.2f} to {max(each) / fair:.2f}" for each in mixed.values())
    return [*row, judged(statistics.mean(mixed["xdp"]) / fair, *FAIR), *spreads]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=Path("build"))
    parser.add_argument("--cases", nargs="+", choices=CASES, default=USUAL_CASES)
    options = parser.parse_args()
    programs = options.build.resolve() / "bin"
    with contextlib.ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="nvmfx-guest-")))
        # In virtual time, a second CPU would run only in turns with the first.
        guest = Guest(directory, [], devices=VIRTUAL_TIME, kernel_arguments="nr_cpus=1")
        stack.callback(guest.close)
        guest.shell("ip netns add target; modprobe tcp_bbr")
        bed = Bed(guest, programs)
        stack.enter_context(bed.fabric.present())
        FabricTarget(guest, programs / "nvmfxd", "--cores=0", "--ns=null:1G")
        for half in range(2):
            guest.shell(f"{bed.steerctl} pin {host_nqn('socket', half)} --path=socket")
        rows = [run_case(bed, name) for name in options.cases]
    titles = ["Case", "Sockets, Mbit/s", "Lifted", "Ratio"]
    titles += ["Lifted flows' share", "Each socket's", "Each lifted flow's"]
    print(table([titles, *rows]), end="")


if __name__ == "__main__":
    main()
