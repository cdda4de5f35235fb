# SPDX-License-Identifier: BSD-3-Clause
"""Many TLS handshakes that never finish, for the isolation benchmark."""

import collections
import contextlib
import multiprocessing
import os
import socket
import struct
import time
from collections.abc import Iterator

from lab import NQN, PATIENCE, PORT
from lab.nvme.tls import TlsSocket
from lab.secured import HOST_NQN, give_key
from lab.tenants import Tenants

HANDSHAKE_RECORD = b"\x16"
RESET_AT_CLOSE = struct.pack("ii", 1, 0)
TICKS_PER_SECOND = 200


class HandshakeFlood:
    """Each connection sends the same good ClientHello, so each asks for a key exchange.

    The rate does not depend on the answers. So the flood takes as much of the hosts' core while
    its target is stopped and a calm one is measured.
    """

    def __init__(self, target: Tenants, group: str, rate: int, most_open: int) -> None:
        identity, psk = give_key(target).psk(HOST_NQN, NQN)
        self._hello = TlsSocket(None, identity, psk, groups=group).client_hello()
        self._target, self._wanted_rate, self._most_open = target, rate, most_open
        self._processes = multiprocessing.get_context("fork")
        self._sent = self._processes.RawValue("q")
        self.rate = 0.0  # what it has reached

    def _connect(self) -> socket.socket:
        stream = socket.create_connection((self._target.address, PORT), PATIENCE)
        stream.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, RESET_AT_CLOSE)
        stream.sendall(self._hello)
        return stream

    def _send(self, parent: int) -> None:
        streams: collections.deque[socket.socket] = collections.deque()
        started_at = time.monotonic()
        with self._target.network.host.entered():
            while os.getppid() == parent:
                time.sleep(1 / TICKS_PER_SECOND)
                due = int((time.monotonic() - started_at) * self._wanted_rate)
                for _ in range(min(due - self._sent.value, self._most_open)):
                    streams.append(self._connect())
                    self._sent.value += 1
                    if len(streams) > self._most_open:
                        streams.popleft().close()

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        with self._target.network.host.entered(), self._connect() as stream:
            if stream.recv(1) != HANDSHAKE_RECORD:
                raise AssertionError("the target refuses the flood's ClientHello")
        sender = self._processes.Process(target=self._send, args=[os.getpid()])
        started_at = time.monotonic()
        sender.start()
        try:
            yield
            if not sender.is_alive():
                raise AssertionError("the flood ended early")
            self.rate = self._sent.value / (time.monotonic() - started_at)
        finally:
            sender.kill()
            sender.join()
