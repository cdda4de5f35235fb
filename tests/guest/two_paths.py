# SPDX-License-Identifier: BSD-3-Clause
"""A second link to the target's namespace, daemons that load a file, and Linux's view of paths."""

import contextlib
import json
import shlex
from dataclasses import dataclass
from pathlib import Path

from vm import PATIENCE, Guest, Target
from vm.target import HOST_ID, HOST_NQN

from lab import NQN, PORT, wait_until
from lab.access import listen_address


@dataclass(frozen=True)
class Link:
    host_interface: str
    interface: str
    address: str


FIRST = Link("host0", Target.INTERFACE, Target.IPV4)
SECOND = Link("host9", "target9", "10.77.9.1")


def second_link(guest: Guest) -> contextlib.AbstractContextManager:
    near, far = SECOND.host_interface, SECOND.interface
    setup = f"""
        ip link add {near} type veth peer name {far} netns target
        ip address add 10.77.9.2/24 dev {near}
        ip link set {near} up
        ip -netns target address add {SECOND.address}/24 dev {far}
        ip -netns target link set {far} up
    """
    return guest.holding(setup, f"ip link delete {near}")


def call(method: str, **params: object) -> dict:
    return {"method": method, "params": params}


def listener(link: Link, state: str = "optimized") -> dict:
    return {"nqn": NQN, "listen_address": listen_address(link.address), "ana_state": state}


class Daemon(Target):
    """Makes `calls` at its start, with the fast path on `links`. Several can run at once."""

    def __init__(
        self, guest: Guest, program: Path, name: str, calls: list[dict], links: list[Link]
    ) -> None:
        self.guest = guest
        self._program = program
        self._socket = f"/run/{name}.sock"
        self._was_killed = False
        calls = [call("nvmf_create_transport", trtype="TCP"), *calls]
        config = shlex.quote(json.dumps({"subsystem": "nvmf", "config": calls}))
        guest.shell(f"printf %s {config} >/run/{name}.json")
        flags = ["--cores=1", f"--config=/run/{name}.json", f"--rpc-socket={self._socket}"]
        flags += [f"--iface={link.interface}" for link in links]
        flags += ["--path=xdp", "--xdp-mode=native"] if links else []
        self._job = guest.start("ip", "netns", "exec", "target", program, "start", *flags)
        wait_until(self._is_ready, "nvmfxd's ready line", PATIENCE)

    def rpc(self, method: str, **params: object) -> object:
        client = [self._program.with_name("steerctl"), f"--rpc-socket={self._socket}", "rpc"]
        return json.loads(self.guest.run(*client, method, json.dumps(params)).stdout)

    def io_paths(self) -> set[str]:
        return {flow["path"] for flow in self.rpc("nvmfx_get_status")["flows"] if flow.get("qid")}

    def kill(self) -> None:
        self._was_killed = True
        self.guest.signal(self._job, "SIGKILL")
        self.guest.finish(self._job, check=False)

    def close(self) -> None:
        if not self._was_killed:
            super().close()


class Controller:
    """One of the host's paths to the subsystem."""

    def __init__(self, guest: Guest, link: Link, command: list[str] | None = None) -> None:
        """`command` is an `nvme connect` for that link, without the host's names."""
        self.guest = guest
        where = ["--transport=tcp", f"--traddr={link.address}", f"--trsvcid={PORT}", f"--nqn={NQN}"]
        who = [f"--hostnqn={HOST_NQN}", f"--hostid={HOST_ID}"]
        guest.run(*command or ["nvme", "connect", *where], *who, f"--keep-alive-tmo={PATIENCE}")
        (self.folder,) = (
            Path(name).parent
            for name in guest.glob("/sys/class/nvme-fabrics/ctl/nvme*/address")
            if f"traddr={link.address}," in guest.read(name)
        )
        self.device = f"/dev/{self.folder.name}"

    def disks(self, count: int) -> list[str]:
        return self.guest.await_disks(f"{self.folder}/nvme*n*", count)

    def attribute(self, name: str) -> str:
        """The file of that name for the one namespace, as seen by this path."""
        pattern = f"{self.folder}/nvme*n*/{name}"
        return wait_until(lambda: self.guest.glob(pattern), pattern, PATIENCE)[0]

    def await_state(self, state: str) -> None:
        file = self.attribute("ana_state")
        wait_until(lambda: self.guest.read(file) == state, f"the path to be {state}", PATIENCE)

    def await_traffic(self) -> None:
        """Until more writes, and more of the reads that verify them, have gone this way."""
        file = self.attribute("stat")

        def counts() -> tuple[int, int]:
            fields = self.guest.read(file).split()
            return int(fields[0]), int(fields[4])

        start = counts()
        wait_until(
            lambda: all(now > then + 100 for now, then in zip(counts(), start, strict=True)),
            f"I/O through {self.device}",
            PATIENCE,
        )

    def close(self) -> None:
        self.guest.run("nvme", "disconnect", "--device", self.device)
