# SPDX-License-Identifier: BSD-3-Clause
"""`nvmfxd upgrade` in the guest."""

import json

from vm.target import RPC_SOCKET

from lab.dying_successor import dying_successors


def _command(rig, program):
    # The guest's clock runs on while it waits for a core.
    flags = ["--json", "--max-pause=60000", "--rpc-socket", RPC_SOCKET, "--binary", program]
    return [rig.program, "upgrade", *flags]


def upgrade(rig):
    """Returns the pause in milliseconds."""
    return json.loads(rig.guest.run(*_command(rig, rig.program)).stdout)["pause_us"] / 1000


def upgrade_after_deaths(rig, lab, check):
    """Kills a successor at each step, until one takes over. Calls `check` after each."""
    for deaths, script in enumerate(dying_successors(lab, rig.program)):
        result = rig.guest.run(*_command(rig, script), check=False)
        rig.guest.run("rm", script)
        check()
        if result.returncode == 0:
            assert deaths >= 3
            return
        assert "was killed" in result.stderr, result.stderr


def print_pauses(what, pauses):
    print(f"pauses in ms, {what}:", *(f"{pause:.0f}" for pause in sorted(pauses)))
