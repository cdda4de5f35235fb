# SPDX-License-Identifier: BSD-3-Clause
"""nvmfxperf against Linux's own target, so that it and nvmfxd cannot share a mistake."""

import json

import pytest

NQN = "nqn.2014-08.org.example:linux"
IMAGE = "/run/nvmet.img"
SUBSYSTEM = f"/sys/kernel/config/nvmet/subsystems/{NQN}"
PORT = "/sys/kernel/config/nvmet/ports/1"

SET_UP = f"""
    modprobe --all configfs nvmet-tcp
    mountpoint -q /sys/kernel/config || mount -t configfs configfs /sys/kernel/config
    ip link set lo up
    truncate --size 8M {IMAGE}
    mkdir {SUBSYSTEM} {SUBSYSTEM}/namespaces/1 {PORT}
    echo 1 >{SUBSYSTEM}/attr_allow_any_host
    cd {SUBSYSTEM}/namespaces/1
    echo {IMAGE} >device_path; echo 1 >buffered_io; echo 1 >enable
    cd {PORT}
    echo tcp >addr_trtype; echo ipv4 >addr_adrfam
    echo 127.0.0.1 >addr_traddr; echo 4420 >addr_trsvcid
    ln -s {SUBSYSTEM} subsystems/
"""
TEAR_DOWN = f"""
    rm {PORT}/subsystems/{NQN} {IMAGE}
    rmdir {PORT} {SUBSYSTEM}/namespaces/1 {SUBSYSTEM}
"""


@pytest.fixture(scope="module")
def linux_target(guest):
    with guest.holding(SET_UP, TEAR_DOWN):
        yield "trtype:TCP traddr:127.0.0.1"


@pytest.mark.parametrize(
    "flags",
    [
        "-w randrw -o 4K -q 64",
        "-w rw -o 1M -q 4 -H -I",
        "-w randread -o 32K -P 2 --disable-sq-flow-control",
    ],
    ids=["in the capsule", "R2T and digests", "success flag"],
)
def test_discovers_and_verifies(guest, bin_dir, linux_target, flags):
    load = ["-r", linux_target, *flags.split(), "-t", 0.3, "--working-set", "4M"]
    report = json.loads(guest.run(bin_dir / "nvmfxperf", *load, "--verify", "--json").stdout)
    assert report["errors"] == 0 and report["ios"] > 0 and report["verified_blocks"] > 0
