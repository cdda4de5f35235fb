# SPDX-License-Identifier: BSD-3-Clause
"""A program under test that runs in the background, inside a namespace."""

import contextlib
import os
import re
import signal
import subprocess
from pathlib import Path

from .waiting import PATIENCE, wait_until

SANITIZER_REPORT = re.compile(r"(ERROR|SUMMARY): \w+Sanitizer|: runtime error: ")


def children(pid):
    """The oldest comes first."""
    with contextlib.suppress(OSError):
        return [int(word) for word in Path(f"/proc/{pid}/task/{pid}/children").read_text().split()]
    return []


def is_stopped(pid):
    """Whether none of its threads runs."""
    for thread in Path(f"/proc/{pid}/task").glob("*/stat"):
        with contextlib.suppress(OSError):
            if thread.read_text().rpartition(") ")[2][0] not in "TtZX":
                return False
    return True


class Process:
    """Output goes to files, so that a full pipe never blocks the program."""

    def __init__(self, namespace, command, directory):
        self.command = [str(word) for word in command]
        self._stdout = directory / "stdout"
        self._stderr = directory / "stderr"
        with self._stdout.open("wb") as stdout, self._stderr.open("wb") as stderr:
            self.process = subprocess.Popen(
                namespace.prefix + self.command,
                stdin=subprocess.DEVNULL,
                stdout=stdout,
                stderr=stderr,
            )
        self._pid = self.process.pid
        self._is_daemon = "start" in self.command and any("nvmfxd" in w for w in self.command)

    @property
    def pid(self):
        """For `nvmfxd start`, that of the daemon which serves; `process` is its parent."""
        if self._is_daemon and self.running():
            self._pid = next(iter(children(self.process.pid)), self._pid)
        return self._pid

    def _signal(self, number):
        pid = self.pid
        if self.running():
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, number)

    @property
    def stdout(self):
        return self._stdout.read_text(errors="replace")

    @property
    def stderr(self):
        return self._stderr.read_text(errors="replace")

    @property
    def log(self):
        return f"$ {' '.join(self.command)}\n{self.stdout}{self.stderr}"

    def running(self):
        return self.process.poll() is None

    def suspend(self):
        """Returns once every thread has stopped, which can be well after SIGSTOP was sent."""
        self._signal(signal.SIGSTOP)
        wait_until(lambda: is_stopped(self.pid), "its threads to stop")

    def resume(self):
        self._signal(signal.SIGCONT)

    def kill(self):
        """A daemon's parent ends the same way, once the daemon has gone."""
        self._signal(signal.SIGKILL)
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(PATIENCE)
        self.process.kill()
        self.process.wait()

    def wait(self, status=0, timeout=PATIENCE):
        """Fail on a hang, on another exit status or on a sanitizer's report."""
        try:
            self.process.wait(timeout)
        except subprocess.TimeoutExpired:
            self.kill()
            raise AssertionError(f"still running after {timeout} s\n{self.log}") from None
        if SANITIZER_REPORT.search(self.stderr):
            raise AssertionError(f"sanitizer report\n{self.log}")
        if self.process.returncode != status:
            raise AssertionError(f"exit status {self.process.returncode}\n{self.log}")
