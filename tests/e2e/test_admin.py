# SPDX-License-Identifier: BSD-3-Clause
"""Admin commands, log pages, features and events."""

import struct
from dataclasses import replace

import pytest

from lab import NQN, wait_until
from lab.nvme import commands, structures
from lab.nvme.commands import Cns, Command, Feature, Log, Property, Status
from lab.target import KIB, MIB


@pytest.fixture(scope="module")
def path():
    """Admin queues are always on sockets."""
    return "socket"


@pytest.fixture
def admin(controller):
    return controller.admin


def test_properties(controller, admin):
    capabilities = admin.result(commands.property_get(Property.CAP))
    assert capabilities & 0xFFFF >= 127  # MQES
    assert capabilities >> 16 & 1  # CQR, which is always set on a fabric
    assert capabilities >> 24 & 0xFF  # TO
    assert capabilities >> 37 & 1  # the NVM command set
    assert capabilities >> 48 & 0xF == 0  # MPSMIN: 4 KiB
    assert admin.result(commands.property_get(Property.VS)) == controller.identity.ver >= 0x10300
    assert admin.result(commands.property_get(Property.CC)) == 0x460001


def test_identify_controller(controller):
    identity = controller.identity
    assert identity.cntlid == controller.cntlid < 0xFFF0
    assert identity.subnqn == NQN.encode().ljust(256, b"\0")
    for field in (identity.sn, identity.mn, identity.fr):
        assert field.strip() and all(0x20 <= byte <= 0x7E for byte in field)
    assert (identity.sqes, identity.cqes, identity.iorcsz, identity.icdoff) == (0x66, 0x44, 1, 0)
    assert identity.cntrltype == 1 and identity.cmic & 2
    assert identity.kas > 0 and identity.maxcmd >= 128 and identity.nn >= 3
    assert identity.oncs & 0xC == 0xC  # Dataset Management and Write Zeroes
    assert identity.vwc & 1  # or a host would never flush the file
    assert identity.sgls & 3 and identity.sgls >> 20 & 1  # SGLs, with offsets
    assert identity.frmw >> 1 & 7  # at least one firmware slot
    assert identity.lpa & 4  # log offsets


def test_identify_namespaces(controller, admin, ram, file, null):
    assert [each.size for each in (ram, file, null)] == [32 * MIB, 16 * MIB, 1024 * MIB]
    assert controller.active_namespaces() == [1, 2, 3]
    assert controller.active_namespaces(above=2) == [3]
    namespace = controller.namespace(1)
    assert namespace.nuse <= namespace.ncap <= namespace.nsze
    assert admin.run(commands.identify(Cns.NAMESPACE, controller.identity.nn)) == bytes(4096)


BAD_COMMANDS = {
    "opcode": (Command(0x7C), Status.INVALID_OPCODE),
    "Create I/O Submission Queue": (Command(0x01), Status.INVALID_OPCODE),
    "CNS": (commands.identify(0xFE), Status.INVALID_FIELD),
    "identify NSID 0": (commands.identify(Cns.NAMESPACE, 0), Status.INVALID_NAMESPACE),
    "identify high NSID": (commands.identify(Cns.NAMESPACE, 1 << 30), Status.INVALID_NAMESPACE),
    "list from the top": (
        commands.identify(Cns.ACTIVE_NAMESPACES, 0xFFFFFFFE),
        Status.INVALID_NAMESPACE,
    ),
    "short buffer": (
        replace(commands.identify(Cns.CONTROLLER), length=512),
        Status.DATA_SGL_LENGTH_INVALID,
    ),
    "log offset past the end": (
        commands.get_log_page(Log.HEALTH, 512, offset=1 << 40),
        Status.INVALID_FIELD,
    ),
    "log offset unaligned": (commands.get_log_page(Log.HEALTH, 4, offset=2), Status.INVALID_FIELD),
    "get feature": (commands.get_features(0x7E), Status.INVALID_FIELD),
    "set feature": (commands.set_features(0x7E, 0), Status.INVALID_FIELD),
    "65536 queues": (
        commands.set_features(Feature.NUMBER_OF_QUEUES, 0xFFFFFFFF),
        Status.INVALID_FIELD,
    ),
    "property": (commands.property_get(0xF00), Status.INVALID_FIELD),
    "read-only property": (commands.property_set(Property.VS, 0), Status.INVALID_FIELD),
}


@pytest.mark.parametrize(("command", "status"), BAD_COMMANDS.values(), ids=BAD_COMMANDS)
def test_bad_command(controller, admin, command, status):
    assert admin.execute(command).status == status
    assert controller.active_namespaces() == [1, 2, 3]


@pytest.mark.parametrize("log", [0x6F, Log.DISCOVERY])
def test_unsupported_log(admin, log):
    status = admin.execute(commands.get_log_page(log, 512)).status
    assert status in (Status.INVALID_LOG_PAGE, Status.INVALID_FIELD)


def test_health_log_counts_io(controller, queue, ram):
    def health():
        return structures.parse(structures.HEALTH_LOG, controller.log(Log.HEALTH, 512))

    before = health()
    for _ in range(8):
        queue.run(ram.write(0, bytes(128 * KIB)))
    for _ in range(16):
        queue.run(ram.read(0, 128 * KIB))
    after = health()
    assert after.critical_warning == 0
    assert (after.host_writes - before.host_writes, after.host_reads - before.host_reads) == (8, 16)
    # A unit is 512,000 bytes, and totals are rounded up.
    assert after.data_units_written - before.data_units_written in (2, 3)
    assert after.data_units_read - before.data_units_read in (4, 5)


def test_error_log_names_the_last_failure(controller, queue, ram):
    def newest():
        return structures.parse(structures.ERROR_ENTRY, controller.log(Log.ERROR, 64))

    assert newest().count == 0
    failed = queue.execute(ram.read(ram.size, 4 * KIB), cid=77)
    entry = wait_until(lambda: (entry := newest()).count and entry, "an entry in the error log")
    assert (entry.sqid, entry.cid, entry.status >> 1 & 0x7FF) == (queue.qid, 77, failed.status)


def test_firmware_log_in_parts(controller):
    whole = controller.log(Log.FIRMWARE_SLOT, 512)
    assert whole[0] & 7 == 1 and whole[8:16] == controller.identity.fr
    assert controller.log(Log.FIRMWARE_SLOT, 8, offset=8) == whole[8:16]


def test_log_read_past_its_end_leaks_nothing(controller):
    assert controller.active_namespaces()
    assert not any(controller.log(Log.FIRMWARE_SLOT, 8 * KIB)[512:])


def test_command_effects_log(controller):
    assert controller.identity.lpa & 2
    effects = struct.unpack_from("<512I", controller.log(Log.COMMAND_EFFECTS, 4096))
    admin, io = effects[:256], effects[256:]
    assert all(admin[opcode] & 1 for opcode in (0x02, 0x06, 0x08, 0x09, 0x0A, 0x0C, 0x18))
    # Bit 0: supported. Bit 1: changes blocks.
    assert [io[opcode] & 3 for opcode in (0x01, 0x02, 0x08, 0x09, 0x7C)] == [3, 1, 3, 3, 0]


@pytest.mark.parametrize(
    ("feature", "value"),
    [
        (Feature.ARBITRATION, 3),
        (Feature.POWER_MANAGEMENT, 0),
        (Feature.TEMPERATURE_THRESHOLD, 350),
        (Feature.VOLATILE_WRITE_CACHE, 0),
        (Feature.WRITE_ATOMICITY, 1),
        (Feature.EVENT_CONFIGURATION, 0x102),
        (Feature.KEEP_ALIVE_TIMER, 120_000),
    ],
)
def test_feature_is_kept_by_its_controller_alone(target, admin, feature, value):
    default = admin.result(commands.get_features(feature))
    admin.run(commands.set_features(feature, value))
    assert admin.result(commands.get_features(feature)) == value
    assert target.controller().admin.result(commands.get_features(feature)) == default


def test_error_recovery_feature(admin):
    admin.run(commands.set_features(Feature.ERROR_RECOVERY, 50, nsid=1))
    assert admin.result(commands.get_features(Feature.ERROR_RECOVERY, nsid=1)) == 50


def test_features_cannot_be_saved(admin):
    status = admin.execute(commands.set_features(Feature.ARBITRATION, 3, save=True)).status
    assert status in (Status.FEATURE_NOT_SAVEABLE, Status.INVALID_FIELD)


def test_host_identifier(controller, admin):
    extended = commands.get_features(Feature.HOST_IDENTIFIER, 1, length=16)
    assert admin.run(extended) == controller.host_id


def test_number_of_queues(controller, admin):
    request = commands.set_features(Feature.NUMBER_OF_QUEUES, 1000 << 16 | 1000)
    assert admin.result(request) == 126 << 16 | 126
    assert admin.result(commands.get_features(Feature.NUMBER_OF_QUEUES)) == 126 << 16 | 126
    assert controller.try_connect(127).status == Status.SUCCESS
    assert admin.execute(request).status == Status.COMMAND_SEQUENCE_ERROR


def test_event_request_limit(controller, admin):
    held = [admin.submit(commands.event_request()) for _ in range(controller.identity.aerl + 1)]
    assert admin.execute(commands.event_request()).status == Status.EVENT_REQUEST_LIMIT_EXCEEDED
    assert all(request.status is None for request in held)


def test_abort_of_an_unknown_command(admin, queue):
    for qid in (0, queue.qid):
        assert admin.result(commands.abort(qid, 0x7777)) & 1


def test_abort_tells_the_truth(admin, queue, ram):
    """Aborting is optional, but bit 0 says whether it happened."""
    event = admin.submit(commands.event_request())
    if admin.result(commands.abort(0, event.cid)) & 1:
        admin.run(commands.keep_alive())
        assert event.status is None
    else:
        assert admin.wait(event).status == Status.ABORT_REQUESTED

    write = queue.submit(ram.write(0, bytes(4 * KIB)), in_capsule=False)
    queue.await_r2t(write)
    aborted = not admin.result(commands.abort(queue.qid, write.cid)) & 1
    assert queue.wait(write).status == (Status.ABORT_REQUESTED if aborted else Status.SUCCESS)
