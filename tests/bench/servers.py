# SPDX-License-Identifier: BSD-3-Clause
"""Targets at work. nvmfxd and SPDK's are set up by the same calls."""

import base64
import math
import os
import re
import shlex
import time
import zlib
from dataclasses import dataclass, field
from typing import Any

from . import drives
from .beds import Link
from .cores import listed
from .machine import BenchError, Job, Machine
from .options import Options
from .plan import PATHS, Target

MIB = 1 << 20
BLOCK_SIZE = 512
DEVICE_MIB = {"null": 1024, "ram": 256, "file": 128}
QUEUE_DEPTH, MAX_IO_SIZE = 128, 128 << 10


_SECRET = os.urandom(32)
_ENCODED = base64.b64encode(_SECRET + zlib.crc32(_SECRET).to_bytes(4, "little")).decode()


def tls_key_file(machine: Machine) -> str:
    """This run's key, for TLS_AES_128_GCM_SHA256."""
    path = f"{machine.folder}/tls.key"
    machine.shell(f"umask 77; printf %s NVMeTLSkey-1:01:{_ENCODED}: >{shlex.quote(path)}")
    return path


@dataclass
class Snapshot:
    """A target's own account of what it has done."""

    working_seconds: float | None = None  # polling that found nothing is left out
    counters: dict[str, int] = field(default_factory=dict)


def xdp_share(first: Snapshot, last: Snapshot) -> float:
    """Of nvmfxd's commands between the two."""
    names = ("xdp_commands", "socket_commands")
    lifted, others = (last.counters[name] - first.counters[name] for name in names)
    return lifted / max(lifted + others, 1)


class Server:
    """As it is, this stands for a target that we do not start."""

    def __init__(self, options: Options, target: Target, link: Link) -> None:
        self.options, self.target, self.link = options, target, link
        self.machine = link.target
        names = [f"nqn.2026-12.io.nvmfxd:bench{number}" for number in range(target.subsystems)]
        self.nqns = options.nqns[: target.subsystems] or names
        self.settings: dict[str, Any] = {}  # for the record

    def start(self) -> None:
        """The end of the link's scope undoes it."""

    def make_file(self) -> str:
        """Written in full, since holes cost nothing to read, and not left in the page cache."""
        template = self.options.file_dir.absolute() / "nvmfx-bench-XXXXXX"
        file = self.machine.shell(f"mktemp {shlex.quote(str(template))}").removesuffix("\n")
        self.machine.defer(f"rm {shlex.quote(file)}")
        how = f"bs=1M count={DEVICE_MIB['file']} iflag=fullblock oflag=direct conv=fsync"
        self.machine.shell(f"dd if=/dev/urandom of={shlex.quote(file)} {how}")
        return file

    def pause(self) -> None:
        pass

    def resume(self) -> None:
        pass

    def snapshot(self) -> Snapshot:
        return Snapshot()

    def check_path(self, counted: dict[str, int], ios: int, connections: int) -> None:
        """Fail unless the growth of the counters shows the path under test."""

    def figures(self) -> dict[str, float]:
        return {}


class RpcServer(Server):
    def launch(self, *command: object, socket_flag: str) -> None:
        # First, so that they are removed only when the program has ended.
        self._files = [self.make_file() for _ in self.nqns if self.target.device == "file"]
        self._socket = f"{self.machine.folder}/{time.monotonic_ns()}.sock"
        began = time.monotonic()
        self.job = Job(self.machine, *command, socket_flag, self._socket)
        self.pid = self.job.pid
        self.job.await_ready(self._answers)
        self._ready_ms = (time.monotonic() - began) * 1000
        self.settings["command"] = self.job.command

    def _answers(self) -> bool:
        try:
            self.settings["version"] = self.rpc("spdk_get_version")["version"]
        except BenchError:
            return False
        return True

    def rpc(self, method: str, /, **params: object) -> Any:
        request = {"jsonrpc": "2.0", "id": 1, "method": method}
        try:
            reply = self.machine.call(
                "rpc", self._socket, request | ({"params": params} if params else {})
            )
        except BenchError as error:
            raise self.job.failure(f"{method}: {error}") from None
        if "error" in reply:
            raise self.job.failure(f"{method}: {reply['error']['message']}")
        return reply["result"]

    def configure(self, method: str, params: dict[str, object]) -> None:
        self.settings[method] = params
        self.rpc(method, **params)

    def transport(self) -> dict[str, object]:
        options = self.options
        own = {"c2h_success": True} if options.transport == "tcp" else {}
        if options.transport == "rdma":
            own = {"no_srq": options.srq == "off"}
        return {
            "trtype": options.transport.upper(),
            "max_queue_depth": QUEUE_DEPTH,
            "max_io_size": MAX_IO_SIZE,
            "in_capsule_data_size": options.in_capsule,
            **own,
        }

    def _make_bdev(self, number: int) -> str:
        name, device = f"Bench{number}", self.target.device
        if device == "drive":
            address = self.options.drives[number]
            self.rpc("bdev_nvme_attach_controller", name=name, trtype="PCIe", traddr=address)
            return f"{name}n1"
        if device == "file":
            self.rpc("bdev_aio_create", name=name, filename=self._files[number], block_size=4096)
            return name
        method = "bdev_malloc_create" if device == "ram" else "bdev_null_create"
        blocks = DEVICE_MIB[device] * MIB // BLOCK_SIZE
        self.rpc(method, name=name, num_blocks=blocks, block_size=BLOCK_SIZE)
        return name

    def take_drives(self) -> None:
        for address in self.options.drives[: self.target.subsystems]:
            drives.give_to_vfio(self.options, self.machine, address)

    def export(self) -> None:
        options = self.options
        where = {"trtype": options.transport.upper(), "adrfam": options.family}
        where |= {"traddr": self.link.address, "trsvcid": str(options.port)}
        tls = self.target.tls
        key, channel = ({"psk": "bench"}, {"secure_channel": True}) if tls else ({}, {})
        if tls:
            self.rpc("keyring_file_add_key", name="bench", path=tls_key_file(self.machine))
        for number, nqn in enumerate(self.nqns):
            namespace = {"bdev_name": self._make_bdev(number)}
            self.rpc("nvmf_create_subsystem", nqn=nqn, serial_number=f"BENCH{number}")
            self.rpc("nvmf_subsystem_add_host", nqn=nqn, host=options.host_nqn, **key)
            self.rpc("nvmf_subsystem_add_ns", nqn=nqn, namespace=namespace)
            self.rpc("nvmf_subsystem_add_listener", nqn=nqn, listen_address=where, **channel)

    def pause(self) -> None:
        self.machine.shell(f"kill -STOP {self.pid}")

    def resume(self) -> None:
        self.job.signal("SIGCONT")

    def snapshot(self) -> Snapshot:
        reply = self.rpc("framework_get_reactors")
        return Snapshot(sum(each["busy"] for each in reply["reactors"]) / reply["tick_rate"])

    def figures(self) -> dict[str, float]:
        peak = re.search(r"VmHWM:\s*(\d+)", self.machine.read(f"/proc/{self.pid}/status"))
        return {"ready_ms": self._ready_ms} | ({"peak_mib": int(peak[1]) / 1024} if peak else {})


class Nvmfxd(RpcServer):
    def start(self) -> None:
        program, *flags = self.target.command
        if (xdp := PATHS[self.target.path][1]) is not None:
            flags = ["--iface", self.link.interface, *xdp, *flags]
        self.take_drives()
        command = [program, "start", "--empty", "--cores", listed(self.target.cores), *flags]
        private = f"STATE_DIRECTORY={self.machine.folder}"
        self.launch("env", private, *command, socket_flag="--rpc-socket")
        self.configure("nvmf_create_transport", self.transport())
        self.export()
        status = self.rpc("nvmfx_get_status")
        self.pid = status["pid"]  # the job is its parent, which passes SIGCONT on
        self.settings["version"] = f"nvmfxd {status['version']}"
        self.settings["interfaces"] = status["interfaces"]

    def snapshot(self) -> Snapshot:
        counters = self.rpc("nvmfx_get_status")["counters"]
        return Snapshot(super().snapshot().working_seconds, counters)

    def check_path(self, counted: dict[str, int], ios: int, connections: int) -> None:
        if self.target.path == "rdma":  # it listens on nothing else
            return
        if self.target.path == "socket":
            is_right = counted["socket_commands"] >= ios and not counted["lifts"]
        elif self.target.chooses_paths:
            is_right = counted["socket_commands"] + counted["xdp_commands"] >= ios
        else:
            stayed = counted["lifts"] >= connections and not counted["hand_backs"]
            is_right = counted["xdp_commands"] >= ios and stayed
        if not is_right:
            grown = {name: count for name, count in counted.items() if count}
            raise BenchError(f"some of {ios} I/Os took the other path: {grown}")


def spdk_environment(machine: Machine) -> list[str]:
    """Without it each run leaves a folder in /var/run."""
    return ["env", f"RUNTIME_DIRECTORY={machine.folder}"]


class Spdk(RpcServer):
    SMALL_BUFFERS, LARGE_BUFFERS, POOLS_MIB = 8192, 1024, 200  # its defaults
    OTHER_MIB = 824

    def _has_huge_pages(self, mib: int) -> bool:
        sizes = dict(re.findall(r"(\w+):\s*(\d+)", self.machine.read("/proc/meminfo")))
        free_kib = int(sizes.get("HugePages_Free", 0)) * int(sizes.get("Hugepagesize", 0))
        return free_kib >= mib * 1024 and " hugetlbfs " in self.machine.read("/proc/mounts")

    def start(self) -> None:
        options, target = self.options, self.target
        # It caches half of each pool, divided among its cores. Keep that above a core's depth.
        pools = math.ceil(max(len(target.cores), target.subsystems) / 2)
        mib = self.OTHER_MIB + pools * self.POOLS_MIB + 32 * (target.subsystems - 1)
        mib += DEVICE_MIB["ram"] * target.subsystems if target.device == "ram" else 0
        flags = ["-m", f"[{listed(target.cores)}]", "-s", str(mib), "--wait-for-rpc"]
        flags += ["--disable-cpumask-locks", "--num-trace-entries", "0"]
        if not self._has_huge_pages(mib):
            flags.append("--no-huge")
        allowed = [word for address in options.drives for word in ("-A", address)]
        self.take_drives()
        program = [*spdk_environment(self.machine), *target.command]
        self.launch(*program, *flags, *(allowed or ["--no-pci"]), socket_flag="-r")

        # veth copies what is sent without a copy, so there that only adds its notifications.
        sock = {"impl_name": "posix", "enable_zerocopy_send_server": bool(options.address)}
        self.configure("sock_impl_set_options", sock | dict(options.spdk_sock))
        if target.tls:
            self.rpc("sock_impl_set_options", impl_name="ssl", tls_version=13)
        small, large = pools * self.SMALL_BUFFERS, pools * self.LARGE_BUFFERS
        self.configure("iobuf_set_options", {"small_pool_count": small, "large_pool_count": large})
        self.rpc("framework_start_init")
        self.configure("nvmf_create_transport", self.transport() | dict(options.spdk_transport))
        self.export()
