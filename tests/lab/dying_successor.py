# SPDX-License-Identifier: BSD-3-Clause
"""Programs for `nvmfxd upgrade --binary` that are killed at each step of taking over."""

import itertools
from pathlib import Path

from .shim import build_shim


def dying_successors(lab, program):
    """Each gets further than the one before, and sooner or later one takes over.

    Removing that one's file lets it live on.
    """
    library = build_shim(lab, Path(__file__).with_name("dying_successor.c"))
    for send in itertools.count(1):
        script = library.with_name(f"nvmfxd-{send}")
        script.write_text(
            "#!/bin/sh\n"
            f'export DIES_AT_SEND={send} DIES_WHILE="$0" LD_PRELOAD="{library}:$LD_PRELOAD"\n'
            'export ASAN_OPTIONS="verify_asan_link_order=0:$ASAN_OPTIONS"\n'
            f'exec {program} "$@"\n'
        )
        script.chmod(0o755)
        yield script


def upgrade_after_deaths(lab, daemon, check, program=None):
    """Calls `check` after each abandoned upgrade, and after the one that succeeds."""
    for deaths, script in enumerate(dying_successors(lab, program or daemon.program)):
        pid = daemon.pid
        result = daemon.try_upgrade("--binary", script, "--max-pause=60000")
        script.unlink()
        check()
        if result.returncode == 0:
            # In greeting, when it is ready, and in the pause.
            assert deaths >= 3 and daemon.pid != pid
            return
        assert "was killed" in result.stderr and daemon.pid == pid, result.stderr
