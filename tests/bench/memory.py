# SPDX-License-Identifier: BSD-3-Clause
"""Ends a run before it can exhaust a machine's memory, whoever takes it: a target or the kernel."""

import re
from collections.abc import Iterable

from .machine import Machine

RESERVE = 1 / 8  # of what was available at the start


class MemoryShortage(Exception):
    """Unlike a BenchError, it is not one contender's failure, so nothing goes on."""


def _available_mib(machine: Machine) -> int:
    found = re.search(r"MemAvailable:\s*(\d+)", machine.read("/proc/meminfo"))
    return int(found[1]) // 1024 if found else 0


class MemoryWatch:
    def __init__(self, machines: Iterable[Machine]) -> None:
        self._at_start = {machine: _available_mib(machine) for machine in machines}

    def check(self) -> None:
        for machine, at_start in self._at_start.items():
            if (now := _available_mib(machine)) < at_start * RESERVE:
                raise MemoryShortage(
                    f"available memory fell from {at_start} to {now} MiB; measure fewer "
                    "contenders or cores at a time"
                )
