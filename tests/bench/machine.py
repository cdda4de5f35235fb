# SPDX-License-Identifier: BSD-3-Clause
"""A machine or a network namespace, reached through a command prefix such as ssh."""

import contextlib
import json
import shlex
import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

from .agent import PATIENCE

Found = TypeVar("Found")


class BenchError(Exception):
    """Its text is for the user."""


def await_value(look: Callable[[], Found | None], what: str) -> Found:
    deadline = time.monotonic() + PATIENCE
    while not (value := look()):
        if time.monotonic() > deadline:
            raise BenchError(f"waited {PATIENCE} s for {what}")
        time.sleep(0.01)
    return value


class Machine:
    def __init__(self, prefix: Sequence[str], *, may_prompt: bool = False) -> None:
        self._name = shlex.join(prefix) or "this machine"
        self._last_id = 0
        try:
            # Outside our process group, so that Ctrl-C leaves it there to clean up. A session of
            # its own makes a prompt fail, but loses the priority of ours (its autogroup).
            self._agent = subprocess.Popen(
                [*prefix, "sh"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                text=True,
                start_new_session=may_prompt,
                process_group=None if may_prompt else 0,
            )
        except OSError as error:
            raise BenchError(f"{self._name}: {error.strerror}") from None
        # Not as an argument: ssh would split that again, and other prefixes would not.
        source = shlex.quote(Path(__file__).with_name("agent.py").read_text())
        facts = self._exchange(f"PATH=/usr/bin:$PATH exec python3 -I -S -c {source}")
        self.folder: str = facts["folder"]
        self.cores: list[int] = facts["cores"]
        self.kernel: str = facts["kernel"]

    def close(self) -> None:
        self._agent.communicate()

    def _exchange(self, request: str) -> Any:
        assert self._agent.stdin and self._agent.stdout
        with contextlib.suppress(BrokenPipeError):
            print(request, file=self._agent.stdin, flush=True)
        for line in self._agent.stdout:
            # A login may print a greeting, and an interrupted call leaves its reply behind.
            if line.startswith(f'{{"id": {self._last_id},'):
                reply = json.loads(line)
                if "error" in reply:
                    raise BenchError(reply["error"])
                return reply["result"]
        raise BenchError(f"{self._name}: no answer; it must run sh and python3 without a password")

    def call(self, method: str, *arguments: object) -> Any:
        """Call a method of agent.Agent."""
        self._last_id += 1
        return self._exchange(json.dumps([self._last_id, method, arguments]))

    def read_all(self, pattern: str) -> dict[str, str]:
        return dict(self.call("read", pattern))

    def read(self, path: str) -> str:
        """Empty if there is no such file."""
        return self.read_all(path).get(path, "")

    def shell(self, script: str) -> str:
        return str(self.call("shell", script))

    def defer(self, script: str) -> None:
        """Run it at the end of the scope."""
        self.call("defer", script)

    @contextlib.contextmanager
    def scope(self) -> Iterator[None]:
        """Its end stops the jobs that began within it, and runs what was deferred."""
        mark = self.call("mark")
        try:
            yield
        finally:
            self.call("unwind", mark)


class Job:
    """A program in the background."""

    def __init__(self, machine: Machine, *command: object) -> None:
        self._machine = machine
        self.command = [str(word) for word in command]
        self._number, self.pid = machine.call("start", self.command)

    def wait(self, seconds: float) -> int | None:
        status: int | None = self._machine.call("wait", self._number, seconds)
        return status

    def signal(self, name: str) -> None:
        self._machine.call("send_signal", self._number, name)

    def stdout(self) -> str:
        return str(self._machine.call("output", self._number)[0])

    def failure(self, what: str) -> BenchError:
        out, err = self._machine.call("output", self._number)
        return BenchError(f"{shlex.join(self.command)}: {what}\n{(err or out)[-2000:].strip()}")

    def finish(self, seconds: float = PATIENCE) -> str:
        """What it printed, if it succeeds in time."""
        if (status := self.wait(seconds)) != 0:
            raise self.failure("it hangs" if status is None else f"exit status {status}")
        return self.stdout()

    def await_ready(self, is_ready: Callable[[], bool]) -> None:
        def look() -> bool:
            if self.wait(0) is not None:
                raise self.failure("it ended before it was ready")
            return is_ready()

        await_value(look, f"{shlex.join(self.command)} to be ready")
