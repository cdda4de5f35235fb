# SPDX-License-Identifier: BSD-3-Clause
"""The messages of an upgrade, written from docs/internals/upgrade.md and not from the C code.

A group is a list of [name, value]. A value is an int, a str, bytes, a Descriptor or a group.
"""

import socket
import struct
from dataclasses import dataclass
from enum import IntEnum

HEADER, FIELD, LINK = struct.Struct("<8sIIQ"), struct.Struct("<BBI"), struct.Struct("=Ii")
MAGIC, ENCODING, BATCH = b"NVMFXPCL", 1, 253
NUMBER, BYTES, TEXT, DESCRIPTOR, GROUP = range(1, 6)


class Link(IntEnum):
    PREDECESSOR = 8
    COMMITTED = 9
    PREDECESSOR_ENDED = 10


@dataclass
class Descriptor:
    fd: int


def encode(group, descriptors):
    encoded = b""
    for name, value in group:
        if isinstance(value, Descriptor):
            kind, raw = DESCRIPTOR, len(descriptors).to_bytes(4, "little")
            descriptors.append(value.fd)
        elif isinstance(value, int):
            kind, raw = NUMBER, value.to_bytes(8, "little").rstrip(b"\0")
        elif isinstance(value, str):
            kind, raw = TEXT, value.encode() + b"\0"
        elif isinstance(value, bytes):
            kind, raw = BYTES, value
        else:
            kind, raw = GROUP, encode(value, descriptors)
        encoded += FIELD.pack(kind, len(name), len(raw)) + name.encode() + raw
    return encoded


def decode(encoded, descriptors):
    readers = {
        NUMBER: lambda raw: int.from_bytes(raw, "little"),
        BYTES: bytes,
        TEXT: lambda raw: raw[:-1].decode(),
        DESCRIPTOR: lambda raw: Descriptor(descriptors[int.from_bytes(raw, "little")]),
        GROUP: lambda raw: decode(raw, descriptors),
    }
    group, at = [], 0
    while at < len(encoded):
        kind, name_length, size = FIELD.unpack_from(encoded, at)
        start = at + FIELD.size + name_length
        name, at = encoded[at + FIELD.size : start].decode(), start + size
        group.append([name, readers[kind](encoded[start:at])])
    return group


def send(channel, group):
    descriptors = []
    encoded = encode(group, descriptors)
    channel.sendall(HEADER.pack(MAGIC, ENCODING, len(descriptors), len(encoded)))
    for first in range(0, len(descriptors), BATCH):
        socket.send_fds(channel, [b"\0"], descriptors[first : first + BATCH])
    if encoded:
        channel.sendall(encoded)


def read_exactly(channel, size):
    received = b""
    while len(received) < size:
        chunk = channel.recv(size - len(received))
        assert chunk, "the other daemon has closed the channel"
        received += chunk
    return received


def receive(channel):
    magic, encoding, count, size = HEADER.unpack(read_exactly(channel, HEADER.size))
    assert (magic, encoding) == (MAGIC, ENCODING)
    descriptors = []
    while len(descriptors) < count:
        descriptors += socket.recv_fds(channel, 1, BATCH)[1]
    return decode(read_exactly(channel, size), descriptors)
