# SPDX-License-Identifier: BSD-3-Clause
"""One daemon after another on the same state, and calls that a kill may interrupt."""

import collections
import contextlib
import fcntl
import itertools
import socket
import threading
import weakref

from ..daemon import PORT, Daemon
from ..namespace import run
from ..nvme.queue import Queue
from ..process import SANITIZER_REPORT
from ..rpc import RpcClient, RpcError
from ..target import cores
from ..volumes import make_file
from ..waiting import PATIENCE, wait_until

# A SYN that the link lost would be sent again only after a second.
DIAL_SECONDS = 0.05


class KilledError(Exception):
    """A daemon was killed during a step, which may therefore have been made or not."""


def is_locked(path):
    with contextlib.suppress(FileNotFoundError), path.open("rb") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


class Node:
    """`life` changes just before each kill. Hold `process` to kill or to upgrade."""

    def __init__(self, lab, path, network, address):
        self.lab, self.path, self.network, self.address = lab, path, network, address
        self.folder, self.disks = lab.directory(), lab.directory()
        self.state = self.folder / "state"
        self.life = 0
        self.process = threading.Lock()
        self.commands = collections.Counter()  # by path, of the daemons that have gone
        self.lost = set()  # the bdevs whose files were deleted while they were open
        self._is_up = threading.Event()
        self._sockets, self._dialling = weakref.WeakSet(), threading.Lock()
        self._numbers = itertools.count()
        self._start()
        self.rpc_socket = self.daemon.rpc_socket
        lab.callback(self._stop)

    def _start(self):
        flags = ["--cores", cores(2), "--no-default-export", "--state-dir", self.state]
        if self.path == "xdp":
            flags += ["--iface", self.network.target_interface, "--xdp-mode=native"]
        self.daemon = Daemon(self.network.target, self.lab.bin_dir / "nvmfxd", flags, self.folder)
        self.lab.daemons.append(self.daemon)
        self.daemon.wait_ready()
        self._is_up.set()

    def _stop(self):
        self.lab.daemons.remove(self.daemon)
        self.daemon.stop()

    def count_commands(self):
        counters = self.daemon.counters()
        now = {path: counters[f"{path}_commands"] for path in ("socket", "xdp")}
        return self.commands + collections.Counter(now)

    def kill_and_start(self):
        self.commands = self.count_commands()
        self._is_up.clear()
        self.life += 1
        self.daemon.kill()
        assert not SANITIZER_REPORT.search(self.daemon.stderr), self.daemon.log
        # A lifted connection has no socket whose end the kernel could announce.
        with self._dialling:
            for stream in self._sockets:
                with contextlib.suppress(OSError):
                    stream.shutdown(socket.SHUT_RDWR)
        if self.path == "xdp":
            self.network.wait_detached()
        wait_until(lambda: not any(map(is_locked, self.disks.iterdir())), "its writes to end")
        self.lab.daemons.remove(self.daemon)
        self._start()

    def await_life(self):
        """Returns `life` at a moment when a daemon is ready."""
        while True:
            life = self.life
            assert self._is_up.wait(4 * PATIENCE), "the daemon has not come back"
            if life == self.life:
                return life

    def new_file(self, name, size):
        return make_file(self.disks / f"{name}-{next(self._numbers)}.img", size)

    def has_bdev(self, name):
        """Open or pending."""
        return name in [each["name"] for each in self.rpc("bdev_get_bdevs") + self.pending()]

    def pending(self):
        return self.rpc("nvmfx_get_status")["pending"]

    def dial(self, namespace):
        stream = namespace.socket()
        with self._dialling:
            self._sockets.add(stream)
        try:
            stream.settimeout(DIAL_SECONDS)
            stream.connect((self.address, PORT))
            stream.settimeout(2 * PATIENCE)
            return Queue(stream)
        except OSError as error:
            stream.close()
            raise ConnectionRefusedError(error) from None

    def rpc(self, method, /, **params):
        """From any thread."""
        return RpcClient(self.rpc_socket)(method, **params)

    def verb(self, *words):
        command = [self.lab.bin_dir / "nvmfxd", "--rpc-socket", self.rpc_socket, *words]
        return run(*command, timeout=4 * PATIENCE).stdout

    def ask(self, method, /, **params):
        """For a query, or any call that can be made twice."""
        return persist(lambda: self.rpc(method, **params), self)


def attempt(step, *nodes):
    """A step may fail only if one of these is killed meanwhile."""
    lives = [node.await_life() for node in nodes]
    try:
        return step()
    except (OSError, RpcError, AssertionError) as error:
        if lives == [node.life for node in nodes]:
            raise
        raise KilledError from error


def persist(step, *nodes):
    """Repeats it until no kill interrupts it."""
    while True:
        with contextlib.suppress(KilledError):
            return attempt(step, *nodes)


def ensure(is_done, step, *nodes):
    """Makes a change once. When it has been answered, no kill may undo it."""
    persist(lambda: is_done() or step(), *nodes)
    assert persist(is_done, *nodes), "a change that was answered is gone"
