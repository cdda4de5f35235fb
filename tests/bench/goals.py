# SPDX-License-Identifier: BSD-3-Clause
"""The project's speed goals, and nvmfxd's paths against each other: one core each side, on veth."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from . import lineup
from .options import TABLE_ROWS, Options
from .plan import KIB, PATHS, WORKLOADS, Arm, Initiator, Kind, Load, Ratio, Target, Trial

READ, WRITE = WORKLOADS["4k-read"], WORKLOADS["4k-write"]
DEPTH_1 = replace(READ, depth=1)
FEW, MANY, DEPTH_OF_EACH = 4, 64, 32


@dataclass(frozen=True)
class Row:
    """A load, and its goals in times SPDK's IOPS."""

    load: Load
    iface_floor: float
    socket_floor: float | None
    aim: float
    must_be_lifted: bool = False
    device: str = "null"

    @property
    def title(self) -> str:
        load = self.load
        depth = f"{load.connections} connections of depth" if load.connections > 1 else "depth"
        what = f"{load.size // KIB} KiB {'write' if load.writes else 'read'}, {depth} {load.depth}"
        return f"File, {what}" if self.device == "file" else what


ONE_CONNECTION = {
    "read-4k": Row(READ, 1.5, 1.45, 1.8, must_be_lifted=True),
    "write-4k": Row(WRITE, 1.4, 1.4, 1.8),
    "read-128k": Row(WORKLOADS["128k-read"], 1.05, 1.05, 1.25),
    "write-128k": Row(WORKLOADS["128k-write"], 1, 1, 1.15),
    "depth-1": Row(DEPTH_1, 1.3, 1, 1.5, must_be_lifted=True),
}
TABLE = {
    **ONE_CONNECTION,
    "many-read": Row(replace(READ, depth=4, connections=32), 1.7, None, 2.5),
    "many-write": Row(replace(WRITE, depth=4, connections=32), 1.5, None, 2.5),
    **{
        f"file-{name}": Row(row.load, 1, 1, 1.2, device="file")
        for name, row in ONE_CONNECTION.items()
    },
}
IFACE_TO_SOCKET_FLOOR = 0.95


def _model(options: Options, load: Load, device: str = "null") -> Arm:
    target = Target(Kind.NVMFXD, options.target_cores[:1], device=device)
    return Arm("", target, load, options.host_cores[:1])


def _trial(options: Options, title: str, arms: list[Arm], ratios: list[Ratio]) -> Trial:
    return Trial("goals", title, arms, ratios + lineup.between_builds(options, arms))


def _ceiling(model: Arm) -> Arm:
    """The load with no NVMe work: on a bare socket, or on the file from the target's core."""
    target = model.target
    if target.device == "file":
        bare = replace(target, kind=Kind.BARE_FILE)
        return Arm(bare.kind, bare, model.load, target.cores, Initiator.BARE_FILE)
    return replace(model.but(Kind.BARE, replace(target, kind=Kind.BARE)), initiator=Initiator.BARE)


def _row(options: Options, row: Row) -> Trial:
    model = _model(options, row.load, row.device)
    iface, socket = PATHS["iface"][0], PATHS["socket"][0]
    others = [path for path in options.paths or ["xdp"] if path not in ("iface", "socket", "rdma")]
    to_spdk = [
        Ratio(iface, Kind.SPDK, least=row.iface_floor, aim=row.aim, lifted=row.must_be_lifted),
        Ratio(socket, Kind.SPDK, least=row.socket_floor),
        *(Ratio(PATHS[path][0], Kind.SPDK) for path in others),
    ]
    ratios = [each for ratio in to_spdk for each in lineup.for_each_build(options, ratio)]
    to_socket = Ratio(iface, socket, least=IFACE_TO_SOCKET_FLOOR)
    ratios += lineup.for_each_build(options, to_socket, own_base=True)
    ceiling = _ceiling(model)
    ratios.append(Ratio(ceiling.name, Kind.SPDK))
    # SPDK is in the middle, so that little time passes between the two sides of a ratio.
    before, after = lineup.ours(options, model, ["socket"]), lineup.ours(options, model, others)
    arms = lineup.ours(options, model, ["iface"]) + before + lineup.spdk(options, model) + after
    return _trial(options, row.title, [*arms, ceiling], ratios)


def _on_sockets(options: Options, load: Load, remark: str, device: str = "null") -> Trial:
    model = _model(options, load, device)
    arms = lineup.ours(options, model, ["socket"])
    ratios = lineup.for_each_build(options, Ratio("socket", Kind.SPDK, least=1.2))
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


def _secured(options: Options, load: Load, suffix: str = "") -> list[Arm]:
    plain = _model(options, load)
    model = plain.but(suffix, replace(plain.target, tls=True))
    socket, xdp = (lineup.ours(options, model, [path]) for path in ("socket", "xdp"))
    return socket + lineup.spdk(options, model) + xdp


def _tls(options: Options, load: Load) -> Trial:
    to_spdk = [Ratio(PATHS[path][0], Kind.SPDK, least=1.5) for path in ("socket", "xdp")]
    ratios = [each for ratio in to_spdk for each in lineup.for_each_build(options, ratio)]
    return _trial(options, f"{load.title}, TLS", _secured(options, load), ratios)


def _tls_bulk(options: Options) -> Trial:
    """Against what one core could do if TLS cost only its cipher."""
    load = WORKLOADS["128k-read"]
    model = _model(options, load)
    cores = model.target.cores
    cipher = Arm(Kind.CIPHER, Target(Kind.CIPHER, cores), load, cores, Initiator.CIPHER)
    arms = _secured(options, load, " TLS") + lineup.ours(options, model, ["socket", "xdp"])
    ratios = []
    for name in (PATHS[path][0] for path in ("socket", "xdp")):
        ratios += [Ratio(f"{name} TLS", name, least=0.85, plus=cipher.name)]
        ratios += [Ratio(f"{name} TLS", Kind.SPDK)]
    return _trial(options, f"{load.title}, TLS", [*arms, cipher], ratios)


FURTHER: dict[str, Callable[[Options], Trial]] = {
    "ram": lambda options: _on_sockets(options, WORKLOADS["4k-mix"], ", RAM disk", "ram"),
    "digests": lambda options: _on_sockets(options, replace(READ, digests=True), ", both digests"),
    "connections": _connections,
    "initiator": _initiator,
    "tls-read-4k": lambda options: _tls(options, READ),
    "tls-write-4k": lambda options: _tls(options, WRITE),
    "tls-read-128k": _tls_bulk,
}


def goals(options: Options) -> Iterator[Trial]:
    for name in options.rows or TABLE_ROWS:
        trial = _row(options, TABLE[name]) if name in TABLE else FURTHER[name](options)
        yield replace(trial, panel=name)


def paths(options: Options) -> Iterator[Trial]:
    ways = ("socket", "xdp", "super-frames", "ring")
    usual = [READ, WRITE, WORKLOADS["128k-read"], DEPTH_1]
    for load in [WORKLOADS[name] for name in options.workloads] or usual:
        arms = lineup.ours(options, _model(options, load), ways)
        ratios = [Ratio(PATHS[path][0], "socket") for path in ways[1:]]
        ratios += lineup.between_builds(options, arms)
        yield Trial("paths", load.title, arms, ratios, load.title)
