# SPDX-License-Identifier: BSD-3-Clause
"""fio on Linux's host, writing and verifying on both of its queues while a test steers them."""

import json

from vm import PATIENCE

from lab import wait_until

DEPTH = 16
# From the last place to the first, and on: every kind of move.
TOUR = [(1, "xdp"), (1, "socket"), (0, "socket"), (1, "xdp"), (0, "socket"), (0, "xdp")]
FIO = f"""--output-format=json --thread --clocksource=clock_gettime --direct=1 --ioengine=libaio
    --rw=randwrite --size=4M --time_based --runtime=600 --verify=crc32c --verify_fatal=1
    --verify_state_save=0
    --name=small --cpus_allowed=0 --bsrange=4k-64k --iodepth={DEPTH} --verify_backlog={DEPTH}
    --name=large --cpus_allowed=1 --bs=1M --iodepth=1 --verify_backlog=1 --offset=4M"""


class FioLoad:
    def __init__(self, target, disk):
        self.target, self.guest = target, target.guest
        self.flows = self._list_flows()
        assert len(self.flows) == 2
        self._job = self.guest.start("fio", f"--filename={disk}", *FIO.split())

    def __enter__(self):
        return self

    def __exit__(self, failure, *_):
        print(self.target.status())
        self.guest.signal(self._job, "SIGINT")
        output = self.guest.finish(self._job, check=False).stdout
        if not failure:
            jobs = json.loads(output[output.index("{") :])["jobs"]
            assert [(job["error"], job["read"]["io_bytes"] > 0) for job in jobs] == [(0, True)] * 2
            self.longest_ms = max(jobs[0][way]["clat_ns"]["max"] for way in ("read", "write")) / 1e6

    def _list_flows(self):
        return {flow["id"]: flow for flow in self.target.rpc("nvmfx_get_flows") if flow["qid"]}

    def wait_for(self, condition, what):
        """Until `condition` holds for every flow."""

        def holds():
            assert self.guest.peek(self._job).returncode is None, self.guest.peek(self._job)
            flows = self._list_flows()
            assert flows.keys() == self.flows.keys(), "the host has reconnected"
            return all(map(condition, flows.values())) and flows

        self.flows = wait_until(holds, what, PATIENCE)

    def advance(self):
        """Until each flow has done more commands than can have been in flight."""
        goals = {number: flow["commands"] + DEPTH for number, flow in self._list_flows().items()}
        self.wait_for(lambda flow: flow["commands"] > goals[flow["id"]], "I/O on every queue")

    def advance_on(self, path):
        self.wait_for(lambda flow: flow["path"] == path, f"the {path} path")
        self.advance()
        assert {flow["path"] for flow in self.flows.values()} == {path}

    def tour(self):
        for core, path in TOUR:
            for number in self.flows:
                self.target.rpc("nvmfx_move_flow", id=number, core=core, path=path)
            self.advance()
            places = {(flow["core"], flow["path"]) for flow in self.flows.values()}
            assert places == {(core, path)}, self.target.status()
