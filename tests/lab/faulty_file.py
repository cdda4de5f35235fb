# SPDX-License-Identifier: BSD-3-Clause
"""A file that acts like a disk with a volatile cache, and fails or stalls when told to.

It is a FUSE file system of one file, served by a thread, so the daemon reaches it through io_uring
like any other. The structures are those of <linux/fuse.h>, version 7.31.
"""

import contextlib
import errno
import os
import select
import stat
import struct
import tempfile
import threading
from enum import IntEnum
from pathlib import Path

from .daemon import NQN
from .namespace import run
from .nvme.commands import Volume
from .requirements import require, require_root
from .waiting import wait_until

REQUEST = struct.Struct("<4xIQQ16x")  # opcode, id, node
REPLY = struct.Struct("<IiQ")  # length, error, id
TRANSFER = struct.Struct("<8xQI12xI4x")  # offset, size, open flags
BLOCK, MAX_WRITE = 4 << 10, 128 << 10
FILE_NODE, CACHE_SECONDS = 2, 3600
ASYNC_READ, BIG_WRITES, ASYNC_DIRECT_IO, WRITEBACK_CACHE = 1 << 0, 1 << 5, 1 << 15, 1 << 16


class Operation(IntEnum):
    LOOKUP = 1
    GETATTR = 3
    SETATTR = 4
    OPEN = 14
    READ = 15
    WRITE = 16
    RELEASE = 18
    FSYNC = 20
    INIT = 26


UNANSWERED = (2, 36, 42)  # FORGET, INTERRUPT, BATCH_FORGET


class FaultyFile:
    """`contents` is what reads see, and `durable` what a power cut would leave."""

    def __init__(self, lab, size=1 << 20, folder=None, st_blksize=BLOCK, max_background=256):
        require_root()
        require(Path("/dev/fuse").exists(), "no FUSE")
        self.contents, self.durable = bytearray(size), bytearray(size)
        self._st_blksize, self._max_background = st_blksize, max_background
        self._errors = {}
        self._holds = {}  # by operation: the request, once it has come
        self._lock = threading.Lock()
        self.path = Path(tempfile.mkdtemp(dir=folder or lab.directory()), "disk.img")
        self._device = os.open("/dev/fuse", os.O_RDWR | os.O_NONBLOCK)
        lab.callback(os.close, self._device)
        options = f"fd={self._device},rootmode={stat.S_IFDIR:o},user_id=0,group_id=0"
        mount = ["mount", "--internal-only", "--no-mtab", "-t", "fuse", "-o", options]
        run(*mount, "faulty", self.path.parent, pass_fds=[self._device])
        self._stopping = False
        thread = threading.Thread(target=self._serve, daemon=True)
        thread.start()
        lab.callback(thread.join)
        lab.callback(setattr, self, "_stopping", True)
        lab.callback(run, "umount", "--lazy", self.path.parent)

    def export(self, target, **namespace):
        """Add it to the subsystem for direct I/O, which the page cache does not put in order."""
        target.rpc("bdev_uring_create", name="faulty", filename=str(self.path), block_size=BLOCK)
        namespace["bdev_name"] = "faulty"
        nsid = target.rpc("nvmf_subsystem_add_ns", nqn=NQN, namespace=namespace)
        return Volume(nsid, BLOCK, len(self.contents))

    @contextlib.contextmanager
    def failing(self, operation, code=errno.EIO):
        self._errors[operation] = code
        try:
            yield
        finally:
            del self._errors[operation]

    def holding_a_write(self):
        return self.holding(Operation.WRITE)

    @contextlib.contextmanager
    def holding(self, operation):
        """The next such request runs only at the end of the block. Later ones overtake it."""
        self._holds[operation] = None
        try:
            yield
        finally:
            with self._lock:
                if request := self._holds.pop(operation):
                    self._answer(request)

    def await_write(self):
        self.await_held()

    def await_held(self):
        wait_until(lambda: all(self._holds.values()), "a request to reach the file")

    def _serve(self):
        while not self._stopping:
            if not select.select([self._device], [], [], 0.02)[0]:
                continue
            try:
                request = os.read(self._device, 2 * MAX_WRITE)
            except BlockingIOError:
                continue
            except OSError:  # unmounted
                return
            opcode = REQUEST.unpack_from(request)[0]
            with self._lock:
                if opcode in self._holds and not self._holds[opcode]:
                    self._holds[opcode] = request
                elif opcode not in UNANSWERED:
                    self._answer(request)

    def _answer(self, request):
        opcode, identifier, node = REQUEST.unpack_from(request)
        error = self._errors.get(opcode, 0) if opcode in list(Operation) else errno.ENOSYS
        data = b"" if error else self._execute(opcode, node, request[REQUEST.size :])
        with contextlib.suppress(FileNotFoundError):  # the caller has gone
            os.write(self._device, REPLY.pack(REPLY.size + len(data), -error, identifier) + data)

    def _attributes(self, node):
        mode = (stat.S_IFREG if node == FILE_NODE else stat.S_IFDIR) | 0o700
        return struct.pack("<QQ44xII12xI4x", node, len(self.contents), mode, 1, self._st_blksize)

    def _execute(self, opcode, node, body):
        match opcode:
            case Operation.INIT:
                flags = ASYNC_READ | BIG_WRITES | ASYNC_DIRECT_IO | WRITEBACK_CACHE
                limits = self._max_background, self._max_background, MAX_WRITE
                return struct.pack("<IIIIHHI40x", 7, 31, 0, flags, *limits)
            case Operation.LOOKUP:
                entry = struct.pack("<Q8xQQ8x", FILE_NODE, CACHE_SECONDS, CACHE_SECONDS)
                return entry + self._attributes(FILE_NODE)
            case Operation.GETATTR | Operation.SETATTR:
                return struct.pack("<Q8x", CACHE_SECONDS) + self._attributes(node)
            case Operation.OPEN:
                return bytes(16)
            case Operation.READ:
                offset, size, _ = TRANSFER.unpack_from(body)
                return bytes(self.contents[offset : offset + size])
            case Operation.WRITE:
                offset, size, flags = TRANSFER.unpack_from(body)
                self.contents[offset : offset + size] = body[TRANSFER.size :]
                if flags & os.O_DSYNC:
                    self.durable[offset : offset + size] = body[TRANSFER.size :]
                return struct.pack("<I4x", size)
            case Operation.FSYNC:
                self.durable[:] = self.contents
        return b""
