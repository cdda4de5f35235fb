# SPDX-License-Identifier: BSD-3-Clause
"""A running `steerctl capture`, and tshark's reading of its file."""

import json
import os
import shutil
import signal
import subprocess
import tempfile

from .process import Process
from .requirements import require
from .waiting import PATIENCE, wait_until


def tshark(path, *fields, options=()):
    """For each packet, the list of values of each field. The file must be well-formed."""
    require(shutil.which("tshark"), "tshark is missing; run scripts/install-deps test")
    command = ["tshark", "-n", "-r", path, "-T", "fields", *options]
    command += [word for field in fields for word in ("-e", field)]
    with tempfile.TemporaryDirectory() as no_preferences:
        environment = os.environ | {"WIRESHARK_CONFIG_DIR": no_preferences}
        done = subprocess.run(
            command, capture_output=True, text=True, env=environment, timeout=PATIENCE, check=False
        )
    assert done.returncode == 0, done.stderr
    rows = (zip(fields, line.split("\t"), strict=True) for line in done.stdout.splitlines())
    return [{field: text.split(",") if text else [] for field, text in row} for row in rows]


class Capture(Process):
    """It has begun when this returns."""

    def __init__(self, target, *arguments, path=None):
        lab, directory = target.lab, target.lab.directory()
        self.path = path or directory / "flows.pcapng"
        command = [lab.bin_dir / "steerctl", "capture", "--json", "-w", self.path, *arguments]
        command += ["--rpc-socket", target.daemon.rpc_socket]
        super().__init__(target.network.target, command, directory)
        lab.callback(self.kill)
        wait_until(lambda: "capturing" in self.stderr or not self.running(), "the capture")
        assert "capturing" in self.stderr, self.log

    def summary(self):
        """Waits for it to end by itself."""
        self.wait()
        return json.loads(self.stdout)

    def stop(self):
        self.process.send_signal(signal.SIGINT)
        return self.summary()
