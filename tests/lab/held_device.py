# SPDX-License-Identifier: BSD-3-Clause
"""A block device whose writes the test can hold up for as long as it likes."""

import contextlib
from pathlib import Path

from .namespace import run
from .waiting import wait_until

MIB = 1 << 20


class HeldDevice:
    """A loop device over a file in a file system of its own, which `held` freezes."""

    def __init__(self, lab, size=4 * MIB):
        image, self._mount = lab.file(size + 16 * MIB), lab.directory()
        run("mkfs.ext4", "-qF", "-O", "^has_journal", image)
        run("mount", "-o", "loop", image, self._mount)
        lab.callback(run, "umount", "--lazy", self._mount)
        self.file = self._mount / "disk.img"
        with self.file.open("wb") as file:
            file.truncate(size)
        self.path = run("losetup", "--find", "--show", self.file).stdout.strip()
        lab.callback(run, "losetup", "--detach", self.path)

    @contextlib.contextmanager
    def held(self):
        run("fsfreeze", "--freeze", self._mount)
        try:
            yield
        finally:
            run("fsfreeze", "--unfreeze", self._mount)

    def await_write(self):
        in_flight = Path("/sys/block", Path(self.path).name, "inflight")
        wait_until(lambda: int(in_flight.read_text().split()[1]), "a write to reach the device")
