# SPDX-License-Identifier: BSD-3-Clause
"""A machine whose administrator keeps the mirror `safe`."""

import os

from .stacks import Disk, refusal
from .target import MIB
from .verbs import Console
from .volumes import make_file
from .waiting import wait_until

SIZE = 4 * MIB


class Mirrored(Console):
    def __init__(self, lab, *flags):
        super().__init__(lab)
        self.exporting(flags=("--no-default-export", *flags))

    def image(self, name, size=SIZE):
        return make_file(self.folder / f"{name}.img", size)

    def make(self, *flags, size=SIZE):
        """Of the files `a` and `b`, which become File0 and File1. It is NSID 1, with `data`."""
        self.a, self.b = self.image("a", size), self.image("b", size)
        self.do("mirror create safe a.img b.img", *flags)
        self.do("ns add bdev:safe")
        self.data = bytearray(self.mirror()["size"])
        self.put(0, min(len(self.data), SIZE))
        return self

    def put(self, offset, length):
        self.data[offset : offset + length] = os.urandom(length)
        Disk(self.connect(), 1).write(offset, bytes(self.data[offset : offset + length]))

    def serves_its_data(self):
        return Disk(self.connect(), 1).read() == self.data

    def holds_the_data(self, *files):
        return all(file.read_bytes()[-len(self.data) :] == self.data for file in files)

    def mirror(self):
        (mirror,) = self.daemon.status()["mirrors"]
        return mirror

    def members(self):
        return {each["bdev"]: each["state"] for each in self.mirror()["members"]}

    def await_state(self, state):
        def has_it():
            mirror = self.mirror()
            return mirror["state"] == state and (state != "ok" or "progress" not in mirror)

        wait_until(has_it, f"the mirror to be {state}", timeout=60)

    def restart_without(self, *files):
        """Those that were away come back."""
        self.kill()
        for away in self.folder.glob("*.away"):
            away.rename(away.with_suffix(".img"))
        for file in files:
            file.rename(file.with_suffix(".away"))
        self.restart()

    @staticmethod
    def put_back(file):
        file.with_suffix(".away").rename(file)

    def refusal(self, method, /, **params):
        return refusal(self.rpc, method, **params)
