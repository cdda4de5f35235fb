# SPDX-License-Identifier: BSD-3-Clause
"""A machine that an administrator runs with nvmfxd's verbs."""

import json
import re
import shlex

from .configs import HOST
from .daemon import NQN
from .process import Process
from .sandbox import refusal
from .state import Machine


class Console(Machine):
    def exporting(self, *specs, flags=("--no-default-export",), subsystem=()):
        """Boots, and exports these to HOST on loopback."""
        self.boot(*flags)
        self.do(f"subsystem add {NQN} --listen 127.0.0.1 --allow-host {HOST}", *subsystem)
        for spec in specs:
            self.do(f"ns add {spec}")
        return self

    def _words(self, line, more):
        return ["--rpc-socket", self.daemon.rpc_socket, *shlex.split(line), *more]

    def attempt(self, line, *more):
        """Runs in the folder of the disks, which is not the daemon's."""
        return self.nvmfxd(*self._words(line, more), cwd=self.folder)

    def do(self, line, *more):
        result = self.attempt(line, *more)
        assert (result.returncode, result.stderr) == (0, ""), result
        return result.stdout

    def begin(self, line):
        """Runs it in the background."""
        command = [self.lab.bin_dir / "nvmfxd", *self._words(line, ())]
        process = Process(self.namespace, command, self.lab.directory())
        self.lab.callback(process.kill)
        return process

    def json(self, line):
        return json.loads(self.do(line, "--json"))

    def table(self, line):
        """The cells of each line."""
        return cells(self.do(line))

    def refuses(self, line, *words, status=1):
        """It fails with those words, and changes nothing."""
        before = self.configuration()
        refusal(self.attempt(line), *words, status=status)
        assert self.configuration() == before


def cells(text):
    return [re.split(r"  +", line.strip()) for line in text.splitlines()]
