# SPDX-License-Identifier: BSD-3-Clause
"""Which worker has a socket on which queue."""

import contextlib
import os
import re
from pathlib import Path

import pytest

from lab import wait_until
from lab.steering import Load, Steered
from lab.target import KIB, MIB, Target


def xdp_sockets(daemon):
    """Their descriptors, one for each socket."""
    found = {}
    for fd in Path(f"/proc/{daemon.pid}/fd").iterdir():
        with contextlib.suppress(OSError):
            if os.getxattr(fd, "system.sockprotoname") == b"XDP\0":
                found[fd.readlink()] = fd.name
    return set(found.values())


def sockets_of_each_worker(daemon):
    """A pass looks at the sockets that the worker's epoll waits for."""
    ours, counts = xdp_sockets(daemon), []
    for info in Path(f"/proc/{daemon.pid}/fdinfo").iterdir():
        with contextlib.suppress(OSError):
            counts.append(len(ours & set(re.findall(r"^tfd:\s*(\d+)", info.read_text(), re.M))))
    return [count for count in counts if count]


def ring_bytes(daemon):
    maps = Path(f"/proc/{daemon.pid}/maps").read_text()
    ranges = re.findall(r"^(\w+)-(\w+) .* socket:", maps, re.MULTILINE)
    return sum(int(end, 16) - int(start, 16) for start, end in ranges)


def test_64_workers_on_64_queues(lab, fake_driver):
    rings = {}
    for size in (8, 64):
        with fake_driver(CORES=size):
            flags = ["--cores", f"0-{size - 1}"]
            target = Target(lab, "xdp", "ram:16M", network=lab.network(queues=size), flags=flags)
        assert len(xdp_sockets(target.daemon)) == target.daemon.interface()["sockets"] == size
        assert sockets_of_each_worker(target.daemon) == [1] * size
        rings[size] = ring_bytes(target.daemon)
    assert rings[64] == 8 * rings[8] < 16 * MIB
    print(f"{rings[64] / MIB} MiB of rings")

    # On veth a flow's queue follows the sender's choice, which is made anew after a timeout.
    target.load(connections=16)
    assert 64 <= target.daemon.interface()["sockets"] <= 64 + 2 * 16


def test_a_socket_on_anothers_queue_lasts_while_a_flow_needs_it(lab, clock):
    with clock.installed():
        target = Steered(lab, network=lab.network(queues=2))
    daemon = target.daemon
    target.arrive_on(0)
    controller = target.controller()
    volume, queue = controller.volume(1), target.io_queue(controller)

    def sockets_after_io():
        data = os.urandom(64 * KIB)
        queue.run(volume.write(0, data))
        assert queue.run(volume.read(0, len(data))) == data
        return len(xdp_sockets(daemon))

    def sockets_after_rest():
        clock.advance(2)
        return len(xdp_sockets(daemon))

    assert (target.place(queue), sockets_after_io()) == ((target.cores[0], "xdp"), 2)
    target.move(target.flow(queue), core=target.cores[1])
    for _ in range(2):
        wait_until(lambda: sockets_after_io() == 3, "a third socket")
        wait_until(lambda: sockets_after_rest() == 2, "it to be closed")
        assert daemon.interface()["sockets"] == 2
    counters = daemon.counters()
    assert counters["xdp_rx_forwarded"] > 0
    assert (
        counters["hand_backs"]
        == counters["xdp_rx_no_flow"]
        == counters["bpf_dropped_no_socket"]
        == 0
    )


class TestDedicatedQueues:
    """The test plays the NIC's part: it sends the host's packets where the rules say."""

    def start(self, lab, fake_driver, *flags, queues=4, slots=8):
        with fake_driver(NTUPLE_SLOTS=slots):
            target = Steered(lab, network=lab.network(queues=queues), flags=flags)
        target.arrive_on(0)
        return target

    def rule_of(self, target, flow):
        port = flow["peer"].rpartition(":")[2]
        changes = re.findall(
            rf"rule for port {port}(?: to queue (\d+))?$", target.daemon.stderr, re.M
        )
        return int(changes[-1]) if changes and changes[-1] else None

    def test_each_worker_gets_one_that_rss_avoids(self, lab, fake_driver):
        target = self.start(lab, fake_driver, "--tune")
        assert "RSS to 2 queues" in target.daemon.stderr
        assert target.daemon.interface()["dedicated_queues"] == len(xdp_sockets(target.daemon)) == 2

        load = Load(target, connections=1)
        (flow,) = load.wait_for_all(path="socket")
        assert (
            "no ntuple rule has brought" in flow["reason"] or "XDP does not see" in flow["reason"]
        )
        for core in (flow["core"], target.other_core(flow["core"])):
            queue = 2 + target.cores.index(core)
            target.move(flow, core=core)
            wait_until(lambda queue=queue: self.rule_of(target, flow) == queue, "the rule")
            assert load.flows()[0]["path"] == "socket"
            target.arrive_on(0)  # as RSS has it while a rule is being replaced
            load.advance()
            target.arrive_on(queue)
            load.wait_for_all(path="xdp", core=core, rx_queue=queue)
            load.advance()
        load.finish()
        wait_until(lambda: self.rule_of(target, flow) is None, "the rule to go")
        target.daemon.stop()
        assert target.daemon.stderr.endswith("RSS to 0 queues\n")

    @pytest.mark.parametrize(
        ("flags", "shape"),
        [([], {}), (["--tune"], {"queues": 2}), (["--tune"], {"slots": 0})],
        ids=["untuned", "no-spare-queue", "no-ntuple"],
    )
    def test_otherwise_rss_is_left_alone(self, lab, fake_driver, flags, shape):
        target = self.start(lab, fake_driver, *flags, **shape)
        interface = target.daemon.interface()
        assert (interface["dedicated_queues"], interface["sockets"]) == (0, interface["rx_queues"])
        assert "RSS to" not in target.daemon.stderr
        target.arrive_on(1)
        assert target.place(target.io_queue(target.controller())) == (target.cores[1], "xdp")
