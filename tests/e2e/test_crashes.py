# SPDX-License-Identifier: BSD-3-Clause
"""SIGKILL at random moments under writes to a file."""

import contextlib
import fcntl
import json
import math
import os
import random
import signal
import socket
import statistics
import threading
import time
from pathlib import Path

import pytest

from lab import RpcError, wait_until
from lab.faulty_file import FaultyFile
from lab.nvme.commands import Status
from lab.soak import SOAKING, sized
from lab.target import KIB, MIB, Target

SECTOR, EXTENT, DISK_SIZE = 512, 64 * KIB, 2 * MIB
DEPTH = 16
LATEST_KILL_SECONDS = 0.01


class Writer:
    """Knows what each extent must hold, and the one unanswered write that may have changed it."""

    def __init__(self):
        self.acknowledged = bytearray(DISK_SIZE)
        self.unanswered = {}  # extent: (offset, data)
        self._extents = {}  # by command id
        self.writes = self.interrupted = 0

    def _submit(self, queue, volume):
        extent = random.choice(list({*range(0, DISK_SIZE, EXTENT)} - {*self.unanswered}))
        size = random.choice((SECTOR, 4 * KIB, 4 * KIB, 20 * KIB, EXTENT))
        offset = extent + random.randrange(0, EXTENT - size + 1, SECTOR)
        self.unanswered[extent] = offset, os.urandom(size)
        write = volume.write(*self.unanswered[extent], fua=random.random() < 0.02)
        self._extents[queue.submit(write).cid] = extent

    def _note(self, request):
        if request.status is not None:
            assert request.status == Status.SUCCESS
            offset, data = self.unanswered.pop(self._extents.pop(request.cid))
            self.acknowledged[offset : offset + len(data)] = data
            self.writes += 1

    def write(self, queue, volume, count):
        goal = self.writes + count
        while self.writes < goal:
            while len(self.unanswered) < DEPTH:
                self._submit(queue, volume)
            self._note(queue.serve())

    def write_until_closed(self, queue, volume):
        with contextlib.suppress(ConnectionError):
            self.write(queue, volume, math.inf)
        # The last answers matter most, and sending may have failed before they were read.
        with contextlib.suppress(ConnectionError):
            while True:
                self._note(queue.step())

    def check(self, found):
        for offset, data in self.unanswered.values():
            for start in range(0, len(data), SECTOR):
                sector = slice(offset + start, offset + start + SECTOR)
                if found[sector] == data[start : start + SECTOR]:
                    self.acknowledged[sector] = found[sector]
            self.interrupted += found[offset : offset + SECTOR] == data[:SECTOR]
        self.unanswered.clear()
        is_intact = found == self.acknowledged  # apart, or pytest would compare them at length
        assert is_intact


def describe_interface(network):
    listing = network.target.run(
        "ip", "-json", "-details", "link", "show", network.target_interface
    )
    return json.loads(listing.stdout)


def is_locked(path):
    """A new daemon waits only briefly for the lock, and a busy disk can keep it held for longer."""
    with path.open("rb") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


def kill(target, queue):
    target.daemon.kill()
    # A lifted connection has no socket whose end the kernel could announce.
    with contextlib.suppress(OSError):
        queue.socket.shutdown(socket.SHUT_RDWR)


@pytest.mark.soak
@pytest.mark.timed
def test_no_acknowledged_write_is_lost(lab, path, capsys):
    network, image, writer = lab.network(), lab.file(DISK_SIZE), Writer()
    clean, restarts = describe_interface(network), []
    kills = sized(ci=20, soak=100)
    for life in range(kills + 1):
        started = time.monotonic()
        target = Target(lab, path, image, network=network)
        controller = target.controller()
        queue, volume = target.io_queue(controller), controller.volume(1)
        queue.run(volume.read(0, SECTOR))
        restarts.append(time.monotonic() - started)
        reads = [queue.submit(volume.read(at, EXTENT)) for at in range(0, DISK_SIZE, EXTENT)]
        writer.check(b"".join(queue.finish(read) for read in reads))
        if life == kills:
            break
        writer.write(queue, volume, random.randrange(200))
        killer = threading.Timer(random.uniform(0, LATEST_KILL_SECONDS), kill, (target, queue))
        killer.start()
        try:
            writer.write_until_closed(queue, volume)
        finally:
            killer.join()
        target.connections.close()
        network.wait_detached()
        assert describe_interface(network) == clean
        wait_until(lambda: not is_locked(image), "the dead daemon's writes to end")

    del restarts[0]
    with capsys.disabled():
        print(
            f"\n{path}: {kills} kills, {writer.writes} acknowledged writes, {writer.interrupted} "
            f"landed unanswered; serving again after {statistics.median(restarts):.2f} s, "
            f"at most {max(restarts):.2f} s"
        )
    assert writer.writes > 0
    assert not SOAKING or max(restarts) < 1


def test_a_new_daemon_stays_off_a_file_that_has_a_dead_ones_write(lab, path):
    disk = FaultyFile(lab)
    target, successor = Target(lab, path, "ram:1M"), Target(lab, path, "ram:1M")
    controller = target.controller()
    queue, write = target.io_queue(controller), disk.export(target).write(0, b"1" * 4 * KIB)
    with disk.holding_a_write():
        queue.submit(write)
        disk.await_write()
        os.kill(target.daemon.pid, signal.SIGKILL)
        wait_until(lambda: not Path(f"/proc/{target.daemon.pid}/maps").read_text(), "its end")
        asked = time.monotonic()
        with pytest.raises(RpcError, match="in use"):
            disk.export(successor)
        assert time.monotonic() - asked >= 0.25, "it must first wait for the file"
    target.daemon.kill()

    def try_to_export():
        with contextlib.suppress(RpcError):
            return disk.export(successor)

    volume = wait_until(try_to_export, "the file to be free")
    assert successor.io_queue(successor.controller()).run(volume.read(0, 4 * KIB)) == write.data
