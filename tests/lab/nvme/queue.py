# SPDX-License-Identifier: BSD-3-Clause
"""A queue pair: commands in flight on one connection, and the rules for their data."""

import itertools
import struct
from dataclasses import dataclass, field

from .commands import SGL_IN_CAPSULE, SGL_TRANSPORT, Command, Status, sgl
from .pdu import LAST_PDU, SUCCESS, TRANSFER, Connection, Type


@dataclass
class Request:
    command: Command
    cid: int
    capsule: bytes = field(repr=False)
    solicited: int = 0  # bytes sent in the capsule, or asked for by R2T
    r2ts: list = field(default_factory=list)  # (tag, offset, length), not yet answered
    received: bytearray = field(default_factory=bytearray, repr=False)
    status: int | None = None
    do_not_retry: bool = False
    result: int = 0
    sqhd: int | None = None
    by_success_flag: bool = False


class Queue(Connection):
    """`run` and `execute` do a whole command. `prepare`, `step` and `h2c_data` are its parts."""

    def __init__(self, stream):
        super().__init__(stream)
        self.qid = 0
        self.in_capsule_limit = 8192
        self.h2c_size = None  # data in each H2CData PDU; None for the most allowed
        self.flow_control = True
        self.pending = {}
        self._cids = itertools.cycle(range(0xFFFF))

    def prepare(self, command, *, in_capsule=None, skip=0, descriptor=None, cid=None):
        """Make a request, whose `capsule` the caller sends. `skip` is the SGL's offset."""
        if in_capsule is None:
            in_capsule = 0 < len(command.data) <= self.in_capsule_limit
        if cid is None:
            cid = next(each for each in self._cids if each not in self.pending)
        if in_capsule:
            data = b"\xee" * skip + command.data
            descriptor = descriptor or sgl(SGL_IN_CAPSULE, len(command.data), skip)
        else:
            data = b""
            descriptor = descriptor or sgl(SGL_TRANSPORT, len(command.data) or command.length)
        capsule = self.encode(Type.CAPSULE_CMD, command.entry(cid, descriptor), data)
        self.pending[cid] = Request(command, cid, capsule, len(command.data) if in_capsule else 0)
        return self.pending[cid]

    def submit(self, command, **how):
        request = self.prepare(command, **how)
        self.send(request.capsule)
        return request

    def step(self):
        """Take in one PDU, and return the request that it is about."""
        pdu = self.receive()
        handlers = {
            Type.CAPSULE_RESP: self._on_response,
            Type.C2H_DATA: self._on_data,
            Type.R2T: self._on_r2t,
        }
        return handlers[pdu.kind](pdu)

    def _on_response(self, pdu):
        result, sqhd, _, cid, status = struct.unpack("<QHHHH", pdu.specific)
        request = self.pending.pop(cid)
        request.result, request.sqhd = result, sqhd
        request.status, request.do_not_retry = status >> 1 & 0x7FF, bool(status >> 15)
        if request.status == Status.SUCCESS:
            assert len(request.received) == request.command.length, "success without all data"
            assert request.solicited == len(request.command.data) and not request.r2ts
        return request

    def _on_data(self, pdu):
        cid, _, offset, length = TRANSFER.unpack(pdu.specific)
        request = self.pending[cid]
        assert (offset, length) == (len(request.received), len(pdu.data))
        assert length > 0 and length % 4 == 0 and offset + length <= request.command.length
        assert bool(pdu.flags & LAST_PDU) == (offset + length == request.command.length)
        request.received += pdu.data
        if pdu.flags & SUCCESS:
            assert pdu.flags & LAST_PDU, "SUCCESS before the last PDU"
            assert not self.flow_control, "SUCCESS while SQ flow control is on"
            request.status, request.by_success_flag = Status.SUCCESS, True
            del self.pending[cid]
        return request

    def _on_r2t(self, pdu):
        cid, tag, offset, length = TRANSFER.unpack(pdu.specific)
        request = self.pending[cid]
        assert offset == request.solicited and 0 < length <= len(request.command.data) - offset
        assert len(request.r2ts) <= self.maxr2t, "more R2Ts than MAXR2T allows"
        request.solicited += length
        request.r2ts.append((tag, offset, length))
        return request

    def await_r2t(self, request):
        while not request.r2ts:
            assert request.status is None, f"status {request.status:#x} instead of an R2T"
            self.step()
        return request.r2ts[0]

    def h2c_data(self, request):
        """The PDUs that answer the request's oldest R2T, for the caller to send."""
        tag, start, length = request.r2ts.pop(0)
        step, end = self.h2c_size or self.maxh2cdata, start + length
        pdus = []
        for offset in range(start, end, step):
            data = request.command.data[offset : min(offset + step, end)]
            header = TRANSFER.pack(request.cid, tag, offset, len(data))
            flags = LAST_PDU if offset + step >= end else 0
            pdus.append(self.encode(Type.H2C_DATA, header, data, flags))
        return pdus

    def serve(self):
        """Answer every R2T, then take in one PDU."""
        for request in self.pending.values():
            while request.r2ts:
                self.send(b"".join(self.h2c_data(request)))
        return self.step()

    def wait(self, request):
        while request.status is None:
            self.serve()
        return request

    def finish(self, request):
        """Wait for success, and return the data that came."""
        assert self.wait(request).status == Status.SUCCESS, f"status {request.status:#x}"
        return bytes(request.received)

    def execute(self, command, **how):
        """Return the completed request, whatever its status."""
        return self.wait(self.submit(command, **how))

    def run(self, command, **how):
        """Return the data of a command that must succeed."""
        return self.finish(self.submit(command, **how))

    def result(self, command):
        """Return dwords 0 and 1 of the completion of a command that must succeed."""
        request = self.submit(command)
        self.finish(request)
        return request.result
