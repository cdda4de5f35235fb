# SPDX-License-Identifier: BSD-3-Clause
"""`steerctl capture`: what tshark makes of it, what it leaves out, its bounds and its end."""

import json
import os
import re
import socket
import stat
import struct
import subprocess
import time
from collections import Counter, defaultdict
from pathlib import Path

import pytest

from lab import NQN, PATIENCE, RpcError, wait_until
from lab.capture import Capture, tshark
from lab.keyed import keyed_host
from lab.nvme.dhchap import Key, Transaction
from lab.nvme.pdu import Type
from lab.requirements import require_kernel
from lab.shim import build_shim, preloaded
from lab.steering import Load, Steered
from lab.target import KIB, MIB, PORT, Target

MARK = b"a tenant's data!"
# What a capture that searched for headers would take for a command and for a response.
DECOYS = struct.pack("<BBBBI", 4, 0, 72, 0, 72) + 4 * MARK
DECOYS += struct.pack("<BBBBI", 5, 0, 24, 0, 24) + MARK
FIELDS = ["tcp.srcport", "tcp.dstport", "tcp.seq_raw", "tcp.len", "nvme-tcp.type", "nvme-tcp.plen"]
FIELDS += ["ip.checksum.status", "frame.packet_flags_direction", "_ws.malformed", "nvme.cmd.opc"]


def tenant_data(length):
    return (DECOYS * (length // len(DECOYS) + 1))[:length]


def has_tenant_data(capture):
    content = capture.path.read_bytes()
    return any(MARK[start : start + 6] in content for start in range(len(MARK) - 5))


def payloads(capture):
    """What the file holds of each packet's TCP payload, read without tshark."""
    content, at = capture.path.read_bytes(), 0
    while at < len(content):
        kind, size, *_, stored = struct.unpack_from("=6I", content, at)
        if kind == 6:
            ip = content[at + 28 + 14 : at + 28 + stored]
            tcp = ip[40 if ip[0] >> 4 == 6 else 20 :]
            yield tcp[(tcp[12] >> 4) * 4 :]
        at += size


class Decoded:
    """`pdus` has each direction's (type, length), under (the host's port, is inbound)."""

    def __init__(self, capture, skip=0):
        self.packets = tshark(capture.path, *FIELDS, options=["-o", "ip.check_checksum:TRUE"])
        self.pdus, self.ranges = defaultdict(list), defaultdict(list)
        for packet in self.packets[skip:]:
            source, destination, seq, length = (int(packet[name][0]) for name in FIELDS[:4])
            is_inbound = destination == PORT
            key = (source if is_inbound else destination, is_inbound)
            assert int(packet["frame.packet_flags_direction"][0], 0) == (1 if is_inbound else 2)
            assert packet["ip.checksum.status"] in ([], ["1"]) and not packet["_ws.malformed"]
            found = zip(packet["nvme-tcp.type"], packet["nvme-tcp.plen"], strict=True)
            self.pdus[key] += [(Type(int(kind)), int(size)) for kind, size in found]
            if self.pdus[key] and length:
                self.ranges[key].append((seq, length))

    def count(self, queue=None):
        ports = [key for key in self.pdus if not queue or key[0] == queue.local_port]
        return Counter(kind for key in ports for kind, _ in self.pdus[key])

    def opcodes(self):
        return Counter(int(each, 0) for packet in self.packets for each in packet["nvme.cmd.opc"])

    def assert_nothing_is_missed(self):
        """From its first PDU on, each direction's PDUs cover its bytes, but for the last one's."""
        for key, ranges in self.ranges.items():
            origin = ranges[0][0] - 2**31
            reach = max((seq + length - origin) % 2**32 for seq, length in ranges) - 2**31
            sizes = [size for _, size in self.pdus[key]]
            assert abs(reach - sum(sizes)) <= max(sizes) + 128, key


@pytest.fixture
def target(lab):
    return Target(lab, "xdp", "ram:16M")


@pytest.fixture(scope="module")
def sending_nic(module_lab):
    return build_shim(module_lab, Path(__file__).with_name("sending_nic.c"))


def attempt(target, *words, **options):
    where = ["--rpc-socket", target.daemon.rpc_socket]
    return target.lab.run(target.network.target, "steerctl", *where, "capture", *words, **options)


def exchange_of_every_kind(queue, volume):
    """Several PDUs share a segment, both ways. Returns how many there were of each type."""
    small, large = tenant_data(512), tenant_data(64 * KIB)
    writes = [queue.prepare(volume.write(index * 512, small)) for index in range(8)]
    queue.send(b"".join(write.capsule for write in writes))
    for write in writes:
        queue.finish(write)
    queue.h2c_size = 16 * KIB
    queue.run(volume.write(MIB, large), in_capsule=False)
    reads = [queue.prepare(volume.read(index * 512, 512)) for index in range(8)]
    reads.append(queue.prepare(volume.read(MIB, len(large))))
    queue.send(b"".join(read.capsule for read in reads))
    assert [queue.finish(read) for read in reads] == [*8 * [small], large]
    counts = {Type.CAPSULE_CMD: 18, Type.CAPSULE_RESP: 18, Type.C2H_DATA: 9}
    return Counter(counts | {Type.R2T: 1, Type.H2C_DATA: 4})


WAYS = {
    "super-frames": (None, 4, True),
    "ring": ({}, 6, True),
    "sends_from_buffers": ({"PACKET_DESCRIPTORS": 8}, 4, False),
    "checksum_offload": ({"MAKES_CHECKSUMS": 1}, 6, True),
}


def without_gaps(target, make_capture):
    """Repeats it if segments were reordered or took the kernel's path, which hides headers."""

    def attempt_it():
        before, made, after = target.daemon.counters(), make_capture(), target.daemon.counters()
        return (
            all(before[name] == after[name] for name in ("tcp_out_of_order", "hand_backs")) and made
        )

    return wait_until(attempt_it, "a capture without gaps")


@pytest.mark.parametrize(
    "way", [*list(WAYS)[:3], pytest.param("checksum_offload", marks=pytest.mark.repeat)]
)
def test_every_way_of_sending(lab, fake_driver, sending_nic, way):
    traits, family, digests = WAYS[way]
    network = lab.network(hop="bridge")  # which cuts what the host sends into frames
    if traits is None:
        target = Target(lab, "xdp", "ram:16M", network=network, family=family)
    else:
        require_kernel(6, 11, "AF_XDP's transmit metadata")
        with fake_driver(ZERO_COPY_ANSWERS="", **traits), preloaded(sending_nic):
            target = Target(lab, "xdp", "ram:16M", network=network, family=family)
    interface = target.daemon.interface()
    assert interface["transmit"] == way or interface[way]

    load = Load(target, connections=1, size=4 * KIB, digests=digests)

    def join_the_load():
        capture = Capture(target, "--count", 2000)
        assert capture.summary()["packets"] == 2000
        return capture

    joining = without_gaps(target, join_the_load)
    load.finish()
    decoded = Decoded(joining, skip=400)  # among which may_crash_wireshark() can hide a header
    assert len(decoded.packets) == 2000 and len(decoded.ranges) == 2
    assert decoded.count().keys() >= {Type.CAPSULE_CMD, Type.CAPSULE_RESP, Type.C2H_DATA}
    decoded.assert_nothing_is_missed()

    controller = target.controller()
    queue = target.io_queue(controller, hdgst=digests, ddgst=digests)

    def capture_an_exchange():
        capture = Capture(target, target.flow(queue)["id"])
        expected = exchange_of_every_kind(queue, controller.volume(1))
        assert capture.stop()["dropped"] == 0
        return capture, expected

    capture, expected = without_gaps(target, capture_an_exchange)
    decoded = Decoded(capture)
    assert decoded.count() == expected and decoded.opcodes() == {1: 9, 2: 9}
    assert not has_tenant_data(capture)
    assert capture.path.stat().st_size < 48 * KIB


def test_data_is_recorded_when_asked_for(target):
    controller = target.controller()
    queue, volume = target.io_queue(controller), controller.volume(1)
    capture, started = Capture(target, "--data"), time.time()
    expected = exchange_of_every_kind(queue, volume)
    data = os.urandom(8 * KIB)
    queue.run(volume.write(0, data))
    assert queue.run(volume.read(0, len(data))) == data
    capture.stop()
    expected += {Type.CAPSULE_CMD: 2, Type.CAPSULE_RESP: 2, Type.C2H_DATA: 1}
    decoded = Decoded(capture)
    assert decoded.count() == expected and decoded.opcodes() == {1: 10, 2: 10}
    assert has_tenant_data(capture)
    assert b"".join(payloads(capture)).count(data[-64:]) >= 2

    packets = tshark(capture.path, "frame.time_epoch", "frame.len", "frame.cap_len")
    times = [float(packet["frame.time_epoch"][0]) for packet in packets]
    assert times == sorted(times) and started - PATIENCE < times[0] < time.time() + PATIENCE
    large = [packet for packet in packets if int(packet["frame.len"][0]) > 512]
    assert large and all(packet["frame.len"] == packet["frame.cap_len"] for packet in large)


@pytest.mark.parametrize("flags", [[], ["--data"]])
def test_tshark_survives_identifier_0(target, flags):
    """Wireshark 4.0 crashes if it decodes such a read's data in a packet whose number is in use."""
    controller = target.controller()
    queue, volume = target.io_queue(controller), controller.volume(1)
    queue.run(volume.write(0, tenant_data(512)))
    capture = Capture(target, *flags)
    for cid in range(16):
        queue.run(volume.read(0, 512), cid=cid)
    capture.stop()
    assert set(Decoded(capture).count().values()) == {16}
    assert b"".join(payloads(capture)).count(tenant_data(512)) >= (16 if flags else 0)


def send_alone(target, queue, piece):
    """Returns when the target has had it, so that it shares a segment with nothing else."""
    queue.send(piece)

    def is_acknowledged():
        info = queue.socket.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, 160)
        return not any(struct.unpack_from("=I", info, at)[0] for at in (24, 144))  # unacked, unsent

    wait_until(is_acknowledged, "the acknowledgement")


@pytest.mark.parametrize("ddgst", [False, True])
def test_a_capture_may_begin_and_a_segment_may_end_anywhere_in_a_pdu(target, ddgst):
    controller = target.controller()
    volume, data = controller.volume(1), tenant_data(512)
    places = [1, 7, 8, 9, 72, 75, 76, 77, 76 + len(DECOYS), 76 + 511, 76 + 511 + 4 * ddgst]
    queues = [target.io_queue(controller, hdgst=True, ddgst=ddgst) for _ in places]
    halves = [queue.prepare(volume.write(0, data)) for queue in queues]
    for queue, write, place in zip(queues, halves, places, strict=True):
        send_alone(target, queue, write.capsule[:place])

    capture = Capture(target)
    for queue, write, place in zip(queues, halves, places, strict=True):
        divided, last = (queue.prepare(volume.write(0, data)) for _ in range(2))
        send_alone(target, queue, write.capsule[place:] + divided.capsule[:place])
        queue.send(divided.capsule[place:] + last.capsule)
        for request in (write, divided, last):
            queue.finish(request)
    capture.stop()
    decoded = Decoded(capture)
    for queue in queues:
        assert decoded.count(queue) == {Type.CAPSULE_CMD: 2, Type.CAPSULE_RESP: 3}
    assert decoded.opcodes() == {1: 2 * len(places)}
    assert not has_tenant_data(capture)


def test_a_capture_may_begin_while_input_waits(target):
    (disk,) = target.rpc("bdev_get_bdevs")
    controller = target.controller()
    volume, data = controller.volume(1), tenant_data(8 * KIB)
    queues = [target.io_queue(controller) for _ in range(12)]
    target.rpc("bdev_set_qos_limit", name=disk["name"], rw_mbytes_per_sec=1)
    for queue in queues:  # more than a device's share of the buffers
        queue.socket.setsockopt(socket.SOL_SOCKET, 32, 2 * MIB)  # SO_SNDBUFFORCE
        queue.send(b"".join(queue.prepare(volume.write(0, data)).capsule for _ in range(120)))
    capture = Capture(target)
    for queue in queues:
        queue.submit(volume.write(0, data[:512]))
    target.rpc("bdev_set_qos_limit", name=disk["name"], rw_mbytes_per_sec=0)
    for queue in queues:
        for request in list(queue.pending.values()):
            queue.finish(request)
    capture.stop()
    decoded = Decoded(capture)
    assert any((Type.CAPSULE_CMD, 72 + 512) in pdus for pdus in decoded.pdus.values())
    assert not has_tenant_data(capture)


def test_loss_shows_and_uncovers_no_data(lab):
    target = Target(lab, "xdp", "ram:16M", network=lab.network(hop="bridge"))
    controller = target.controller()
    queue, volume = target.io_queue(controller), controller.volume(1)
    capture = Capture(target)
    target.network.drop(3, spare_retries=True)

    def has_lost_both_ways():
        exchange_of_every_kind(queue, volume)
        counters = target.daemon.counters()
        return counters["tcp_retransmits"] > 5 and counters["tcp_out_of_order"] > 5

    wait_until(has_lost_both_ways, "losses")
    target.network.heal()
    target.wait_lifted(queue, volume.read(0, 512))
    queue.run(volume.write(0, tenant_data(KIB)))
    capture.stop()
    packets = tshark(capture.path, "tcp.options.sack_le", "nvme-tcp.plen")
    assert any(packet["tcp.options.sack_le"] for packet in packets)
    assert any(str(72 + KIB) in packet["nvme-tcp.plen"] for packet in packets)
    assert not has_tenant_data(capture)


def test_authentication_is_left_out(lab):
    target = Target(lab, "xdp", "ram:1M")
    host = keyed_host(target, Key.random(), Key.random()).connect().enable()
    queue, capture = target.io_queue(host), Capture(target)
    again = Transaction(host, queue).run()
    capture.stop()
    content = capture.path.read_bytes()
    assert Decoded(capture).count()[Type.CAPSULE_CMD] == 5
    assert again.challenge[:8] not in content and again.own_challenge[:8] not in content


def test_it_follows_matching_flows_that_come_and_move(lab):
    steered = Steered(lab)
    wanted, other = steered.controller(), steered.controller()
    volume, early = wanted.volume(1), steered.io_queue(wanted)
    steered.move(steered.flow(early), path="socket")
    capture = Capture(steered, f"host={wanted.host_nqn}")
    wait_until(lambda: "1 matching flow;" in capture.stderr, "the note on sockets")
    assert "of 0 lifted flows" in capture.stderr
    late, unwanted = steered.io_queue(wanted), steered.io_queue(other)
    exchange_of_every_kind(unwanted, volume)

    expected, flow = Counter(), steered.flow(late)
    for where in ({"core": steered.other_core(flow["core"])}, {"core": flow["core"]}):
        expected += exchange_of_every_kind(late, volume)
        steered.move(flow, **where)
    steered.move(flow, path="socket")
    exchange_of_every_kind(late, volume)
    steered.move(flow, path="xdp")
    expected += exchange_of_every_kind(late, volume)
    late.close()
    wait_until(lambda: not steered.flow(late), "the flow's end")
    capture.stop()
    decoded = Decoded(capture)
    assert decoded.count() == expected and not has_tenant_data(capture)
    assert {port for port, _ in decoded.pdus} == {late.local_port}


def test_frames_on_their_way_during_moves(lab):
    steered = Steered(lab)
    load = Load(steered, connections=1, depth=8, size=512)
    capture = Capture(steered, "--max-size=1M")
    while capture.running():
        (flow,) = load.flows()
        steered.move(flow, core=steered.other_core(flow["core"]))
    assert capture.summary()["bytes"] == capture.path.stat().st_size <= MIB
    load.finish()
    decoded = Decoded(capture)
    assert len(decoded.ranges) == 2 and decoded.count()[Type.CAPSULE_CMD] > 100


def test_a_slow_reader_loses_packets_and_holds_up_nothing(target):
    controller = target.controller()
    queue, volume = target.io_queue(controller), controller.volume(1)
    capture = Capture(target, "--data")
    capture.suspend()
    for _ in range(100):  # more than a worker's ring holds
        queue.run(volume.read(0, 128 * KIB))
    capture.resume()
    summary = capture.stop()
    assert summary["dropped"] > 0 and summary["packets"] == len(list(payloads(capture)))
    assert struct.pack("=HHQ", 7, 8, summary["dropped"]) in capture.path.read_bytes()[-52:]

    # What is lost after the limit is not missing from the file.
    capture = Capture(target, "--data", "--max-size=300K")
    capture.suspend()
    for _ in range(100):
        queue.run(volume.read(0, 128 * KIB))
    capture.resume()
    summary = capture.summary()
    assert (summary["ended"], summary["dropped"]) == ("it reached its size limit", 0)
    assert 200 * KIB < capture.path.stat().st_size == summary["bytes"] <= 300 * KIB


def test_a_capture_ends_with_its_client_or_the_daemon(target):
    load = Load(target, connections=1, depth=1)
    first, path = Capture(target, "--max-size=1T"), target.lab.directory() / "second"
    result = attempt(target, "-w", path)
    assert result.returncode == 1 and f"pid {first.pid} is capturing" in result.stderr
    assert not path.exists()
    first.kill()
    ending = f"the capture of pid {first.pid} has ended: its client has gone"
    wait_until(lambda: ending in target.daemon.stderr, "the capture's end")
    assert f"pid {first.pid}: nvmfx_start_capture" in target.daemon.stderr

    second = Capture(target, "--max-size=1T")
    wait_until(lambda: second.path.stat().st_size > KIB, "packets")
    load.finish()
    target.daemon.stop()
    second.wait(status=1)
    packets = int(re.search(r"broke off after (\d+) packets", second.stderr)[1])
    assert packets == len(list(payloads(second))) > 0


def test_the_file_is_private_and_nothing_is_overwritten(target, bin_dir):
    folder = target.lab.directory()
    old, link = folder / "old", folder / "link"
    old.write_text("precious")
    old.chmod(0o666)
    link.symlink_to(old)
    for words, complaint in [
        (["-w", old], "replace it with --force"),
        (["-w", link, "--force"], "not a regular file"),
        (["-w", folder / "none" / "file"], "No such file or directory"),
        (["-w", old, "--force", "nqn"], "a match is host=NQN"),
        (["-w", old, "--force", 999], "there is no flow 999"),
    ]:
        result = attempt(target, *words)
        assert result.returncode == 1 and complaint in result.stderr
    with old.open() as kept_open:
        result = attempt(target, "-w", old, "--force", "--duration=1", umask=0)
        assert kept_open.read() == "precious"
    assert result.returncode == 0 and "0 packets captured" in result.stderr
    assert stat.S_IMODE(old.stat().st_mode) == 0o600 and tshark(old, "frame.len") == []

    Load(target, connections=1)
    command = [bin_dir / "steerctl", "capture", "--rpc-socket", target.daemon.rpc_socket, "-w"]
    piped = subprocess.run(
        [*command, "-", "-c", "50"], capture_output=True, timeout=PATIENCE, check=True
    )
    old.write_bytes(piped.stdout)
    assert len(tshark(old, "frame.len")) == 50

    limited = ["prlimit", f"--fsize={100 * KIB}", *command, old, "--force"]
    result = subprocess.run(limited, capture_output=True, text=True, timeout=PATIENCE, check=False)
    assert result.returncode == 1 and "File too large" in result.stderr
    assert f"after {len(tshark(old, 'frame.len'))} packet" in result.stderr


def test_refusals(lab, target):
    target.controller()
    (admin,) = target.rpc("nvmfx_get_flows")
    for params, complaint in [({"id": admin["id"]}, "admin queue"), ({"max_size": 9}, "at least")]:
        with pytest.raises(RpcError, match=complaint):
            target.rpc("nvmfx_start_capture", **params)
    with pytest.raises(RpcError, match="has no feed"):
        target.rpc("nvmfx_read_feed")
    with pytest.raises(RpcError, match="without --iface"):
        Target(lab, "socket", "ram:1M").rpc("nvmfx_start_capture", match=NQN)
    for words in ([], ["-w", "-", "--json"], ["-w", "f", "--max-size=5"], ["1", "2", "-w", "f"]):
        assert attempt(target, *words).returncode == 2

    # A batch that starts a capture, reads it and leaves.
    methods = ["nvmfx_start_capture", "nvmfx_start_capture", "nvmfx_read_feed"]
    batch = [{"jsonrpc": "2.0", "id": 1, "method": method} for method in methods]
    started, refused, read = target.rpc.exchange(json.dumps(batch).encode())
    assert started["result"] == {"lifted": 0, "on_sockets": 0} and refused["error"]["code"] == -16
    assert read["result"]["pcapng"].startswith("Cg0NC") and read["result"]["ended"] is None
