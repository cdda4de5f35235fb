# SPDX-License-Identifier: BSD-3-Clause
"""Does the benchmark's work on one machine or in one namespace, asked by lines of JSON.

It is sent there as text, so it stands alone. When its input ends, as when ssh loses its
connection, it ends its programs and undoes its changes.
"""

import glob
import json
import os
import select
import signal
import socket
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

PATIENCE = 120
STOPS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


class Agent:
    def __init__(self, folder: str) -> None:
        self._folder = Path(folder)
        self._jobs: list[subprocess.Popen[bytes]] = []
        self._undo: list[Callable[[], object]] = []

    def describe(self) -> dict[str, Any]:
        cores = sorted(os.sched_getaffinity(0))
        return {"folder": str(self._folder), "cores": cores, "kernel": os.uname().release}

    def read(self, pattern: str) -> dict[str, str]:
        """The text of each file that matches and can be read."""
        found = {}
        for name in sorted(glob.glob(pattern)):
            try:
                found[name] = Path(name).read_text(errors="replace").strip()
            except OSError:
                continue
        return found

    def shell(self, script: str) -> str:
        command = ["sh", "-ec", script]
        done = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, text=True, check=False
        )
        if done.returncode:
            raise OSError(f"{done.stderr.strip() or 'failure'}, in: {script.strip()}")
        return done.stdout

    def start(self, command: list[str]) -> list[int]:
        job = len(self._jobs)
        with self._log(job, "out").open("w") as out, self._log(job, "err").open("w") as err:
            process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=out, stderr=err)
        self._jobs.append(process)
        self._undo.append(lambda: self._end(process))
        return [job, process.pid]

    def wait(self, job: int, seconds: float) -> int | None:
        """The exit status, or None. The next request ends the wait too."""
        process = self._jobs[job]
        if process.poll() is None:
            ended = os.pidfd_open(process.pid)
            select.select([ended, sys.stdin.fileno()], [], [], seconds)
            os.close(ended)
        return process.poll()

    def output(self, job: int) -> list[str]:
        return [self._log(job, kind).read_text(errors="replace") for kind in ("out", "err")]

    def send_signal(self, job: int, name: str) -> None:
        self._jobs[job].send_signal(signal.Signals[name])

    def rpc(self, path: str, request: object) -> object:
        with socket.socket(socket.AF_UNIX) as connection:
            connection.settimeout(PATIENCE)
            connection.connect(path)
            connection.sendall(json.dumps(request).encode())
            with connection.makefile() as replies:
                return json.loads(replies.readline())

    def defer(self, script: str) -> None:
        self._undo.append(lambda: self.shell(script))

    def mark(self) -> int:
        return len(self._undo)

    def unwind(self, mark: int) -> None:
        """End the programs and run the deferred scripts that came after `mark`, last first."""
        while len(self._undo) > mark:
            try:
                self._undo.pop()()
            except OSError as error:
                print(f"bench: could not clean up: {error}", file=sys.stderr)

    def _log(self, job: int, kind: str) -> Path:
        return self._folder / f"{job}.{kind}"

    @staticmethod
    def _end(process: "subprocess.Popen[bytes]") -> None:
        process.terminate()
        process.send_signal(signal.SIGCONT)
        try:
            process.wait(PATIENCE)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()


def serve(agent: Agent) -> None:
    print(json.dumps({"id": 0, "result": agent.describe()}), flush=True)
    for line in sys.stdin:
        number, method, arguments = json.loads(line)
        try:
            reply = {"id": number, "result": getattr(agent, method)(*arguments)}
        except (OSError, ValueError) as error:
            reply = {"id": number, "error": str(error)}
        print(json.dumps(reply), flush=True)


def main() -> None:
    os.environ["PATH"] += ":/usr/sbin:/sbin"
    for number in STOPS:
        signal.signal(number, lambda *_: sys.exit(1))
    with tempfile.TemporaryDirectory(prefix="nvmfx-bench-") as folder:
        agent = Agent(folder)
        try:
            serve(agent)
        finally:
            for number in STOPS:
                signal.signal(number, signal.SIG_IGN)
            agent.unwind(0)


if __name__ == "__main__":
    main()
