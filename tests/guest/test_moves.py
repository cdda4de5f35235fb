# SPDX-License-Identifier: BSD-3-Clause
"""Linux's host runs fio while its queues move. The `rig` fixture fails on any kernel complaint."""

import pytest
from fio_load import FioLoad

from lab.soak import sized

ROUNDS = sized(ci=1, soak=10)


@pytest.mark.soak
def test_moves_under_fio(rig, guest):
    target = rig.start("--ns=ram:16M", cores="0,1")
    disk = rig.connect("--hdr-digest", "--data-digest", "--nr-io-queues=2").disk
    guest.run("dmesg", "--clear")
    with FioLoad(target, disk) as load:
        load.advance()
        for _ in range(ROUNDS):
            load.tour()
    assert target.status()["counters"]["hand_backs"] == 2 * 2 * ROUNDS
    assert "nvme" not in guest.run("dmesg").stdout

    # By name only here, since elsewhere that would find the maps of the machine's other daemons.
    dump = guest.run("bpftool", "map", "dump", "name", "nvmfx_flows").stdout
    assert all(f'"peer": "{flow["peer"]}"' in dump for flow in load.flows.values()), dump
    assert '"redirected": ' in guest.run("bpftool", "map", "dump", "name", "nvmfx_stats").stdout
