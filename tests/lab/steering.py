# SPDX-License-Identifier: BSD-3-Clause
"""A daemon with two workers, and a verified load that runs while a test steers it."""

import contextlib
import json
import os
from pathlib import Path

from .nvme.commands import ALL_NAMESPACES, Command
from .requirements import require
from .target import KIB, Target
from .waiting import wait_until

POLICIES = ("locality", "least-loaded", "round-robin", "dynamic")
LONGEST_LOAD_SECONDS = 300


def move_request(flow, **where):
    call = {"method": "nvmfx_move_flow", "params": {"id": flow["id"], **where}}
    return json.dumps({"jsonrpc": "2.0", "id": 1, **call}).encode()


def expect_moved(connection):
    reply = json.loads(connection.recv(4 * KIB))
    assert reply.get("result") is True, reply


class Steered(Target):
    """Takes Target's options. `cores` are those of its workers."""

    def __init__(self, lab, path="xdp", **options):
        self.cores = sorted(os.sched_getaffinity(0))[:2]
        require(len(self.cores) == 2, "steering needs two cores")
        super().__init__(lab, path, "ram:16M", workers=2, **options)

    def other_core(self, core):
        return self.cores[1 - self.cores.index(core)]

    def move(self, flow, **where):
        assert self.rpc("nvmfx_move_flow", id=flow["id"], **where) is True

    def move_together(self, plan):
        """Ask for every (flow, where) before waiting for any."""
        with contextlib.ExitStack() as stack:
            connections = [stack.enter_context(self.rpc.connect()) for _ in plan]
            for connection, (flow, where) in zip(connections, plan, strict=True):
                connection.sendall(move_request(flow, **where))
            for connection in connections:
                expect_moved(connection)

    def place(self, queue):
        flow = self.flow(queue)
        return flow["core"], flow["path"]

    def flows_per_core(self):
        cores = [flow["core"] for flow in self.daemon.io_flows()]
        return [cores.count(core) for core in self.cores]

    def wait_idle(self, queue):
        """Until the daemon has measured all commands so far, and they no longer count as load."""
        flush = Command(0x00, ALL_NAMESPACES)
        wait_until(lambda: queue.execute(flush) and self.flow(queue)["iops"] > 1, "a measurement")
        wait_until(lambda: not any(flow["iops"] for flow in self.daemon.io_flows()), "idle flows")

    def arrive_on(self, queue):
        """Make the host's packets arrive on this queue. veth keeps the sender's choice, by XPS."""
        every_cpu = Path("/proc/irq/default_smp_affinity").read_text().strip()
        folder = f"/sys/class/net/{self.network.host_interface}/queues"
        script = f"""
            for map in {folder}/tx-*/xps_cpus; do echo 0 >$map; done
            echo {every_cpu} >{folder}/tx-{queue}/xps_cpus
        """
        self.network.host.run("sh", "-ec", script)


class Load:
    """nvmfxperf, from when all its connections carry I/O until `finish`."""

    def __init__(self, target, *extra, connections=2, depth=16, size=4 * KIB, **options):
        self.target, self.depth = target, depth
        options |= {"connections": connections, "depth": depth, "size": size}
        self.perf = target.lab.start_perf(
            target.network.host, target.address, *extra, seconds=LONGEST_LOAD_SECONDS, **options
        )
        self.ids = None
        flows = self.wait_for(lambda flows: len(flows) == connections, "the load's connections")
        self.ids = [flow["id"] for flow in flows]
        self.advance()

    def flows(self):
        assert self.perf.running(), self.perf.log
        flows = sorted(self.target.daemon.io_flows(), key=lambda flow: flow["id"])
        assert self.ids in (None, [flow["id"] for flow in flows]), f"lost a flow\n{self.perf.log}"
        return flows

    def wait_for(self, condition, what):
        """Return the flows, once `condition` holds for their list."""
        return wait_until(lambda: condition(flows := self.flows()) and flows, what)

    def wait_for_all(self, **fields):
        return self.wait_for(
            lambda flows: all(fields.items() <= flow.items() for flow in flows),
            f"every flow to have {fields}",
        )

    def advance(self):
        """Return the flows once each has done more commands than the host can have in flight."""
        goals = {flow["id"]: flow["commands"] + self.depth for flow in self.flows()}
        return self.wait_for(
            lambda flows: all(flow["commands"] > goals[flow["id"]] for flow in flows),
            "I/O on every flow",
        )

    def advance_lifted(self):
        """Return the flows once all run on XDP. One change can cause several hand-backs."""
        counters = self.target.daemon.counters

        def runs_lifted():
            before, flows = counters()["xdp_commands"], self.advance()
            is_lifted = all(flow["path"] == "xdp" for flow in flows)
            return is_lifted and counters()["xdp_commands"] > before and flows

        return wait_until(runs_lifted, "I/O on the fast path")

    def finish(self):
        self.advance()
        self.perf.interrupt()
        assert self.perf.result()["verified_blocks"] > 0
