# SPDX-License-Identifier: BSD-3-Clause
"""NVMe/TCP PDUs, and one connection that carries them."""

import contextlib
import socket
import struct
from dataclasses import dataclass
from enum import IntEnum


class Type(IntEnum):
    IC_REQ = 0
    IC_RESP = 1
    H2C_TERM_REQ = 2
    C2H_TERM_REQ = 3
    CAPSULE_CMD = 4
    CAPSULE_RESP = 5
    H2C_DATA = 6
    C2H_DATA = 7
    R2T = 9


class Fatal(IntEnum):
    """The Fatal Error Status of a C2HTermReq."""

    INVALID_HEADER_FIELD = 1
    SEQUENCE_ERROR = 2
    HEADER_DIGEST_ERROR = 3
    OUT_OF_RANGE = 4
    LIMIT_EXCEEDED = 5
    UNSUPPORTED_PARAMETER = 6


class Field(IntEnum):
    """Offsets in a PDU's header."""

    TYPE = 0
    FLAGS = 1
    HLEN = 2
    PDO = 3
    PLEN = 4
    PFV = 8
    HPDA = 10
    CCCID = 8
    TTAG = 10
    DATAO = 12
    DATAL = 16


HDGSTF, DDGSTF, LAST_PDU, SUCCESS = 1, 2, 4, 8
COMMON_HEADER = struct.Struct("<BBBBI")
TRANSFER = struct.Struct("<HHII4x")  # the rest of the header of H2CData, C2HData and R2T


def _crc_of_byte(value):
    for _ in range(8):
        value = value >> 1 ^ (0x82F63B78 if value & 1 else 0)
    return value


_CRC_TABLE = [_crc_of_byte(value) for value in range(256)]


def digest(data):
    """CRC32C, as it goes on the wire."""
    crc = 0xFFFFFFFF
    for byte in data:
        crc = _CRC_TABLE[(crc ^ byte) & 0xFF] ^ crc >> 8
    return struct.pack("<I", crc ^ 0xFFFFFFFF)


def encode(kind, specific, data=b"", *, flags=0, hdgst=False, ddgst=False, padding=0):
    hlen = COMMON_HEADER.size + len(specific)
    trailer = digest(data) if data and ddgst else b""
    flags |= (HDGSTF if hdgst else 0) | (DDGSTF if trailer else 0)
    body = bytes(padding) + data + trailer if data else b""
    header_end = hlen + 4 * hdgst
    pdo = header_end + padding if data and kind != Type.H2C_TERM_REQ else 0
    header = COMMON_HEADER.pack(kind, flags, hlen, pdo, header_end + len(body)) + specific
    return header + (digest(header) if hdgst else b"") + body


def ic_req(*, hpda=0, hdgst=False, ddgst=False, maxr2t=0):
    return encode(Type.IC_REQ, struct.pack("<HBBI112x", 0, hpda, hdgst | ddgst << 1, maxr2t))


def h2c_term_req(status, quoted=b""):
    return encode(Type.H2C_TERM_REQ, struct.pack("<HI10x", status, 0), quoted)


def altered(pdu, offset, layout, value):
    """`pdu` with one field changed."""
    changed = bytearray(pdu)
    struct.pack_into("<" + layout, changed, offset, value)
    return bytes(changed)


@dataclass
class Pdu:
    kind: Type
    flags: int
    specific: bytes
    data: bytes


class TerminatedError(Exception):
    """The controller sent a C2HTermReq."""

    def __init__(self, pdu):
        status, self.information = struct.unpack_from("<HI", pdu.specific)
        self.status = Fatal(status)
        self.quoted = pdu.data
        super().__init__(f"{self.status.name}, FEI {self.information:#x}, {self.quoted.hex()}")


class Connection:
    """Frames PDUs on a connected socket, and checks the framing of what arrives."""

    def __init__(self, stream):
        stream.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.socket = stream
        self.local_address, self.local_port = stream.getsockname()[:2]
        self.hdgst = self.ddgst = False
        self.hpda = self.maxr2t = self.maxh2cdata = 0
        self.padding = 0  # bytes that we put before data
        self.send_size = None  # if set, each send() call carries only this many bytes

    def close(self):
        self.socket.close()

    def abort(self):
        """Close with a reset."""
        self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self.close()

    def initialize(self, *, hpda=0, hdgst=False, ddgst=False, maxr2t=0):
        self.send(ic_req(hpda=hpda, hdgst=hdgst, ddgst=ddgst, maxr2t=maxr2t))
        response = self.receive()
        assert response.kind == Type.IC_RESP
        version, cpda, digests, self.maxh2cdata = struct.unpack_from("<HBBI", response.specific)
        assert (version, cpda, digests) == (0, 0, hdgst | ddgst << 1)
        assert self.maxh2cdata >= 4096 and self.maxh2cdata % 4 == 0
        assert not any(response.specific[8:]), "reserved bytes"
        self.hpda, self.hdgst, self.ddgst, self.maxr2t = hpda, hdgst, ddgst, maxr2t

    def encode(self, kind, specific, data=b"", flags=0):
        options = {"hdgst": self.hdgst, "ddgst": self.ddgst, "padding": self.padding}
        return encode(kind, specific, data, flags=flags, **options)

    def send(self, data):
        step = self.send_size or len(data) or 1
        for start in range(0, len(data), step):
            self.socket.sendall(data[start : start + step])

    def _read(self, length):
        data = bytearray()
        while len(data) < length:
            chunk = self.socket.recv(length - len(data))
            if not chunk:
                raise ConnectionAbortedError(f"closed after {len(data)} of {length} bytes")
            data += chunk
        return bytes(data)

    def receive(self):
        common = self._read(COMMON_HEADER.size)
        number, flags, hlen, pdo, plen = COMMON_HEADER.unpack(common)
        kind = Type(number)
        assert number % 2 == 1, f"{kind.name} from a controller"
        assert hlen == (128 if kind == Type.IC_RESP else 24) and plen >= hlen
        raw = common + self._read(plen - len(common))
        pdu = Pdu(kind, flags, raw[len(common) : hlen], b"")

        if kind == Type.C2H_TERM_REQ:
            assert flags == 0 and pdo == 0 and plen <= 152
            pdu.data = raw[hlen:]
            raise TerminatedError(pdu)

        header_end = hlen + 4 * self.hdgst
        assert bool(flags & HDGSTF) == self.hdgst
        assert not self.hdgst or raw[hlen:header_end] == digest(raw[:hlen]), "header digest"
        if kind != Type.C2H_DATA:
            assert (flags & ~HDGSTF, pdo, plen) == (0, 0, header_end)
            return pdu

        assert bool(flags & DDGSTF) == self.ddgst
        assert pdo >= header_end and pdo % (4 * (self.hpda + 1)) == 0, f"PDO {pdo}"
        assert not any(raw[header_end:pdo]), "padding is not zero"
        pdu.data = raw[pdo : plen - 4 * self.ddgst]
        assert not self.ddgst or raw[-4:] == digest(pdu.data), "data digest"
        return pdu

    def expect_closed(self):
        """Fail unless the controller ends the connection with nothing more to say."""
        try:
            rest = self.socket.recv(256)
        except ConnectionResetError:
            return
        assert rest == b"", f"expected the end of the connection, got {rest.hex()}"

    def expect_termination(self):
        """Return the C2HTermReq, which must be the next PDU and the last."""
        try:
            unexpected = self.receive()
        except TerminatedError as termination:
            # The host is the one to close; a controller may wait 30 seconds for that.
            with contextlib.suppress(OSError):
                self.socket.shutdown(socket.SHUT_WR)
            self.expect_closed()
            return termination
        raise AssertionError(f"expected a C2HTermReq, got {unexpected}")
