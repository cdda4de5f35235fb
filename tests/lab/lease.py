# SPDX-License-Identifier: BSD-3-Clause
"""A file that another process cannot open until the test lets it: a device that is slow to open."""

import fcntl
import signal

from .waiting import wait_until


class LeasedFile:
    def __init__(self, lab, path):
        self.path = path
        self._file = lab.enter_context(path.open("rb"))
        # The default, SIGIO, would end the test.
        fcntl.fcntl(self._file, fcntl.F_SETSIG, signal.SIGURG)
        fcntl.fcntl(self._file, fcntl.F_SETLEASE, fcntl.F_RDLCK)

    def wait_for_opener(self):
        wait_until(lambda: fcntl.fcntl(self._file, fcntl.F_GETLEASE) == fcntl.F_UNLCK, "an open()")

    def release(self):
        self._file.close()
