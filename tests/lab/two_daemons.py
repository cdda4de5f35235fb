# SPDX-License-Identifier: BSD-3-Clause
"""Daemons between which a subsystem moves, a host with a path to each, and faults at any step."""

import contextlib
import json
import os
import select
import socket
import threading
import uuid

from .access import PATH_STATUS, ana_log
from .configs import HOST
from .daemon import NQN, PORT
from .nvme.commands import Volume
from .nvme.controller import Controller
from .nvme.queue import Queue
from .target import MIB, cores
from .verbs import Console
from .waiting import wait_until

BLOCK, SIZE = 4096, 2 * MIB
LINK_PORT = 4430
# What the lab's host raises when a daemon goes away or refuses it.
LOST = (OSError, EOFError, AssertionError)


class Station(Console):
    """A machine with an address of its own. All of a test's share the first one's network."""

    def __init__(self, lab, number, beside=None, flags=("--no-default-export",)):
        super().__init__(lab)
        self.namespace = beside.namespace if beside else self.namespace
        self.address = f"127.0.0.{number}"
        self.disk = lab.file(SIZE)
        if flags:
            self.boot("--cores", cores(1), *flags)

    def serve(self, *options):
        """Exports `disk`, full of random data, to HOST."""
        self.disk.write_bytes(os.urandom(SIZE))
        self.do(f"subsystem add {NQN} --listen {self.address} --allow-host {HOST}", *options)
        self.do(f"ns add {self.disk}")
        return self

    def move_to(self, other, *options, to=None):
        """The words of a move that goes on, or with `options` begins."""
        begins = [f"--listen {other.address} --via {other.address}:{LINK_PORT}", *options]
        return " ".join(
            [f"subsystem move {NQN} --to {to or other.daemon.rpc_socket}", *begins * bool(options)]
        )

    def copy_to(self, other, *options):
        options = options or [f"--storage {other.disk}"]
        return self.do(self.move_to(other, *options, "--no-switch"))

    def report(self, nqn=NQN):
        return self.rpc("nvmfx_get_subsystem_move", nqn=nqn)

    def phase(self):
        return (self.report()["move"] or {}).get("phase")

    def await_in_step(self):
        wait_until(lambda: self.report()["progress"]["in_step"], "the copy")

    def leftovers(self):
        """All that a move makes for its own use."""
        exports = self.rpc("nvmfx_get_exports")
        found = [each["nqn"] for each in exports["subsystems"] if ":move:" in each["nqn"]]
        found += [each["bdev"] for each in exports["unexported"] if each["controller"]]
        found += [each["name"] for each in self.rpc("keyring_get_keys")]
        return found + [path.name for path in self.state.glob("key-*")]

    def dial(self, port=PORT):
        stream = self.lab.enter_context(self.namespace.socket())
        stream.connect((self.address, port))
        return Queue(stream)

    def path(self, like=None, host_nqn=HOST, follows_ana=True):
        """An enabled controller with a `queue`, of the same host as `like`."""
        controller = Controller(self.dial, NQN, like.host_nqn if like else host_nqn)
        controller.host_id = like.host_id if like else controller.host_id
        controller.connect().enable()
        if follows_ana:
            ana_log(controller)
        controller.queue = controller.io_queue()
        return controller

    def cut_link(self, verdict="tcp flags & rst == 0 reject with tcp reset"):
        rules = [f"tcp {end} {LINK_PORT} {verdict};" for end in ("dport", "sport")]
        chain = f"chain link {{ type filter hook input priority 0; {' '.join(rules)} }}"
        self.namespace.run("nft", f"table inet cut {{ {chain}; }}")

    def heal_link(self):
        self.namespace.run("nft", "flush ruleset")


class Writer:
    """A host that keeps a path to each station, and sends each write until one has taken it.

    It offers a write to the later stations first, and then to the earlier ones all the same. So
    if two took writes at once, or an old one did again, `takers` would go backwards.
    """

    def __init__(self, lab, *stations):
        self.stations = stations
        self.contents = bytearray(stations[0].disk.read_bytes())
        self.takers = []
        self.host_nqn, self.host_id = HOST, uuid.uuid4().bytes
        self._paths = {}
        self._errors = []
        self._is_stopping = False
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()
        lab.callback(self._stop)
        self.advance()

    def _connect(self, station):
        streams = contextlib.ExitStack()

        def dial():
            stream = streams.enter_context(station.namespace.socket())
            stream.connect((station.address, PORT))
            return Queue(stream)

        self._paths[station] = streams, None
        controller = Controller(dial, NQN, self.host_nqn)
        controller.host_id = self.host_id
        ana_log(controller.connect().enable())
        self._paths[station] = streams, controller.io_queue()

    def _offer(self, station, command):
        try:
            if station not in self._paths:
                self._connect(station)
            status = self._paths[station][1].execute(command).status
        except LOST:
            self._paths.pop(station)[0].close()
            return False
        if status and status not in PATH_STATUS.values():
            self._errors.append((station.address, hex(status)))
        return status == 0

    def _run(self):
        volume, pause = Volume(1, 512, SIZE), threading.Event()
        while not self._is_stopping:
            offset, data = int.from_bytes(os.urandom(2)) * BLOCK % SIZE, os.urandom(BLOCK)
            takers = []
            while not takers and not self._is_stopping:
                pause.wait(0.005)
                write = volume.write(offset, data)
                order = reversed(list(enumerate(self.stations)))
                takers = [index for index, each in order if self._offer(each, write)]
            if takers:
                self.contents[offset : offset + BLOCK] = data
                self.takers += takers
        for streams, _ in self._paths.values():
            streams.close()

    def _stop(self):
        self._is_stopping = True
        self._thread.join()

    def advance(self):
        """Waits for some more writes, and returns the station that took the last."""
        goal = len(self.takers) + 3
        wait_until(lambda: len(self.takers) >= goal, "the host's writes")
        return self.stations[self.takers[-1]]

    def finish(self, station):
        """Only that station takes writes now, and it has all that were acknowledged."""
        assert self.advance() is station
        self._stop()
        assert self._errors == []
        assert self.takers == sorted(self.takers)
        assert read_all(station.path(like=self)) == self.contents


def read_all(controller, nsid=1):
    volume, step = controller.volume(nsid), 128 << 10
    reads = (volume.read(at, min(step, volume.size - at)) for at in range(0, volume.size, step))
    return b"".join(controller.queue.run(each) for each in reads)


class Forwarder:
    """Stands between the command and each control socket, as ssh does.

    `steps` lists the calls that change something. When the one numbered `strikes_at` has been
    carried out, `strike(index)` runs, with the index of the station that it went to. The reply is
    lost unless that returns True.
    """

    def __init__(self, lab, *stations, strikes_at=None, strike=None):
        self.steps = []
        self.has_struck = False
        self._strikes_at, self._strike = strikes_at, strike
        self._stations = stations
        self._is_stopping = False
        folder = lab.directory()
        self.sockets = [folder / f"{index}.sock" for index in range(len(stations))]
        self._listeners = [lab.enter_context(socket.socket(socket.AF_UNIX)) for _ in stations]
        for listener, path in zip(self._listeners, self.sockets, strict=True):
            listener.bind(str(path))
            listener.listen()
        thread = threading.Thread(target=self._run, daemon=True)
        thread.start()
        lab.callback(thread.join)
        lab.callback(setattr, self, "_is_stopping", True)

    def _run(self):
        clients = {}
        while not self._is_stopping:
            for ready in select.select([*self._listeners, *clients], [], [], 0.02)[0]:
                if ready in self._listeners:
                    clients[ready.accept()[0]] = self._listeners.index(ready)
                elif not self._forward(ready, clients[ready]):
                    del clients[ready]
                    ready.close()
        for client in clients:
            client.close()

    def _forward(self, client, index):
        try:
            request = client.recv(1 << 20)
            call = json.loads(request)
            is_guarded = call["method"] == "nvmfx_subsystem_move_change"
            method = (call["params"] if is_guarded else call)["method"]
            reply = self._stations[index].daemon.rpc.exchange(request)
            if "_get_" not in method and "export_key" not in method:
                self.steps.append((index, method.removeprefix("nvmfx_subsystem_move_")))
                if len(self.steps) - 1 == self._strikes_at:
                    is_passed_on = self._strike(index)
                    self.has_struck = True
                    if not is_passed_on:
                        return False
            client.sendall(json.dumps(reply).encode())
        except (OSError, ValueError):
            return False
        return True
