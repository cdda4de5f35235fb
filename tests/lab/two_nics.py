# SPDX-License-Identifier: BSD-3-Clause
"""A target with two NICs on one switch, and ways to see which of them carries a queue."""

import json
import os
import socket

from .daemon import PORT
from .nvme.queue import Queue
from .steering import Steered
from .target import KIB, endpoint

NICS = ("target0", "target1")
SECOND_ADDRESS = {4: "10.77.1.3", 6: "fd77:1::3"}
PREFIX = {4: "10.77.1.0/24", 6: "fd77:1::/64"}
TRANSFER = 128 * KIB


def two_nic_network(lab):
    """target1 is in target0's subnet, and its route comes second."""
    network = lab.network(hop="bridge", single_frames=False)
    network.hop.ip(
        f"link add to-target1 up master bridge1 type veth peer target1 netns {network.target.name}"
    )
    for name in ("all", *NICS):
        network.target.sysctl(f"net.ipv4.conf.{name}.rp_filter", 0)
    network.target.ip(
        f"address add {SECOND_ADDRESS[4]}/24 dev target1 metric 500",
        f"address add {SECOND_ADDRESS[6]}/64 dev target1 metric 500 nodad",
        "link set target1 up",
        "link show target1",
    )
    network.hop.ip("link show to-target1")
    return network


def dial_with_tos(target, tos):
    """A `dial` for a Controller, as with `nvme connect --tos`."""

    def dial():
        is_ipv6 = ":" in target.address
        stream = target.network.host.socket(socket.AF_INET6 if is_ipv6 else socket.AF_INET)
        target.connections.enter_context(stream)
        ipv4, ipv6 = (socket.IPPROTO_IP, socket.IP_TOS), (socket.IPPROTO_IPV6, socket.IPV6_TCLASS)
        stream.setsockopt(*(ipv6 if is_ipv6 else ipv4), tos)
        stream.connect((target.address, PORT))
        return Queue(stream)

    return dial


class TwoNics(Steered):
    """Listens on the address of each NIC. With `bound`, the second listener names its NIC."""

    def __init__(self, lab, family=4, *, network=None, bound=False):
        self.family, self.second_address = family, SECOND_ADDRESS[family]
        listener = endpoint(self.second_address + ("%target1" if bound else ""))
        flags = ["--iface", "target1", "--listen", listener]
        super().__init__(lab, network=network or two_nic_network(lab), family=family, flags=flags)

    def ip(self, *commands):
        """Run lines of ip(8) on the target, for its address family."""
        command = ["ip", f"-{self.family}", "-batch", "-"]
        return self.network.target.run(*command, input="\n".join(commands)).stdout

    def link_address(self, nic):
        return self._links()[nic]["address"]

    def _links(self):
        listing = self.network.target.run("ip", "-json", "-stats", "link").stdout
        return {link["ifname"]: link for link in json.loads(listing)}

    def nics_used(self, queue, volume):
        """Write and read back. Returns the NICs by which the data came in and went out."""
        before, data = self._links(), os.urandom(TRANSFER)
        queue.run(volume.write(0, data))
        assert queue.run(volume.read(0, TRANSFER)) == data
        after = self._links()

        def busiest(way):
            return max(
                NICS,
                key=lambda nic: after[nic]["stats64"][way]["bytes"]
                - before[nic]["stats64"][way]["bytes"],
            )

        return busiest("rx"), busiest("tx")

    def nics_on_both_paths(self, controller):
        """The same for a new queue, which must keep to them when lifted, and when handed back."""
        queue, volume = self.io_queue(controller), controller.volume(1)
        lifted = self.nics_used(queue, volume)
        assert self.flow(queue)["path"] == "xdp"
        self.move(self.flow(queue), path="socket")
        assert self.nics_used(queue, volume) == lifted
        return lifted
