# SPDX-License-Identifier: BSD-3-Clause
"""nvme-cli's Compare and Copy, through Linux's host, on a vfio drive and on RAM."""

import pytest
from drives import MAIN
from vm import MIB

SIZE = 64 * 1024


@pytest.mark.parametrize("backend", ["vfio", "ram"])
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
