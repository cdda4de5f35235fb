# SPDX-License-Identifier: BSD-3-Clause
"""A host that writes to one namespace, and reads each extent before it writes there again.

So every acknowledged write is checked, as late as can be. Like Linux, the host reconnects and takes
another path, but an error or a closed connection that nothing excuses fails the test.
"""

import contextlib
import os
import random
import threading
import time
import uuid

from ..nvme.commands import Status, Volume
from ..nvme.controller import Controller
from ..target import KIB, MIB
from ..waiting import PATIENCE, wait_until
from .model import SECTOR, Model

DISK_SIZE, EXTENT = 2 * MIB, 16 * KIB
EXTENTS_IN_A_BATCH = 3
# Between batches, to leave the cores to the events.
PAUSE_SECONDS = 0.015
ANA_LOG = 0x0C
PATH_RELATED = 3  # a status code type
DISK = Volume(1, SECTOR, DISK_SIZE)


class PathError(Exception):
    """The daemon has sent the host to another path."""


class Path:
    """A controller with two I/O queues."""

    def __init__(self, node, namespace, nqn):
        self.node, self.life, self.queues = node, node.await_life(), []

        def dial():
            self.queues.append(node.dial(namespace))
            return self.queues[-1]

        try:
            controller = Controller(dial, nqn, f"{nqn}:host")
            controller.host_id = uuid.uuid5(uuid.NAMESPACE_URL, nqn).bytes
            controller.connect().enable().log(ANA_LOG, 4 * KIB)
            self.io = [controller.io_queue(size=32) for _ in range(2)]
        except BaseException:
            self.close()
            raise

    def was_killed(self):
        return self.life != self.node.life

    def close(self):
        for queue in self.queues:
            queue.close()

    def abort(self):
        for queue in self.queues:
            queue.abort()

    def read_all(self, disk=DISK):
        queue, step = self.io[0], 128 * KIB
        reads = [queue.submit(disk.read(at, step)) for at in range(0, disk.size, step)]
        return b"".join(queue.finish(read) for read in reads)


class Host:
    """`nodes` are those that it keeps a path to: two while its subsystem moves."""

    def __init__(self, namespace, nqn, node, seed):
        self.namespace, self.nqn, self.nodes = namespace, nqn, (node,)
        self.model = Model(DISK_SIZE)
        self.batches = self.writes = self.interrupted = 0
        self.resets_next = False
        self.failure = None
        self.paths = {}
        self._random = random.Random(f"{seed} {nqn}")
        self._checked = []  # the extents that the last batch has read
        self._may_be_late = False  # whether an unanswered write can still land

    @contextlib.contextmanager
    def working(self):
        """At the end the whole disk is checked, and the host has left."""
        stop = threading.Event()
        thread = threading.Thread(target=self._work, args=(stop,), daemon=True)
        thread.start()
        try:
            yield
        finally:
            stop.set()
            thread.join(PATIENCE)
        self.check_alive()
        assert not thread.is_alive(), f"{self.nqn}: the host is stuck"

    def check_alive(self):
        if self.failure:
            raise AssertionError(f"{self.nqn}: {self.failure!r}") from self.failure

    def wait_for(self, condition, what):
        return wait_until(
            lambda: self.check_alive() or condition(), f"{what} of {self.nqn}", 2 * PATIENCE, 0.005
        )

    def advance(self):
        goal = self.batches + 1
        self.wait_for(lambda: self.batches >= goal, "the I/O")

    def _work(self, stop):
        try:
            while not stop.wait(PAUSE_SECONDS):
                self._use_a_path(self._run_batch)
            while not self._use_a_path(lambda path: self.model.check(0, path.read_all())):
                time.sleep(PAUSE_SECONDS)
        except Exception as failure:
            self.failure = failure
        finally:
            for node in [*self.paths]:
                self.paths.pop(node).close()

    def _use_a_path(self, action):
        """Either path is tried while there are two, so both taking writes would lose some."""
        nodes = self.nodes
        for node in {*self.paths} - {*nodes}:
            self.paths.pop(node).close()
        for node in {*nodes} - {*self.paths}:
            with contextlib.suppress(ConnectionError):
                self._connect(node)
        if not self.paths:
            return False
        path = self._random.choice([*self.paths.values()])
        try:
            self._settle(path)
            action(path)
        except ConnectionError:
            is_leaving = len(nodes) > 1 or self.nodes != nodes
            if not (path.was_killed() or is_leaving):
                raise
            self._may_be_late |= not path.was_killed()
            self.paths.pop(path.node).close()
        except PathError:
            if len(nodes) == 1 and self.nodes == nodes:
                raise
            self._may_be_late = True
        else:
            return True
        return False

    def _connect(self, node):
        try:
            self.paths[node] = Path(node, self.namespace, self.nqn)
        except AssertionError:
            if self.nodes == (node,):
                raise

    def _settle(self, path):
        """Finds what became of unanswered writes. After a kill, that is what must stay."""
        doubtful = [*self.model.unanswered.items()]
        if not doubtful:
            return
        found = []
        reads = [DISK.read(offset, len(data)) for offset, data in doubtful]
        self._run(path, reads, lambda index, data: found.append((doubtful[index][0], data)))
        for offset, data in found:
            self.model.check_unanswered(offset, data)
        self.interrupted += len(found)
        if self._may_be_late:
            # The host sends it again. The old one must not land after that, over later writes.
            writes = [DISK.write(*write) for write in doubtful]
            self._run(path, writes, lambda index, _: self.model.acknowledge(doubtful[index][0]))
        else:
            self.model.begin(found)
            for offset, _ in found:
                self.model.acknowledge(offset)
        self._may_be_late = False

    def _new_write(self, extent):
        """Returns the offset, what will be read there, and the command."""
        size = self._random.choice((SECTOR, 4 * KIB, 4 * KIB, 10 * KIB, EXTENT))
        offset = extent + self._random.randrange(0, EXTENT - size + 1, SECTOR)
        if self._random.random() < 0.05:
            command = DISK.write_zeroes(offset, size, deallocate=self._random.random() < 0.5)
            return offset, bytes(size), command
        data = os.urandom(size)
        return offset, data, DISK.write(offset, data, fua=self._random.random() < 0.01)

    def _run_batch(self, path):
        # The disk's end is seldom written, so its data has to outlast many events.
        picked = (int(self._random.random() ** 3 * DISK_SIZE) for _ in range(EXTENTS_IN_A_BATCH))
        extents = [*{each - each % EXTENT for each in picked} - {*self._checked}]
        writes, self._checked = [self._new_write(extent) for extent in self._checked], []
        commands = [command for *_, command in writes]
        commands += [DISK.read(extent, EXTENT) for extent in extents]
        if self._random.random() < 0.02:
            commands.append(DISK.flush())

        def note(index, data):
            if index < len(writes):
                self.model.acknowledge(writes[index][0])
            elif data:
                self.model.check(extents[index - len(writes)], data)

        self.model.begin([(offset, data) for offset, data, _ in writes])
        if self.resets_next and writes:
            self._may_be_late = True
            self._submit(path, commands)
            self.paths.pop(path.node).abort()
            self.resets_next = False
            return
        self._run(path, commands, note)
        self._checked = extents
        self.writes += len(writes)
        self.batches += 1

    def _submit(self, path, commands):
        queue = self._random.choice(path.io)
        ways = [self._random.choice((None, None, False)) for _ in commands]
        requests = [queue.prepare(c, in_capsule=way) for c, way in zip(commands, ways, strict=True)]
        queue.send(b"".join(request.capsule for request in requests))
        return queue, requests

    def _run(self, path, commands, note):
        """Calls note(index, data) for each success, as it comes."""
        queue, requests = self._submit(path, commands)
        indexes, refusal = {request.cid: index for index, request in enumerate(requests)}, None
        while queue.pending:
            request = queue.serve()
            if request.status == Status.SUCCESS:
                note(indexes[request.cid], bytes(request.received))
            elif request.status is not None:
                assert request.status >> 8 == PATH_RELATED, f"status {request.status:#x}"
                refusal = request.status
        if refusal:
            raise PathError(f"status {refusal:#x}")
