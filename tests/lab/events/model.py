# SPDX-License-Identifier: BSD-3-Clause
"""What a namespace must hold, and what a snapshot of it may."""

import contextlib
import threading

SECTOR = 512


def sectors(offset, data):
    for start in range(0, len(data), SECTOR):
        yield slice(offset + start, offset + start + SECTOR), data[start : start + SECTOR]


def differences(found, expected, offset=0):
    """The offsets of the sectors that differ."""
    pairs = sectors(0, expected)
    return [offset + where.start for where, data in pairs if found[where] != data]


class History:
    """A disk's content, and the batches of writes that followed, each after the last had ended."""

    def __init__(self, content, under_way):
        self.first, self.batches = bytes(content), [under_way]

    def allows(self, image):
        """Whether that was the content at one moment: some batches whole, and part of the next."""
        state = bytearray(self.first)
        for batch in self.batches:
            partly = bytearray(state)
            for offset, data in batch:
                state[offset : offset + len(data)] = data
                for where, new in sectors(offset, data):
                    if image[where] == new:
                        partly[where] = new
            if partly == image:
                return True
        return False


class Model:
    """One thread writes, in batches of (offset, data) that do not overlap."""

    def __init__(self, size):
        self.acknowledged = bytearray(size)
        self.unanswered = {}  # data by offset
        self._histories, self._lock = [], threading.Lock()

    def begin(self, writes):
        with self._lock:
            self.unanswered.update(writes)
            for history in self._histories:
                history.batches.append(writes)

    def acknowledge(self, offset):
        with self._lock:
            data = self.unanswered.pop(offset)
            self.acknowledged[offset : offset + len(data)] = data

    def check(self, offset, found):
        expected = self.acknowledged[offset : offset + len(found)]
        if found != expected:
            raise AssertionError(f"wrong data at {differences(found, expected, offset)}")

    def check_unanswered(self, offset, found):
        """Each sector is old or new."""
        old = self.acknowledged[offset : offset + len(found)]
        wrong = {*differences(found, old, offset)}
        wrong &= {*differences(found, self.unanswered[offset], offset)}
        assert not wrong, f"neither old nor new data at {sorted(wrong)}"

    @contextlib.contextmanager
    def recording(self):
        with self._lock:
            history = History(self.acknowledged, [*self.unanswered.items()])
            self._histories.append(history)
        try:
            yield history
        finally:
            with self._lock:
                self._histories.remove(history)
