# SPDX-License-Identifier: BSD-3-Clause
"""Soft RoCE devices in the guest.

The driver sends and receives only in the first network namespace, so hosts and targets all run
there, and reach each other at a device's own address.
"""

import contextlib
from dataclasses import dataclass

from vm import Guest


@dataclass(frozen=True)
class Device:
    number: int

    @property
    def name(self) -> str:
        return f"rxe{self.number}"

    @property
    def interface(self) -> str:
        return f"rdma{self.number}"

    @property
    def address(self) -> str:
        return f"10.78.{self.number}.1"

    @property
    def ipv6_address(self) -> str:
        return f"fd78:{self.number + 1}::1"

    @property
    def add_command(self) -> str:
        return f"rdma link add {self.name} type rxe netdev {self.interface}"

    def present(self, guest: Guest) -> contextlib.AbstractContextManager:
        """The device, on an interface of its own. Linux's RDMA host is loaded too."""
        setup = f"""
            modprobe dummy numdummies=0
            modprobe --all crc32_generic rdma_rxe rdma_ucm nvme-rdma
            ip link set lo up
            ip link add {self.interface} mtu 9000 up type dummy
            ip address add {self.address}/24 dev {self.interface}
            ip address add {self.ipv6_address}/64 dev {self.interface} nodad
            {self.add_command}
        """
        undo = f"""
            [ ! -e /sys/class/infiniband/{self.name} ] || rdma link delete {self.name}
            ip link delete {self.interface}
        """
        return guest.holding(setup, undo)


ROCE = Device(0)
