# SPDX-License-Identifier: BSD-3-Clause
"""Where the target and the host run: namespaces on veth, or two machines."""

import contextlib
import re
from collections.abc import Iterator
from dataclasses import dataclass

from . import cores
from .machine import BenchError, Machine
from .options import Options
from .plan import Target


@dataclass(frozen=True)
class Link:
    target: Machine
    host: Machine
    address: str
    interface: str


def _describe(machine: Machine) -> str:
    model = re.search(r"model name\s*: (.*)", machine.read("/proc/cpuinfo"))
    return f"{model[1] if model else 'unknown CPU'}, Linux {machine.kernel}"


class Bed(contextlib.ExitStack):
    """`host` and `target` are the two machines, outside any namespace of ours."""

    def __init__(self, options: Options) -> None:
        super().__init__()
        self._options = options
        self.host = self.target = self._reach([])
        if options.target_prefix:
            self.target = self._reach(options.target_prefix)
        boot_id = "/proc/sys/kernel/random/boot_id"
        # Then each side has only its own cores. Otherwise it has all of its machine's.
        self.is_one_machine = not options.target_is_running and (
            self.host.read(boot_id) == self.target.read(boot_id)
        )
        # A target that has a network to itself and no drive can wait, stopped, for its next turn.
        self.keeps_targets = not options.address and not options.drives

    def _reach(self, prefix: list[str]) -> Machine:
        return self.enter_context(contextlib.closing(Machine(prefix, may_prompt=bool(prefix))))

    def choose_cores(self) -> None:
        options = self._options
        for machine, chosen in (
            (self.target, options.target_cores),
            (self.host, options.host_cores),
        ):
            if absent := set(chosen) - set(machine.cores):
                allowed = cores.listed(tuple(machine.cores))
                raise BenchError(f"there is no core {min(absent)} to use; choose among {allowed}")
        here = cores.physical_cores(self.host)
        if self.is_one_machine:
            both = cores.share(here, options.target_cores, options.host_cores)
            options.target_cores, options.host_cores = both
            return
        options.host_cores = options.host_cores or cores.spread(here)
        if not options.target_is_running and not options.target_cores:
            there = cores.spread(cores.physical_cores(self.target))
            options.target_cores = there[: cores.MOST_WORKERS]

    def facts(self) -> dict[str, str]:
        options = self._options
        target = "not known: it was running already"
        if not options.target_is_running:
            target = f"{_describe(self.target)}; cores {cores.listed(options.target_cores)}"
        network = "veth between two namespaces, CUBIC, MTU 1500"
        if options.address:
            network = f"{options.address}, {'one machine' if self.is_one_machine else 'as it is'}"
        host = f"{_describe(self.host)}; cores {cores.listed(options.host_cores)}"
        return {"Target": target, "Host": host, "Network": network}

    @contextlib.contextmanager
    def link(self, target: Target) -> Iterator[Link]:
        """What begins on its machines ends with it."""
        if self._options.address:
            with self.target.scope():
                yield Link(self.target, self.host, self._options.address, self._options.iface)
        else:
            with self._veth(target) as link:
                yield link

    @contextlib.contextmanager
    def _veth(self, target: Target) -> Iterator[Link]:
        # Here, since it brings in pytest, which two-machine runs can do without.
        import pytest

        from lab import Lab

        with Lab(self._options.build / "bin") as lab:
            try:
                network = lab.network(queues=len(target.cores))
                near, far = network.host_interface, network.target_interface
                # CUBIC whatever the machine's default is, so that machines can be compared.
                network.host.ip(f"route add {network.target_address()} dev {near} congctl cubic")
                network.target.ip(f"route add {network.host_address()} dev {far} congctl cubic")
            except (AssertionError, pytest.skip.Exception) as failure:
                raise BenchError(str(failure)) from None
            there, here = (
                lab.enter_context(contextlib.closing(Machine(side.prefix)))
                for side in (network.target, network.host)
            )
            yield Link(there, here, network.target_address(), far)
