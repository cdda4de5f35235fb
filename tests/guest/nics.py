# SPDX-License-Identifier: BSD-3-Clause
"""A guest with emulated NICs whose drivers have zero-copy AF_XDP, and a switch outside it.

guest's namespace "target": target0 (igb or virtio-net) -- tap --+
guest's first namespace:    host0 (virtio-net)          -- tap --+-- bridge, with an address
"""

import contextlib
import hashlib
import json
import os
import re
import signal
import socket
import subprocess
import threading
from dataclasses import dataclass
from pathlib import Path

from bulk_sink import PORT as SINK_PORT
from bulk_sink import tcp_counts
from vm import PATIENCE, Guest, Target
from vm.kernel import Kernel
from vm.packages import backported_qemu

from lab import wait_until

# igb has zero-copy from Linux 6.14, and virtio-net from 6.13.
KERNEL_SERIES = "6.18"
MAX_QUEUES = 8
IN_TARGET = "ip netns exec target"
HOST_ADDRESS, SWITCH_ADDRESS = "10.77.1.2", "10.77.1.3"
# As a module, virtio-net takes the header of a zero-copy frame from the physical address that would
# go with its own if it were built in. Without KASLR that is in this range, which is reserved.
STRAY_HEADER_AT_MIB, STRAY_HEADER_MIB = 1024, 64


@dataclass(frozen=True)
class Nic:
    name: str
    pci_driver: str
    address: str
    devices: tuple[str, ...]
    tap_queues: int = 1

    def arguments(self) -> list[str]:
        tap = f"tap,id={self.name},ifname=tap-{self.name},script=no,downscript=no"
        queues = f",queues={self.tap_queues}" if self.tap_queues > 1 else ""
        *ports, device = self.devices
        devices = [*ports, f"{device},netdev={self.name},romfile="]
        return ["-netdev", tap + queues, *(word for each in devices for word in ("-device", each))]


VIRTIO = "virtio-net-pci,bus=pcie.0,disable-legacy=on"
IGB = Nic(
    "igb",
    "igb",
    "0000:01:00.0",
    (
        "pcie-root-port,id=igb-port,bus=pcie.0,chassis=17,addr=11",
        "igb,bus=igb-port,mac=02:00:00:00:00:01",
    ),
)
VIRTIO_NET = Nic(
    "virtio",
    "virtio-pci",
    "0000:00:12.0",
    # It has zero-copy only if it goes through the DMA API.
    (
        f"{VIRTIO},addr=12,mac=02:00:00:00:00:02,iommu_platform=on,"
        f"mq=on,vectors={2 * MAX_QUEUES + 2}",
    ),
    tap_queues=MAX_QUEUES,
)
HOST_NIC = Nic("host", "virtio-pci", "0000:00:13.0", (f"{VIRTIO},addr=13,mac=02:00:00:00:00:03",))
ALL = (IGB, VIRTIO_NET, HOST_NIC)
# Each core is a NUMA node, with half of the memory. No NIC is nearer to either.
TWO_NODES = "-smp 2,sockets=2" + "".join(
    f" -object memory-backend-ram,id=node{node},size=768M -numa node,cpus={node},memdev=node{node}"
    for node in (0, 1)
)


def boot(lab, drives) -> tuple[Guest, object]:
    """Returns the guest, and the namespace of the switch."""
    switch = lab.namespace("switch")
    # Without segmentation offload, so that both ends of a transfer count the same packets.
    switch.ip("link add switch up mtu 9000 gso_max_segs 1 type bridge mcast_snooping 0")
    switch.ip(f"address add {SWITCH_ADDRESS}/24 dev switch")
    for nic in ALL:
        queues = "multi_queue" if nic.tap_queues > 1 else ""
        switch.ip(
            f"tuntap add tap-{nic.name} mode tap vnet_hdr {queues}",
            # Long enough that a guest without the CPU loses nothing.
            f"link set tap-{nic.name} up master switch mtu 9000 txqueuelen 20000",
        )
    guest = Guest(
        lab.directory(),
        drives,
        kernel=Kernel(KERNEL_SERIES),
        # The guest's clock runs on while it waits for a core, and TCP takes that for loss.
        qemu=["nice", "--adjustment=-20", *switch.prefix, *backported_qemu()],
        devices=[*TWO_NODES.split(), *(word for nic in ALL for word in nic.arguments())],
        kernel_arguments="iommu=pt numa_balancing=disable nokaslr"
        f" memmap={STRAY_HEADER_MIB}M${STRAY_HEADER_AT_MIB}M",
    )
    lab.callback(guest.close)
    guest.run("modprobe", "--all", "igb", "virtio_net", "nvme", "nvme-tcp", "8021q")
    guest.run("modprobe", "bonding", "max_bonds=0")
    guest.shell(f"""
        ip netns add target
        ip -netns target link set lo up
        ip link set {kernel_name(guest, HOST_NIC)} name host0 up
        ip address add {HOST_ADDRESS}/24 dev host0
    """)
    guest.start(*IN_TARGET.split(), "python3", "-IS", Path(__file__).with_name("bulk_sink.py"))
    return guest, switch


def fill_stray_header(guest: Guest, byte: int) -> None:
    memory = f"mmap.mmap(os.open('/dev/mem', os.O_RDWR), size, offset={STRAY_HEADER_AT_MIB} << 20)"
    fill = f"size = {STRAY_HEADER_MIB} << 20; {memory}.write(bytes([{byte}]) * size)"
    guest.run("python3", "-ISc", f"import mmap, os; {fill}")


def kernel_name(guest: Guest, nic: Nic) -> str:
    """Of a NIC in the guest's first namespace."""
    folder = f"/sys/bus/pci/devices/{nic.address}"

    def find():
        return guest.glob(f"{folder}/net/*") + guest.glob(f"{folder}/virtio*/net/*")

    return Path(wait_until(find, f"the interface of {nic.name}", PATIENCE)[0]).name


class Port:
    """One of the NICs as the target's interface."""

    def __init__(self, guest: Guest, switch, nic: Nic) -> None:
        self.guest, self.switch, self.nic = guest, switch, nic

    def shell(self, script: str) -> str:
        return self.guest.run(*IN_TARGET.split(), "sh", "-ec", script).stdout

    def plug(self, queues: int = 2, mtu: int = 1500) -> None:
        name = kernel_name(self.guest, self.nic)
        if self.nic == IGB:
            # QEMU delivers a host's whole window at once, and drops what the ring cannot take.
            self.guest.run("ethtool", "-G", name, "rx", 2048)
        self.guest.shell(f"""
            ethtool -L {name} combined {queues}
            ip link set {name} mtu {mtu} netns target name target0
            ip -netns target address add {Target.IPV4}/24 dev target0
            ip -netns target link set target0 up
            ip neighbour flush dev host0
        """)
        self.switch.ip("neighbour flush dev switch")
        self.await_traffic(mtu)

    def unplug(self) -> None:
        self.shell(f"ip link set target0 down; ip link set target0 netns 1 name {self.nic.name}0")

    def reload_driver(self) -> None:
        """The interface goes, and a new one appears in the guest's first namespace."""
        driver = f"/sys/bus/pci/drivers/{self.nic.pci_driver}"
        self.guest.shell(
            f"for step in unbind bind; do echo {self.nic.address} >{driver}/$step; done"
        )

    def await_traffic(self, mtu: int = 1500) -> None:
        """Of full size, both ways. igb resets its link when a program comes or goes."""
        ping = ["ping", "-c1", "-W1", "-Mdo", f"-s{mtu - 28}", Target.IPV4]
        wait_until(lambda: not self.switch.run(*ping, check=False).returncode, "a ping", PATIENCE)

    def zero_copy_queues(self) -> set[int]:
        """By the kernel's own report."""
        sockets = re.findall(r"umem\(.*\)", self.shell("ss --xdp --all --extended --oneline"))
        return {int(re.search(r"qid:(\d+)", each)[1]) for each in sockets if "zc:1" in each}

    def settings(self) -> str:
        """All that the daemon might change."""
        return self.shell("""
            ip -details link show target0 | sed 's/state [A-Z]*//; s/<[^>]*>//'
            for option in -k -l -g -x; do ethtool $option target0 2>&1 || true; done
            cd /sys/class/net/target0
            grep . napi_defer_hard_irqs gro_flush_timeout
            for irq in $(awk -F: '/target0-|virtio.*-input/ { print $1 }' /proc/interrupts); do
                cat /proc/irq/$irq/smp_affinity_list
            done
        """)


class OtherTraffic(contextlib.ExitStack):
    """Full-sized pings and a TCP transfer from the switch to the target, until `finish`."""

    BURST, PAUSE_SECONDS = 32 << 10, 0.1

    def __init__(self, switch) -> None:
        super().__init__()
        ping = ["ping", "-i0.1", "-Mdo", "-s1472", f"-w{PATIENCE}", Target.IPV4]
        self._ping = subprocess.Popen([*switch.prefix, *ping], stdout=subprocess.PIPE, text=True)
        self.enter_context(self._ping)
        self.callback(self._ping.kill)
        self._socket = self.enter_context(switch.socket())
        self._socket.settimeout(PATIENCE)
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG, 1460)
        self._socket.connect((Target.IPV4, SINK_PORT))
        self._digest, self._stop = hashlib.sha256(), threading.Event()
        self._bursts = 0
        self._sender = threading.Thread(target=self._send)
        self._sender.start()
        self.callback(self._sender.join)
        self.callback(self._stop.set)

    def _send(self) -> None:
        while not self._stop.wait(self.PAUSE_SECONDS):
            burst = os.urandom(self.BURST)
            self._socket.sendall(burst)
            self._digest.update(burst)
            self._bursts += 1

    def wait_for_bursts(self, count: int) -> None:
        wait_until(lambda: self._bursts >= count, "the transfer", PATIENCE)

    def finish(self) -> None:
        """Fails if one packet of either was lost."""
        self._stop.set()
        self._sender.join()
        wait_until(lambda: not tcp_counts(self._socket)["pending"], "the last ACK", PATIENCE)
        sent = tcp_counts(self._socket)["data_segments_out"]
        self._socket.shutdown(socket.SHUT_WR)
        with self._socket.makefile() as reply:
            arrived = json.load(reply)
        assert arrived == {"digest": self._digest.hexdigest(), "segments": sent}, (arrived, sent)
        self._ping.send_signal(signal.SIGINT)
        answered = {
            int(n) for n in re.findall(r"bytes from .* icmp_seq=(\d+)", self._ping.stdout.read())
        }
        assert sent and answered == set(range(1, max(answered) + 1)), answered
