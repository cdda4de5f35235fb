# SPDX-License-Identifier: BSD-3-Clause
"""nvmfxd on soft RoCE, and two hosts for it: Linux's, and one that follows a script."""

import contextlib
import json
import re
import shlex
from pathlib import Path

from roce import ROCE
from vm import PATIENCE, Connection, Guest, Target
from vm.target import HOST_ID, HOST_NQN, RPC_SOCKET

from lab import NQN, PORT, wait_until

CONFIG = "/run/rdma.json"


def listen_address(address: str, trtype: str = "RDMA") -> dict:
    return {"trtype": trtype, "traddr": address, "trsvcid": str(PORT)}


class RdmaTarget(Target):
    """A running `nvmfxd start` in the first network namespace."""

    def __init__(self, guest: Guest, program: Path, *arguments: object, preload="") -> None:
        self.guest = guest
        self._program = program
        environment = (
            ["env", f"LD_PRELOAD={preload}", "ASAN_OPTIONS=verify_asan_link_order=0"]
            if preload
            else []
        )
        self._job = guest.start(
            *environment, program, "start", "--rpc-socket", RPC_SOCKET, *arguments
        )
        wait_until(self._is_ready, "nvmfxd's ready line", PATIENCE)
        self.pid = int(re.search(r"pid (\d+)", self.log)[1])

    @staticmethod
    def configure(guest: Guest, *addresses: str, drive: str = "", **transport: object) -> list[str]:
        """The flags for a RAM disk, a drive if one is named, and these RDMA listeners."""
        calls = [
            ("nvmf_create_transport", {"trtype": "RDMA", **transport}),
            ("nvmf_create_subsystem", {"nqn": NQN, "allow_any_host": True}),
            ("bdev_malloc_create", {"name": "Ram", "block_size": 512, "num_blocks": 32768}),
        ]
        if drive:
            attach = {"name": "Drive", "trtype": "PCIe", "traddr": drive}
            calls.append(("bdev_nvme_attach_controller", attach))
        for name in ("Ram", "Driven1") if drive else ("Ram",):
            calls.append(("nvmf_subsystem_add_ns", {"nqn": NQN, "namespace": {"bdev_name": name}}))
        for address in addresses or (ROCE.address,):
            listener = {"nqn": NQN, "listen_address": listen_address(address)}
            calls.append(("nvmf_subsystem_add_listener", listener))
        steps = [{"method": method, "params": params} for method, params in calls]
        text = json.dumps({"subsystems": [{"subsystem": "nvmf", "config": steps}]})
        guest.shell(f"printf %s {shlex.quote(text)} >{CONFIG}")
        return ["--config", CONFIG]

    def steerctl(self, *arguments: object, check: bool = True):
        client = [self._program.with_name("steerctl"), "--rpc-socket", RPC_SOCKET]
        return self.guest.run(*client, *arguments, check=check)

    def io_flows(self) -> list[dict]:
        return [flow for flow in self.rpc("nvmfx_get_flows") if flow["qid"]]

    def await_log(self, words: str, count: int = 1) -> None:
        wait_until(lambda: self.log.count(words) >= count, repr(words), PATIENCE / 5)

    def kibibytes(self, name: str) -> int:
        """A line of /proc/PID/status."""
        return int(re.search(rf"{name}:\s*(\d+)", self.guest.read(f"/proc/{self.pid}/status"))[1])

    def verbs_objects(self, kind: str) -> int:
        """How many of them the kernel says the daemon has."""
        listing = self.guest.run("rdma", "resource", "show", kind).stdout
        return listing.count(f" pid {self.pid} ")

    def holdings(self) -> dict:
        """What it must have no more of once its hosts have left."""
        descriptors = len(self.guest.glob(f"/proc/{self.pid}/fd/*"))
        # Only its own: the kernel's host keeps completion queues for later.
        script = "for kind in pd mr cq srq qp cm_id; do rdma resource show $kind; echo ===; done"
        listings = self.guest.shell(script).split("===")
        groups = self.rpc("nvmf_get_stats")["poll_groups"]
        return {
            "descriptors": descriptors,
            "pinned": self.kibibytes("VmPin"),
            "objects": [listing.count(f" pid {self.pid} ") for listing in listings],
            "buffers": [group["transports"][-1]["buffer_bytes_in_use"] for group in groups],
        }

    def await_holdings(self, expected: dict) -> None:
        with contextlib.suppress(AssertionError):
            wait_until(lambda: self.holdings() == expected, "the same holdings", PATIENCE / 10)
            return
        found = self.holdings()
        assert found == expected, f"it holds {found}, and held {expected}"


def fabrics_options(address: str, transport: str = "rdma") -> str:
    """What /dev/nvme-fabrics takes."""
    where = f"transport={transport},traddr={address},trsvcid={PORT},nqn={NQN}"
    return f"{where},hostnqn={HOST_NQN},hostid={HOST_ID},keep_alive_tmo={PATIENCE}"


def connect(guest: Guest, *options: str, address: str = ROCE.address, namespaces: int = 1):
    """Linux's host, for a `with`. The last --transport counts."""
    connection = Connection(guest, address, "--transport=rdma", *options, namespaces=namespaces)
    return contextlib.closing(connection)


class ScriptedHost:
    """A run of verbs_host.c, whose first comment explains the steps."""

    def __init__(self, guest: Guest, bin_dir: Path, *steps: str, address=ROCE.address) -> None:
        self.guest = guest
        self._job = guest.start(bin_dir.parent / "tests/verbs_host", address, NQN, *steps)

    def await_pause(self, count: int = 1) -> None:
        def has_paused():
            result = self.guest.peek(self._job, 0.05)
            assert result.returncode is None, result
            return result.stdout.count("paused") == count

        wait_until(has_paused, "the host's pause", PATIENCE)

    def resume(self) -> None:
        self.guest.signal(self._job, "SIGUSR1")

    def kill(self) -> None:
        self.guest.signal(self._job, "SIGKILL")
        self.guest.finish(self._job, check=False)

    def lines(self) -> list[str]:
        """Waits for its end. There is one for each step."""
        return self.guest.finish(self._job).stdout.splitlines()
