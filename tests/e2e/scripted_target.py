# SPDX-License-Identifier: BSD-3-Clause
"""An NVMe/TCP target that makes any legal or illegal choice on request, and checks its host.

It shares no code with the C side. It has one namespace, in memory, and a thread per connection.
"""

import contextlib
import random
import select
import socket
import struct
import threading
from collections.abc import Callable
from dataclasses import dataclass, field

from lab import NQN, PATIENCE
from lab.nvme import pdu
from lab.nvme.pdu import DDGSTF, HDGSTF, LAST_PDU, SUCCESS, TRANSFER, Type

ADDRESS = "127.0.0.1"
WRITE, READ = 0x01, 0x02
GET_LOG_PAGE, IDENTIFY, SET_FEATURES, KEEP_ALIVE, FABRICS = 0x02, 0x06, 0x09, 0x18, 0x7F
PROPERTY_SET, CONNECT, PROPERTY_GET = 0, 1, 4
CAP, CC, CSTS = 0x00, 0x14, 0x1C
GET_FEATURES = 0x0A
IN_CAPSULE, TRANSPORT = 0x01, 0x5A


@dataclass
class Script:
    blocks: int = 512
    block_shift: int = 9
    mdts: int = 0
    queue_entries: int = 128
    maxcmd: int = 0
    io_queues: int = 8
    in_capsule: int = 4096
    keep_alive_ms: int = 0
    cpda: int = 0
    max_h2c_data: int = 1 << 17
    r2t_size: int = 1 << 30
    c2h_size: int = 1 << 30
    padding: int = 0
    send_size: int | None = None
    success_flag: bool = False
    reorder: bool = False
    # (subtype, trtype, traddr, subnqn). With None, the log has this target alone.
    discovery: list | None = None
    # These get the bytes about to be sent, and return what to send instead.
    alter_ic_resp: Callable = bytes
    alter_namespace: Callable = bytes
    alter_discovery_log: Callable = bytes
    # These are called with (queue, command), in place of the usual service.
    on_read: Callable | None = None
    on_write: Callable | None = None
    on_keep_alive: Callable | None = None


@dataclass
class Command:
    sqe: bytes
    data: bytearray
    granted: int = 0
    grants: list = field(default_factory=list)  # (tag, end) of each open R2T

    def __post_init__(self):
        self.opcode, self.flags, self.cid, self.nsid = struct.unpack_from("<BBHI", self.sqe)
        self.length, self.sgl_kind = struct.unpack_from("<I3xB", self.sqe, 32)
        self.dwords = struct.unpack("<16I", self.sqe)
        self.lba = self.dwords[10] | self.dwords[11] << 32


def structure(size, *fields):
    """Each field is (offset, layout, value)."""
    data = bytearray(size)
    for offset, layout, value in fields:
        struct.pack_into("<" + layout, data, offset, value)
    return bytes(data)


class Queue:
    def __init__(self, target, stream):
        self.target, self.script = target, target.script
        self.link = pdu.Connection(stream)
        self.link.padding, self.link.send_size = self.script.padding, self.script.send_size
        self.id = None
        self.size = 1
        self.configuration = 0
        self.open = {}
        self.ready = []
        self.reader = stream.makefile("rb", buffering=0)

    def read_exactly(self, length):
        data = b""
        while len(data) < length:
            chunk = self.reader.read(length - len(data))
            if not chunk:
                raise ConnectionAbortedError
            data += chunk
        return data

    def receive(self):
        common = self.read_exactly(pdu.COMMON_HEADER.size)
        kind, flags, hlen, pdo, plen = pdu.COMMON_HEADER.unpack(common)
        raw = common + self.read_exactly(plen - len(common))
        assert hlen == {Type.IC_REQ: 128, Type.CAPSULE_CMD: 72}.get(kind, 24)
        received = pdu.Pdu(Type(kind), flags, raw[len(common) : hlen], b"")
        if kind == Type.H2C_TERM_REQ:
            self.target.terminations.append(struct.unpack_from("<H", received.specific)[0])
            raise ConnectionAbortedError
        header_end = hlen + 4 * self.link.hdgst
        assert bool(flags & HDGSTF) == self.link.hdgst
        assert raw[hlen:header_end] == pdu.digest(raw[:hlen])[: header_end - hlen]
        assert bool(flags & DDGSTF) == (self.link.ddgst and plen > header_end)
        if plen > header_end:
            assert pdo >= header_end and pdo % (4 * (self.script.cpda + 1)) == 0, f"PDO {pdo}"
            assert not any(raw[header_end:pdo])
            received.data = raw[pdo : plen - 4 * self.link.ddgst]
            assert not self.link.ddgst or raw[-4:] == pdu.digest(received.data)
        return received

    def response(self, cid, status=0, result=0):
        cqe = struct.pack("<QHHHH", result, 0, self.id or 0, cid, status << 1)
        return self.link.encode(Type.CAPSULE_RESP, cqe)

    def c2h_data(self, cid, offset, data, flags=0):
        return self.link.encode(
            Type.C2H_DATA, TRANSFER.pack(cid, 0, offset, len(data)), data, flags
        )

    def r2t(self, cid, offset, length, tag=0):
        return self.link.encode(Type.R2T, TRANSFER.pack(cid, tag, offset, length))

    def complete(self, command, data=b"", status=0, result=0):
        assert not data or len(data) == command.length
        implied = data and self.script.success_flag
        step = self.script.c2h_size
        last_flags = LAST_PDU | (SUCCESS if implied else 0)
        pieces = [
            self.c2h_data(
                command.cid, at, data[at : at + step], last_flags * (at + step >= len(data))
            )
            for at in range(0, len(data), step)
        ]
        pieces += [] if implied else [self.response(command.cid, status, result)]
        del self.open[command.cid]
        self.link.send(b"".join(pieces))

    def initialize(self):
        request = self.receive()
        assert request.kind == Type.IC_REQ
        _, _, digests, self.link.maxr2t = struct.unpack_from("<HBBI", request.specific)
        fields = struct.pack("<HBBI112x", 0, self.script.cpda, digests, self.script.max_h2c_data)
        self.link.send(self.script.alter_ic_resp(pdu.encode(Type.IC_RESP, fields)))
        self.link.hdgst, self.link.ddgst = bool(digests & 1), bool(digests & 2)

    def serve(self):
        self.initialize()
        while True:
            if self.ready and not (self.script.reorder and self.has_input()):
                self.execute_io(self.ready.pop(random.randrange(len(self.ready))))
                continue
            received = self.receive()
            {Type.CAPSULE_CMD: self.take_capsule, Type.H2C_DATA: self.take_data}[received.kind](
                received
            )

    def has_input(self):
        return select.select([self.link.socket], [], [], 0)[0]

    def take_capsule(self, capsule):
        command = Command(capsule.specific, bytearray(capsule.data))
        assert command.cid not in self.open and len(self.open) < self.size, "queue overflow"
        assert command.flags == 0x40
        assert command.sgl_kind == (IN_CAPSULE if command.data else TRANSPORT)
        assert len(command.data) in (0, command.length)
        self.open[command.cid] = command
        if command.opcode == FABRICS:
            self.execute_fabrics(command)
        elif self.id == 0:
            self.execute_admin(command)
        else:
            self.take_io(command)

    def take_io(self, command):
        assert command.nsid == 1 and len(command.data) <= self.script.in_capsule
        count = (command.dwords[12] & 0xFFFF) + 1
        assert command.length == count << self.script.block_shift
        assert not self.script.mdts or command.length <= 4096 << self.script.mdts
        blocks = range(command.lba, command.lba + count)
        assert blocks.stop <= self.script.blocks
        self.target.commands.append((self.id, command.opcode, blocks))
        command.blocks = blocks
        others = (other.blocks for other in self.open.values() if other is not command)
        self.target.overlaps += any(b.start < blocks.stop and blocks.start < b.stop for b in others)
        if hook := {READ: self.script.on_read, WRITE: self.script.on_write}[command.opcode]:
            hook(self, command)
        else:
            self.advance(command)

    def advance(self, command):
        """Ask for a write's data with as many R2Ts as the host allows."""
        if command.opcode == READ or len(command.data) == command.length:
            self.ready.append(command)
            return
        while command.granted < command.length and len(command.grants) <= self.link.maxr2t:
            length = min(self.script.r2t_size, command.length - command.granted)
            tag = (command.granted // 4 + 7 * command.cid) % 65536
            self.link.send(self.r2t(command.cid, command.granted, length, tag))
            command.granted += length
            command.grants.append((tag, command.granted))

    def take_data(self, received):
        cid, tag, offset, length = TRANSFER.unpack(received.specific)
        command = self.open[cid]
        granted_tag, end = command.grants[0]
        assert (tag, offset, length) == (granted_tag, len(command.data), len(received.data))
        assert 0 < length <= min(self.script.max_h2c_data, end - offset)
        assert bool(received.flags & LAST_PDU) == (offset + length == end)
        command.data += received.data
        if offset + length == end:
            command.grants.pop(0)
            self.advance(command)

    def stored(self, command, lba=None):
        start = (command.lba if lba is None else lba) << self.script.block_shift
        return bytes(self.target.disk[start : start + command.length])

    def execute_io(self, command):
        if command.opcode == READ:
            self.complete(command, self.stored(command))
        else:
            start = command.lba << self.script.block_shift
            self.target.disk[start : start + command.length] = command.data
            self.complete(command)

    def execute_fabrics(self, command):
        kind, offset, result = command.nsid, command.dwords[11], 0
        if kind == CONNECT:
            self.id, self.size = command.dwords[10] >> 16, command.dwords[11] & 0xFFFF
            assert self.id <= self.script.io_queues
            assert not self.id or 0 < self.size < self.script.queue_entries
            assert struct.unpack_from("<H", command.data, 16)[0] == (7 if self.id else 0xFFFF)
            self.target.connects.append(command)
            result = 7
        elif kind == PROPERTY_SET:
            assert offset == CC
            self.configuration = command.dwords[12]
            self.target.shutdowns += bool(self.configuration >> 14 & 3)
        else:
            assert (kind, command.dwords[10]) == (PROPERTY_GET, offset == CAP)
            status = self.configuration & 1 | (8 if self.configuration >> 14 & 3 else 0)
            result = {CAP: self.script.queue_entries - 1 | 1 << 37, CSTS: status}[offset]
        self.complete(command, result=result)

    def execute_admin(self, command):
        assert self.configuration & 1, "the controller is not enabled"
        if command.opcode == IDENTIFY:
            self.complete(command, self.target.identify(command.dwords[10], command.nsid))
        elif command.opcode == SET_FEATURES:
            self.complete(command, result=(self.script.io_queues - 1) * 0x10001)
        elif command.opcode == GET_FEATURES:
            self.complete(command, result=self.script.keep_alive_ms)
        elif command.opcode == GET_LOG_PAGE:
            offset = command.dwords[12]
            self.complete(command, self.target.discovery_log()[offset : offset + command.length])
        else:
            assert command.opcode == KEEP_ALIVE
            self.target.keep_alives += 1
            (self.script.on_keep_alive or Queue.complete)(self, command)


class ScriptedTarget:
    """Listens on the loopback of `namespace`. Closing it raises what its checks found."""

    def __init__(self, namespace, script):
        self.script = script
        self.disk = bytearray(script.blocks << script.block_shift)
        self.commands, self.connects, self.terminations, self.failures = [], [], [], []
        self.keep_alives = self.shutdowns = self.overlaps = 0
        self.listener = namespace.socket()
        self.listener.bind((ADDRESS, 0))
        self.listener.listen()
        self.listener.settimeout(None)
        self.port = self.listener.getsockname()[1]
        self.threads = []
        self.acceptor = threading.Thread(target=self.accept, daemon=True)
        self.acceptor.start()

    def accept(self):
        with contextlib.suppress(OSError):
            while True:
                stream, _ = self.listener.accept()
                self.threads.append(threading.Thread(target=self.serve, args=[stream], daemon=True))
                self.threads[-1].start()

    def serve(self, stream):
        queue = Queue(self, stream)
        with stream, queue.reader:
            try:
                queue.serve()
            except ConnectionError:
                pass
            except Exception as failure:
                self.failures.append(failure)

    def close(self):
        self.listener.shutdown(socket.SHUT_RDWR)
        self.acceptor.join()
        self.listener.close()
        for thread in self.threads:
            thread.join(PATIENCE)
        if self.failures:
            raise self.failures[0]

    def identify(self, cns, nsid):
        script = self.script
        if cns == 1:
            limits = (77, "B", script.mdts), (514, "H", script.maxcmd)
            return structure(4096, *limits, (1792, "I", 4 + script.in_capsule // 16))
        if cns == 2:
            return structure(4096, (0, "I", int(nsid < 1)))
        # The format in use is the second of two.
        formats = (25, "B", 1), (26, "B", 1), (130, "B", 16), (134, "B", script.block_shift)
        return script.alter_namespace(
            structure(4096, (0, "Q", script.blocks * (nsid == 1)), *formats)
        )

    def discovery_log(self):
        entries = [(2, 3, ADDRESS, NQN)] if self.script.discovery is None else self.script.discovery
        log = structure(1024, (8, "Q", len(entries)))
        for subtype, trtype, address, nqn in entries:
            log += structure(
                1024,
                (0, "B", trtype),
                (1, "B", 1),
                (2, "B", subtype),
                (32, "32s", str(self.port).encode().ljust(32)),
                (256, "256s", nqn.encode()),
                (512, "256s", address.encode().ljust(256)),
            )
        return self.script.alter_discovery_log(log)
