# SPDX-License-Identifier: BSD-3-Clause
"""The four studies of SPDK's NVMe-oF performance reports, and a drive with and without a fabric."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

from . import goals, lineup
from .cores import Cores, steps
from .options import Options
from .plan import WORKLOADS, Arm, Initiator, Kind, Load, Ratio, Target, Trial

SMALL = ("4k-read", "4k-write", "4k-mix")
CONNECTIONS = (1, 2, 4, 8, 16)
PEERS = (Kind.SPDK, Kind.LINUX)


def _loads(options: Options, usual: Iterable[str]) -> list[Load]:
    loads = (WORKLOADS[name] for name in options.workloads or usual)
    return [load for load in loads if options.may_write or not load.writes]


def _subsystems(options: Options) -> int:
    """The same at every point, and if the choice is ours, enough to occupy every core."""
    given = options.drives or options.nqns
    return len(given) or max(len(options.target_cores), len(options.host_cores))


def _model(options: Options, load: Load, target: Cores, host: Cores, subsystems: int) -> Arm:
    device = "drive" if options.drives else "null"
    return Arm("", Target(Kind.NVMFXD, target, device=device, subsystems=subsystems), load, host)


def _at_scale(options: Options, load: Load, target: Cores, host: Cores) -> Arm:
    """A connection stays on one core, so a few drives need several connections each."""
    subsystems = _subsystems(options)
    connections = math.ceil(len(options.target_cores) / max(subsystems, len(host)))
    return _model(options, replace(load, connections=connections or 1), target, host, subsystems)


def _targets(options: Options, model: Arm, *, linux: bool = True) -> list[Arm]:
    if options.target_is_running:
        return [model.but(Kind.RUNNING, replace(model.target, kind=Kind.RUNNING))]
    paths = [path for path in options.paths if path != "rdma"] or ["iface", "socket"]
    if options.address and not options.iface:
        paths = ["socket"]
    arms = lineup.ours(options, model, ["rdma"] if options.transport == "rdma" else paths)
    arms += lineup.spdk(options, model)
    if linux and options.linux_target:
        arms.append(model.but(Kind.LINUX, replace(model.target, kind=Kind.LINUX)))
    return arms


def _ratios(options: Options, arms: list[Arm], *figures: str) -> list[Ratio]:
    ours = [arm for arm in arms if arm.target.kind == Kind.NVMFXD]
    ratios = []
    for figure in figures:
        ratios += [Ratio(arm.name, peer, figure) for peer in PEERS for arm in ours]
        ratios += lineup.between_builds(options, ours, figure)
    return ratios


def _with_linux_host(options: Options, trial: Trial, figure: str) -> Trial:
    for arm in list(trial.arms) if options.linux_host else []:
        name = f"{arm.name}, {'kernel driver' if arm.target.kind == Kind.LOCAL else 'Linux host'}"
        load = replace(arm.load, connections=1, depth=arm.load.depth * arm.load.connections)
        trial.arms.append(replace(arm, name=name, load=load, initiator=Initiator.LINUX))
        trial.ratios.append(Ratio(arm.name, name, figure))
    return trial


def _counted(count: int, thing: str) -> str:
    return f"{count} {thing}{'s' * (count != 1)}"


def target_cores(options: Options) -> Iterator[Trial]:
    for cores in steps(options.target_cores):
        for load in _loads(options, WORKLOADS):
            # Linux's target cannot be held to some cores.
            model = _at_scale(options, load, cores, options.host_cores)
            arms = _targets(options, model, linux=False)
            title = f"{load.title}, {_counted(len(cores), 'target core')}"
            ratios = _ratios(options, arms, "iops")
            yield Trial("target-cores", title, arms, ratios, load.title, len(cores))


def host_cores(options: Options) -> Iterator[Trial]:
    for cores in steps(options.host_cores):
        for load in _loads(options, WORKLOADS):
            arms = _targets(options, _at_scale(options, load, options.target_cores, cores))
            title = f"{load.title}, {_counted(len(cores), 'initiator core')}"
            ratios = _ratios(options, arms, "iops")
            trial = Trial("host-cores", title, arms, ratios, load.title, len(cores))
            yield _with_linux_host(options, trial, "iops")


def _on_one_core(options: Options, load: Load) -> Arm:
    return _model(options, load, options.target_cores[:1], options.host_cores[:1], 1)


def latency(options: Options) -> Iterator[Trial]:
    for load in (replace(each, depth=1) for each in _loads(options, SMALL)):
        arms = _targets(options, _on_one_core(options, load))
        ratios = _ratios(options, arms, "mean", "p99")
        trial = Trial("latency", load.title, arms, ratios, load.title)
        yield _with_linux_host(options, trial, "mean")


def connections(options: Options) -> Iterator[Trial]:
    subsystems = _subsystems(options)
    # Further cores would be further jobs, each with connections of its own.
    host = options.host_cores[:subsystems]
    for usual in _loads(options, SMALL):
        for count in CONNECTIONS:
            load = replace(usual, depth=usual.depth // 4, connections=count)
            arms = _targets(options, _model(options, load, options.target_cores, host, subsystems))
            title = f"{load.title}, {_counted(count, 'connection')} a subsystem"
            ratios = _ratios(options, arms, "iops", "iops_per_target_core")
            yield Trial("connections", title, arms, ratios, f"{load.title} each", count)


def drive(options: Options) -> Iterator[Trial]:
    shallow = [] if options.workloads else [goals.DEPTH_1]
    for load in shallow + _loads(options, WORKLOADS):
        model = _on_one_core(options, load)
        cores = model.target.cores
        local = Arm(Kind.LOCAL, replace(model.target, kind=Kind.LOCAL), load, cores)
        remote = _targets(options, model)
        ratios = [Ratio(arm.name, Kind.LOCAL) for arm in remote]
        trial = Trial("drive", load.title, [local, *remote], ratios, load.title)
        yield _with_linux_host(options, trial, "iops")


PLANS: dict[str, Callable[[Options], Iterator[Trial]]] = {
    "goals": goals.goals,
    "paths": goals.paths,
    "target-cores": target_cores,
    "host-cores": host_cores,
    "latency": latency,
    "connections": connections,
    "drive": drive,
}


def plan(options: Options) -> list[Trial]:
    """`options` must have its cores by now."""
    return [trial for study in options.studies for trial in PLANS[study](options)]
