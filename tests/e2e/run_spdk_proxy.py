# SPDX-License-Identifier: BSD-3-Clause
"""The guide's commands for SPDK's HTTP proxy. No package has it, so SPDK_SRC names the source."""

import json
import os
from pathlib import Path

from test_guides import start_daemon

from lab import NQN, wait_until
from lab.guides import examples
from lab.machine import PrivateMachine


def test_remote_control_through_the_proxy(lab):
    scripts = Path(os.environ["SPDK_SRC"]).resolve() / "scripts"
    machine = PrivateMachine(lab, lab.namespace())
    start_daemon(machine)
    proxy, call = examples("remote-control.md", "SPDK's HTTP proxy")

    def shell(password, script):
        settings = [f"PATH={os.environ['PATH']}", "PYTHONDONTWRITEBYTECODE=1"]
        return ["env", "-i", "-C", scripts, *settings, f"PASSWORD={password}", "sh", "-ec", script]

    machine.start(*shell("right", f"exec {proxy}"))
    wait_until(lambda: ":8000" in machine.run("ss", "-Hltn").stdout, "the proxy")
    reply = json.loads(machine.run(*shell("right", call)).stdout)
    assert NQN in [subsystem["nqn"] for subsystem in reply["result"]]
    assert "401" in machine.run(*shell("wrong", call), check=False).stderr
