# SPDX-License-Identifier: BSD-3-Clause
"""What a daemon handed over, as JSON, and a successor that gets it again."""

import contextlib
import os
import socket
import stat
import subprocess
from pathlib import Path

from . import parcel
from .parcel import Descriptor, Link
from .waiting import PATIENCE

PAGE = 4096


class RefusedStateError(Exception):
    pass


def describe(fd):
    """Enough to make a descriptor like it."""
    status = os.fstat(fd)
    if stat.S_ISDIR(status.st_mode):
        return {"kind": "directory"}
    if stat.S_ISREG(status.st_mode):
        content = Path(f"/proc/self/fd/{fd}").read_bytes()  # opened anew, without O_DIRECT
        pages = {at: content[at : at + PAGE] for at in range(0, len(content), PAGE)}
        used = {at: page.rstrip(b"\0").hex() for at, page in pages.items() if any(page)}
        name = os.readlink(f"/proc/self/fd/{fd}")
        return {"kind": "file", "name": name, "size": status.st_size, "pages": used}
    with socket.socket(fileno=os.dup(fd)) as stream:
        kind = "unix" if stream.family == socket.AF_UNIX else "tcp"
        if stream.getsockopt(socket.SOL_SOCKET, socket.SO_ACCEPTCONN):
            return {"kind": f"{kind}_listener", "local": stream.getsockname()}
        return {"kind": kind, "local": stream.getsockname(), "peer": stream.getpeername()}


def to_json(value):
    if isinstance(value, Descriptor):
        return {"descriptor": describe(value.fd)}
    if isinstance(value, bytes):
        return {"bytes": value.rstrip(b"\0").hex(), "size": len(value)}
    if isinstance(value, list):
        return [[name, to_json(member)] for name, member in value]
    return value


class Replay:
    """Plays the parent and the old daemon. The recording's paths must be free in `machine`."""

    def __init__(self, lab, namespace, machine):
        self.lab, self.namespace, self.machine = lab, namespace, machine
        self.hosts = {}  # the far ends of the TCP connections, by their ports
        self.clients = []  # those of the control socket's
        self._ours = lab.enter_context(contextlib.ExitStack())
        self._listeners = {}

    def _keep(self, fd):
        self._ours.callback(os.close, fd)
        return fd

    def _outside(self, path):
        return str(self.machine.path(path))

    def _directory(self):
        return self._keep(os.open(self.lab.directory(), os.O_RDONLY))

    def _file(self, name, size, pages):
        is_memory = name.startswith("/memfd:")
        fd = os.memfd_create("disk") if is_memory else os.open(self._outside(name), os.O_RDWR)
        os.ftruncate(self._keep(fd), size)
        for at, page in pages.items():
            os.pwrite(fd, bytes.fromhex(page), int(at))
        return fd

    def _share(self, stream):
        self._ours.enter_context(stream).setblocking(False)
        return stream.fileno()

    def _unix_listener(self, local):
        listener = socket.socket(socket.AF_UNIX)
        listener.bind(self._outside(local))
        listener.listen()
        return self._share(listener)

    def _unix(self, **_):
        client, served = socket.socketpair()
        client.settimeout(PATIENCE)
        self.clients.append(self.lab.enter_context(client))
        return self._share(served)

    def _tcp_listener(self, local):
        listener = self._listeners[tuple(local)] = self.namespace.socket(socket.AF_INET)
        listener.bind(tuple(local))
        listener.listen()
        return self._share(listener)

    def _tcp(self, local, peer):
        host = self.hosts[peer[1]] = self.lab.enter_context(self.namespace.socket(socket.AF_INET))
        host.bind(tuple(peer))
        host.connect(tuple(local))
        return self._share(self._listeners[tuple(local)].accept()[0])

    def _from_json(self, value):
        if isinstance(value, list):
            return [[name, self._from_json(member)] for name, member in value]
        if not isinstance(value, dict):
            return value
        if "bytes" in value:
            return bytes.fromhex(value["bytes"]).ljust(value["size"], b"\0")
        details = dict(value["descriptor"])
        return Descriptor(getattr(self, f"_{details.pop('kind')}")(**details))

    def run(self, command, recording):
        """Returns the successor, once it has been told that the old daemon has gone."""
        link, their_link = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        channel, their_channel = socket.socketpair()
        self.lab.enter_context(link)
        with channel, their_link, their_channel:
            channel.settimeout(PATIENCE)
            message = parcel.LINK.pack(Link.PREDECESSOR, os.getpid())
            socket.send_fds(link, [message], [their_channel.fileno()])
            words = [*self.machine.prefix, "setpriv", "--no-new-privs", *command]
            words.append(f"--upgrade-fd={their_link.fileno()}")
            successor = subprocess.Popen(words, pass_fds=[their_link.fileno()])
            self.lab.callback(successor.wait)
            self.lab.callback(successor.kill)
            their_channel.close()
            assert dict(parcel.receive(channel))["oldest_state_version"] == 1
            for step in ("setup", "saved"):
                parcel.send(channel, self._from_json(recording[step]))
                if answer := parcel.receive(channel):
                    raise RefusedStateError(dict(answer)["error"])
            link.send(parcel.LINK.pack(Link.COMMITTED, 0))
        self._ours.close()
        link.send(parcel.LINK.pack(Link.PREDECESSOR_ENDED, 0))
        return successor
