# SPDX-License-Identifier: BSD-3-Clause
"""The project's speed goals, and nvmfxd's paths against each other: one core each side, on veth."""

from collections.abc import Callable, Iterator
from dataclasses import replace

from . import lineup
from .options import ROWS, Options
from .plan import PATHS, WORKLOADS, Arm, Initiator, Kind, Load, Ratio, Target, Trial

READ, WRITE = WORKLOADS["4k-read"], WORKLOADS["4k-write"]
DEPTH_1 = replace(READ, depth=1)
FEW, MANY, DEPTH_OF_EACH = 4, 64, 32

Goal = tuple[float | None, float | None]  # the floor and the aim
REPORTED: Goal = (None, None)


def _model(options: Options, load: Load) -> Arm:
    return Arm("", Target(Kind.NVMFXD, options.target_cores[:1]), load, options.host_cores[:1])


def _trial(options: Options, title: str, arms: list[Arm], ratios: list[Ratio]) -> Trial:
    return Trial("goals", title, arms, ratios + lineup.between_builds(options, arms))


def _against_spdk(
    options: Options,
    load: Load,
    goals: dict[str, Goal],
    remark: str = "",
    *more: Ratio,
    device: str = "null",
    mtu: int = 1500,
    host_tso: bool = True,
) -> Trial:
    model = _model(options, load)
    model = model.but("", replace(model.target, device=device, mtu=mtu, host_tso=host_tso))
    wanted = [
        Ratio(PATHS[path][0], Kind.SPDK, least=least, aim=aim)
        for path, (least, aim) in goals.items()
    ]
    ratios = [
        each
        for ratio in (*wanted, *more)
        for each in lineup.for_each_build(options, ratio, own_base=ratio.base != Kind.SPDK)
    ]
    arms = lineup.ours(options, model, goals)
    return _trial(options, load.title + remark, arms and arms + lineup.spdk(options, model), ratios)


def _connections(options: Options) -> Trial:
    arms, ratios = [], []
    for path in ("socket", "xdp"):
        for count in (FEW, MANY):
            load = replace(READ, depth=DEPTH_OF_EACH, connections=count)
            arms += lineup.ours(options, replace(_model(options, load), name=f" x{count}"), [path])
        many, few = (f"{PATHS[path][0]} x{count}" for count in (MANY, FEW))
        ratios += lineup.for_each_build(options, Ratio(many, few, least=0.8), own_base=True)
    title = f"{READ.name}, {MANY} connections and {FEW}, each of depth {DEPTH_OF_EACH}"
    return _trial(options, title, arms, ratios)


def _initiator(options: Options) -> Trial:
    initiators = [Initiator.NVMFXPERF, Initiator.SPDK] if options.spdk_perf else []
    arms = [
        replace(arm, name=initiator, initiator=initiator)
        for arm in lineup.ours(options, _model(options, READ), ["socket"])[:1]
        for initiator in initiators
    ]
    ratio = Ratio(Initiator.NVMFXPERF, Initiator.SPDK, "iops_per_host_core", least=1)
    return _trial(options, f"{READ.title}, two initiators on the socket path", arms, [ratio])


def _bare_socket(options: Options) -> Trial:
    model = _model(options, READ)
    bare = Arm(Kind.BARE, Target(Kind.BARE, model.target.cores), READ, model.host_cores)
    arms = lineup.ours(options, model, ["socket"])
    arms = arms and [*arms, replace(bare, initiator=Initiator.BARE)]
    ratios = lineup.for_each_build(options, Ratio("socket", Kind.BARE, least=0.5))
    return _trial(options, f"{READ.title}, beside a bare socket", arms, ratios)


def _both(goal: Goal) -> dict[str, Goal]:
    return {"socket": goal, "xdp": goal}


def _with_tso(goal: Goal) -> dict[str, Goal]:
    return {"socket": goal, "native": REPORTED, "generic": REPORTED}


PLANS: dict[str, Callable[[Options], Trial]] = {
    "read-4k": lambda options: _against_spdk(
        options, READ, _both((1.5, 2.2)), "", Ratio("XDP", "socket", least=0.8)
    ),
    "write-4k": lambda options: _against_spdk(options, WRITE, _with_tso((1.15, 1.4))),
    "write-4k-no-tso": lambda options: _against_spdk(
        options, WRITE, {"xdp": (1.1, 2)}, ", host without TSO", host_tso=False
    ),
    "read-128k": lambda options: _against_spdk(options, WORKLOADS["128k-read"], _both((1, 1.25))),
    "write-128k": lambda options: _against_spdk(
        options, WORKLOADS["128k-write"], _with_tso((1, 1.1))
    ),
    "depth-1": lambda options: _against_spdk(
        options,
        DEPTH_1,
        {"xdp": (1.2, 1.5)},
        ", MTU 9000",
        Ratio("XDP", Kind.SPDK, "p99", most=1),
        mtu=9000,
    ),
    "ram": lambda options: _against_spdk(
        options, WORKLOADS["4k-mix"], {"socket": (1.2, None)}, ", RAM disk", device="ram"
    ),
    "digests": lambda options: _against_spdk(
        options, replace(READ, digests=True), {"socket": (1.2, None)}, ", both digests"
    ),
    "connections": _connections,
    "initiator": _initiator,
    "bare-socket": _bare_socket,
}


def goals(options: Options) -> Iterator[Trial]:
    for row in options.rows or ROWS:
        trial = PLANS[row](options)
        yield replace(trial, title=f"{row}: {trial.title}", panel=row)


def paths(options: Options) -> Iterator[Trial]:
    ways = ("socket", "xdp", "super-frames", "ring")
    usual = [READ, WRITE, WORKLOADS["128k-read"], DEPTH_1]
    for load in [WORKLOADS[name] for name in options.workloads] or usual:
        arms = lineup.ours(options, _model(options, load), ways)
        ratios = [Ratio(PATHS[path][0], "socket") for path in ways[1:]]
        ratios += lineup.between_builds(options, arms)
        yield Trial("paths", load.title, arms, ratios, load.title)
