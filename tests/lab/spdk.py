# SPDX-License-Identifier: BSD-3-Clause
"""SPDK's own client, which `scripts/install-deps test` installs."""

import json
import re
import shlex
import subprocess
from pathlib import Path

from .requirements import require
from .waiting import PATIENCE

PROGRAM = Path(__file__).resolve().parents[2] / "build" / "venv" / "bin" / "spdk-rpc"
STATUS_MARK = "**STATUS="


class SpdkError(Exception):
    """`code` is the JSON-RPC one, or None if the client itself refused."""

    def __init__(self, output):
        super().__init__(output)
        code = re.search(r'"code": (-\d+)', output)
        self.code = code and int(code[1])


class SpdkClient:
    """`spdk("bdev_null_create Null0 8 512")` returns what the client prints, parsed if it is JSON.

    One process in the client's --server mode takes every command, since it is slow to start.
    """

    def __init__(self, rpc_socket):
        require(PROGRAM.exists(), "SPDK's client is missing; run scripts/install-deps test")
        self._options = ["-s", str(rpc_socket), "-t", str(PATIENCE)]
        self._process = subprocess.Popen(
            [PROGRAM, "--server"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )

    def __call__(self, command):
        print(shlex.join(self._options), command, file=self._process.stdin, flush=True)
        output = ""
        while line := self._process.stdout.readline():
            text, ended, status = line.partition(STATUS_MARK)
            output += text
            if ended:
                return _result(output, int(status))
        raise AssertionError(f"spdk-rpc ended during `{command}`\n{output}")

    def run(self, *arguments, stdin=""):
        """The same in a process of its own, for a command that reads standard input."""
        command = [PROGRAM, *self._options, *arguments]
        done = subprocess.run(command, input=stdin, capture_output=True, text=True, check=False)
        return _result(done.stdout + (done.stderr if done.returncode else ""), done.returncode)

    def close(self):
        self._process.kill()
        self._process.communicate()


def _result(output, status):
    if status != 0:
        raise SpdkError(output)
    try:
        return json.loads(output)
    except ValueError:
        return output.strip()
