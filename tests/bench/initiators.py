# SPDX-License-Identifier: BSD-3-Clause
"""The programs that make load: how each is started, and what it reports."""

import json
import math
import re
from dataclasses import dataclass
from typing import Any

from . import drives, linux
from .cores import listed
from .machine import BenchError, Job, Machine
from .plan import KIB, Arm, Initiator, Kind, Load
from .servers import DEVICE_MIB, MIB, Server, spdk_environment, tls_key_file

RECEIVE_KIB = (32, 64, 128, 256, 512)
COMMAND_PDU, DATA_HEADER, RESPONSE_PDU = 72, 24, 24


@dataclass
class Outcome:
    figures: dict[str, float]
    seconds: float
    ios: int = 0  # if the initiator tells
    report: Any = None


def _remotes(server: Server) -> list[str]:
    options = server.options
    where = f"trtype:{options.transport.upper()} adrfam:{options.family}"
    where += f" traddr:{server.link.address} trsvcid:{options.port} hostnqn:{options.host_nqn}"
    return [word for nqn in server.nqns for word in ("-r", f"{where} subnqn:{nqn} ns:1")]


def fill(server: Server) -> None:
    """Write all of each RAM disk, since blocks that were never written cost nothing to read."""
    whole = ["--verify", "--working-set", f"{DEVICE_MIB['ram']}M"]
    load = ["-w", "write", "-o", "128K", "-q", 16, "-t", 0.001, *whole]
    perf = server.options.build / "bin" / "nvmfxperf"
    Job(server.link.host, perf, *_remotes(server), *load).finish()


class Nvmfxperf:
    """One measurement. `command` belongs in a scope of `machine`."""

    def __init__(self, arm: Arm, server: Server) -> None:
        self.arm, self.server, self.options = arm, server, server.options
        self.is_local = arm.target.kind == Kind.LOCAL
        self.machine: Machine = server.machine if self.is_local else server.link.host
        self.seconds, self.ramp = self.options.seconds, self.options.ramp
        # A disk can be quicker at the start of a burst of writes, so there all have equal ramps.
        if arm.target.chooses_paths or (arm.target.device == "file" and arm.load.writes):
            self.ramp = max(self.ramp, self.options.settle)

    def _shared_flags(self) -> list[object]:
        load = self.arm.load
        flags: list[object] = ["-w", load.pattern, "-o", load.size, "-P", load.connections]
        flags += ["-q", load.depth * load.connections, "-c", f"[{listed(self.arm.host_cores)}]"]
        flags += [] if load.read_percent is None else ["-M", load.read_percent]
        if self.arm.target.tls:
            flags += ["-S", "ssl", "--psk-path", tls_key_file(self.machine)]
        return flags + (["-H", "-I"] if load.digests else [])

    def _devices(self) -> list[str]:
        options, server = self.options, self.server
        through_kernel = self.arm.initiator == Initiator.LINUX
        if self.is_local and through_kernel:
            return ["--device", drives.give_to_kernel(options, self.machine, options.drives[0])]
        if self.is_local:
            drives.give_to_vfio(options, self.machine, options.drives[0])
            return ["-r", f"trtype:PCIe traddr:{options.drives[0]} ns:1"]
        if through_kernel:
            return [f"--device={linux.connect(server, nqn, self.arm.load)}" for nqn in server.nqns]
        return _remotes(server)

    def command(self) -> list[object]:
        options = self.options
        here = options.build / "bin" / "nvmfxperf"
        program = options.on_target("nvmfxperf") if self.is_local else here
        timing = ["-t", f"{self.seconds:f}", "-a", f"{self.ramp:f}", "--json"]
        # The search for signatures would count as load, and devices that we made have none.
        force = [] if options.drives or options.target_is_running else ["--force"]
        flags = [*self._shared_flags(), *timing, *force, *options.perf_flags]
        return [program, *self._devices(), *flags]

    def outcome(self, output: str) -> Outcome:
        report = json.loads(output)
        if report["errors"] or not report["ios"]:
            raise BenchError(report["first_error"] or "no I/O completed; raise --seconds")
        rates = {name: report[name] for name in ("iops", "mib_per_second")}
        return Outcome(rates | report["latency_us"], report["seconds"], report["ios"], report)


class SpdkPerf(Nvmfxperf):
    def __init__(self, arm: Arm, server: Server) -> None:
        super().__init__(arm, server)
        # It takes whole seconds.
        self.seconds, self.ramp = math.ceil(self.seconds), round(self.ramp)

    def command(self) -> list[object]:
        timing = ["-t", self.seconds, *(["-a", self.ramp] if self.ramp else [])]
        program = [*spdk_environment(self.machine), self.options.spdk_perf, "--no-huge", "-s", 512]
        return [*program, *_remotes(self.server), *self._shared_flags(), *timing]

    def outcome(self, output: str) -> Outcome:
        total = re.search(r"^Total\s*:\s*([\d.]+)\s+([\d.]+)\s+([\d.]+)", output, re.MULTILINE)
        if not total:
            raise BenchError(f"spdk_nvme_perf printed no total:\n{output}")
        iops, rate, mean = map(float, total.groups())
        figures = {"iops": iops, "mib_per_second": rate, "mean": mean}
        return Outcome(figures, self.seconds, report=output)


class BareSocket(Server):
    """ceiling.c. Its server ends with each load."""

    def best_receive_kib(self, load: Load) -> int:
        def rate(kib: int) -> float:
            with self.machine.scope():
                command = self.serve(load, kib, 0, min(self.options.seconds, 0.1))
                return float(Job(self.link.host, *command).finish())

        name = f"receive_kib for {load.title}"
        if name not in self.settings:
            # A receive never brings more than is in flight.
            useful = [kib for kib in RECEIVE_KIB if kib * KIB <= load.depth * load.size]
            self.settings[name] = max(2 * useful, key=rate, default=RECEIVE_KIB[0])
        return int(self.settings[name])

    def serve(self, load: Load, receive_kib: int, ramp: float, seconds: float) -> list[object]:
        """Start a server, and return its client's command."""
        request = COMMAND_PDU + (load.size if load.writes else 0)
        reply = RESPONSE_PDU + (0 if load.writes else DATA_HEADER + load.size)
        shape = f"{request},{reply},{load.depth},{load.connections},{receive_kib * KIB}"
        program, where = self.options.build / "bench" / "ceiling", (self.link.address, shape)
        job = Job(self.machine, "taskset", "-c", self.target.cores[0], program, "serve", *where)
        job.await_ready(lambda: bool(job.stdout()))
        return ["taskset", "-c", self.options.host_cores[0], program, "load", *where, ramp, seconds]


class BareClient(Nvmfxperf):
    def command(self) -> list[object]:
        server, load = self.server, self.arm.load
        assert isinstance(server, BareSocket)
        return server.serve(load, server.best_receive_kib(load), self.ramp, self.seconds)

    def outcome(self, output: str) -> Outcome:
        rate = float(output)
        return Outcome(
            {"iops": rate, "mib_per_second": rate * self.arm.load.size / MIB}, self.seconds
        )


class BareFile(Server):
    def start(self) -> None:
        self.settings["file"] = self.make_file()


class BareFileClient(Nvmfxperf):
    def _devices(self) -> list[str]:
        return ["--device", self.server.settings["file"]]


class Cipher(Nvmfxperf):
    """How many of the load's I/Os OpenSSL alone can encrypt, in full records."""

    def __init__(self, arm: Arm, server: Server) -> None:
        super().__init__(arm, server)
        self.seconds, self.ramp = math.ceil(self.seconds), 0

    def command(self) -> list[object]:
        what = ["-evp", "aes-128-gcm", "-bytes", 16 * KIB, "-seconds", self.seconds]
        return ["taskset", "-c", self.arm.host_cores[0], "openssl", "speed", "-mr", *what]

    def outcome(self, output: str) -> Outcome:
        found = re.search(r"^\+F:.*:([\d.]+)$", output, re.MULTILINE)
        if not found:
            raise BenchError(f"openssl speed printed no rate:\n{output}")
        rate = float(found[1])
        figures = {"iops": rate / self.arm.load.size, "mib_per_second": rate / MIB}
        return Outcome(figures, self.seconds)


CLIENTS = {
    Initiator.CIPHER: Cipher,
    Initiator.NVMFXPERF: Nvmfxperf,
    Initiator.LINUX: Nvmfxperf,
    Initiator.SPDK: SpdkPerf,
    Initiator.BARE: BareClient,
    Initiator.BARE_FILE: BareFileClient,
}
