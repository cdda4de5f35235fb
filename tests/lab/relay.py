# SPDX-License-Identifier: BSD-3-Clause
"""Reordering and delay without netem: two taps and a thread replace a hop's inner pair."""

import contextlib
import fcntl
import os
import random
import select
import socket
import struct
import threading

TUNSETIFF, TAP_WITHOUT_HEADER = 0x400454CA, 0x1002
QUIET_SECONDS = 0.002
MOST_OVERTAKERS = 8


def _tcp_ports(frame):
    is_tcp = frame[12:15] == b"\x08\x00\x45" and frame[23] == socket.IPPROTO_TCP
    return struct.unpack_from(">HH", frame, 34) if is_tcp else ()


class Relay:
    """For a network with hop="bridge". `overtaken` counts reordered frames, by direction."""

    def __init__(self, lab, network, reorder_percent=0):
        to_host, to_target = (self._open_tap(lab, network.hop, side) for side in (0, 1))
        self._far_side = {to_host: to_target, to_target: to_host}
        self._directions = {to_host: "to_host", to_target: "to_target"}
        self.overtaken = dict.fromkeys(self._directions.values(), 0)
        self._chance = reorder_percent / 100
        self._behind = {tap: [] for tap in self._far_side}  # [frames to let by, frame]
        self._delayed_port, self.delayed = None, []
        self._stopping = False
        thread = threading.Thread(target=self._run, daemon=True)
        thread.start()
        lab.callback(thread.join)
        lab.callback(setattr, self, "_stopping", True)

    @staticmethod
    def _open_tap(lab, hop, side):
        with hop.entered():
            tap = os.open("/dev/net/tun", os.O_RDWR)
        lab.callback(os.close, tap)
        fcntl.ioctl(tap, TUNSETIFF, struct.pack("16sH22x", b"tap%d" % side, TAP_WITHOUT_HEADER))
        hop.ip(
            f"link set inner{side} nomaster",
            f"link set tap{side} up master bridge{side}",
            f"link show tap{side}",
        )
        return tap

    @contextlib.contextmanager
    def delaying(self, port):
        """Keep the frames from this TCP port in `delayed`, and then deliver only the longest."""
        self._delayed_port = port
        try:
            yield
        finally:
            self._delayed_port = None
        os.write(*max(self.delayed, key=lambda entry: len(entry[1])))

    def _run(self):
        while not self._stopping:
            ready = select.select(list(self._far_side), [], [], QUIET_SECONDS)[0]
            for tap in ready:
                self._forward(self._far_side[tap], os.read(tap, 1 << 16))
            if not ready:
                for tap, behind in self._behind.items():
                    while behind:
                        os.write(tap, behind.pop(0)[1])

    def _forward(self, tap, frame):
        ports, behind = _tcp_ports(frame), self._behind[tap]
        if ports and ports[0] == self._delayed_port:
            self.delayed.append((tap, frame))
        elif ports and random.random() < self._chance:
            behind.append([random.randint(1, MOST_OVERTAKERS), frame])
        else:
            os.write(tap, frame)
            for entry in list(behind):
                entry[0] -= 1
                if entry[0] == 0:
                    behind.remove(entry)
                    os.write(tap, entry[1])
                    self.overtaken[self._directions[tap]] += 1
