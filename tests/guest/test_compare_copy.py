# SPDX-License-Identifier: BSD-3-Clause
"""nvme-cli's Compare and Copy on a vfio drive and on RAM; fused pairs and limits over RDMA."""

import contextlib

import pytest
from drives import MAIN
from rdma_rig import RdmaTarget, ScriptedHost
from roce import ROCE
from vm import MIB, PATIENCE

from lab import wait_until
from lab.soak import repeat

SIZE = 64 * 1024


@pytest.mark.parametrize("backend", ["vfio", repeat("ram")])
def test_compare_and_copy(rig, guest, backend):
    if backend == "vfio":
        rig.export(MAIN)
    else:
        rig.start("--ns=ram:16M")
    disk = rig.connect().disk
    block = int(guest.run("blockdev", "--getss", disk).stdout)
    digest = rig.write_random(disk, 0, MIB)
    half = MIB // 2 // block
    sources = [f"--slbs=0,{half}", f"--blocks={half - 1},{half - 1}"]
    guest.run("nvme", "copy", disk, f"--sdlba={4 * MIB // block}", *sources)
    assert rig.read_digest(disk, 4 * MIB, MIB) == digest
    assert backend == "ram" or rig.image_digest(MAIN, 1, 4 * MIB, MIB) == digest

    compare = ["nvme", "compare", disk, "--data=/run/random", f"--data-size={SIZE}"]
    compare.append(f"--block-count={SIZE // block - 1}")
    guest.run(*compare, f"--start-block={4 * MIB // block}")
    assert "Compare Failure" in rig.refusal(*compare, "--start-block=1")


def test_pairs_and_limits_over_rdma(rig, guest, bin_dir):
    rig.enter_context(ROCE.present(guest))
    target = RdmaTarget(guest, rig.program, "--cores", "1", *RdmaTarget.configure(guest))
    rig.enter_context(contextlib.closing(target))
    target.rpc("bdev_set_qos_limit", name="Ram", rw_ios_per_sec=20)
    pair, reads = "write fused=1 count=2", 30
    script = {
        f"write length={SIZE} seed=1": "ok",
        f"{pair} seed=1": "ok",
        f"{pair} seed=1 in_capsule=1": "ok",
        f"{pair} seed=2": "status=0x9",
        "pause": "paused",
        f"read length={SIZE} seed=1 count={reads}": "ok",
    }
    host = ScriptedHost(guest, bin_dir, "connect", "connect qid=1", *script)
    host.await_pause()

    def buffers():
        return sum(target.holdings()["buffers"])

    idle, goal = buffers(), target.io_flows()[0]["commands"] + reads
    target.rpc("bdev_set_qos_limit", name="Ram", rw_ios_per_sec=1)
    host.resume()
    wait_until(
        lambda: all(each["commands"] >= goal for each in target.io_flows()), "the reads", PATIENCE
    )
    assert buffers() - idle < reads // 3 * SIZE
    target.rpc("bdev_set_qos_limit", name="Ram", rw_ios_per_sec=0)
    assert host.lines()[2:] == list(script.values())
