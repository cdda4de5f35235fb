# SPDX-License-Identifier: BSD-3-Clause
"""DH-HMAC-CHAP on the wire, against a host that shares no code with the target."""

import copy
import os
import struct

import pytest

from lab import NQN, wait_until
from lab.keyed import keyed_host, set_keys
from lab.nvme import commands, dhchap
from lab.nvme.commands import Cns, Property, Status
from lab.nvme.dhchap import GROUPS, HASHES, Key, RefusedError, Transaction, Why
from lab.nvme.pdu import altered
from lab.nvme.reservations import Node
from lab.usage import threads

one_path = pytest.mark.parametrize("path", ["socket"], indirect=True, scope="module")


@pytest.fixture
def host(target):
    """The subsystem allows any host, which must never excuse this one."""
    return keyed_host(target, Key.random(), Key.random())


def qpairs(target, host):
    found = target.rpc("nvmf_subsystem_get_qpairs", nqn=NQN)
    return {each["qid"]: each for each in found if each["hostnqn"] == host.host_nqn}


def intruder_beside(host):
    """Knows all that is on the wire, but not the key."""
    intruder = copy.copy(host)
    intruder.key = Key.random()
    return intruder


def refusal(step, *arguments, **options):
    with pytest.raises(RefusedError) as refused:
        step(*arguments, **options)
    return refused.value.why


@pytest.mark.parametrize("mutual", [False, True])
@pytest.mark.parametrize(
    "options",
    [{}, {"in_capsule": False, "hdgst": True, "ddgst": True}, {"flow_control": False}],
    ids=["plain", "r2t", "no-flow-control"],
)
def test_io_after_authentication(target, round_trip, mutual, options):
    host = keyed_host(target, Key.random(), Key.random() if mutual else None)
    host.groups = ["null", "ffdhe2048"]
    round_trip(target.io_queue(host.connect().enable(), **options))
    done = {"state": "completed", "digest": "sha512", "dhgroup": "ffdhe2048"}
    shown = {qid: (each["state"], each["auth"]) for qid, each in qpairs(target, host).items()}
    assert shown == {0: ("enabled", done), 1: ("enabled", done)}


@one_path
def test_every_hash_group_and_form_of_key(target):
    for size, transform in [(32, 0), (48, 0), (64, 0), (32, 1), (48, 2), (64, 3), (32, 3), (64, 1)]:
        host = keyed_host(target, Key.random(size, transform), Key.random(size, transform))
        for name in HASHES:
            host.hashes = [name]
            assert Transaction(host, host.unauthenticated(cntlid=0xFFFF)).run().hash == name
    for number, name in enumerate(GROUPS):
        host.hashes, host.groups = [list(HASHES)[number % 3]], list(GROUPS)[: number + 1]
        assert Transaction(host, host.admin).run().group == name
    host.enable()


@one_path
def test_a_shared_secret_that_starts_with_zero(target, host):
    host.groups = ["ffdhe2048"]
    transaction = Transaction(host, host.unauthenticated()).start()
    modulus, peer = dhchap.prime("ffdhe2048"), int.from_bytes(transaction.peer_value, "big")
    exponent, shared = 1, peer
    while exponent == 1 or shared >> 2040:
        exponent, shared = exponent + 1, shared * peer % modulus
    transaction.finish(exponent=exponent)
    host.enable()


@one_path
@pytest.mark.parametrize("offset", [0, 1, -1, None], ids=["0", "1", "p-1", "p+1"])
def test_public_values_that_give_the_secret_away(target, host, offset):
    host.groups, modulus = ["ffdhe2048"], dhchap.prime("ffdhe2048")
    public = modulus + 1 if offset is None else offset % modulus
    transaction = Transaction(host, host.unauthenticated()).start()
    assert refusal(transaction.finish, public=public, shared=min(public, 1)) == Why.FAILED
    assert "Diffie-Hellman value is not valid" in target.daemon.stderr


def test_nothing_else_works_before(target, host, ram, round_trip):
    def assert_closed_to(queue, *others):
        again = host.connect_command(queue.qid)
        for command in (commands.property_get(Property.CSTS), again, *others):
            assert queue.execute(command).status == Status.AUTHENTICATION_REQUIRED

    def authenticate_probing(queue, *others):
        transaction = Transaction(host, queue)
        for step in (
            transaction.start,
            lambda: transaction.send(transaction.reply()),
            transaction.take_success,
            lambda: transaction.send(transaction.header(dhchap.SUCCESS2) + bytes(10)),
        ):
            assert_closed_to(queue, *others)
            assert target.daemon.counters()["lifts"] == lifts and not target.daemon.io_flows()
            step()

    lifts = target.daemon.counters()["lifts"]
    admin = host.unauthenticated()
    assert qpairs(target, host)[0]["state"] == "authenticating"
    enable = commands.property_set(Property.CC, 0x460001)
    authenticate_probing(admin, enable, commands.identify(Cns.CONTROLLER), commands.keep_alive())
    assert host.csts() == 0

    queue = host.enable().unauthenticated(1)
    authenticate_probing(queue, ram.read(1 << 20, 512), ram.write(1 << 20, b"x" * 512))
    assert target.flow(queue)["path"] == target.path
    assert queue.run(ram.read(1 << 20, 512)) == bytes(512)
    round_trip(queue)


def test_commands_sent_without_waiting_for_answers(target, ram):
    host = keyed_host(target, Key.random()).connect().enable()
    queue = host.unauthenticated(1)
    transaction = Transaction(host, queue).start()
    batch = [dhchap.send(transaction.reply()), dhchap.receive(), ram.read(0, 512)]
    requests = [queue.prepare(command) for command in batch]
    queue.send(b"".join(request.capsule for request in requests))
    assert [queue.wait(request).status for request in requests] == [Status.SUCCESS] * 3


@one_path
def test_wrong_keys(target, host):
    intruder = intruder_beside(host)
    assert refusal(intruder.connect) == Why.FAILED
    intruder.admin.expect_closed()
    assert f"host {host.host_nqn} fails to authenticate: its key is wrong" in target.daemon.stderr

    rejecting_host = copy.copy(host)
    rejecting_host.controller_key = Key.random()
    transaction = Transaction(rejecting_host, rejecting_host.unauthenticated()).start()
    transaction.send(transaction.reply())
    assert not transaction.take_success()
    transaction.send(transaction.header(dhchap.FAILURE2) + b"\1\1")
    rejecting_host.admin.expect_closed()
    assert "it rejects the controller's key" in target.daemon.stderr

    set_keys(target, host, host.key)
    assert refusal(host.connect) == Why.FAILED
    assert "set dhchap_ctrlr_key" in target.daemon.stderr


@one_path
def test_bad_messages(target, host):
    def offering(**lists):
        def build(transaction):
            transaction.host = copy.copy(host)
            vars(transaction.host).update(lists)
            return transaction.negotiation()

        return build

    def reflection(transaction):
        transaction.start()
        transaction.own_challenge = transaction.challenge
        return transaction.reply()

    cases = [
        (lambda it: it.negotiation(secure_channel=1), Why.CONCATENATION_MISMATCH),
        (lambda it: it.negotiation(protocol=2), Why.PROTOCOL_UNUSABLE),
        (offering(hashes=[]), Why.HASH_UNUSABLE),
        (offering(groups=[]), Why.GROUP_UNUSABLE),
        (lambda it: it.negotiation()[:-4], Why.INCORRECT_PAYLOAD),
        (lambda it: it.start().reply()[:-4], Why.INCORRECT_PAYLOAD),
        (lambda it: altered(it.start().reply(), 4, "H", it.id ^ 1), Why.INCORRECT_PAYLOAD),
        (lambda it: altered(it.start().reply(), 6, "B", 32), Why.INCORRECT_PAYLOAD),
        (lambda it: altered(it.start().reply(), 12, "I", 0), Why.INCORRECT_PAYLOAD),
        (lambda it: it.start().header(dhchap.SUCCESS2) + bytes(10), Why.INCORRECT_MESSAGE),
        (lambda it: it.start().header(dhchap.SUCCESS1) + bytes(10), Why.INCORRECT_MESSAGE),
        (reflection, Why.FAILED),
    ]
    queues = [host.unauthenticated(cntlid=0xFFFF) for _ in cases]
    for queue, (build, why) in zip(queues, cases, strict=True):
        transaction = Transaction(host, queue)
        transaction.send(build(transaction))
        transaction.send(transaction.negotiation())  # there is no second chance
        assert refusal(transaction.take_challenge) == why
    for queue in queues:
        queue.expect_closed()


@one_path
def test_bad_commands_leave_the_transaction_as_it_was(target, host):
    assert host.open().execute(dhchap.receive()).status == Status.COMMAND_SEQUENCE_ERROR
    queue = host.unauthenticated()
    assert queue.execute(dhchap.receive()).status == Status.COMMAND_SEQUENCE_ERROR
    transaction = Transaction(host, queue)
    transaction.send(transaction.negotiation())
    for dwords, length, status in [
        ((0xEA010100, 4096), 4096, Status.INVALID_FIELD),
        ((0xE9010200, 4096), 4096, Status.INVALID_FIELD),
        ((dhchap.SECURITY_PROTOCOL, 64), 64, Status.INVALID_FIELD),
        ((dhchap.SECURITY_PROTOCOL, 1 << 16), 1 << 16, Status.INVALID_FIELD),
        ((dhchap.SECURITY_PROTOCOL, 4096), 512, Status.DATA_SGL_LENGTH_INVALID),
    ]:
        command = dhchap.receive(length)
        command.dwords = dwords
        assert queue.execute(command).status == status
    transaction.take_challenge()
    transaction.finish()


@one_path
def test_a_recorded_reply_is_useless(target, host):
    first = Transaction(host, host.unauthenticated()).start()
    second = Transaction(host, host.unauthenticated(cntlid=0xFFFF))
    second.id = first.id
    second.start().send(first.reply())
    assert refusal(second.take_success) == Why.FAILED


def test_an_intruder_cannot_disturb_a_controller(target, host, round_trip):
    first = target.io_queue(host.connect().enable())
    intruder = intruder_beside(host)
    squatter, guesser, quitter = (intruder.unauthenticated(qid) for qid in (2, 3, 4))
    assert refusal(Transaction(intruder, guesser).run) == Why.FAILED
    quitter.abort()
    assert intruder.try_connect(1).status == Status.COMMAND_SEQUENCE_ERROR
    assert qpairs(target, host).keys() == {0, 1}

    others = [target.io_queue(host, qid) for qid in (2, 3, 4)]
    guesser.expect_closed()
    squatter.close()
    for queue in (first, *others):
        round_trip(queue)
    errors = host.log(commands.Log.ERROR, 64)
    assert struct.unpack_from("<Q", errors) == (0,)


@one_path
def test_an_intruder_is_not_reported_as_a_registrant(target, host):
    intruder_beside(host).unauthenticated()
    node = Node(host.connect().enable(), host.io_queue(), key=1)
    other = target.controller()
    asker = target.io_queue(other)
    node.queue.run(node.register())
    report = asker.run(commands.Command(0x0E, node.nsid, (31, 1), length=128))
    node.queue.run(node.clear())
    assert struct.unpack_from("<H", report, 64) == (host.cntlid,)


@one_path
def test_what_changes_during_authentication_counts(target):
    host = keyed_host(target, Key.random()).connect().enable()
    late, revoked = (Transaction(host, host.unauthenticated(qid)).start() for qid in (1, 2))
    for transaction in (late, revoked):
        transaction.send(transaction.reply())
    host.io_queue(1)
    assert late.queue.execute(dhchap.receive()).status == Status.COMMAND_SEQUENCE_ERROR
    target.rpc("nvmf_subsystem_remove_host", nqn=NQN, host=host.host_nqn)
    assert refusal(revoked.take_success) == Why.FAILED
    for transaction in (late, revoked):
        transaction.queue.expect_closed()


def test_reauthentication_with_io_in_flight(target, host, ram):
    host.groups = ["ffdhe2048"]
    queue = target.io_queue(host.connect().enable())
    host.key, host.controller_key = Key.random(48, 2), Key.random(64, 3)
    set_keys(target, host, host.key, host.controller_key)
    Transaction(host, host.admin).run()

    data, transaction = os.urandom(32768), Transaction(host, queue)
    for step in (transaction.start, transaction.finish):
        writes = [queue.submit(ram.write(len(data) * i, data)) for i in range(8)]
        step()
        assert [queue.wait(write).status for write in writes] == [Status.SUCCESS] * 8
        assert queue.run(ram.read(0, len(data))) == data
    assert target.flow(queue)["path"] == target.path
    assert qpairs(target, host)[1]["auth"]["state"] == "completed"


def test_failed_reauthentication_ends_what_failed(target, host, round_trip):
    host.connect().enable()
    failing, other = target.io_queue(host), target.io_queue(host)
    set_keys(target, host, Key.random(), host.controller_key)
    assert refusal(Transaction(host, failing).run) == Why.FAILED
    failing.expect_closed()
    round_trip(other)
    assert refusal(Transaction(host, host.admin).run) == Why.FAILED
    host.admin.expect_closed()
    other.expect_closed()


def test_its_first_key_disconnects_a_host(target, controller, queue, round_trip):
    bystander = target.io_queue(target.controller())
    assert "auth" not in qpairs(target, controller)[1]
    target.rpc("nvmf_subsystem_add_host", nqn=NQN, host=controller.host_nqn)
    round_trip(queue)
    host = dhchap.KeyedController(target.dial, NQN, controller.host_nqn, Key.random())
    set_keys(target, host, host.key)
    queue.expect_closed()
    controller.admin.expect_closed()
    round_trip(bystander)
    round_trip(target.io_queue(host.connect().enable()))


def test_the_big_numbers_have_a_thread_of_their_own(target, host, round_trip):
    def time_by_thread():
        found = threads(target.daemon.pid, "comm", "schedstat")
        return {name.strip(): int(times.split()[0]) for name, times in found}

    host.connect().enable()
    queues = [target.io_queue(host) for _ in range(16)]
    host.groups = ["ffdhe8192"]
    negotiation = dhchap.send(Transaction(host, None).negotiation())
    before = time_by_thread()
    for queue, request in [(queue, queue.submit(negotiation)) for queue in queues]:
        queue.finish(request)
    used = {name: spent - before.get(name, 0) for name, spent in time_by_thread().items()}
    assert used["nvmfx-auth"] > 2 * used["nvmfxd"], used

    # These end while they wait for that thread.
    for queue in queues[1:]:
        queue.submit(negotiation)
    for queue in queues[1:]:
        queue.close()
    wait_until(lambda: len(target.daemon.io_flows()) == 1, "the closed queues to go")
    round_trip(queues[0])


@one_path
def test_a_host_that_falls_silent(target, host):
    host.unauthenticated(kato=100).expect_closed()
