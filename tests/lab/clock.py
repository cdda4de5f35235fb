# SPDX-License-Identifier: BSD-3-Clause
"""A daemon's clock in the test's hands, so that a timeout needs no waiting and wins no race."""

import contextlib
import mmap
from pathlib import Path

import pytest

from .shim import build_shim, preloaded

LEAD, STOPS_AT = range(2)
NEXT_READING = -1
SECOND = 10**9


class Clock:
    def __init__(self, lab):
        self._library = build_shim(lab, Path(__file__).with_suffix(".c"))
        self._file = lab.file(mmap.PAGESIZE)
        with self._file.open("r+b") as file:
            self._setting = memoryview(mmap.mmap(file.fileno(), 0)).cast("q")

    @contextlib.contextmanager
    def installed(self):
        """Every program that starts within the block gets this clock."""
        with pytest.MonkeyPatch.context() as patch, preloaded(self._library):
            patch.setenv("LAB_CLOCK", str(self._file))
            yield

    def advance(self, seconds):
        self._setting[LEAD] += round(seconds * SECOND)

    @contextlib.contextmanager
    def stopped(self):
        """Only `advance` moves it within the block. Afterwards it catches up."""
        self._setting[STOPS_AT] = NEXT_READING
        try:
            yield
        finally:
            self._setting[STOPS_AT] = 0
