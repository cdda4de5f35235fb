# SPDX-License-Identifier: BSD-3-Clause
"""Linux's host runs fio while its queues move. The `rig` fixture fails on any kernel complaint."""

import json

from vm import PATIENCE
from vm.target import RPC_SOCKET

from lab import wait_until

ROUNDS = 2
# From the last place to the first, and on: every kind of move.
TOUR = [(1, "xdp"), (1, "socket"), (0, "socket"), (1, "xdp"), (0, "socket"), (0, "xdp")]
FIO = """--output-format=json --thread --clocksource=clock_gettime --direct=1 --ioengine=libaio
    --iodepth=16 --rw=randwrite --bsrange=4k-64k --size=4M --time_based --runtime=600
    --verify=crc32c --verify_backlog=16 --verify_fatal=1 --verify_state_save=0
    --name=first --cpus_allowed=0 --name=second --cpus_allowed=1 --offset=4M"""


def test_moves_under_fio(rig, guest, bin_dir):
    def steerctl(*words):
        command = [bin_dir / "steerctl", "--rpc-socket", RPC_SOCKET, "--json", *words]
        return json.loads(guest.run(*command).stdout)

    def flows_past(earlier):
        """The I/O flows, once each has done more commands than were in flight at `earlier`."""

        def advanced():
            assert guest.peek(fio).returncode is None, guest.peek(fio)
            flows = {flow["id"]: flow for flow in steerctl("flows") if flow["qid"]}
            assert flows.keys() == earlier.keys(), "the host has reconnected"
            done = (flows[each]["commands"] - earlier[each]["commands"] for each in flows)
            return min(done) > 16 and flows

        return wait_until(advanced, "I/O on every queue", PATIENCE)

    target = rig.start("--ns=ram:16M", cores="0,1")
    disk = rig.connect("--hdr-digest", "--data-digest", "--nr-io-queues=2").disk
    flows = {flow["id"]: flow for flow in steerctl("flows") if flow["qid"]}
    assert len(flows) == 2
    guest.run("dmesg", "--clear")

    fio = guest.start("fio", f"--filename={disk}", *FIO.split())
    try:
        flows = flows_past(flows)
        for core, path in TOUR * ROUNDS:
            for number in flows:
                steerctl("move", number, "--core", core, "--path", path)
            flows = flows_past(flows)
            assert {(flow["core"], flow["path"]) for flow in flows.values()} == {(core, path)}
    finally:
        guest.signal(fio, "SIGINT")
        output = guest.finish(fio, check=False).stdout

    jobs = json.loads(output[output.index("{") :])["jobs"]
    assert [(job["error"], job["read"]["io_bytes"] > 0) for job in jobs] == [(0, True)] * 2
    assert target.status()["counters"]["hand_backs"] == 2 * 2 * ROUNDS
    assert "nvme" not in guest.run("dmesg").stdout

    # By name only here, since elsewhere that would find the maps of the machine's other daemons.
    dump = guest.run("bpftool", "map", "dump", "name", "nvmfx_flows").stdout
    assert all(f'"peer": "{flow["peer"]}"' in dump for flow in flows.values()), dump
    assert '"redirected": ' in guest.run("bpftool", "map", "dump", "name", "nvmfx_stats").stdout
