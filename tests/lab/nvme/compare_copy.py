# SPDX-License-Identifier: BSD-3-Clause
"""Compare, fused Compare and Write, and Copy. Offsets and lengths are in bytes."""

import struct
from dataclasses import replace

from .commands import Command

COMPARE, COPY = 0x05, 0x19
FUSED_FAILED, FUSED_MISSING, OVERLAPPING_RANGE, COMPARE_FAILED = 0x009, 0x00A, 0x187, 0x285
SWAPPED, NOT_SWAPPED = (0, 0), (COMPARE_FAILED, FUSED_FAILED)


def compare(volume, offset, data):
    return replace(volume.write(offset, data), opcode=COMPARE)


def copy(volume, extents, destination):
    size = volume.block_size
    ranges = b"".join(
        struct.pack("<8xQH14x", offset // size, length // size - 1) for offset, length in extents
    )
    block = destination // size
    return Command(COPY, volume.nsid, (block & 0xFFFFFFFF, block >> 32, len(extents) - 1), ranges)


def fused(volume, offset, old, new):
    return (
        replace(compare(volume, offset, old), flags=0x41),
        replace(volume.write(offset, new), flags=0x42),
    )


def outcome(queue, first, second):
    """The statuses of a pair, whose first half must complete first."""
    queue.wait(second)
    return first.status, second.status


def swap(queue, volume, offset, old, new, **how):
    return outcome(queue, *(queue.submit(half, **how) for half in fused(volume, offset, old, new)))
