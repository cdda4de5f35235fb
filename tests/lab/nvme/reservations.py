# SPDX-License-Identifier: BSD-3-Clause
"""The reservation commands, and a host that sends them to one namespace."""

import struct
from enum import IntEnum
from types import SimpleNamespace

from .commands import Command

CONFLICT = 0x083
NOTIFICATION_LOG = 0x80
REPORT_SIZE = 4096


class Type(IntEnum):
    NONE = 0
    WRITE_EXCLUSIVE = 1
    EXCLUSIVE_ACCESS = 2
    WRITE_EXCLUSIVE_REGISTRANTS_ONLY = 3
    EXCLUSIVE_ACCESS_REGISTRANTS_ONLY = 4
    WRITE_EXCLUSIVE_ALL_REGISTRANTS = 5
    EXCLUSIVE_ACCESS_ALL_REGISTRANTS = 6


class Node:
    """A member of a cluster. Its methods return commands, except those that only ask."""

    def __init__(self, controller, queue, key, nsid=1):
        self.controller, self.queue, self.key, self.nsid = controller, queue, key, nsid
        self.volume = controller.volume(nsid)

    def _command(self, opcode, dword10, *keys):
        return Command(opcode, self.nsid, (dword10,), struct.pack(f"<{len(keys)}Q", *keys))

    def register(self, *, persist=None):
        change = {None: 0, False: 2, True: 3}[persist]
        return self._command(0x0D, change << 30, 0, self.key)

    def acquire(self, kind):
        return self._command(0x11, kind << 8, self.key, 0)

    def preempt(self, key, kind, *, abort=False):
        return self._command(0x11, kind << 8 | 1 + abort, self.key, key)

    def release(self, kind):
        return self._command(0x15, kind << 8, self.key)

    def clear(self):
        return self._command(0x15, 1, self.key)

    def report_command(self, nsid=None):
        return Command(0x0E, nsid or self.nsid, (REPORT_SIZE // 4 - 1, 1), length=REPORT_SIZE)

    def report(self):
        """`keys` is by host identifier, and `holders` is a set of those."""
        data = self.queue.run(self.report_command())
        generation, kind, count, persists = struct.unpack_from("<IBH2x?", data)
        entries = list(struct.iter_unpack("<2x?5xQ16s32x", data[64 : 64 + 64 * count]))
        return SimpleNamespace(
            generation=generation,
            type=kind,
            persists=persists,
            keys={host: key for _, key, host in entries},
            holders={host for holds, _, host in entries if holds},
        )

    def notification(self):
        """The type and NSID of the oldest, which is thereby taken out."""
        return struct.unpack_from("<8xB3xI", self.controller.log(NOTIFICATION_LOG, 64))
