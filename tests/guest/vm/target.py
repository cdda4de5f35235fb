# SPDX-License-Identifier: BSD-3-Clause
"""nvmfxd in a network namespace of the guest, and Linux's NVMe/TCP host across a veth from it."""

import contextlib
import json
import re
from collections.abc import Iterator
from pathlib import Path

from lab import NQN, PORT, wait_until

from .machine import PATIENCE, Guest

HOST_ID = "5f0b3a52-8c1e-4d7b-9a60-2f4c1e7d3b90"
HOST_NQN = f"nqn.2014-08.org.nvmexpress:uuid:{HOST_ID}"
RPC_SOCKET = "/run/nvmfxd-test.sock"


class Target:
    """A running `nvmfxd start`."""

    INTERFACE = "target0"
    IPV4 = "10.77.1.1"
    IPV6 = "fd77:1::1"

    @staticmethod
    def make_network(guest: Guest) -> None:
        guest.shell(f"""
            ip netns add target
            ip link add host0 type veth peer name {Target.INTERFACE} netns target
            ip address add 10.77.1.2/24 dev host0
            ip address add fd77:1::2/64 dev host0 nodad
            ip link set host0 up
            ip -netns target address add {Target.IPV4}/24 dev {Target.INTERFACE}
            ip -netns target address add {Target.IPV6}/64 dev {Target.INTERFACE} nodad
            ip -netns target link set {Target.INTERFACE} up
        """)

    @staticmethod
    def command(program: Path, *arguments: object) -> list[object]:
        start = [program, "start", "--nqn", NQN, "--allow-any-host", "--rpc-socket", RPC_SOCKET]
        return ["ip", "netns", "exec", "target", *start, *arguments]

    def __init__(self, guest: Guest, program: Path, *arguments: object, xdp: bool = True) -> None:
        self.guest = guest
        interface = ["--listen", f"{self.IPV4}:{PORT}"]
        if xdp:
            interface = ["--iface", self.INTERFACE, "--path=xdp"]
            veths = guest.run("ip", "-netns", "target", "link", "show", "type", "veth").stdout
            if f" {self.INTERFACE}@" in veths:
                interface.append("--xdp-mode=native")
        self._job = guest.start(*self.command(program, *interface, *arguments))
        wait_until(self._is_ready, "nvmfxd's ready line", PATIENCE)

    def _is_ready(self) -> bool:
        result = self.guest.peek(self._job, 0.1)
        assert result.returncode is None, f"nvmfxd ended\n{result.stdout}{result.stderr}"
        return bool(re.search("^ready", result.stdout, re.MULTILINE))

    @property
    def log(self) -> str:
        result = self.guest.peek(self._job)
        return result.stdout + result.stderr

    def status(self) -> dict:
        return self.rpc("nvmfx_get_status")

    def rpc(self, method: str, **params: object) -> object:
        return self.guest.rpc(RPC_SOCKET, method, **params)

    @contextlib.contextmanager
    def stopped(self) -> Iterator[None]:
        self.guest.shell(f"kill -STOP {self.status()['pid']}")  # the job is its parent
        try:
            yield
        finally:
            self.guest.signal(self._job, "SIGCONT")

    def kill(self) -> None:
        """The job is the daemon's parent, which ends when the daemon has gone."""
        self.guest.shell(f"kill -KILL {self.status()['pid']}")
        self.await_end()

    def await_end(self) -> None:
        self.guest.finish(self._job, check=False)

    def close(self) -> None:
        self.guest.signal(self._job, "SIGTERM")
        print(self.guest.finish(self._job).stderr)


def _endpoint(address: str) -> list[object]:
    host = ["--hostnqn", HOST_NQN, "--hostid", HOST_ID]
    return ["--transport", "tcp", "--traddr", address, "--trsvcid", PORT, *host]


def discover(guest: Guest, address: str) -> list[dict]:
    log = guest.run("nvme", "discover", *_endpoint(address), "--output-format", "json")
    return json.loads(log.stdout)["records"]


class Connection:
    """A controller in the guest's kernel. `disks` are its block devices, by namespace id."""

    def __init__(self, guest: Guest, address: str, *options: str, namespaces: int = 1) -> None:
        self.guest = guest
        patient = ["--keep-alive-tmo", PATIENCE]
        guest.run("nvme", "connect", *_endpoint(address), "--nqn", NQN, *patient, *options)
        try:
            names = guest.glob("/sys/class/nvme-fabrics/ctl/nvme*/subsysnqn")
            (folder,) = (Path(name).parent for name in names if guest.read(name) == NQN)
            self.disks = guest.await_disks(f"{folder}/nvme*n*", namespaces)
        except BaseException:
            self.close()
            raise
        self.controller = f"/dev/{folder.name}"
        self.disk = self.disks[0]

    def query(self, command: str, device: str, *options: object) -> dict:
        """Run an nvme-cli command that can answer in JSON."""
        reply = self.guest.run("nvme", command, device, *options, "--output-format", "json")
        return json.loads(reply.stdout)

    def close(self) -> None:
        self.guest.run("nvme", "disconnect", "--nqn", NQN)
