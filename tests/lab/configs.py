# SPDX-License-Identifier: BSD-3-Clause
"""A folder with a configuration file and its disks, and a machine on which to load it."""

import json
import socket
from pathlib import Path
from uuid import UUID

from .nvme.controller import Controller
from .nvme.queue import Queue
from .nvme.structures import text
from .target import MIB

SAMPLES = Path(__file__).parents[1] / "configs"
HOST = "nqn.2014-08.org.example:web"
PORT = 4421


def sample(name):
    return (SAMPLES / f"{name}.json").read_text()


class Site:
    def __init__(self, lab):
        self.lab = lab
        self.namespace = lab.namespace()
        self.folder = lab.directory()
        self.file = self.folder / "target.json"
        for name, size in (("one.img", MIB), ("two.img", 2 * MIB)):
            with (self.folder / name).open("wb") as disk:
                disk.truncate(size)

    def write(self, content):
        content = content if isinstance(content, str) else json.dumps(content)
        self.file.write_text(content.replace("/srv/", f"{self.folder}/"))
        return self.file

    def nvmfxd(self, *arguments, **options):
        if arguments[0] == "start" and "--rpc-socket" not in arguments:
            arguments += ("--rpc-socket", self.folder / "rpc.sock")
        return self.lab.run(self.namespace, "nvmfxd", *arguments, **options)

    def check(self, content, *flags, **options):
        return self.nvmfxd("check", "--config", self.write(content), *flags, **options)

    def start(self, content, *flags):
        return self.lab.daemon(self.namespace, "--config", self.write(content), *flags)

    def save(self, daemon, path, *flags, **options):
        words = ["--rpc-socket", daemon.rpc_socket, "save", path, *flags]
        return self.lab.run(self.namespace, "steerctl", *words, **options)

    def host(self, nqn, host_nqn=HOST, port=PORT):
        def dial():
            stream = self.lab.enter_context(self.namespace.socket(socket.AF_INET))
            stream.connect(("127.0.0.1", port))
            return Queue(stream)

        return Controller(dial, nqn, host_nqn)

    def seen_by_host(self, nqn):
        """(serial, model, {NSID: (block size, bytes, UUID, NGUID, EUI-64)})"""
        controller = self.host(nqn).connect().enable()
        namespaces = {}
        for nsid in controller.active_namespaces():
            fields = controller.namespace(nsid)
            uuid = str(UUID(bytes=controller.identifiers(nsid)["uuid"]))
            size = fields.nsze * fields.block_size
            namespaces[nsid] = (
                fields.block_size,
                size,
                uuid,
                fields.nguid.hex(),
                fields.eui64.hex(),
            )
        return text(controller.identity.sn), text(controller.identity.mn), namespaces
