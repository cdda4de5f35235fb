# SPDX-License-Identifier: BSD-3-Clause
"""NVMe commands and the numbers that go with them."""

import struct
from dataclasses import dataclass
from enum import IntEnum

DISCOVERY_NQN = "nqn.2014-08.org.nvmexpress.discovery"
ALL_NAMESPACES = 0xFFFFFFFF
FABRICS_OPCODE = 0x7F
SGL_IN_CAPSULE, SGL_TRANSPORT = 0x01, 0x5A


class Status(IntEnum):
    """Status Code Type << 8 | Status Code."""

    SUCCESS = 0x000
    INVALID_OPCODE = 0x001
    INVALID_FIELD = 0x002
    ABORT_REQUESTED = 0x007
    INVALID_NAMESPACE = 0x00B
    COMMAND_SEQUENCE_ERROR = 0x00C
    DATA_SGL_LENGTH_INVALID = 0x00F
    SGL_DESCRIPTOR_TYPE_INVALID = 0x011
    SGL_OFFSET_INVALID = 0x016
    TRANSIENT_TRANSPORT_ERROR = 0x022
    LBA_OUT_OF_RANGE = 0x080
    EVENT_REQUEST_LIMIT_EXCEEDED = 0x105
    INVALID_LOG_PAGE = 0x109
    FEATURE_NOT_SAVEABLE = 0x10D
    CONNECT_INCOMPATIBLE_FORMAT = 0x180
    CONNECT_CONTROLLER_BUSY = 0x181
    CONNECT_INVALID_PARAMETERS = 0x182
    CONNECT_INVALID_HOST = 0x184
    AUTHENTICATION_REQUIRED = 0x191


class Property(IntEnum):
    CAP = 0x00
    VS = 0x08
    CC = 0x14
    CSTS = 0x1C


class Cns(IntEnum):
    NAMESPACE = 0
    CONTROLLER = 1
    ACTIVE_NAMESPACES = 2
    NAMESPACE_DESCRIPTORS = 3


class Log(IntEnum):
    ERROR = 0x01
    HEALTH = 0x02
    FIRMWARE_SLOT = 0x03
    CHANGED_NAMESPACES = 0x04
    COMMAND_EFFECTS = 0x05
    DISCOVERY = 0x70


class Feature(IntEnum):
    ARBITRATION = 0x01
    POWER_MANAGEMENT = 0x02
    TEMPERATURE_THRESHOLD = 0x04
    ERROR_RECOVERY = 0x05
    VOLATILE_WRITE_CACHE = 0x06
    NUMBER_OF_QUEUES = 0x07
    WRITE_ATOMICITY = 0x0A
    EVENT_CONFIGURATION = 0x0B
    KEEP_ALIVE_TIMER = 0x0F
    HOST_IDENTIFIER = 0x81


def sgl(kind, length, offset=0):
    return struct.pack("<QI3xB", offset, length, kind)


@dataclass
class Command:
    opcode: int
    nsid: int = 0  # a Fabrics command has its type here
    dwords: tuple = ()  # from command dword 10 on
    data: bytes = b""  # to the controller
    length: int = 0  # from the controller
    flags: int = 0x40  # SGLs, not fused

    def entry(self, cid, descriptor):
        """The 64 bytes of the submission queue entry."""
        head = struct.pack("<BBHI16x", self.opcode, self.flags, cid, self.nsid)
        tail = struct.pack(f"<{len(self.dwords)}I", *self.dwords)
        return head + descriptor + tail.ljust(24, b"\0")


def _halves(value):
    return value & 0xFFFFFFFF, value >> 32


def connect(nqn, host_nqn, host_id, *, qid, size, cntlid, kato=0, flow_control=True, recfmt=0):
    """`size` counts entries; on the wire it is one less."""
    data = struct.pack("<16sH238x256s256s256x", host_id, cntlid, nqn.encode(), host_nqn.encode())
    attributes = 0 if flow_control else 1 << 2
    dwords = (recfmt | qid << 16, size - 1 | attributes << 16, kato)
    return Command(FABRICS_OPCODE, 0x01, dwords, data)


def property_get(offset):
    return Command(FABRICS_OPCODE, 0x04, (int(offset == Property.CAP), offset))


def property_set(offset, value):
    return Command(FABRICS_OPCODE, 0x00, (int(offset == Property.CAP), offset, *_halves(value)))


def get_log_page(log, length, *, offset=0, nsid=ALL_NAMESPACES, retain_event=False):
    count = length // 4 - 1
    dwords = (log | retain_event << 15 | (count & 0xFFFF) << 16, count >> 16, *_halves(offset))
    return Command(0x02, nsid, dwords, length=length)


def identify(cns, nsid=0):
    return Command(0x06, nsid, (cns,), length=4096)


def abort(qid, cid):
    return Command(0x08, 0, (qid | cid << 16,))


def set_features(feature, value, *, save=False, nsid=0):
    return Command(0x09, nsid, (feature | save << 31, value))


def get_features(feature, value=0, *, nsid=0, length=0):
    return Command(0x0A, nsid, (feature, value), length=length)


def event_request():
    return Command(0x0C)


def keep_alive():
    return Command(0x18)


@dataclass
class Volume:
    """Makes the I/O commands for one namespace. Offsets and lengths are in bytes."""

    nsid: int
    block_size: int
    size: int

    def _blocks(self, length):
        assert length % self.block_size == 0
        return length // self.block_size

    def _extent(self, offset, length, control=0):
        return (*_halves(self._blocks(offset)), self._blocks(length) - 1 | control)

    def flush(self):
        return Command(0x00, self.nsid)

    def write(self, offset, data, *, fua=False):
        return Command(0x01, self.nsid, self._extent(offset, len(data), fua << 30), data)

    def read(self, offset, length, *, fua=False):
        return Command(0x02, self.nsid, self._extent(offset, length, fua << 30), length=length)

    def write_zeroes(self, offset, length, *, deallocate=False):
        return Command(0x08, self.nsid, self._extent(offset, length, deallocate << 25))

    def dataset_management(self, extents, *, deallocate=True):
        ranges = b"".join(
            struct.pack("<IIQ", 0, self._blocks(length), self._blocks(offset))
            for offset, length in extents
        )
        return Command(0x09, self.nsid, (len(extents) - 1, deallocate << 2), ranges)
