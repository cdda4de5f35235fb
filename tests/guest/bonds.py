# SPDX-License-Identifier: BSD-3-Clause
"""A bond of veths in the guest's namespace "target", and a switch in a namespace of its own.

bond0 = member0 -- port0 = [lag, in 802.3ad mode] = switch0 = to-host -- host1, with a VLAN
      = member1 -- port1 =
"""

import contextlib
import json
import re

from vm import PATIENCE, Guest, Target

from lab import wait_until

ADDRESS, VLAN_ADDRESS, VLAN_IPV6 = "10.77.9.1", "10.77.7.1", "fd77:7::1"
MEMBERS = ("member0", "member1")
MONITOR = "miimon 100"


class Bond(contextlib.ExitStack):
    def __init__(self, guest: Guest, mode: str, options: str = MONITOR) -> None:
        super().__init__()
        self.guest, self.is_lacp = guest, mode == "802.3ad"
        guest.shell("modprobe bonding max_bonds=0; modprobe --all 8021q bridge")
        self.callback(self._remove)
        # A hand-back gives the new socket its round-trip time by way of loopback.
        if "UP" not in self.links()["lo"]["flags"]:
            self.ip("link set lo up")
            self.callback(self.ip, "link set lo down")
        guest.shell("""
            ip netns add switch
            ip link add host1 up type veth peer name to-host netns switch
            ip address add 10.77.9.2/24 dev host1
            ip link add link host1 name host1.7 up type vlan id 7
            ip address add 10.77.7.2/24 dev host1.7
            ip address add fd77:7::2/64 dev host1.7 nodad
        """)
        self.switch(
            "link add switch0 up type bridge mcast_snooping 0", "link set to-host up master switch0"
        )
        if self.is_lacp:
            options += " lacp_rate fast"
            self.switch(f"link add lag up master switch0 type bond mode {mode} {options}")
        self.ip(f"link add bond0 up type bond mode {mode} {options}")
        for member in MEMBERS:
            self.add(member)

    def _remove(self) -> None:
        made = [name for name in self.links() if name.startswith(("br0", "bond0", "member"))]
        self.ip(*(f"link delete {name}" for name in made))
        self.guest.shell("ip link delete host1; ip netns delete switch")

    def _batch(self, namespace: str, commands: tuple[str, ...]) -> str:
        lines = "\n".join(commands)
        return self.guest.shell(f"ip -json -netns {namespace} -batch - <<END\n{lines}\nEND")

    def ip(self, *commands: str) -> str:
        return self._batch("target", commands)

    def switch(self, *commands: str) -> str:
        return self._batch("switch", commands)

    def shell(self, script: str) -> str:
        return self.guest.run("ip", "netns", "exec", "target", "sh", "-ec", script).stdout

    def add(self, member: str) -> None:
        port = member.replace("member", "port")
        self.ip(
            f"link add {member} type veth peer name {port} netns switch",
            f"link set {member} master bond0",
        )
        master = "lag" if self.is_lacp else "switch0"
        self.switch(f"link set {port} master {master}", f"link set {port} up")

    def await_aggregation(self) -> None:
        """Until then a member may carry a few frames by itself, and then none for a while."""
        show = "for end in target switch; do ip -netns $end -details link show type veth; done"
        agreed = r"port_state_str <[^>]*collecting,distributing>"
        wait_until(
            lambda: len(re.findall(agreed, self.guest.shell(show))) == 4 * len(MEMBERS),
            "LACP",
            PATIENCE,
        )

    def set_cable(self, member: str, state: str) -> None:
        self.switch(f"link set {member.replace('member', 'port')} {state}")

    def add_address(self) -> None:
        self.ip(f"address add {ADDRESS}/24 dev bond0")
        self.await_traffic(ADDRESS)

    def add_vlan(self, parent: str = "bond0") -> None:
        self.ip(
            f"link add link {parent} name vlan7 up type vlan id 7",
            f"address add {VLAN_ADDRESS}/24 dev vlan7",
            f"address add {VLAN_IPV6}/64 dev vlan7 nodad",
        )

    def await_traffic(self, address: str) -> None:
        ping = ["ping", "-c1", "-W1", address]
        wait_until(lambda: not self.guest.run(*ping, check=False).returncode, "a ping", PATIENCE)

    def links(self) -> dict[str, dict]:
        listing = self.guest.run("ip", "-netns", "target", "-json", "-stats", "link").stdout
        return {link["ifname"]: link for link in json.loads(listing)}

    def with_program(self) -> set[str]:
        return {name for name, link in self.links().items() if "xdp" in link}

    def bytes_sent(self) -> dict[str, int]:
        members = {name: link for name, link in self.links().items() if name.startswith("member")}
        return {name: link["stats64"]["tx"]["bytes"] for name, link in members.items()}


def start(guest: Guest, program, *arguments: object) -> contextlib.closing:
    flags = ["--cores=1", "--ns=ram:16M", *arguments]
    return contextlib.closing(Target(guest, program, *flags, xdp=False))


def advance_lifted(load, *members):
    """One change can cause several hand-backs. The flows must arrive on `members`."""

    def is_lifted(flow):
        return flow["path"] == "xdp" and flow["interface"] in members

    def runs_lifted():
        load.wait_for(is_lifted, f"the fast path on {members}")
        before = load.target.status()["counters"]["hand_backs"]
        load.advance()
        is_steady = load.target.status()["counters"]["hand_backs"] == before
        return is_steady and all(map(is_lifted, load.flows.values()))

    wait_until(runs_lifted, "I/O on the fast path", PATIENCE)
