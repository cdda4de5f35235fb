# SPDX-License-Identifier: BSD-3-Clause
"""A router between the guest's host and the target, with Linux's netem, queues and DCTCP.

to-fabric -- [to-host =route= to-target] -- fabric0

The ends have no offloads, so the router sees single frames, as a switch would.
"""

import contextlib

from vm import Guest, Target

HOST_ADDRESS = "10.77.21.2"


class FabricTarget(Target):
    INTERFACE = "fabric0"
    IPV4 = "10.77.20.1"


class Fabric:
    def __init__(self, guest: Guest) -> None:
        self.guest = guest

    def present(self) -> contextlib.AbstractContextManager[None]:
        """The namespace `target` must exist."""
        setup = f"""
            modprobe --all veth tcp_dctcp
            ip netns add fabric
            ip link add to-fabric up type veth peer name to-host netns fabric
            ip -netns target link add fabric0 up type veth peer name to-target netns fabric
            ip address add {HOST_ADDRESS}/24 dev to-fabric
            ip -netns target address add {FabricTarget.IPV4}/24 dev fabric0
            ethtool -K to-fabric tx off
            ip netns exec target ethtool -K fabric0 tx off
            ip netns exec fabric sh -ec '
                echo 1 >/proc/sys/net/ipv4/ip_forward
                ip address add 10.77.21.254/24 dev to-host
                ip address add 10.77.20.254/24 dev to-target
                ip link set to-host up
                ip link set to-target up'
        """
        undo = "ip link del to-fabric; ip -netns target link del fabric0; ip netns del fabric"
        return self.guest.holding(setup, undo)

    def use(self, congestion_control: str, ecn: bool = True) -> None:
        """For new connections, at both ends."""
        metrics = f"congctl {congestion_control}{' features ecn' * ecn}"
        self.guest.shell(f"""
            ip route replace {FabricTarget.IPV4} via 10.77.21.254 {metrics}
            ip -netns target route replace {HOST_ADDRESS} via 10.77.20.254 {metrics}
        """)

    def shape(self, device: str, *qdiscs: str) -> None:
        """Each qdisc is the child of the one before."""
        lines = [f"tc -netns fabric qdisc del dev {device} root 2>/dev/null || true"]
        for level, qdisc in enumerate(qdiscs, 1):
            place = f"parent {level - 1}:1" if level > 1 else "root"
            lines.append(f"tc -netns fabric qdisc add dev {device} {place} handle {level}: {qdisc}")
        self.guest.shell("\n".join(lines))

    def run(self, *command: object) -> str:
        return self.guest.run("ip", "netns", "exec", "fabric", *command).stdout
