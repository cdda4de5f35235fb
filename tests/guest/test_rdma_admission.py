# SPDX-License-Identifier: BSD-3-Clause
"""RDMA connections that never send Connect are capped, and give way to real hosts."""

import contextlib

from rdma_rig import RdmaTarget, ScriptedHost
from roce import ROCE
from vm import PATIENCE

from lab import wait_until

DESCRIPTORS, CONNECTIONS = 256, 16


def test_half_open_connections_are_capped(guest, bin_dir):
    def connects():
        (line,) = ScriptedHost(guest, bin_dir, "connect").lines()
        return line.endswith("status=0")

    with ROCE.present(guest):
        flags = RdmaTarget.configure(guest)
        with contextlib.closing(RdmaTarget(guest, bin_dir / "nvmfxd", "--cores=1", *flags)) as made:
            guest.run("prlimit", f"--pid={made.pid}", f"--nofile={DESCRIPTORS}:")
            at_rest = made.verbs_objects("qp")
            crowd = ScriptedHost(guest, bin_dir, *["dial"] * (CONNECTIONS + 4), "pause")
            crowd.await_pause()
            assert "no room for more connections" in made.log
            wait_until(
                lambda: made.verbs_objects("qp") <= at_rest + CONNECTIONS, "evictions", PATIENCE
            )
            wait_until(connects, "a real host to get in", PATIENCE)
            crowd.kill()
