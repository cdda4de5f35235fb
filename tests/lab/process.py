# SPDX-License-Identifier: BSD-3-Clause
"""A program under test that runs in the background, inside a namespace."""

import os
import re
import signal
import subprocess

from .waiting import PATIENCE

SANITIZER_REPORT = re.compile(r"(ERROR|SUMMARY): \w+Sanitizer|: runtime error: ")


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
        self.pid = self.process.pid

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
        self.process.send_signal(signal.SIGSTOP)
        os.waitid(os.P_PID, self.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)

    def resume(self):
        self.process.send_signal(signal.SIGCONT)

    def kill(self):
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
