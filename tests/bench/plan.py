# SPDX-License-Identifier: BSD-3-Clause
"""What is to be measured, as plain data."""

import enum
from dataclasses import dataclass, field, replace

from .cores import Cores

KIB = 1 << 10


@dataclass(frozen=True)
class Load:
    pattern: str
    size: int
    depth: int  # of each connection
    read_percent: int | None = None  # of a mix
    connections: int = 1  # of each job
    digests: bool = False

    @property
    def writes(self) -> bool:
        return not self.pattern.endswith("read")

    @property
    def name(self) -> str:
        order = "random" if self.pattern.startswith("rand") else "sequential"
        kind = self.pattern.removeprefix("rand")
        if self.read_percent is not None:
            kind = f"{self.read_percent}/{100 - self.read_percent}"
        return f"{self.size // KIB} KiB {order} {kind}"

    @property
    def title(self) -> str:
        return f"{self.name}, depth {self.depth}"


WORKLOADS = {
    "4k-read": Load("randread", 4 * KIB, 128),
    "4k-write": Load("randwrite", 4 * KIB, 128),
    "4k-mix": Load("randrw", 4 * KIB, 128, 70),
    "128k-read": Load("read", 128 * KIB, 16),
    "128k-write": Load("write", 128 * KIB, 16),
    "128k-mix": Load("rw", 128 * KIB, 16, 70),
    "64k-read": Load("randread", 64 * KIB, 32),
    "64k-write": Load("randwrite", 64 * KIB, 32),
    "64k-mix": Load("randrw", 64 * KIB, 32, 70),
    "8k-mix": Load("randrw", 8 * KIB, 64, 30),
}


class Kind(enum.StrEnum):
    NVMFXD = "nvmfxd"
    SPDK = "SPDK"
    LINUX = "Linux target"
    RUNNING = "running target"
    LOCAL = "local drive"
    BARE = "bare socket"
    BARE_FILE = "bare file"
    CIPHER = "openssl speed"


class Initiator(enum.StrEnum):
    NVMFXPERF = "nvmfxperf"
    SPDK = "spdk_nvme_perf"
    LINUX = "Linux host"  # nvmfxperf on the kernel's block devices
    BARE = "bare socket"
    BARE_FILE = "bare file"  # nvmfxperf on the file itself
    CIPHER = "openssl speed"


PINNED = ("--path", "xdp")
# Each way through nvmfxd: its name in reports, and its flags beside --iface (None for no XDP).
PATHS = {
    "iface": ("--iface", ()),
    "socket": ("socket", None),
    "xdp": ("XDP", PINNED),
    "native": ("XDP native", (*PINNED, "--xdp-mode", "native")),
    "generic": ("XDP generic", (*PINNED, "--xdp-mode", "generic")),
    "super-frames": ("XDP super-frames", (*PINNED, "--xdp-transmit", "super-frames")),
    "ring": ("XDP ring", (*PINNED, "--xdp-transmit", "ring")),
    "rdma": ("RDMA", None),
}


@dataclass(frozen=True)
class Target:
    """Arms with equal targets share one process and one network."""

    kind: Kind
    cores: Cores
    command: tuple[str, ...] = ()  # the program, and the user's flags for it
    path: str = ""
    device: str = "null"  # or "ram", "file" or "drive"
    subsystems: int = 1
    tls: bool = False

    @property
    def chooses_paths(self) -> bool:
        """It tries each new flow on both paths, so a load must settle before it is measured."""
        return self.path == "iface"


@dataclass(frozen=True)
class Arm:
    """One contender of a trial."""

    name: str
    target: Target
    load: Load
    host_cores: Cores
    initiator: Initiator = Initiator.NVMFXPERF

    def but(self, name: str, target: Target) -> "Arm":
        return replace(self, name=name, target=target)


@dataclass(frozen=True)
class Ratio:
    arm: str
    base: str
    figure: str = "iops"
    least: float | None = None
    most: float | None = None
    aim: float | None = None
    lifted: bool = False  # the floor counts only if the XDP path carried the arm's I/O
    plus: str = ""  # an arm whose time for an I/O is added to the base's


@dataclass
class Trial:
    """Arms that take turns in each round. In a plot it is the point `x` of the panel `panel`."""

    study: str
    title: str
    arms: list[Arm]
    ratios: list[Ratio] = field(default_factory=list)
    panel: str = ""
    x: int = 0

    def __post_init__(self) -> None:
        names = {arm.name for arm in self.arms}
        self.ratios = [
            each for each in self.ratios if {each.arm, each.base, each.plus or each.base} <= names
        ]
