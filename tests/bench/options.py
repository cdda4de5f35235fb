# SPDX-License-Identifier: BSD-3-Clause
"""The command line."""

import argparse
import ipaddress
import json
import math
import os
import shlex
import uuid
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from .cores import Cores, core_list
from .plan import PATHS, WORKLOADS

FOUR_STUDIES = ("target-cores", "host-cores", "latency", "connections")
VETH_STUDIES = ("goals", "paths")
STUDIES = (*VETH_STUDIES, *FOUR_STUDIES, "drive")
ONE_CONNECTION_ROWS = ("read-4k", "write-4k", "read-128k", "write-128k", "depth-1")
TABLE_ROWS = (
    *(*ONE_CONNECTION_ROWS, "many-read", "many-write"),
    *(f"file-{row}" for row in ONE_CONNECTION_ROWS),
)
TLS_ROWS = ("tls-read-4k", "tls-write-4k", "tls-read-128k")
ROWS = (*TABLE_ROWS, "ram", "digests", "connections", "initiator", *TLS_ROWS)


@dataclass
class Options:
    """docs/internals/benchmark.md explains each. Empty lists stand for the defaults."""

    build: Path = Path("build")
    output: Path | None = None
    from_json: list[Path] = field(default_factory=list)
    update_docs: Path | None = None
    no_plots: bool = False
    studies: list[str] = field(default_factory=list)
    rows: list[str] = field(default_factory=list)
    workloads: list[str] = field(default_factory=list)
    paths: list[str] = field(default_factory=list)
    rounds: int = 7
    seconds: float = 0.25
    ramp: float = -1
    settle: float = 1.6
    file_dir: Path = Path("/var/tmp")
    target_cores: Cores = ()
    host_cores: Cores = ()
    transport: str = "tcp"
    srq: str = "on"
    in_capsule: int = 0
    others: list[tuple[str, tuple[str, ...]]] = field(default_factory=list)
    nvmfxd_flags: list[str] = field(default_factory=list)
    perf_flags: list[str] = field(default_factory=list)
    spdk_tgt: str = ""
    spdk_perf: str = ""
    spdk_sock: list[tuple[str, object]] = field(default_factory=list)
    spdk_transport: list[tuple[str, object]] = field(default_factory=list)
    address: str = ""
    port: int = 4420
    target_prefix: list[str] = field(default_factory=list)
    target_bin: str = ""
    iface: str = ""
    nqns: list[str] = field(default_factory=list)
    host_nqn: str = f"nqn.2014-08.org.nvmexpress:uuid:{uuid.uuid4()}"
    linux_target: bool = False
    linux_host: bool = False
    drives: list[str] = field(default_factory=list)
    overwrite: bool = False
    precondition: bool = False

    @property
    def target_is_running(self) -> bool:
        """It is somebody else's, and we can neither start nor watch it."""
        return bool(self.address) and not self.target_prefix

    @property
    def may_write(self) -> bool:
        return self.overwrite or not (self.drives or self.target_is_running)

    @property
    def family(self) -> str:
        return "IPv6" if ":" in self.address else "IPv4"

    def on_target(self, program: str) -> str:
        return f"{self.target_bin or self.build / 'bin'}/{program}"


def _names(known: Collection[str]) -> Callable[[str], list[str]]:
    def parse(text: str) -> list[str]:
        names = list(known) if text == "all" else text.split(",")
        if unknown := [name for name in names if name not in known]:
            raise argparse.ArgumentTypeError(f"{unknown[0]} is not one of {', '.join(known)}")
        return list(dict.fromkeys(names))

    return parse


def named_command(text: str) -> tuple[str, tuple[str, ...]]:
    name, command = text.split("=", 1)
    if not name or not command.strip():
        raise ValueError(text)
    return name, tuple(shlex.split(command))


def setting(text: str) -> tuple[str, object]:
    name, value = text.split("=", 1)
    return name, json.loads(value)


def numeric_address(text: str) -> str:
    return str(ipaddress.ip_address(text))


def pci_address(text: str) -> str:
    *domain, bus, device, function = (int(part, 16) for part in text.replace(".", ":").split(":"))
    (number,) = domain or [0]
    return f"{number:04x}:{bus:02x}:{device:02x}.{function:x}"


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="bench",
        description="Measures nvmfxd, alone or beside others. "
        "docs/internals/benchmark.md has the method.",
        argument_default=argparse.SUPPRESS,
    )

    def flag(names: str, metavar: str, text: str, **more: Any) -> None:
        shape: dict[str, Any] = {"metavar": metavar} if metavar else {"action": "store_true"}
        parser.add_argument(*names.split(), help=text, **(shape | more))

    def choice(names: str, known: Collection[str]) -> None:
        flag(names, "LIST", f"all, or some of: {', '.join(known)}", type=_names(known))

    choice("--studies --study", STUDIES)
    choice("--rows --row", ROWS)
    choice("--workloads", WORKLOADS)
    choice("--paths", PATHS)
    flag("--rounds", "N", "7 by default", type=int)
    flag("--seconds", "S", "of each measurement; 0.25, or 1 with --address or --drive", type=float)
    flag("--ramp", "S", "of uncounted load before each; a fifth of that by default", type=float)
    flag("--settle", "S", "the least ramp while a flow chooses its path; 1.6", type=float)
    flag("--file-dir", "DIR", "for the files that rows export; /var/tmp by default", type=Path)
    flag("--target-cores --target-core", "LIST", "such as 2,4-7", type=core_list)
    flag("--host-cores --host-core", "LIST", "the same for the initiator", type=core_list)
    flag("--build", "DIR", "make's BUILD folder", type=Path)
    flag("--output", "DIR", "for the report; BUILD/bench/report by default", type=Path)
    text = "measure nothing, and write the report of these earlier runs"
    flag("--from-json", "FILE", text, type=Path, nargs="+")
    text = "put the figures into the README and docs/ of this source tree"
    flag("--update-docs", "DIR", text, type=Path)
    flag("--no-plots", "", "leave them out of the report")
    flag("--transport", "tcp|rdma", "tcp by default", choices=("tcp", "rdma"), type=str.lower)
    flag("--srq", "on|off", "RDMA's shared receive queue; on by default", choices=("on", "off"))
    flag("--in-capsule", "BYTES", "for every target; 8192, or 4096 with RDMA", type=int)
    many = {"action": "append"}
    text = "a further nvmfxd, perhaps with flags, to alternate with"
    flag("--nvmfxd", "NAME=COMMAND", text, dest="others", type=named_command, **many)
    flag("--nvmfxd-flags", "FLAGS", "added to this build's `nvmfxd start`", type=shlex.split)
    flag("--perf-flags", "FLAGS", "added to nvmfxperf's, for every target", type=shlex.split)
    flag("--spdk-tgt", "FILE", "SPDK's nvmf_tgt on the target's machine; $SPDK_TGT by default")
    flag("--spdk-perf", "FILE", "spdk_nvme_perf; $SPDK_PERF, or the one beside nvmf_tgt")
    flag("--spdk-sock", "KEY=JSON", "for its sock_impl_set_options", type=setting, **many)
    flag("--spdk-transport", "KEY=JSON", "for its nvmf_create_transport", type=setting, **many)
    flag("--address", "ADDR", "a real target's, in place of veth", type=numeric_address)
    flag("--port", "N", "4420 by default", type=int)
    flag("--target-prefix", "COMMAND", "reaches that machine: ssh root@HOST", type=shlex.split)
    flag("--target-bin", "DIR", "where nvmfxd is there; BUILD/bin by default")
    flag("--iface", "IF", "its interface, for the XDP path")
    flag("--nqn", "NQN", "a subsystem of a target that runs already", dest="nqns", **many)
    flag("--host-nqn", "NQN", "for that target's allow list")
    flag("--linux-target", "", "measure Linux's target too")
    flag("--linux-host", "", "measure Linux's host too")
    text = "export this drive's namespace 1, in place of null devices"
    flag("--drive", "PCI-ADDR", text, dest="drives", type=pci_address, **many)
    flag("--overwrite", "", "allow workloads that DESTROY the data of --drive or --nqn")
    flag("--precondition", "", "first OVERWRITE each --drive three times")
    return parser


def _mistake(options: Options) -> str | None:
    on_veth = bool(set(options.studies) & set(VETH_STUDIES))
    rdma, running = options.transport == "rdma", options.target_is_running
    needs_control = (
        options.drives or options.others or options.linux_target or options.spdk_tgt
    ) or "target-cores" in options.studies
    mistakes = {
        "--rounds must be at least 1, and --seconds at least 0.001": (
            options.rounds < 1 or not 0.001 <= options.seconds < math.inf
        ),
        "--settle must be a time in seconds": not 0 <= options.settle < math.inf,
        "--update-docs needs the plots; omit --no-plots": options.update_docs and options.no_plots,
        "RDMA cannot run on veth; give --address, and --target-prefix": (
            rdma and not options.address
        ),
        "--srq is a setting of RDMA targets that the benchmark starts": (
            options.srq == "off" and (running or not rdma)
        ),
        "--target-prefix, --iface and --nqn need --address": not options.address
        and (options.target_prefix or options.iface or options.nqns),
        "goals and paths are defined on veth and null devices; omit --address and --drive": (
            on_veth and (options.address or options.drives)
        ),
        "with --address give either --target-prefix, to start targets there, or --nqn, for one "
        "that runs": options.address and bool(options.nqns) != running,
        "--drive, --nvmfxd, --linux-target, SPDK_TGT and target-cores start targets; "
        "give --target-prefix": running and needs_control,
        "--precondition and the study `drive` need --drive": not options.drives
        and (options.precondition or "drive" in options.studies),
        "--rows are those of the study `goals`": options.rows and "goals" not in options.studies,
        "each --nvmfxd needs a name of its own": len(dict(options.others)) < len(options.others),
        "these workloads would destroy data; add --overwrite if they may": not options.may_write
        and any(WORKLOADS[name].writes for name in options.workloads),
    }
    return next((text for text, is_made in mistakes.items() if is_made), None)


def _default_studies(options: Options) -> list[str]:
    if options.rows:
        return ["goals"]
    if options.target_is_running:
        return list(FOUR_STUDIES[1:])
    if options.drives:
        return [*FOUR_STUDIES, "drive"]
    return [*FOUR_STUDIES] if options.address else [*VETH_STUDIES, *FOUR_STUDIES]


def parse(arguments: Sequence[str] | None = None) -> Options:
    parser = _parser()
    given = vars(parser.parse_args(arguments))
    is_real = given.keys() & {"address", "drives"}
    longer: dict[str, Any] = {"seconds": 1} if is_real else {}
    options = Options(**(longer | given))
    options.build = options.build.resolve()
    options.studies = options.studies or _default_studies(options)
    options.ramp = options.ramp if options.ramp >= 0 else options.seconds / 5
    options.in_capsule = options.in_capsule or (4096 if options.transport == "rdma" else 8192)
    options.spdk_tgt = options.spdk_tgt or os.environ.get("SPDK_TGT", "")
    options.spdk_perf = options.spdk_perf or os.environ.get("SPDK_PERF", "")
    beside = os.path.join(os.path.dirname(options.spdk_tgt), "spdk_nvme_perf")
    if options.spdk_tgt and not options.spdk_perf and os.path.exists(beside):
        options.spdk_perf = os.path.abspath(beside)
    if mistake := _mistake(options):
        parser.error(mistake)
    return options
