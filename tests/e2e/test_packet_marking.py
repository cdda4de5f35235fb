# SPDX-License-Identifier: BSD-3-Clause
"""A connection's DSCP, priority and mark are the same on both paths."""

import json

import pytest

from lab import NQN, PORT, RpcError, wait_until
from lab.nvme.controller import Controller
from lab.target import KIB, Target
from lab.two_nics import dial_with_tos

READ = 32 * KIB
HOST_DSCP = 26


def serve(lab, network, family, **options):
    """Set the firewall up first, since a change of its rules hands flows back."""
    target = Target(lab, "xdp", network=network, family=family)
    target.rpc("nvmf_create_transport", trtype="TCP", **options)
    target.rpc("nvmf_create_subsystem", nqn=NQN, allow_any_host=True)
    target.add_ram_disk(NQN)
    target.add_listener(NQN)
    return target


def counting_network(lab, condition):
    """Count the bytes of our data that meet the condition, and the others, as a qdisc gets them."""
    rules = f"""
        table netdev leaving {{
            counter right {{}}
            counter wrong {{}}
            chain out {{
                type filter hook egress device target0 priority 0
                tcp sport {PORT} meta length > 500 {condition} counter name right accept
                tcp sport {PORT} meta length > 500 counter name wrong
            }}
        }}
    """
    network = lab.network()
    network.target.run("nft", "-f", "-", input=rules)
    return network


def expect_on_each_path(target, *controllers):
    queues = [(target.io_queue(each), each.volume(1)) for each in controllers]
    for path in ("xdp", "socket", "xdp"):
        for queue, volume in queues:
            target.rpc("nvmfx_move_flow", id=target.flow(queue)["id"], path=path)
            assert queue.run(volume.read(0, READ)) == bytes(READ)
            assert target.flow(queue)["path"] == path
    total = counted(target)
    assert total["wrong"] == 0 and total["right"] >= 3 * len(queues) * READ, total


def counted(target):
    listing = target.network.target.run("nft", "--json", "list", "counters").stdout
    counters = [item["counter"] for item in json.loads(listing)["nftables"] if "counter" in item]
    return {each["name"]: each["bytes"] for each in counters}


def marking_host(target, dscp=HOST_DSCP):
    return Controller(dial_with_tos(target, dscp << 2), NQN).connect().enable()


@pytest.mark.parametrize(("family", "ip"), [(4, "ip"), (6, "ip6")])
@pytest.mark.parametrize(
    ("options", "dscp"), [({}, HOST_DSCP), ({"nvmfx_dscp": 46}, 46), ({"nvmfx_dscp": 0}, 0)]
)
def test_dscp_and_priority(lab, family, ip, options, dscp):
    network = counting_network(lab, f"{ip} dscp {dscp} meta priority 0:5")
    target = serve(lab, network, family, sock_priority=5, **options)
    expect_on_each_path(target, marking_host(target))
    assert target.rpc("nvmf_get_transports")[0].get("nvmfx_dscp") == options.get("nvmfx_dscp")


def test_flows_of_one_worker_keep_their_own_marks(lab):
    """And a host's DSCP does not choose the priority, as IP_TOS would have it."""
    network = counting_network(lab, "meta priority none ip dscp . meta mark { 4 . 9, 0 . 0 }")
    network.target.sysctl("net.ipv4.tcp_fwmark_accept", 1)
    mark = "add table ip m; add chain ip m c { type filter hook prerouting priority 0; }"
    network.target.run("nft", f"{mark}; add rule ip m c ip dscp 4 meta mark set 9")
    target = serve(lab, network, 4)
    expect_on_each_path(target, marking_host(target, 4), target.controller())


def test_a_dscp_has_six_bits(lab):
    with pytest.raises(RpcError, match="nvmfx_dscp is 64; it must be from 0 to 63"):
        serve(lab, lab.network(), 4, nvmfx_dscp=64)


@pytest.mark.parametrize(("family", "ip"), [(4, "ip"), (6, "ip6")])
def test_a_dscp_that_the_firewall_sets(lab, family, ip):
    network = counting_network(lab, f"{ip} dscp 10")
    chain = "add table inet m; add chain inet m c { type filter hook postrouting priority 0; }"
    rule = f"add rule inet m c tcp sport {PORT} {ip} dscp set 10"
    network.target.run("nft", f"{chain}; {rule}")
    target = serve(lab, network, family)
    controller = target.controller()
    read, queue = controller.volume(1).read(0, READ), controller.io_queue()
    target.wait_lifted(queue, read)
    queue.run(read)
    assert counted(target)["wrong"] == 0

    before = target.daemon.counters()["hand_backs"]
    target.network.target.run("nft", "delete table inet m")
    wait_until(lambda: target.daemon.counters()["hand_backs"] > before, "the hand-back")
    target.wait_lifted(queue, read)
    right = counted(target)["right"]
    queue.run(read)
    assert counted(target)["right"] == right > 0
