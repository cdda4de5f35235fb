# SPDX-License-Identifier: BSD-3-Clause
"""I/O inside TLS, with OpenSSL's own client checking every record of ours."""

import itertools
import os
import select

import pytest

from lab import NQN, wait_until
from lab.buffers import bytes_in_use
from lab.capture import Capture, tshark
from lab.metrics import METRICS_ADDRESS, Metrics
from lab.nvme.tls import TlsKey
from lab.secured import HOST_NQN, give_key, secured_controller, secured_host
from lab.steering import Steered
from lab.target import KIB, MIB, Target
from lab.tenants import Tenants

SUITES = {32: "TLS_AES_128_GCM_SHA256", 48: "TLS_AES_256_GCM_SHA384"}
GROUPS = ("X25519", "X448", "P-256", "P-384", "P-521")
GROUPS += tuple(f"ffdhe{bits}" for bits in (2048, 3072, 4096, 6144, 8192))
OVERHEAD = 17  # in a record's length: the content's type and the tag
FULL_RECORD = 16 * KIB + OVERHEAD
PASS_BUDGET = 2 * MIB  # of unsent answers, for a worker's only host


def round_trip(queue, volume, size, **how):
    data = os.urandom(size)
    queue.run(volume.write(0, data), **how)
    assert queue.run(volume.read(0, size)) == data


def secured_queue(target, **options):
    controller = secured_controller(target, **options)
    return target.io_queue(controller), controller.volume(1)


@pytest.mark.smoke
@pytest.mark.parametrize("size", SUITES)
def test_io_of_every_size(lab, path, size):
    target = Target(lab, path, "ram:4M", "null:4M")
    controller = secured_controller(target, give_key(target, TlsKey.generate(size)))
    ram, null = controller.volume(1), controller.volume(2)
    for options in ({}, {"hdgst": True, "ddgst": True, "hpda": 7}, {"flow_control": False}):
        queue = target.io_queue(controller, **options)
        for length in (512, 4 * KIB, 16 * KIB, 16 * KIB + 512, 128 * KIB):
            round_trip(queue, ram, length)
            assert queue.run(null.read(0, length)) == bytes(length)
        assert max(queue.socket.record_sizes) == FULL_RECORD
        assert target.flow(queue)["tls"] == SUITES[size]
    target.assert_path_carried(45)


def test_every_kind_of_key_and_identity(lab):
    target = Target(lab, "socket", "ram:1M")
    for size, transform in itertools.product(SUITES, (True, False)):
        host_nqn = f"{HOST_NQN}-{size}-{transform}"
        key = give_key(target, TlsKey.generate(size, transform), host_nqn=host_nqn)
        for version, compat in itertools.product((0, 1), (False, True)):
            options = {"host_nqn": host_nqn, "version": version, "compat": compat}
            round_trip(*secured_queue(target, key=key, **options), 4 * KIB)
    counters = target.daemon.counters()
    assert (counters["tls_handshakes"], counters["tls_handshake_errors"]) == (32, 0)


def test_every_group(lab):
    target = Target(lab, "socket", "ram:1M")
    key = give_key(target)
    for groups in GROUPS:
        assert secured_controller(target, key, groups=groups).active_namespaces() == [1]


def test_many_answers_share_a_record(lab, path):
    target = Target(lab, path, "ram:1M")
    queue, volume = secured_queue(target)
    data = os.urandom(512)
    queue.run(volume.write(0, data))
    queue.socket.record_sizes.clear()
    reads = [queue.prepare(volume.read(0, 512)) for _ in range(16)]
    queue.send(b"".join(read.capsule for read in reads))
    assert [queue.finish(read) for read in reads] == [data] * 16
    assert queue.socket.record_sizes == [16 * (24 + 512 + 24) + OVERHEAD]


def test_padded_tiny_and_split_records(lab, path):
    target = Target(lab, path, "ram:1M")
    key = give_key(target)
    for padding in (512, 16 * KIB):
        round_trip(*secured_queue(target, key=key, padding=padding), 32 * KIB)

    queue, volume = secured_queue(target, key=key)
    for queue.send_size in (1, 7):
        round_trip(queue, volume, KIB)
        round_trip(queue, volume, KIB, in_capsule=False)
    data = os.urandom(512)
    write = queue.prepare(volume.write(0, data))
    for byte in queue.socket.seal(write.capsule):
        queue.socket.raw.sendall(bytes([byte]))
    queue.finish(write)
    assert queue.run(volume.read(0, 512)) == data


def test_a_host_that_asks_for_short_records_and_reads_late(lab, path):
    """So many records overfill the stream's queue, and answers must wait to be sealed."""
    target = Target(lab, path, "ram:1M")
    queue, volume = secured_queue(target, fragment_code=1)
    data = os.urandom(128 * KIB)
    queue.run(volume.write(0, data))
    reads = [queue.submit(volume.read(0, len(data))) for _ in range(24)]
    assert all(queue.finish(read) == data for read in reads)
    assert max(queue.socket.record_sizes) == 512 + OVERHEAD


@pytest.mark.parametrize("size", SUITES)
def test_key_updates(lab, path, size):
    target = Target(lab, path, "ram:1M")
    queue, volume = secured_queue(target, key=give_key(target, TlsKey.generate(size)))
    for request in (False, True, True, False):
        queue.socket.record_sizes.clear()
        queue.socket.update_key(request)
        round_trip(queue, volume, 32 * KIB)
        assert queue.socket.record_sizes.count(5 + OVERHEAD) == request


def test_close_notify_in_both_directions(lab, path):
    target = Target(lab, path, "ram:1M")
    controller = secured_controller(target)
    first, second = target.io_queue(controller), target.io_queue(controller)
    first.socket.send_close_notify()
    first.expect_closed()
    controller.admin.close()
    second.expect_closed()
    assert first.socket.has_close_notify and second.socket.has_close_notify
    assert "closing the connection" not in target.daemon.log


def test_moves_at_every_byte_of_a_record(lab):
    target = Steered(lab)
    queue, volume = secured_queue(target)
    flow, data = target.flow(queue), os.urandom(128 * KIB)
    queue.run(volume.write(0, data))
    queue.socket.update_key(request=True)
    read = queue.prepare(volume.read(0, len(data)))
    ways = itertools.cycle(
        [{"path": "socket"}, {"core": target.cores[0]}, {"path": "xdp"}, {"core": target.cores[1]}]
    )
    for byte in queue.socket.seal(read.capsule):
        queue.socket.raw.sendall(bytes([byte]))
        target.move(flow, **next(ways))
    assert queue.finish(read) == data
    counters = target.daemon.counters()
    assert min(counters["hand_backs"], counters["core_moves"]) >= 25


def test_moves_with_data_under_way_in_both_directions(lab):
    target = Steered(lab)
    queue, volume = secured_queue(target)
    flow, data = target.flow(queue), os.urandom(128 * KIB)
    queue.run(volume.write(0, data))
    blocks = [os.urandom(4 * KIB) for _ in range(32)]
    for core, way in zip(target.cores * 2, ("socket", "xdp", "xdp", "socket"), strict=True):
        reads = [queue.submit(volume.read(0, len(data))) for _ in range(40)]
        writes = [queue.prepare(volume.write(MIB + 4 * KIB * i, b)) for i, b in enumerate(blocks)]
        records = queue.socket.seal(b"".join(write.capsule for write in writes))
        queue.socket.raw.sendall(records[:50_000])
        target.move(flow, core=core, path=way)
        queue.socket.raw.sendall(records[50_000:])
        assert all(queue.finish(read) == data for read in reads)
        for write in writes:
            queue.finish(write)
        assert queue.run(volume.read(MIB, 128 * KIB)) == b"".join(blocks)
        blocks.reverse()


def test_retransmissions_carry_the_same_ciphertext(lab):
    target = Target(lab, "xdp", "ram:1M", network=lab.network(hop="bridge"))
    queue, volume = secured_queue(target)
    target.network.drop(3)
    for _ in range(8):
        round_trip(queue, volume, 128 * KIB)
    assert target.daemon.counters()["tcp_retransmits"] > 0


def test_opened_input_waits_while_the_queue_is_full(lab, path):
    """One record brings more commands than there are requests, and nothing follows it."""
    target = Target(lab, path, "ram:1M")
    queue, volume = secured_queue(target)
    data = os.urandom(128 * KIB)
    queue.run(volume.write(0, data))
    reads = [queue.prepare(volume.read(0, len(data))) for _ in range(200)]
    queue.send(b"".join(read.capsule for read in reads))
    assert all(queue.finish(read) == data for read in reads)


def test_reads_wait_for_a_host_that_is_behind(lab, path):
    """As without TLS, though the answers that it has not taken are not sealed yet."""
    target, size = Target(lab, path, "ram:1M"), 128 * KIB
    target.network.target.sysctl("net.ipv4.tcp_wmem", "4096 16384 16384")
    target.network.host.sysctl("net.ipv4.tcp_rmem", "4096 16384 16384")
    queue, volume = secured_queue(target)
    reads = [queue.prepare(volume.read(0, size)) for _ in range(64)]
    queue.send(b"".join(read.capsule for read in reads))
    wait_until(lambda: target.flow(queue)["commands"] > len(reads), "the commands")
    assert target.rpc("bdev_get_iostat")["bdevs"][0]["num_read_ops"] <= PASS_BUDGET // size + 2
    assert all(queue.finish(read) == bytes(size) for read in reads)


def test_hosts_that_stop_reading_give_their_buffers_back(lab, path):
    """Sealed and unsealed answers go to the heap, and arrive whole when the host reads again."""
    target = Tenants(lab, path)
    target.network.target.sysctl("net.ipv4.tcp_wmem", "4096 16384 16384")
    target.network.host.sysctl("net.ipv4.tcp_rmem", "4096 16384 16384")
    key, unused = give_key(target), bytes_in_use(target)
    other, data = target.io_queue(target.controller()), os.urandom(128 * KIB)
    other.run(target.healthy.write(0, data))
    reads = {}
    for fragment_code, queue_count, depth in ((1, 8, 3), (0, 50, 1)):  # more than a host's share
        controller = secured_controller(target, key, fragment_code=fragment_code)
        for queue in [controller.io_queue() for _ in range(queue_count)]:
            reads[queue] = [queue.submit(target.healthy.read(0, len(data))) for _ in range(depth)]
    target.await_shortage()
    sockets = [queue.socket.raw for queue in reads]
    wait_until(lambda: len(select.select(sockets, [], [], 0)[0]) == len(sockets), "every answer")
    assert other.run(target.healthy.read(0, len(data))) == data
    for queue, requests in reads.items():
        assert all(queue.finish(read) == data for read in requests)
    wait_until(lambda: bytes_in_use(target) == unused, "all buffers to be free")


def test_a_capture_has_only_tcp_headers(lab):
    target = Target(lab, "xdp", "ram:1M")
    queue, volume = secured_queue(target)
    capture = Capture(target, "--data")
    round_trip(queue, volume, 32 * KIB)
    capture.stop()
    packets = tshark(capture.path, "tcp.len", "frame.cap_len")
    assert sum(int(packet["tcp.len"][0]) for packet in packets) > 64 * KIB
    assert max(int(packet["frame.cap_len"][0]) for packet in packets) < 100


def test_reports_show_what_is_secured(lab):
    target = Target(lab, "socket", "ram:1M", flags=["--metrics", METRICS_ADDRESS])
    target.controller()
    secured_host(target, give_key(target)).connect()
    qpairs = wait_until(lambda: target.rpc("nvmf_subsystem_get_qpairs", nqn=NQN), "queues")
    assert {qpair["hostnqn"] == HOST_NQN: qpair.get("tls") for qpair in qpairs} == {
        True: SUITES[32],
        False: None,
    }
    metrics = Metrics.scrape(target.network.target)
    assert (metrics("admin_queues"), metrics("tls_queues")) == (2, 1)
    assert metrics("tls_handshakes_total") == 1
    flows = lab.run(
        target.network.target, "steerctl", "flows", "--rpc-socket", target.daemon.rpc_socket
    )
    assert flows.stdout.count(SUITES[32]) == 1
