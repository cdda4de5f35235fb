# SPDX-License-Identifier: BSD-3-Clause
"""CPU use from /proc/stat, which unlike a process's time has softirqs and kernel threads."""

import re
from collections.abc import Collection, Sequence
from typing import NamedTuple

BUSY = ("user", "system", "softirq")


class Reading(NamedTuple):
    time: float
    text: str


def _ticks(text: str) -> dict[int, dict[str, int]]:
    cores = {}
    for core, fields in re.findall(r"^cpu(\d+) (.*)", text, re.MULTILINE):
        user, nice, system, idle, iowait, irq, softirq, steal = map(int, fields.split()[:8])
        cores[int(core)] = {
            "user": user + nice,
            "system": system,
            "softirq": softirq + irq,
            "steal": steal,
            "idle": idle + iowait,
        }
    return cores


def usage(before: str, after: str, cores: Collection[int] | None) -> dict[str, float]:
    """In cores, over these or over all. Empty if no clock tick lies between the readings."""
    first, last = _ticks(before), _ticks(after)
    used = dict.fromkeys((*BUSY, "steal"), 0.0)
    for core in first.keys() & last.keys() if cores is None else cores:
        spent = {kind: max(ticks - first[core][kind], 0) for kind, ticks in last[core].items()}
        if not (total := sum(spent.values())):
            return {}
        for kind in used:
            used[kind] += spent[kind] / total
    return used | {"busy": sum(used[kind] for kind in BUSY)}


def under_load(readings: Sequence[Reading], seconds: float) -> tuple[str, str]:
    """Two readings from within a load of `seconds`, whose program ended at the last reading.

    That leaves out connecting and, by a margin, disconnecting. A load too short for it gets the
    first and the last.
    """
    end = readings[-1].time
    inside = [each for each in readings if end - seconds <= each.time <= end - seconds / 10]
    chosen = inside if len(inside) > 1 and seconds >= 0.2 else readings
    return chosen[0].text, chosen[-1].text
