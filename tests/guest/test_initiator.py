# SPDX-License-Identifier: BSD-3-Clause
"""nvmfxperf against Linux's own target, so that it and nvmfxd cannot share a mistake."""

import json

import pytest
from nvmet import LinuxTarget


@pytest.fixture(scope="module")
def linux_target(guest):
    with LinuxTarget(guest, "tcp", "127.0.0.1").present():
        yield "trtype:TCP traddr:127.0.0.1"


@pytest.mark.parametrize(
    "flags",
    [
        "-w randrw -o 4K -q 64",
        "-w rw -o 1M -q 4 -H -I",
        "-w randrw -M 90 -o 32K -P 2 --disable-sq-flow-control",
    ],
    ids=["in the capsule", "R2T and digests", "success flag"],
)
def test_discovers_and_verifies(guest, bin_dir, linux_target, flags):
    load = ["-r", linux_target, *flags.split(), "-t", 0.3, "--working-set", "4M"]
    report = json.loads(guest.run(bin_dir / "nvmfxperf", *load, "--verify", "--json").stdout)
    assert report["errors"] == 0 and report["ios"] > 0 and report["verified_blocks"] > 0
