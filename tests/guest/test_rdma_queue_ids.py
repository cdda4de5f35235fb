# SPDX-License-Identifier: BSD-3-Clause
"""A host on RDMA that closes an I/O queue and connects its id again at once."""

import contextlib

from rdma_rig import RdmaTarget, ScriptedHost
from roce import ROCE


def test_a_connect_waits_for_its_queue_id(guest, bin_dir):
    steps = ["connect", "connect qid=1", "write seed=1"]
    steps += ["connect qid=1 replace=1", "read seed=1"] * 5
    steps += ["connect qid=1", "read on=6 seed=1"]
    with ROCE.present(guest):
        flags = RdmaTarget.configure(guest)
        with contextlib.closing(RdmaTarget(guest, bin_dir / "nvmfxd", "--cores=1", *flags)):
            outcomes = [line.split()[-1] for line in ScriptedHost(guest, bin_dir, *steps).lines()]
    assert outcomes == ["status=0", *["status=0", "ok"] * 6, "status=0xc", "ok"]
