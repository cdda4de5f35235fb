# SPDX-License-Identifier: BSD-3-Clause
"""The fast path is broken on purpose. No host hangs or is reset, and the log says why, once."""

import os
import re

import pytest

from lab import wait_until
from lab.steering import Load, Steered
from lab.target import KIB, Target

STAYS = "it stalled twice on the fast path"


def run_until_it_stays(target, controller, queue):
    """A command is sent only while the flow is at rest, so that no lift falls in its middle."""
    volume = controller.volume(1)

    def settled_flow():
        flow = target.flow(queue)
        return (flow["path"] == "xdp" or flow["reason"] == STAYS) and flow

    def stays():
        data = os.urandom(8 * KIB)
        queue.run(volume.write(0, data))
        wait_until(settled_flow, "a lift, or the end of lifts")
        assert queue.run(volume.read(0, len(data))) == data
        return wait_until(settled_flow, "a lift, or the end of lifts")["reason"] == STAYS

    wait_until(stays, "the flow to stay on its socket")


@pytest.mark.parametrize(
    ("fault", "evidence"),
    # Without our ACKs the host sends again too, and either may be noticed first.
    [("sending", "did not reach the host|sending in vain"), ("receiving", "sending in vain")],
    ids=["sending", "receiving"],
)
def test_a_flow_that_stalls_stays_on_a_socket(lab, fake_driver, fault, evidence):
    trigger = lab.directory() / "broken"
    # Taken for hardware, a veth fails every checksum while its peer leaves them unfinished.
    traits = {"LOSES_WHILE": trigger} if fault == "sending" else {"DRIVER_NAME": "e1000e"}
    network = lab.network()
    network.host.run("ethtool", "-K", "host0", "tx", "off")
    # A delayed ACK would meet the fault, and so a timeout would show the stall first.
    network.host.ip(f"route add {network.target_address()} dev host0 quickack 1")
    with fake_driver(**traits):
        target = Target(lab, "xdp", "ram:1M", network=network)
    controller = target.controller()
    queue = target.io_queue(controller)
    queue.run(controller.volume(1).read(0, 4 * KIB))

    trigger.touch()
    network.host.run("ethtool", "-K", "host0", "tx", "on")
    run_until_it_stays(target, controller, queue)
    lifts = target.daemon.counters()["lifts"]
    network.target.ip("route add 10.77.8.0/24 dev target0")  # which has flows looked at again

    # A later flow shows that the daemon has had the time to lift the first again.
    trigger.unlink()
    network.host.run("ethtool", "-K", "host0", "tx", "off")
    other = target.io_queue(controller)
    network.target.ip(f"route add {network.host_address()} dev target0 mtu 1400")
    wait_until(lambda: target.daemon.counters()["lifts"] == lifts + 2, "two lifts of the other")
    assert (target.flow(queue)["reason"], target.flow(other)["path"]) == (STAYS, "xdp")
    (line,) = (line for line in target.daemon.stderr.splitlines() if "stays on a kernel" in line)
    assert f":{queue.local_port}" in line and re.search(evidence, line)
    assert target.daemon.interface()["xdp_mode"] == "native"

    target.rpc("nvmfx_move_flow", id=target.flow(queue)["id"], path="xdp")
    assert queue.run(controller.volume(1).read(512 * KIB, 4 * KIB)) == bytes(4 * KIB)


def test_an_interface_falls_to_copy_mode_and_then_to_sockets(lab, fake_driver):
    trigger = lab.directory() / "broken"
    with fake_driver(ZERO_COPY_ANSWERS="", LOSES_WHILE=trigger):
        target = Steered(lab, flags=["--xdp-transmit", "super-frames"])
    load = Load(target, depth=4)
    assert target.daemon.interface()["zero_copy"]

    trigger.touch()
    copying = target.daemon.wait_for_interface(xdp_mode="native", zero_copy=False)
    assert copying["reason"] == "in zero-copy mode most flows stalled"
    target.daemon.wait_for_interface(xdp_mode="off", reason="in copy mode most flows stalled")
    assert not target.network.xdp_attached()
    load.wait_for_all(path="socket")
    load.finish()
    assert target.daemon.stderr.count("falling back") == 2


def test_outages_of_the_network_are_not_held_against_it(lab):
    target = Steered(lab, network=lab.network(hop="bridge"))
    controller = target.controller()
    volume, queue = controller.volume(1), target.io_queue(controller)
    for _ in range(2):
        target.network.drop(100, directions=["to_host"])
        read = queue.submit(volume.read(0, 64 * KIB))
        wait_until(lambda: target.flow(queue)["path"] == "socket", "the hand-back")
        # The kernel's fourth attempt comes 3 s after its first.
        wait_until(
            lambda: re.search("backoff:[4-9]", target.network.target.run("ss", "-ti").stdout),
            "the socket to fail too",
        )
        target.network.heal()
        assert queue.finish(read) == bytes(64 * KIB)
        target.wait_lifted(queue, volume.read(0, 512))
    assert "stays on a kernel" not in target.daemon.stderr
