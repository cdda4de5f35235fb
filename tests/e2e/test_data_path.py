# SPDX-License-Identifier: BSD-3-Clause
"""Verified I/O on both paths and every backend: also with loss, and beside a stalled host."""

import os
import select
from pathlib import Path

import pytest

from lab import PATIENCE, require, wait_until
from lab.namespace import run
from lab.nvme.compare_copy import compare
from lab.target import KIB, MIB, PATHS, Target
from lab.tenants import PER_QUEUE, UNREAD_ANSWERS
from lab.usage import resident_bytes

DISK_SIZE = 16 * MIB
SMALL = {"size": 4 * KIB, "depth": 64, "seconds": 0.2}
LARGE = {"size": 128 * KIB, "depth": 8, "seconds": 0.2}

pytestmark = pytest.mark.parametrize("path", PATHS)


@pytest.fixture(params=["ram", "file", "loop", "null"])
def backend(request):
    return request.param


@pytest.fixture
def namespace(lab, backend):
    """The --ns argument."""
    if backend in ("ram", "null"):
        return f"{backend}:{DISK_SIZE // MIB}M"
    image = lab.file(DISK_SIZE)
    if backend == "file":
        return image
    require(os.geteuid() == 0 and Path("/dev/loop-control").exists(), "no loop devices, or no root")
    device = run("losetup", "--find", "--show", image).stdout.strip()
    lab.callback(run, "losetup", "--detach", device)
    return device


@pytest.mark.optimized
@pytest.mark.smoke
def test_verified_io(lab, path, backend, namespace):
    target = Target(lab, path, namespace)
    for load in (SMALL, LARGE):
        target.load(verify=backend != "null", connections=2, **load)


@pytest.mark.optimized
@pytest.mark.parametrize("family", [4, 6])
@pytest.mark.parametrize("mtu", [1500, 9000])
def test_families_mtus_and_digests(lab, path, mtu, family):
    target = Target(lab, path, "ram:16M", network=lab.network(mtu=mtu), family=family)
    target.load(digests=True, **SMALL)
    target.load(digests=True, **LARGE)
    target.load(size=MIB, depth=2, seconds=0.1)


def lossy_load(target, load, **options):
    """Returns whether the path under test carried all of the load."""
    before = target.daemon.counters()
    report = target.lab.perf(target.network.host, target.address, **load, **options)
    assert report["verified_blocks"] > 0 or options.get("verify") is False
    grown = {name: value - before[name] for name, value in target.daemon.counters().items()}
    # By bad luck three timeouts come in a row, and the daemon then rightly hands the flow back.
    assert 3 * grown["hand_backs"] <= grown["tcp_timeouts"]
    return grown[f"{target.path}_commands"] >= report["ios"]


def load_until_both_ways_lost(target, **options):
    """How much a timed load sends depends on the machine, so go on until enough was lost."""

    def has_met_loss():
        on_path = [lossy_load(target, load, **options) for load in (SMALL, LARGE)]
        dropped, counters = target.network.dropped(), target.daemon.counters()
        print(on_path, dropped, counters)
        has_recovered = counters["tcp_retransmits"] > 0 and counters["tcp_out_of_order"] > 0
        return (
            all(on_path)
            and all(way["packets"] >= 10 for way in dropped.values())
            and (target.path == "socket" or has_recovered)
        )

    wait_until(has_met_loss, "loss both ways, on the path under test", 4 * PATIENCE)


@pytest.mark.optimized
def test_two_percent_loss(lab, path, backend, namespace):
    target = Target(lab, path, namespace, network=lab.network(hop="bridge"))
    target.network.drop(2)
    load_until_both_ways_lost(target, verify=backend != "null")


@pytest.mark.parametrize(
    ("shape", "family"),
    [
        ({"hop": "route"}, 4),
        ({"hop": "route", "mtu": 9000}, 6),
        ({"hop": "bridge", "single_frames": False}, 4),
    ],
    ids=["routed", "routed-jumbo-ipv6", "bursts"],
)
def test_loss_on_other_networks(lab, path, shape, family):
    target = Target(lab, path, "ram:16M", network=lab.network(**shape), family=family)
    target.network.drop(2)
    load_until_both_ways_lost(target, digests=True)


@pytest.mark.parametrize("option", ["tcp_sack", "tcp_timestamps", "tcp_window_scaling"])
def test_loss_with_a_peer_that_lacks(lab, path, option):
    network = lab.network(hop="bridge")
    network.host.sysctl(f"net.ipv4.{option}", 0)
    target = Target(lab, path, "ram:16M", network=network)
    network.drop(2)
    load_until_both_ways_lost(target)


def test_host_stops_reading_while_others_carry_on(lab, path, backend, namespace):
    """The stalled reads come to 95 MiB, which is more than a worker may hold."""
    target = Target(lab, path, "ram:16M", namespace)
    controller = target.controller()
    volume, length = controller.volume(2), 128 * KIB
    queues = [target.io_queue(controller) for _ in range(6)]
    data = [os.urandom(length) for _ in range(16)]
    for index, each in enumerate(data):
        queues[0].run(volume.write(index * length, each))
    expected = [bytes(length)] * len(data) if backend == "null" else data

    reads = {
        queue: [queue.submit(volume.read(n % len(data) * length, length)) for n in range(127)]
        for queue in queues
    }
    assert select.select([queue.socket for queue in queues], [], [], PATIENCE)[0]
    target.load(nsid=1, **SMALL)
    target.load(nsid=1, **LARGE)

    # The last to have asked is the first to resume, while the others still hold what they got.
    for queue in reversed(queues):
        for n, read in enumerate(reads[queue]):
            assert queue.finish(read) == expected[n % len(data)]
            read.received.clear()
        assert target.flow(queue)["path"] == path


def test_unsent_answers_outlive_their_blocks(lab, path):
    """The socket takes only a part of them, and the rest must not change with the disk."""
    target = Target(lab, path, "ram:16M")
    target.network.target.sysctl("net.ipv4.tcp_wmem", "4096 16384 65536")
    controller = target.controller()
    volume, length = controller.volume(1), 128 * KIB
    stalled, other = target.io_queue(controller), target.io_queue(controller)
    data = [os.urandom(length) for _ in range(8)]
    for index, each in enumerate(data):
        other.run(volume.write(index * length, each))

    reads = [stalled.prepare(volume.read(index * length, length)) for index in range(len(data))]
    stalled.send(b"".join(read.capsule for read in reads))
    assert select.select([stalled.socket], [], [], PATIENCE)[0]
    for index in range(len(data)):
        other.run(volume.write(index * length, bytes(length)))
    target.rpc("bdev_malloc_delete", name="Malloc0")
    assert [stalled.finish(read) for read in reads] == data


@pytest.mark.parametrize("data_digest", [False, True])
def test_a_read_of_zeros_shows_nothing_of_its_buffer(lab, path, data_digest):
    """The device leaves the buffer as it is, with what the last command had in it."""
    target = Target(lab, path, "ram:16M", "null:1G")
    controller = target.controller()
    ram, null = controller.volume(1), controller.volume(2)
    queue = target.io_queue(controller, ddgst=data_digest)
    for length in (4 * KIB, 12 * KIB, controller.max_transfer):
        data = os.urandom(length)
        queue.run(ram.write(0, data))
        assert queue.run(null.read(0, length)) == bytes(length)
        assert queue.run(ram.read(0, length)) == data
        queue.run(compare(null, 0, bytes(length)))


def test_all_queues_of_a_controller_stall(lab, path, sanitized):
    """As when a host with many cores freezes. The daemon may cut that host off."""
    target = Target(lab, path, "ram:16M", "null:1G")
    at_rest = resident_bytes(target.daemon.pid)
    controller = target.controller()
    read = controller.volume(2).read(0, controller.max_transfer)
    queues = [controller.io_queue() for _ in range(127)]
    for queue in queues:
        queue.send(b"".join(queue.prepare(read).capsule for _ in range(32)))
    assert select.select([queue.socket for queue in queues], [], [], PATIENCE)[0]
    target.load(nsid=1, **LARGE)
    if not sanitized:
        bound = at_rest + DISK_SIZE + UNREAD_ANSWERS + PER_QUEUE * len(queues)
        assert target.daemon.peak_resident_bytes() <= bound


def test_hosts_withhold_write_data_while_others_carry_on(lab, path):
    target = Target(lab, path, "ram:16M", "ram:16M")
    controller = target.controller()
    volume, data = controller.volume(2), os.urandom(128 * KIB)
    queues = [target.io_queue(controller) for _ in range(6)]
    writes = {
        queue: [queue.submit(volume.write(n * len(data), data)) for n in range(127)]
        for queue in queues
    }
    queues[0].await_r2t(writes[queues[0]][0])
    target.load(nsid=1, **LARGE)

    for queue in reversed(queues):
        for write in writes[queue]:
            queue.finish(write)
    assert queues[0].run(volume.read(126 * len(data), len(data))) == data


@pytest.mark.optimized
@pytest.mark.parametrize("workers", [1, 2])
def test_memory_bound(lab, path, workers, sanitized):
    target = Target(lab, path, "null:1G", network=lab.network(queues=4), workers=workers)
    for load in (SMALL, LARGE):
        target.load(verify=False, connections=8, **load | {"depth": 8 * 127})
    # A sanitizer's shadow memory is not ours, but the load is worth running under it.
    if not sanitized:
        assert target.daemon.peak_resident_bytes() <= workers * 64 * MIB
