# SPDX-License-Identifier: BSD-3-Clause
"""A running nvmfxperf."""

import json
import signal

from .daemon import NQN, PORT
from .process import Process
from .waiting import PATIENCE


def transport_id(address, port=PORT, nqn=NQN):
    family = "IPv6" if ":" in address else "IPv4"
    return f"trtype:TCP adrfam:{family} traddr:{address} trsvcid:{port} subnqn:{nqn}"


def perf_arguments(
    address,
    *extra,
    port=PORT,
    nqn=NQN,
    nsid=None,
    depth=32,
    size=4096,
    workload="randrw",
    read_percent=50,
    seconds=0.3,
    connections=1,
    digests=False,
    verify=True,
    force=True,
):
    where = transport_id(address, port, nqn) + (f" ns:{nsid}" if nsid else "")
    arguments = ["-r", where, "--json", "-w", workload]
    arguments += ["-q", depth, "-o", size, "-t", seconds, "-P", connections]
    if workload.endswith("rw"):
        arguments += ["-M", read_percent]
    if digests:
        arguments += ["-H", "-I"]
    if verify:
        arguments.append("--verify")
    if force:  # without it, a load that writes first reads the ends of the disk
        arguments.append("--force")
    return [*arguments, *extra]


class Perf(Process):
    def interrupt(self):
        """End the load early. It still reports."""
        self.process.send_signal(signal.SIGINT)

    def result(self, timeout=2 * PATIENCE):
        """Wait for the report, and fail unless there was I/O and all of it succeeded."""
        self.wait(timeout=timeout)
        report = json.loads(self.stdout)
        if report["errors"] != 0 or report["ios"] == 0:
            raise AssertionError(f"errors, or no I/O\n{self.log}")
        return report
