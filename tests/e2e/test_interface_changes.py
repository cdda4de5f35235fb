# SPDX-License-Identifier: BSD-3-Clause
"""The --iface comes, goes and changes under load."""

from lab import wait_until
from lab.steering import Load, Steered
from lab.target import KIB, Target


def start(lab, network):
    target = Steered(lab, network=network)
    load = Load(target, depth=8, size=16 * KIB, digests=True)
    load.wait_for_all(path="xdp")
    return target.daemon, load


def test_mtu_changes(lab):
    network = lab.network()
    daemon, load = start(lab, network)
    for mtu, set_ups in ((1400, 0), (3000, 1), (9000, 2), (1500, 3)):
        network.host.ip(f"link set host0 mtu {mtu}")
        network.target.ip(f"link set target0 mtu {mtu}")
        daemon.wait_for_interface(mtu=mtu, xdp_mode="native")
        load.advance_lifted()
        network.host.run("ping", "-c1", "-w20", "-Mdo", "-s", mtu - 28, load.target.address)
        assert daemon.log.count("the fast path is on") == set_ups
    load.finish()


def test_queues_are_added(lab):
    network = lab.network(queues=4)
    network.host.run("ethtool", "-L", network.host_interface, "tx", "1")
    network.target.run("ethtool", "-L", network.target_interface, "rx", "1")
    daemon, load = start(lab, network)

    network.target.run("ethtool", "-L", network.target_interface, "rx", "4")
    network.host.run("ethtool", "-L", network.host_interface, "tx", "4")
    load.target.arrive_on(3)
    daemon.wait_for_interface(rx_queues=4, xdp_mode="native")
    load.wait_for_all(path="xdp", rx_queue=3)
    load.advance_lifted()
    load.finish()


def test_it_lets_go_while_the_interface_is_down(lab):
    """The kernel refuses to take a queue from an AF_XDP socket."""
    network = lab.network(queues=4, hop="bridge")
    daemon, load = start(lab, network)
    network.target.ip("link set target0 down")
    daemon.wait_for_interface(xdp_mode="off", reason="it is down")
    assert not network.xdp_attached()
    network.hop.run("ethtool", "-L", "to-target", "tx", "2")
    shrink = ["ethtool", "-L", "target0", "rx", "2"]
    wait_until(lambda: not network.target.run(*shrink, check=False).returncode, "free queues")
    network.target.ip("link set target0 up", "link show target0")
    network.hop.ip("link show to-target")
    daemon.wait_for_interface(xdp_mode="native", rx_queues=2)
    load.advance_lifted()
    load.finish()


def test_it_is_deleted_and_made_again(lab):
    """As by a driver's reload. No host sees more than a pause."""
    network = lab.network(hop="bridge")
    daemon, load = start(lab, network)
    network.target.ip("link delete target0")
    daemon.wait_for_interface(xdp_mode="off", reason="there is no such interface now")
    assert (
        "flows stay on sockets"
        in lab.run(network.target, "nvmfxd", "status", "--rpc-socket", daemon.rpc_socket).stdout
    )

    network.hop.ip(
        f"link add to-target up type veth peer name target0 netns {network.target.name}",
        "link set to-target master bridge1",
    )
    network.target.ip(f"address add {load.target.address}/24 dev target0", "link set target0 up")
    network.hop.ip("link show to-target")
    network.host.ip("neighbour flush dev host0")
    daemon.wait_for_interface(xdp_mode="native")
    load.advance()
    load.advance_lifted()
    load.finish()


def test_it_is_renamed(lab):
    network = lab.network(hop="bridge")
    daemon, load = start(lab, network)

    def rename(old, new):
        network.target.ip(
            f"link set {old} down", f"link set {old} name {new} up", f"link show {new}"
        )
        network.hop.ip("link show to-target")

    rename("target0", "other0")
    daemon.wait_for_interface(xdp_mode="off", reason="there is no such interface now")
    load.wait_for_all(path="socket")
    load.advance()
    assert "xdp" not in network.target.ip("link show other0")
    rename("other0", "target0")
    load.advance_lifted()
    load.finish()


def test_stopping_during_a_change(lab):
    network = lab.network()
    daemon, load = start(lab, network)
    network.target.ip("link set target0 mtu 9000")
    daemon.stop()
    load.perf.kill()
    assert not network.xdp_attached()


def test_a_set_up_that_lacks_a_resource_is_tried_again(lab, clock, fake_driver):
    network = lab.network()
    with clock.installed(), fake_driver(BIND_FAILS_WHILE=(trigger := lab.directory() / "short")):
        daemon = Target(lab, "xdp", "ram:1M", network=network).daemon
    trigger.touch()
    network.target.ip("link set target0 mtu 3000")
    wait_until(lambda: "cannot bind AF_XDP" in (daemon.interface()["reason"] or ""), "the failure")
    assert not network.xdp_attached()
    trigger.unlink()
    clock.advance(5)
    daemon.wait_for_interface(xdp_mode="native", mtu=3000)
