# SPDX-License-Identifier: BSD-3-Clause
"""A controller's life: Connect, Keep Alive, lost connections, reset and shutdown."""

import os
import select
import time

import pytest

from lab import wait_until
from lab.nvme import commands
from lab.nvme.commands import Cns, Feature, Status
from lab.nvme.controller import CC_ENABLED, CSTS_READY
from lab.target import KIB, Target

# Dword 0 of a Connect Invalid Parameters response: where the bad field is.
IN_DATA = 1 << 16
QID, SQSIZE = 42, 44
HOSTID, CNTLID, SUBNQN, HOSTNQN = IN_DATA, IN_DATA | 16, IN_DATA | 256, IN_DATA | 512


def assert_invalid(request, field):
    assert (request.status, request.result) == (Status.CONNECT_INVALID_PARAMETERS, field)


@pytest.mark.parametrize(
    ("changes", "field"),
    [
        ({"nqn": "nqn.2014-08.org.example:absent"}, SUBNQN),
        ({"nqn": "n" * 256}, SUBNQN),
        ({"host_nqn": "n" * 256}, HOSTNQN),
        ({"cntlid": 5}, CNTLID),
        ({"size": 1}, SQSIZE),
        ({"size": 0x10000}, SQSIZE),
    ],
)
def test_bad_admin_connect(target, changes, field):
    assert_invalid(target.host().try_connect(**changes), field)


def test_a_host_without_an_nqn_is_served(target, round_trip):
    """That is how spdk_nvme_perf connects by default."""
    round_trip(target.io_queue(target.controller(host_nqn=""), 1))
    flows = target.rpc("nvmfx_get_status")["flows"]
    assert sorted(flow["qid"] for flow in flows if flow["host_nqn"] == "") == [0, 1]


@pytest.mark.parametrize(
    ("changes", "field"),
    [
        ({"cntlid": 0xFFEE}, CNTLID),
        ({"cntlid": 0xFFFF}, CNTLID),
        ({"qid": 128}, QID),
        ({"qid": 0xFFFF}, QID),
        ({"size": 1}, SQSIZE),
        ({"size": 0x10000}, SQSIZE),
    ],
)
def test_bad_io_connect(target, controller, round_trip, changes, field):
    assert_invalid(controller.try_connect(**{"qid": 1} | changes), field)
    round_trip(target.io_queue(controller, 1))


@pytest.mark.parametrize(
    "changes", [{"host_nqn": "nqn.2014-08.org.example:other"}, {"host_id": b"\1" * 16}]
)
def test_another_host_cannot_join_a_controller(controller, changes):
    status = controller.try_connect(1, **changes).status
    assert status in (Status.CONNECT_INVALID_PARAMETERS, Status.CONNECT_INVALID_HOST)


def test_unknown_connect_format(target):
    assert target.host().try_connect(recfmt=1).status == Status.CONNECT_INCOMPATIBLE_FORMAT


def test_queue_id_in_use(controller, queue, round_trip):
    assert controller.try_connect(queue.qid).status == Status.COMMAND_SEQUENCE_ERROR
    round_trip(queue)


def test_commands_before_connect(target, ram):
    queue = target.host().open()
    for command in (ram.read(0, 4 * KIB), ram.write(0, bytes(4 * KIB)), commands.keep_alive()):
        assert queue.execute(command).status == Status.COMMAND_SEQUENCE_ERROR


def test_commands_before_enable(target):
    controller = target.host().connect()
    assert controller.csts() == 0
    identify = commands.identify(Cns.CONTROLLER)
    assert controller.admin.execute(identify).status == Status.COMMAND_SEQUENCE_ERROR
    refusals = (Status.COMMAND_SEQUENCE_ERROR, Status.CONNECT_INVALID_PARAMETERS)
    assert controller.try_connect(1).status in refusals
    assert controller.enable().admin.execute(identify).status == Status.SUCCESS


def test_hosts_get_their_own_controllers_and_share_data(target, ram):
    controllers = [target.controller() for _ in range(8)]
    assert len({controller.cntlid for controller in controllers}) == len(controllers)
    queues = [target.io_queue(controller) for controller in controllers]
    data = os.urandom(4 * KIB)
    queues[0].run(ram.write(0, data))
    assert all(queue.run(ram.read(0, len(data))) == data for queue in queues)


def test_all_127_io_queues(target, controller, round_trip):
    queues = [controller.io_queue() for _ in range(127)]
    for queue in queues:
        round_trip(queue, 16 * KIB)
    assert [flow["path"] for flow in target.daemon.io_flows()] == [target.path] * 127


@pytest.mark.parametrize("ending", ["close", "abort"])
def test_lost_io_connection_frees_its_queue_id(target, controller, ram, round_trip, ending):
    other = target.io_queue(controller, 2)
    for _ in range(10):
        queue = target.io_queue(controller, 1)
        round_trip(queue)
        queue.await_r2t(queue.submit(ram.write(0, bytes(64 * KIB))))
        for _ in range(8):
            queue.submit(ram.read(0, 128 * KIB))
        getattr(queue, ending)()
        wait_until(lambda queue=queue: not target.flow(queue), "the daemon to see the loss")
    assert controller.csts() == CSTS_READY
    round_trip(other)


def test_lost_admin_connection_ends_the_controller(target, controller, queue):
    controller.admin.close()
    queue.expect_closed()
    assert_invalid(controller.try_connect(2), CNTLID)


def test_keep_alive_expiry(target, queue, round_trip):
    controller = target.host().connect().enable()
    victim = target.io_queue(controller)
    # Started only now, so that a slow machine cannot let it expire during the set-up.
    started = time.monotonic()
    controller.admin.run(commands.set_features(Feature.KEEP_ALIVE_TIMER, 300))
    victim.expect_closed()
    controller.admin.expect_closed()
    assert time.monotonic() - started >= 0.3
    round_trip(queue)


def test_keep_alive_timeout_from_connect(target):
    target.host().connect(kato=200).admin.expect_closed()


def test_keep_alive_keeps_a_controller(lab, clock):
    with clock.installed():
        target = Target(lab, "socket", "ram:1M")
    with clock.stopped():
        kept = target.host().connect(kato=10_000).enable()
        witness = target.host().connect(kato=30_000).admin

        def witness_expired():
            clock.advance(1)
            kept.admin.run(commands.keep_alive())
            return select.select([witness.socket], [], [], 0)[0]

        wait_until(witness_expired, "a silent controller with a longer timeout to expire")
        witness.expect_closed()
        assert kept.csts() == CSTS_READY


def test_reset(target, controller, queue, ram):
    data = os.urandom(4 * KIB)
    queue.run(ram.write(0, data))
    queue.await_r2t(queue.submit(ram.write(0, bytes(64 * KIB))))
    default = controller.admin.result(commands.get_features(Feature.WRITE_ATOMICITY))
    controller.admin.run(commands.set_features(Feature.WRITE_ATOMICITY, default ^ 1))

    controller.set_cc(CC_ENABLED & ~1)
    wait_until(lambda: controller.csts() == 0, "CSTS.RDY to clear")
    queue.expect_closed()

    controller.enable()
    assert controller.admin.result(commands.get_features(Feature.WRITE_ATOMICITY)) == default
    assert target.io_queue(controller, queue.qid).run(ram.read(0, len(data))) == data


@pytest.mark.parametrize("notification", [1, 2], ids=["normal", "abrupt"])
def test_shutdown(controller, queue, file, backing_file, notification):
    data = os.urandom(4 * KIB)
    queue.run(file.write(0, data))
    controller.set_cc(CC_ENABLED | notification << 14)
    wait_until(lambda: controller.csts() >> 2 & 3 == 2, "CSTS.SHST to say complete")
    assert backing_file.read_bytes()[: len(data)] == data
