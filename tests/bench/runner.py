# SPDX-License-Identifier: BSD-3-Clause
"""Measures trials: in each round every arm has a turn, while the others' targets are stopped."""

import contextlib
import sys
import time
from dataclasses import asdict

from . import cpu
from .agent import PATIENCE
from .beds import Bed
from .initiators import CLIENTS, BareFile, BareSocket, Nvmfxperf, fill
from .linux import LinuxTarget
from .machine import BenchError, Job
from .memory import MemoryWatch
from .options import Options
from .plan import Arm, Kind, Ratio, Target, Trial
from .results import ArmResult, RatioResult, Sample, TrialResult, round_ratios, was_lifted
from .servers import Nvmfxd, Server, Spdk, xdp_share

SERVERS = {
    Kind.NVMFXD: Nvmfxd,
    Kind.SPDK: Spdk,
    Kind.LINUX: LinuxTarget,
    Kind.BARE: BareSocket,
    Kind.BARE_FILE: BareFile,
    Kind.CIPHER: Server,
    Kind.RUNNING: Server,
    Kind.LOCAL: Server,
}
CPU_READINGS = 5  # in a measurement; each takes a little from the cores under test
MEMORY_PERIOD = 0.2  # seconds


def _rounds(arms: dict[str, ArmResult], ratio: Ratio) -> list[float]:
    """Times add, and so do the ratios to their rates."""
    bases = [arms[name] for name in (ratio.base, ratio.plus) if name]
    parts = [round_ratios(arms[ratio.arm], base, ratio.figure) for base in bases]
    return [sum(each) for each in zip(*parts, strict=False)]


class Runner:
    def __init__(self, options: Options, bed: Bed) -> None:
        self._options, self._bed = options, bed
        self._memory = MemoryWatch({bed.target, bed.host})
        self._servers: dict[Target, tuple[Server, contextlib.ExitStack]] = {}
        self._measured: dict[tuple[Arm, ...], dict[str, ArmResult]] = {}

    def close(self) -> None:
        with contextlib.ExitStack() as ending:
            for _, stack in self._servers.values():
                ending.push(stack)

    def _server(self, target: Target) -> Server:
        if target not in self._servers:
            with contextlib.ExitStack() as stack:
                link = stack.enter_context(self._bed.link(target))
                server = SERVERS[target.kind](self._options, target, link)
                server.start()
                if target.device == "ram":
                    fill(server)
                self._servers[target] = (server, stack.pop_all())
        return self._servers[target][0]

    def _dismiss(self, target: Target) -> None:
        if target in self._servers:
            self._servers.pop(target)[1].close()

    def _await_ramp(self, job: Job, client: Nvmfxperf) -> None:
        end = time.monotonic() + client.ramp
        while (left := end - time.monotonic()) > 0 and job.wait(min(left, MEMORY_PERIOD)) is None:
            self._memory.check()

    def _watch(self, job: Job, client: Nvmfxperf) -> dict[str, float]:
        """Wait for the load to end, and return each side's CPU use under it."""
        arm, bed = client.arm, self._bed
        machines = {"host": client.machine}
        if arm.target.kind not in (Kind.RUNNING, Kind.LOCAL, Kind.BARE_FILE, Kind.CIPHER):
            machines["target"] = client.server.machine
        readings: dict[str, list[cpu.Reading]] = {side: [] for side in machines}
        deadline = time.monotonic() + client.seconds + PATIENCE
        has_ended = False
        while True:
            now, text = time.monotonic(), ""
            for side, machine in machines.items():
                text = text if text and bed.is_one_machine else machine.read("/proc/stat")
                readings[side].append(cpu.Reading(now, text))
            if has_ended or now > deadline:
                break
            self._memory.check()
            period = min(max(client.seconds / CPU_READINGS, 0.04), MEMORY_PERIOD)
            has_ended = job.wait(period) is not None

        figures: dict[str, float] = {}
        for side, taken in readings.items():
            own = arm.host_cores if side == "host" else arm.target.cores
            before, after = cpu.under_load(taken, client.seconds)
            used = cpu.usage(before, after, own if bed.is_one_machine else None)
            # Linux's target runs wherever its packets arrive, which here is the host's cores.
            if not (side == "target" and arm.target.kind == Kind.LINUX and bed.is_one_machine):
                figures |= {f"{side}_{kind}": cores for kind, cores in used.items()}
        return figures

    def _sample(self, arm: Arm, server: Server) -> Sample:
        client = CLIENTS[arm.initiator](arm, server)
        before = server.snapshot()
        with client.machine.scope():
            job = Job(client.machine, *client.command())
            self._await_ramp(job, client)
            settled = server.snapshot() if arm.target.chooses_paths else None
            figures = self._watch(job, client)
            outcome = client.outcome(job.finish(0))
        after = server.snapshot()

        counted = {name: count - before.counters[name] for name, count in after.counters.items()}
        server.check_path(counted, outcome.ios, arm.load.connections * arm.target.subsystems)
        figures |= outcome.figures | server.figures()
        if settled:
            figures["xdp_share"] = xdp_share(settled, after)
        if before.working_seconds is not None and after.working_seconds is not None:
            working = after.working_seconds - before.working_seconds
            figures["target_working"] = working / (client.ramp + outcome.seconds)
        for side in ("target", "host"):
            if busy := figures.get(f"{side}_busy"):
                figures[f"iops_per_{side}_core"] = figures["iops"] / busy
        return Sample(figures=figures, command=job.command, report=outcome.report, counters=counted)

    def _take_turn(self, arm: Arm, result: ArmResult) -> str:
        """Returns a word on how it went. One arm's failure leaves the others to go on."""
        try:
            server = self._server(arm.target)
            result["settings"] = server.settings
            server.resume()
            result["samples"].append(self._sample(arm, server))
        except BenchError as error:
            result["failure"] = str(error)
            self._dismiss(arm.target)
            return "FAILED"
        # Linux's target cannot be stopped, and has names that are the whole machine's.
        if self._bed.keeps_targets and arm.target.kind != Kind.LINUX:
            server.pause()
        else:
            self._dismiss(arm.target)
        return f"{result['samples'][-1]['figures']['iops'] / 1000:.1f}k"

    def _measure(self, trial: Trial) -> dict[str, ArmResult]:
        results = {
            arm.name: ArmResult(plan=asdict(arm), settings={}, samples=[], failure=None)
            for arm in trial.arms
        }
        for number in range(self._options.rounds):
            # Every other round goes backwards, so that a drift in the machine favours nobody.
            order = trial.arms[:: -1 if number % 2 else 1]
            # A long ramp in the middle of a round would part the measurements that are compared.
            order.sort(key=lambda arm: not arm.target.chooses_paths)
            words = {
                arm.name: self._take_turn(arm, results[arm.name])
                for arm in order
                if not results[arm.name]["failure"]
            }
            if line := ", ".join(f"{name} {words[name]}" for name in results if name in words):
                print(f"  round {number + 1}: {line}", file=sys.stderr, flush=True)
        return results

    def run(self, trial: Trial, later: list[Trial]) -> TrialResult:
        """Its targets stay for those of the `later` trials that are of the same study."""
        # The two scaling studies meet in the point that has all cores.
        key = (*trial.arms,)
        if key not in self._measured:
            self._measured[key] = self._measure(trial)
        wanted = {arm.target for each in later if each.study == trial.study for arm in each.arms}
        for target in self._servers.keys() - wanted:
            self._dismiss(target)
        arms = self._measured[key]
        ratios = [
            RatioResult(
                arm=each.arm,
                base=f"({each.base} + {each.plus})" if each.plus else each.base,
                figure=each.figure,
                least=each.least,
                most=each.most,
                aim=each.aim,
                lacks_lift=each.lifted and not was_lifted(arms[each.arm]),
                rounds=_rounds(arms, each),
            )
            for each in trial.ratios
        ]
        return TrialResult(
            study=trial.study,
            title=trial.title,
            panel=trial.panel,
            x=trial.x,
            arms=arms,
            ratios=ratios,
        )
