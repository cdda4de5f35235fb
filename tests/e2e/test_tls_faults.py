# SPDX-License-Identifier: BSD-3-Clause
"""Each fault of TLS ends its own connection alone, with one log line that names the cause."""

import contextlib
import os
import resource

import pytest

from lab import NQN, PORT, wait_until
from lab.keyed import key_names
from lab.nvme.commands import Status
from lab.nvme.dhchap import Key, KeyedController
from lab.nvme.pdu import ic_req
from lab.nvme.tls import TlsError, TlsKey, TlsSocket
from lab.secured import HOST_NQN, give_key, secured_controller, secured_host
from lab.target import KIB, Target

DISCOVERY_NQN = "nqn.2014-08.org.nvmexpress.discovery"
SECURE_PORT = 4421
MOST_UNFINISHED = 256


class Bystander(Target):
    """A target with a secured host that must go on working."""

    def __init__(self, lab, path="socket"):
        super().__init__(lab, path, "ram:1M")
        self.key = give_key(self)
        self.healthy = secured_controller(self, self.key)
        self.queue, self.volume = self.io_queue(self.healthy), self.healthy.volume(1)

    def check_io(self):
        data = os.urandom(8 * KIB)
        self.queue.run(self.volume.write(0, data))
        assert self.queue.run(self.volume.read(0, len(data))) == data

    def expect_line(self, stream, cause):
        peer = f":{stream.getsockname()[1]}: "

        def lines():
            return [line for line in self.daemon.stderr.splitlines() if peer in line]

        (line,) = wait_until(lines, "a log line")
        assert cause in line
        self.check_io()

    def client(self, identity=None, psk=None, **options):
        own = self.key.psk(HOST_NQN, NQN)
        return TlsSocket(self.dial().socket, identity or own[0], psk or own[1], **options)


def test_refused_handshakes(lab):
    target = Bystander(lab)
    wrong, longer = TlsKey.generate(), TlsKey.generate(48)
    for (identity, psk), cause in (
        (wrong.psk(HOST_NQN, NQN), "its key is not the one that was given for it"),
        (wrong.psk(HOST_NQN, NQN, version=0), "its key is not the one that was given for it"),
        ((None, os.urandom(32)), "its key is not the one that was given for it"),
        (longer.psk(HOST_NQN, NQN), "has another length"),
        (target.key.psk(f"{HOST_NQN}2", NQN), f"{HOST_NQN}2 for {NQN} has failed: no key"),
        (target.key.psk(HOST_NQN, f"{NQN}2"), f"{HOST_NQN} for {NQN}2 has failed: no key"),
        ((b"Client_identity", None), "not one of NVMe"),
        ((b"NVMe1G01 a b c", None), "concatenation is not supported"),
    ):
        client = target.client(identity, psk)
        with pytest.raises(TlsError, match="alert"):
            client.handshake()
        target.expect_line(client, cause)
    assert target.daemon.counters()["tls_handshake_errors"] == 8
    assert str(target.key).split(":")[2] not in target.daemon.log


def test_what_is_no_handshake(lab):
    target = Bystander(lab)
    for record, cause in (
        (b"\x16\x03\x01\x00\x08" + b"\x01\x00\x00\x04junk", "OpenSSL reports"),
        (b"\x16\x03\x01\xff\xff", "too long"),
    ):
        stream = target.dial().socket
        stream.sendall(record)
        while stream.recv(KIB):
            pass
        target.expect_line(stream, cause)


def test_tls_where_no_host_has_a_key(lab):
    target = Target(lab, "socket", "ram:1M")
    with pytest.raises(TlsError, match="closed"):
        secured_host(target, TlsKey.generate()).connect()
    wait_until(lambda: "no host has a TLS key" in target.daemon.stderr, "a log line")


def test_plain_tcp_on_a_secure_listener(lab):
    target = Bystander(lab)
    nqn = f"{NQN}-secure"
    where = {"trtype": "TCP", "traddr": target.address, "trsvcid": str(SECURE_PORT)}
    target.rpc("nvmf_create_subsystem", nqn=nqn)
    target.rpc("nvmf_subsystem_add_listener", nqn=nqn, listen_address=where, secure_channel=True)
    plain = target.dial(port=SECURE_PORT)
    plain.send(ic_req())
    plain.expect_closed()
    target.expect_line(plain.socket, "this listener requires TLS")
    secured_controller(target, give_key(target, nqn=nqn), nqn=nqn, port=SECURE_PORT)


def flip(record, index):
    damaged = bytearray(record)
    damaged[index] ^= 0x80
    return damaged


def test_bad_records(lab, path):
    """None of the write that a bad record brings may be done."""
    target = Bystander(lab, path)
    cases = (
        (lambda record: flip(record, -1), "bad record mac", "not authentic"),
        (lambda record: flip(record, 200), "bad record mac", "not authentic"),
        (lambda record: flip(record, 3), "record overflow", "too long"),
        (lambda record: b"\x17\3\3\0\1x" + record, "bad record mac", "too short"),
        (lambda _record: ic_req(), "unexpected message", "no encrypted TLS record"),
    )
    for damage, alert, cause in cases:
        queue = target.io_queue(target.healthy)
        write = queue.prepare(target.volume.write(64 * KIB, os.urandom(4 * KIB)))
        queue.socket.raw.sendall(damage(queue.socket.seal(write.capsule)))
        with pytest.raises(TlsError, match=alert):
            queue.step()
        target.expect_line(queue.socket, cause)
    assert target.queue.run(target.volume.read(64 * KIB, 4 * KIB)) == bytes(4 * KIB)
    assert target.daemon.counters()["tls_record_errors"] == len(cases)


def test_a_replayed_record(lab, path):
    target = Bystander(lab, path)
    queue = target.io_queue(target.healthy)
    read = queue.prepare(target.volume.read(0, 512))
    record = queue.socket.seal(read.capsule)
    queue.socket.raw.sendall(record)
    queue.finish(read)
    queue.socket.raw.sendall(record)
    with pytest.raises(TlsError, match="bad record mac"):
        queue.step()
    target.expect_line(queue.socket, "not authentic")


def test_a_bad_pdu_is_answered_inside_tls(lab, path):
    target = Bystander(lab, path)
    queue = target.io_queue(target.healthy)
    queue.send(ic_req())
    queue.expect_termination()
    assert queue.socket.has_close_notify


def test_endless_key_updates(lab):
    target = Bystander(lab)
    queue = target.io_queue(target.healthy)
    records = b""
    for _ in range(300):
        queue.socket.update_key()
        records += queue.socket.seal(queue.prepare(target.volume.read(0, 512)).capsule)
    queue.socket.raw.sendall(records)
    with pytest.raises(TlsError, match="unexpected message"):
        while True:
            queue.step()
    target.expect_line(queue.socket, "updates its TLS key too often")


def test_a_key_is_good_only_for_its_host_and_subsystem(lab):
    target = Bystander(lab)
    other_host, other_nqn = f"{HOST_NQN}-other", f"{NQN}-other"
    target.rpc("nvmf_create_subsystem", nqn=other_nqn, allow_any_host=True)
    target.add_listener(other_nqn)
    other = secured_host(target, give_key(target, host_nqn=other_host), host_nqn=other_host)
    assert other.try_connect(host_nqn=HOST_NQN).status != Status.SUCCESS
    assert other.try_connect(nqn=other_nqn).status != Status.SUCCESS

    join = target.healthy.connect_command(2)
    assert other.open().execute(join).status != Status.SUCCESS
    assert target.host().open().execute(join).status != Status.SUCCESS
    assert target.healthy.open().execute(join).status == Status.SUCCESS


def test_connect_needs_the_key_that_the_host_has_by_then(lab):
    target = Target(lab, "socket", "ram:1M")
    host = secured_host(target, give_key(target))
    kept, revoked = host.open(), host.open()
    target.daemon.upgrade()
    assert kept.execute(host.connect_command()).status == Status.SUCCESS

    target.rpc("nvmf_subsystem_remove_host", nqn=NQN, host=HOST_NQN)
    host = secured_host(target, give_key(target))
    removed = host.open()
    assert revoked.execute(host.connect_command()).status == Status.CONNECT_INVALID_HOST
    assert host.try_connect().status == Status.SUCCESS
    target.rpc("keyring_file_remove_key", name="tls-1")
    assert removed.execute(host.connect_command()).status == Status.CONNECT_INVALID_HOST
    wait_until(lambda: "replaced or removed after" in target.daemon.stderr, "a log line")


def test_discovery_and_dhchap_inside_tls(lab, path):
    target = Target(lab, path, "ram:1M")
    keys = Key.random(32, 1), Key.random(64)
    key = give_key(target, **key_names(target, *keys))
    give_key(target, key, nqn=DISCOVERY_NQN)
    _, entries = secured_controller(target, key, nqn=DISCOVERY_NQN).discover()
    assert NQN.encode() in [entry.subnqn.rstrip(b"\0") for entry in entries]

    controller = KeyedController(secured_host(target, key).dial, NQN, HOST_NQN, *keys)
    queue = target.io_queue(controller.connect().enable())
    assert queue.run(controller.volume(1).read(0, 4 * KIB)) == bytes(4 * KIB)


def test_a_flood_of_handshakes_costs_only_its_sender(lab):
    """One recorded ClientHello makes the target answer again and again, and wait in vain."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    lab.callback(resource.setrlimit, resource.RLIMIT_NOFILE, (soft, hard))
    target = Bystander(lab)
    flooder = target.network.host_address().rpartition(".")[0] + ".99"
    target.network.host.ip(f"address add {flooder}/32 dev {target.network.host_interface}")
    slow = target.client()
    slow.raw.sendall(slow.client_hello())
    hello, surplus = target.client().client_hello(), 100

    for count in range(MOST_UNFINISHED + surplus):
        stream = target.connections.enter_context(target.network.host.socket())
        stream.bind((flooder, 0))
        stream.connect((target.address, PORT))
        stream.sendall(hello)
        if count % 100 == 0:
            target.check_io()
            secured_controller(target, target.key)
    counters = target.daemon.counters
    wait_until(lambda: counters()["tls_handshake_errors"] > surplus, "the surplus to be closed")
    slow.handshake()
    secured_controller(target, target.key)
    assert 1 <= target.daemon.stderr.count("handshakes are unfinished") < surplus / 2


def test_hosts_that_leave_at_any_step_of_a_handshake(lab):
    target = Bystander(lab)
    hello = target.client().client_hello()
    for length in (1, 5, 100, *[len(hello)] * 20):
        with contextlib.closing(target.dial()) as queue:
            queue.send(hello[:length])
    target.dial().send(hello)  # and one is unfinished when the daemon stops
    secured_controller(target, target.key)
