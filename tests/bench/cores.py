# SPDX-License-Identifier: BSD-3-Clause
"""Which cores the target and the host get."""

from collections.abc import Mapping, Sequence

from .machine import BenchError, Machine

Cores = tuple[int, ...]
MOST_WORKERS = 64  # nvmfxd's limit


def core_list(text: str) -> Cores:
    """Parse "2,4-7"."""
    cores: list[int] = []
    for part in text.split(","):
        first, last = map(int, part.split("-") if "-" in part else (part, part))
        if not first <= last < 1 << 16:
            raise ValueError(text)
        cores += range(first, last + 1)
    return tuple(dict.fromkeys(cores))


def listed(cores: Cores) -> str:
    return ",".join(map(str, cores))


def physical_cores(machine: Machine) -> list[Cores]:
    """The allowed threads of each physical core."""
    files = machine.read_all("/sys/devices/system/cpu/cpu[0-9]*/topology/thread_siblings_list")
    siblings: Mapping[int, Cores] = {
        core: group for group in map(core_list, files.values()) for core in group
    }
    groups = (set(siblings.get(core, (core,))) & set(machine.cores) for core in machine.cores)
    return sorted({tuple(sorted(group)) for group in groups})


def spread(groups: Sequence[Cores]) -> Cores:
    """One thread of every core before the second of any."""
    places = sorted((place, core) for group in groups for place, core in enumerate(group))
    return tuple(core for _, core in places)


def share(groups: Sequence[Cores], target: Cores, host: Cores) -> tuple[Cores, Cores]:
    """Divide one machine. A side that the user left empty gets half, or what the other leaves."""

    def rest(taken: Cores) -> Cores:
        apart = [group for group in groups if not set(group) & set(taken)]
        return spread(apart) or tuple(core for core in spread(groups) if core not in taken)

    if not target:
        half = spread(groups[: len(groups) // 2]) or groups[0][:1]
        target = (rest(host) if host else half)[:MOST_WORKERS]
    host = host or rest(target)
    if not target or not host or set(target) & set(host):
        raise BenchError("the target and the host each need a core of their own")
    return target, host


def steps(cores: Cores) -> list[Cores]:
    """The first 1, 2, 4... of them, and all."""
    counts = {1 << power for power in range(len(cores).bit_length())} | {len(cores)}
    return [cores[:count] for count in sorted(counts)]
