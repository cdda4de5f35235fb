# SPDX-License-Identifier: BSD-3-Clause
"""Upgrades that go wrong at a chosen step, and successors that are not what they should be."""

import contextlib
import mmap
import shlex
import sys
from pathlib import Path

import pytest

from .process import Process, children
from .shim import build_shim, preloaded
from .waiting import wait_until

STEPS_LEFT, VICTIM, GENERATION, SIGNAL = range(4)
SUCCESSOR = 0


class StepFault:
    """A step is each message, or part of one, that a process sends or gets in an upgrade."""

    def __init__(self, lab):
        self._library = build_shim(lab, Path(__file__).with_name("upgrade_faults.c"))
        self._file = lab.file(mmap.PAGESIZE)
        with self._file.open("r+b") as file:
            self._setting = memoryview(mmap.mmap(file.fileno(), 0)).cast("q")

    @contextlib.contextmanager
    def installed(self):
        """For the daemons that start within the block, and for their successors."""
        with pytest.MonkeyPatch.context() as patch, preloaded(self._library):
            patch.setenv("LAB_UPGRADE_FAULT", str(self._file))
            yield

    def arm(self, victim, step, signal):
        """`victim` is a pid or SUCCESSOR. It gets the signal just after that step, from 1."""
        self._setting[GENERATION] += 1
        self._setting[VICTIM], self._setting[SIGNAL] = victim, signal
        self._setting[STEPS_LEFT] = step

    def disarm(self):
        self._setting[STEPS_LEFT] = 0

    def has_struck(self):
        return self._setting[STEPS_LEFT] == 0


def start_upgrade(lab, daemon, *flags):
    """`nvmfxd upgrade` in the background."""
    command = Process(daemon.namespace, daemon.upgrade_command(*flags), lab.directory())
    lab.callback(command.kill)
    return command


def script(lab, text):
    path = lab.directory() / "successor"
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)
    return path


def stand_in(lab, *arguments):
    """A successor that runs lab/stand_in.py with these arguments."""
    words = [sys.executable, "-B", "-m", "lab.stand_in", *map(str, arguments)]
    return script(lab, f'cd {Path(__file__).parents[1]} && exec {shlex.join(words)} "$@"')


OLD_DAEMON = """
import json, socket, sys
server = socket.socket(socket.AF_UNIX)
server.bind(sys.argv[-1])
server.listen()
print("ready", flush=True)
results = {"nvmfx_get_status": {"version": "0.1.0"}, "rpc_get_methods": ["nvmfx_stop"]}
while client := server.accept()[0]:
    while text := client.recv(4096):
        client.send(json.dumps({"result": results[json.loads(text)["method"]]}).encode())
"""


def daemon_from_before_upgrades(lab, namespace):
    """As much of one as `nvmfxd upgrade --pid` meets."""
    folder = lab.directory()
    command = [sys.executable, "-c", OLD_DAEMON, "--rpc-socket", folder / "rpc.sock"]
    daemon = Process(namespace, command, folder)
    lab.callback(daemon.kill)
    wait_until(lambda: daemon.stdout, "its socket")
    return daemon


class SlowUpgrade:
    """One that has begun, and whose successor waits for `finish` before it runs `then`."""

    def __init__(self, lab, daemon, then=None):
        self._go = lab.directory() / "go"
        then = then or f'exec {daemon.program} "$@"'
        successor = script(lab, f"until [ -e {self._go} ]; do sleep 0.01; done\n{then}")
        self.command = start_upgrade(lab, daemon, "--max-pause=60000", "--binary", successor)
        wait_until(lambda: len(children(daemon.process.pid)) == 2, "the successor")

    def finish(self, status=0):
        self._go.touch()
        self.command.wait(status)
