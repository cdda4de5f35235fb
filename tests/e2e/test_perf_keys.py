# SPDX-License-Identifier: BSD-3-Clause
"""TLS and DH-HMAC-CHAP in the initiator. tests/guest/test_initiator.py has Linux's target."""

import contextlib
import itertools
import json
import select
import struct
import threading

import pytest
import scripted_target
from scripted_target import ADDRESS, CONNECT, Script, ScriptedTarget

from lab import NQN, PORT, wait_until
from lab.host_keys import perf_flags, require_keys, save_key
from lab.library import EXTENT, ROUND_TRIP, client_of, holds_pattern
from lab.nvme.dhchap import AUTHENTICATION_REQUIRED, CHALLENGE, FAILURE2, SUCCESS1, Key, Why
from lab.nvme.tls import TlsKey
from lab.perf import transport_id
from lab.target import Target

HOSTS = (f"nqn.2014-08.org.example:host{number}" for number in itertools.count())
AUTH_SEND, AUTH_RECEIVE = 5, 6


@pytest.fixture(scope="module")
def target(module_lab):
    return Target(module_lab, "socket", "ram:16M")


def perf(lab, namespace, where, files, *load):
    common = ["-w", "randrw", "-t", 0.1, "--working-set", "8M", "--verify", "--force", "--json"]
    return lab.run(namespace, "nvmfxperf", "-r", where, *perf_flags(files), *common, *load)


def load(target, host, files, *flags):
    where = f"{transport_id(target.address)} hostnqn:{host}"
    return perf(target.lab, target.network.host, where, files, *flags)


def assert_verified(result):
    assert result.returncode == 0, result.stderr
    assert json.loads(result.stdout)["verified_blocks"] > 0


def assert_refused(result, complaint):
    assert result.returncode == 1 and complaint in result.stderr, result.stderr


@pytest.mark.parametrize("size", [32, 48])
@pytest.mark.parametrize("flags", ["-o 512 -q 128 -H -I", "-o 1M -q 8", "-o 12K -q 16 -P 2"])
def test_tls_carries_a_load(target, size, flags):
    files = require_keys(target, host := next(HOSTS), psk=TlsKey.generate(size))
    assert_verified(load(target, host, files, "-S", "ssl", *flags.split()))


@pytest.mark.parametrize(
    ("digest", "group"), [("sha256", "null"), ("sha384", "ffdhe2048"), ("sha512", "ffdhe8192")]
)
def test_both_sides_authenticate_inside_tls(lab, digest, group):
    target = Target(lab, "socket", "ram:16M")
    target.rpc("nvmf_set_config", dhchap_digests=[digest], dhchap_dhgroups=[group])
    keys = {"dhchap_key": Key.random(48, 2), "dhchap_ctrlr_key": Key.random(64, 3)}
    files = require_keys(target, host := next(HOSTS), psk=TlsKey.generate(), **keys)
    assert_verified(load(target, host, files))


@pytest.mark.parametrize(
    ("wanted", "wrong", "complaint"),
    [
        (["dhchap_key"], "dhchap_key", "the target rejects this host's key"),
        (["dhchap_key", "dhchap_ctrlr_key"], "dhchap_ctrlr_key", "is not the one given here"),
        (["dhchap_key"], "dhchap_ctrlr_key", "or has no controller key"),
        (["psk"], "psk", "has this key for this hostnqn and subnqn"),
        ([], "psk", "check that the target takes TLS there"),
    ],
)
def test_a_wrong_key_is_named(lab, target, wanted, wrong, complaint):
    def make(parameter):
        return TlsKey.generate() if parameter == "psk" else Key.random()

    files = require_keys(target, host := next(HOSTS), **{each: make(each) for each in wanted})
    assert_verified(load(target, host, files))
    path = save_key(make(wrong), lab.directory())
    result = load(target, host, files | {wrong: path})
    assert_refused(result, complaint)
    assert path.read_text().split(":")[2] not in result.stderr


def test_a_wrong_key_is_named_with_nqns_too_long_for_spdks_identity(lab, target):
    files = require_keys(target, host := next(HOSTS).ljust(223, "x"), psk=TlsKey.generate())
    assert_verified(load(target, host, files))
    wrong = {"psk": save_key(TlsKey.generate(), lab.directory())}
    assert_refused(load(target, host, wrong), "has this key for this hostnqn and subnqn")


def test_keys_that_cannot_serve(lab, target):
    files = require_keys(target, host := next(HOSTS), dhchap_key=Key.random())
    psk = {"psk": save_key(TlsKey.generate(), lab.directory())}
    assert_refused(load(target, host, {}), "give this host's DH-HMAC-CHAP key")
    nameless = perf(lab, target.network.host, transport_id(target.address), files)
    assert_refused(nameless, "name that with hostnqn")
    rdma = f"trtype:RDMA traddr:{target.address} subnqn:{NQN} hostnqn:{host}"
    assert_refused(perf(lab, target.network.host, rdma, psk), "TLS is only for TCP")
    for swapped in ({"psk": files["dhchap_key"]}, {"dhchap_key": psk["psk"]}):
        result = load(target, host, swapped)
        assert result.returncode == 2 and "nvme gen-" in result.stderr, result.stderr


def test_a_target_that_asks_for_nothing_must_still_prove_its_key(lab, target):
    require_keys(target, host := next(HOSTS))
    files = {"dhchap_key": Key.random().save(lab.directory())}
    assert_verified(load(target, host, files))
    files["dhchap_ctrlr_key"] = Key.random().save(lab.directory())
    assert_refused(load(target, host, files), "DH-HMAC-CHAP")


def step(kind, size=32, value=1, group=0, public=0):
    """Gives a Challenge or a Success1 for a transaction."""
    return lambda tid: kind + struct.pack("<HHBxBBHI", 0, tid, size, value, group, public, 1)


@pytest.mark.parametrize(
    ("messages", "why"),
    [
        ([step(CHALLENGE, value=0)], Why.HASH_UNUSABLE),
        ([step(CHALLENGE, value=200)], Why.HASH_UNUSABLE),
        ([step(CHALLENGE, group=6)], Why.GROUP_UNUSABLE),
        ([step(CHALLENGE, size=255)], Why.INCORRECT_PAYLOAD),
        ([step(CHALLENGE, group=1, public=65535)], Why.INCORRECT_PAYLOAD),
        ([step(CHALLENGE, group=1, public=256)], Why.INCORRECT_PAYLOAD),
        ([lambda tid: step(CHALLENGE)(tid ^ 1)], Why.INCORRECT_PAYLOAD),
        ([step(SUCCESS1)], Why.INCORRECT_MESSAGE),
        ([step(CHALLENGE), step(SUCCESS1, value=0)], Why.FAILED),
        ([step(CHALLENGE), step(SUCCESS1, size=0)], Why.FAILED),
        ([step(CHALLENGE), step(SUCCESS1)], Why.FAILED),
    ],
)
def test_a_target_without_the_key_gets_no_further(lab, monkeypatch, messages, why):
    due, sent = list(messages), []

    def execute(queue, command):
        if command.nsid == CONNECT:
            queue.complete(command, result=AUTHENTICATION_REQUIRED)
        elif command.nsid == AUTH_SEND:
            sent.append(bytes(command.data))
            queue.complete(command)
        else:
            assert command.nsid == AUTH_RECEIVE
            message = due.pop(0)(struct.unpack_from("<H", sent[0], 4)[0])
            queue.complete(command, message.ljust(command.length, b"\0"))

    monkeypatch.setattr(scripted_target.Queue, "execute_fabrics", execute)
    namespace = lab.namespace()
    impostor = lab.enter_context(contextlib.closing(ScriptedTarget(namespace, Script())))
    files = {
        each: Key.random().save(lab.directory()) for each in ("dhchap_key", "dhchap_ctrlr_key")
    }
    where = f"{transport_id(ADDRESS, impostor.port)} hostnqn:{next(HOSTS)}"
    assert_refused(perf(lab, namespace, where, files), "DH-HMAC-CHAP: the target")
    assert not due and (sent[-1][:2], sent[-1][7]) == (FAILURE2, why)


@contextlib.contextmanager
def damaging_proxy(target, offset):
    """Gives a port on the host's loopback. Each connection's answers have a bit flipped there."""
    listener, peers, left = target.network.host.socket(), {}, {}
    listener.bind((ADDRESS, 0))
    listener.listen()
    is_done = threading.Event()

    def forward(source):
        data = bytearray(source.recv(65536))
        if not data:
            raise ConnectionResetError
        if source in left:
            if 0 <= left[source] < len(data):
                data[left[source]] ^= 1
            left[source] -= len(data)
        peers[source].sendall(data)

    def serve():
        while not is_done.is_set():
            for ready in select.select([listener, *peers], [], [], 0.05)[0]:
                if ready is listener:
                    near, far = listener.accept()[0], target.network.host.socket()
                    far.connect((target.address, PORT))
                    peers.update({near: far, far: near})
                    left[far] = offset
                elif ready in peers:
                    try:
                        forward(ready)
                    except ConnectionError:
                        other = peers.pop(ready)
                        del peers[other]
                        ready.close()
                        other.close()

    thread = threading.Thread(target=serve)
    thread.start()
    try:
        yield listener.getsockname()[1]
    finally:
        is_done.set()
        thread.join()
        for each in (listener, *peers):
            each.close()


def test_a_damaged_record_ends_the_connection(lab, target):
    files = require_keys(target, host := next(HOSTS), psk=TlsKey.generate())
    with damaging_proxy(target, 100_000) as port:
        where = f"{transport_id(ADDRESS, port)} hostnqn:{host}"
        result = perf(lab, target.network.host, where, files, "-q", 4, "-o", "16K", "-t", 60)
    assert_refused(result, "connection lost: TLS: ")


def test_the_library_discovers_and_writes_with_keys(lab):
    file, key, host = lab.file(EXTENT), save_key(TlsKey.generate(), lab.directory()), next(HOSTS)
    target = Target(lab, "socket", file, flags=["--allow-host", host, "--tls-key", key])
    where = f"trtype:TCP traddr:{target.address} hostnqn:{host} ns:1"
    target.network.host.run(client_of(lab.bin_dir), where, 0, key, input=ROUND_TRIP)
    assert holds_pattern(file.read_bytes(), 1)


def test_a_secured_load_reconnects(lab):
    file, key, host = lab.file(EXTENT), save_key(TlsKey.generate(), lab.directory()), next(HOSTS)
    flags = ["--allow-host", host, "--tls-key", key]
    target = Target(lab, "socket", file, flags=flags)
    flags_of_load = ["--psk-path", key, "--reconnect", 10000, "--reconnect-delay", 0.02]
    running = lab.start_perf(
        target.network.host,
        target.address,
        *flags_of_load,
        nqn=f"{NQN} hostnqn:{host}",
        seconds=600,
    )

    def await_io():
        wait_until(lambda: any(flow["commands"] > 100 for flow in target.daemon.io_flows()), "I/O")

    await_io()
    target.daemon.kill()
    target = Target(lab, "socket", file, network=target.network, flags=flags)
    await_io()
    running.interrupt()
    assert running.result()["verified_blocks"] > 0
