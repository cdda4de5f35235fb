# SPDX-License-Identifier: BSD-3-Clause
"""A machine whose first namespace moves, and a host that knows what that must hold."""

import os
import random

from .configs import HOST
from .daemon import NQN
from .stacks import Disk
from .target import KIB, MIB
from .verbs import Console
from .waiting import wait_until

BLOCK = 4 * KIB
CRAWL = "--max-rate 4K --no-wait"


class Tenant:
    """Writes to namespace 1, and keeps in `content` all that was acknowledged."""

    def __init__(self, machine, content):
        self.machine, self.content = machine, bytearray(content)
        self.random = random.Random(1)
        self.unanswered = None
        self.reconnect()

    def reconnect(self):
        self.controller = self.machine.connect()
        self.disk = Disk(self.controller, 1)
        self.queue, self.volume = self.disk.queue, self.disk.volume

    def write(self, count=1):
        for _ in range(count):
            offset = self.random.randrange(len(self.content) // BLOCK) * BLOCK
            self.unanswered = offset, os.urandom(BLOCK)
            self.disk.write(*self.unanswered)
            self.content[offset : offset + BLOCK] = self.unanswered[1]
            self.unanswered = None

    def check(self):
        found = self.disk.read()
        if self.unanswered:
            offset, data = self.unanswered
            if found[offset : offset + BLOCK] == data:
                self.content[offset : offset + BLOCK] = data
            self.unanswered = None
        blocks = [slice(at, at + BLOCK) for at in range(0, len(found), BLOCK)]
        assert len(found) == len(self.content)
        assert [each.start for each in blocks if found[each] != self.content[each]] == []

    def identity(self):
        fields = self.controller.namespace(1)
        return fields.nsze, fields.block_size, self.controller.identifiers(1)


class Mover(Console):
    def __init__(self, lab):
        super().__init__(lab)
        self.old, self.new = self.folder / "old.img", self.folder / "new.img"

    def export_old(self, size=2 * MIB, flags=()):
        """By the flags. Returns its tenant."""
        self.old.write_bytes(content := os.urandom(size))
        self.export(self.old, flags=("--allow-host", HOST, *flags))
        return Tenant(self, content)

    def export_old_in_4k_blocks(self, size):
        """Only such blocks reach a FaultyFile without the page cache."""
        self.old.write_bytes(content := os.urandom(size))
        self.exporting(f"{self.old} --block-size 4K")
        return Tenant(self, content)

    def move(self):
        """The latest."""
        return self.rpc("nvmfx_get_ns_moves")[-1]

    def await_state(self, state):
        return wait_until(lambda: (move := self.move())["state"] == state and move, state)

    def await_copied(self, amount=1):
        wait_until(lambda: self.move()["done"] >= amount, "some of the copy")

    def hurry(self):
        self.rpc("nvmfx_ns_move_set_rate", nqn=NQN, nsid=1, max_rate=0)

    def backend(self):
        return self.rpc("nvmfx_get_exports")["subsystems"][1]["namespaces"][0]["backend"]


def is_blank(content):
    return content.count(0) == len(content)
