# SPDX-License-Identifier: BSD-3-Clause
"""A daemon at the far end of a network, and the host's ways to reach it."""

import contextlib
import os
import socket

from .daemon import NQN, PORT, has_option
from .nvme.controller import Controller
from .nvme.queue import Queue
from .waiting import wait_until

KIB, MIB = 1 << 10, 1 << 20
PATHS = ("socket", "xdp")


def endpoint(address, port=PORT):
    return f"[{address}]:{port}" if ":" in address else f"{address}:{port}"


def cores(count):
    """A --cores list."""
    return ",".join(str(core) for core in sorted(os.sched_getaffinity(0))[:count])


class Target:
    """Starts nvmfxd so that I/O queues take `path`. With no `namespaces` it starts empty."""

    def __init__(self, lab, path, *namespaces, network=None, family=4, workers=1, flags=()):
        self.lab = lab
        self.path = path
        self.network = network or lab.network()
        self.address = self.network.target_address(family)
        self.connections = lab.enter_context(contextlib.ExitStack())

        arguments = [*flags] if "--cores" in flags else ["--cores", cores(workers), *flags]
        if path == "xdp":
            arguments += ["--iface", self.network.target_interface]
            if not has_option(flags, "--xdp-mode"):
                arguments.append("--xdp-mode=native")
        if namespaces:
            arguments += ["--listen", endpoint(self.address), "--nqn", NQN]
            arguments += [word for each in namespaces for word in ("--ns", each)]
            if "--allow-host" not in flags:
                arguments.append("--allow-any-host")
        else:
            arguments.append("--empty")
        self.daemon = lab.daemon(self.network.target, *arguments)
        self.rpc = self.daemon.rpc

    def dial(self, address=None, port=PORT):
        address = address or self.address
        stream = self.network.host.socket(socket.AF_INET6 if ":" in address else socket.AF_INET)
        self.connections.enter_context(stream)
        stream.connect((address, port))
        return Queue(stream)

    def host(self, nqn=NQN, *, host_nqn=None, address=None, port=PORT):
        """A Controller that has not connected yet."""
        return Controller(lambda: self.dial(address, port), nqn, host_nqn)

    def controller(self, nqn=NQN, **where):
        return self.host(nqn, **where).connect().enable()

    def flow(self, queue):
        """What the daemon says of a queue, or None once it has gone."""
        port = f":{queue.local_port}"
        flows = [flow for flow in self.daemon.io_flows() if flow["peer"].endswith(port)]
        # A connection from another address may have the same port, and NAT changes addresses.
        peer = endpoint(queue.local_address, queue.local_port)
        return min(flows, key=lambda flow: flow["peer"] != peer, default=None)

    def io_queue(self, controller, qid=None, **options):
        """Connect an I/O queue, and check that it is on the path under test."""
        queue = controller.io_queue(qid, **options)
        flow = self.flow(queue)
        assert (flow["qid"], flow["path"]) == (queue.qid, self.path), flow
        return queue

    def wait_lifted(self, queue, command):
        """Repeats the command meanwhile, since a flow is lifted only after some traffic."""

        def is_lifted():
            queue.run(command)
            return self.flow(queue)["path"] == "xdp"

        wait_until(is_lifted, "the lift")

    def assert_path_carried(self, commands):
        """The counters must show that our path, and only it, carried this many I/O commands."""
        counters = self.daemon.counters()
        assert counters[f"{self.path}_commands"] >= commands, counters
        if self.path == "xdp":
            assert counters["xdp_rx_frames"] > 0 and counters["hand_backs"] == 0, counters
        else:
            assert counters["xdp_commands"] == counters["lifts"] == 0, counters

    def load(self, *extra, verify=True, **load):
        """Run nvmfxperf, all of whose I/O must take the path under test."""
        before = self.daemon.counters()[f"{self.path}_commands"]
        report = self.lab.perf(self.network.host, self.address, *extra, verify=verify, **load)
        assert not verify or report["verified_blocks"] > 0
        self.assert_path_carried(before + report["ios"])
        return report

    def add_listener(self, nqn, address=None, port=PORT):
        address = address or self.address
        family = "IPv6" if ":" in address else "IPv4"
        where = {"trtype": "TCP", "adrfam": family, "traddr": address, "trsvcid": str(port)}
        self.rpc("nvmf_subsystem_add_listener", nqn=nqn, listen_address=where)

    def add_ram_disk(self, nqn, *, size=MIB, block_size=512, **namespace):
        """Returns the NSID."""
        name = self.rpc("bdev_malloc_create", num_blocks=size // block_size, block_size=block_size)
        return self.rpc("nvmf_subsystem_add_ns", nqn=nqn, namespace={"bdev_name": name} | namespace)
