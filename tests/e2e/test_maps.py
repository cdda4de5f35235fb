# SPDX-License-Identifier: BSD-3-Clause
"""What bpftool shows of the XDP program's maps, and their folder in bpffs."""

import ipaddress
import json
import re
import socket
import struct
from pathlib import Path

import pytest

from lab import PORT, wait_until
from lab.process import Process
from lab.steering import Steered
from lab.target import KIB, Target

FOLDERS = Path("/sys/fs/bpf/nvmfxd")
FOLDER = FOLDERS / "target0"
MAPS = {"nvmfx_flows", "nvmfx_stats", "nvmfx_xsks"}
ETHERTYPES = {4: 0x0800, 6: 0x86DD}


@pytest.fixture
def network(lab):
    """Programs in the target's namespace share a bpffs that nobody else sees."""
    made = lab.network(queues=2)
    script = "mount -t bpf bpf /sys/fs/bpf && echo mounted && exec sleep 600"
    holder = Process(made.target, ["unshare", "--mount", "sh", "-c", script], lab.directory())
    lab.callback(holder.kill)
    wait_until(lambda: holder.stdout or not holder.running(), "a private bpffs")
    assert holder.running(), holder.log
    made.target.prefix = ["nsenter", "--target", str(holder.pid), "--mount", "--net"]
    return made


def listing(network, folder):
    return set(network.target.run("ls", folder, check=False).stdout.split())


def bpftool(network, verb, name, folder=FOLDER):
    """By its pin, since a name would also find the maps of other daemons on this machine."""
    flags = ["--json"] if verb == "show" else []
    output = network.target.run("bpftool", *flags, "map", verb, "pinned", folder / name).stdout
    return json.loads(output)


def stats(network):
    (entry,) = bpftool(network, "dump", "nvmfx_stats")
    per_cpu = [each["value"] for each in entry["values"]]
    return {name: sum(each[name] for each in per_cpu) for name in per_cpu[0]}


def address(field):
    parsed = ipaddress.IPv6Address(bytes(field))
    return str(parsed.ipv4_mapped or parsed)


def tcp_fragment(network, family, payload, *, first):
    """An IP packet from the host to the target."""
    ends = (network.host_address(family), network.target_address(family))
    addresses = b"".join(ipaddress.ip_address(end).packed for end in ends)
    if family == 4:
        place = 0x2000 if first else 1
        header = struct.pack("!BxH2xHBB2x", 0x45, 20 + len(payload), place, 64, socket.IPPROTO_TCP)
        return header + addresses + payload
    header = struct.pack("!IHBB", 6 << 28, 8 + len(payload), socket.IPPROTO_FRAGMENT, 64)
    return (
        header + addresses + struct.pack("!BxH4x", socket.IPPROTO_TCP, 1 if first else 8) + payload
    )


@pytest.mark.parametrize("family", [4, 6])
def test_flows_have_named_fields(lab, network, family):
    target = Steered(lab, network=network, family=family)
    assert {bpftool(network, "show", name)["name"] for name in MAPS} == MAPS
    controller = target.controller()
    volume, queue = controller.volume(1), target.io_queue(controller)

    for arrival, core in enumerate(reversed(target.cores)):
        target.arrive_on(arrival)
        target.move(target.flow(queue), core=core)
        for _ in range(4):
            queue.run(volume.write(0, bytes(4 * KIB)))
        (entry,) = bpftool(network, "dump", "nvmfx_flows")
        key, value = entry["key"], entry["value"]
        assert address(key["peer_address"]) == network.host_address(family)
        assert address(key["local_address"]) == target.address
        assert (key["peer_port"], key["local_port"]) == (queue.local_port, PORT)
        assert value["peer"] == target.flow(queue)["peer"]
        assert (value["core"], value["rx_queue"]) == (core, arrival)
        assert value["packets"] >= 4 and value["bytes"] > 16 * KIB

    target.move(target.flow(queue), path="socket")
    wait_until(lambda: bpftool(network, "dump", "nvmfx_flows") == [], "the entry to go")


def test_each_verdict_has_a_counter(lab, network):
    target = Target(lab, "xdp", "ram:1M", network=network)
    controller = target.controller()
    volume, queue = controller.volume(1), target.io_queue(controller)
    datagrams = lab.enter_context(network.host.socket(kind=socket.SOCK_DGRAM))

    def resolve():
        network.host.ip("neighbour flush dev host0")
        controller.csts()

    for name, cause in {
        "redirected": lambda: queue.run(volume.read(0, KIB)),
        "passed_not_lifted": controller.csts,
        "passed_not_tcp": lambda: datagrams.sendto(b"datagram", (target.address, PORT)),
        "passed_not_ip": resolve,
    }.items():
        before = stats(network)[name]
        cause()
        wait_until(lambda name=name, before=before: stats(network)[name] > before, name)

    before, reported, after = stats(network), target.daemon.counters(), stats(network)
    assert all(re.match("redirected|passed_|dropped_", name) for name in before)
    assert all(before[name] <= reported[f"bpf_{name}"] <= after[name] for name in before)


@pytest.mark.parametrize("family", [4, 6])
def test_short_packets_and_fragments_are_counted(lab, network, family):
    target = Target(lab, "xdp", "ram:1M", network=network, family=family)
    controller = target.controller()
    volume, queue = controller.volume(1), target.io_queue(controller)
    wire = lab.enter_context(network.host.socket(socket.AF_PACKET, socket.SOCK_DGRAM))
    ports = struct.pack("!HH20x", queue.local_port, PORT)
    packets = {
        "passed_truncated": tcp_fragment(network, family, ports, first=True)[:12],
        "passed_fragment": tcp_fragment(network, family, ports, first=False),
        "dropped_fragment": tcp_fragment(network, family, ports, first=True),
    }

    for name, packet in packets.items():
        assert stats(network)[name] == 0
        wire.sendto(packet, (network.host_interface, ETHERTYPES[family], 0, 0, b"\xff" * 6))
        wait_until(lambda name=name: stats(network)[name] == 1, name)
    wait_until(lambda: target.daemon.counters()["hand_backs"], "the fragment's flow to go back")
    assert queue.run(volume.read(0, KIB)) == bytes(KIB)


def test_the_folder_is_replaced_at_start_and_removed_at_exit(lab, network):
    killed = Target(lab, "xdp", "ram:1M", network=network)
    killed.io_queue(killed.controller())
    killed.daemon.kill()
    stale = {bpftool(network, "show", name)["id"] for name in MAPS}
    assert len(bpftool(network, "dump", "nvmfx_flows")) == 1
    network.wait_detached()

    target = Target(lab, "xdp", "ram:1M", network=network)
    assert listing(network, FOLDERS) == {"target0"}
    assert stale.isdisjoint(bpftool(network, "show", name)["id"] for name in MAPS)
    assert bpftool(network, "dump", "nvmfx_flows") == []
    target.load(seconds=0.05)
    target.daemon.stop()
    assert listing(network, FOLDERS) == set()


def test_two_daemons_whose_interfaces_share_a_name(lab, network):
    Target(lab, "xdp", "ram:1M", network=network)
    ours = bpftool(network, "show", "nvmfx_flows")["id"]
    other = lab.network()
    shared_mounts = network.target.prefix[:-1]
    other.target.prefix = [*shared_mounts, f"--net=/run/netns/{other.target.name}"]
    second = Target(lab, "xdp", "ram:1M", network=other).daemon

    folder = FOLDERS / f"target0-{second.pid}"
    assert listing(network, FOLDERS) == {FOLDER.name, folder.name}
    assert bpftool(network, "show", "nvmfx_flows", folder)["id"] != ours
    second.stop()
    assert listing(network, FOLDERS) == {FOLDER.name}
    assert bpftool(network, "show", "nvmfx_flows")["id"] == ours
