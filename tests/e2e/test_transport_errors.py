# SPDX-License-Identifier: BSD-3-Clause
"""A bad PDU ends its own connection with the specified C2HTermReq, and harms nothing else."""

import os
import socket

import pytest

from lab import wait_until
from lab.nvme import pdu
from lab.nvme.commands import Status
from lab.nvme.pdu import DDGSTF, HDGSTF, LAST_PDU, TRANSFER, Fatal, Field, Type, altered
from lab.target import KIB

INVALID = Fatal.INVALID_HEADER_FIELD


@pytest.fixture(autouse=True)
def bystander(target, controller, round_trip):
    """Another queue of the same controller, which must work afterwards."""
    queue = target.io_queue(controller, 100)
    yield
    round_trip(queue)


def assert_terminates(queue, sent, status, information=None):
    queue.send(sent)
    termination = queue.expect_termination()
    assert termination.status == status, termination
    assert termination.information == (information or 0), termination
    # With a bad common header there is no telling where the header ends.
    in_common_header = status == Fatal.SEQUENCE_ERROR or (status == INVALID and information < 8)
    least = 8 if in_common_header else min(sent[Field.HLEN], 128)
    assert len(termination.quoted) >= least and sent.startswith(termination.quoted), termination


@pytest.mark.parametrize(
    ("field", "layout", "value", "status"),
    [
        (Field.TYPE, "B", 0x7E, INVALID),
        (Field.HLEN, "B", 127, INVALID),
        (Field.PLEN, "I", 127, INVALID),
        (Field.PLEN, "I", 132, INVALID),
        (Field.PFV, "H", 1, Fatal.UNSUPPORTED_PARAMETER),
        (Field.HPDA, "B", 32, INVALID),
    ],
)
def test_bad_ic_req(target, field, layout, value, status):
    assert_terminates(target.dial(), altered(pdu.ic_req(), field, layout, value), status, field)


def test_command_before_ic_req(target, ram):
    queue = target.dial()
    assert_terminates(queue, queue.prepare(ram.flush()).capsule, Fatal.SEQUENCE_ERROR)


def test_second_ic_req(queue):
    assert_terminates(queue, pdu.ic_req(), Fatal.SEQUENCE_ERROR)


def test_another_protocol(target):
    assert_terminates(target.dial(), b"GET / HTTP/1.0\r\n\r\n".ljust(128), INVALID, Field.TYPE)


@pytest.mark.parametrize(
    ("field", "layout", "value"),
    [
        (Field.TYPE, "B", 0x08),
        (Field.TYPE, "B", 0xFF),
        (Field.TYPE, "B", Type.CAPSULE_RESP),
        (Field.TYPE, "B", Type.R2T),
        (Field.FLAGS, "B", HDGSTF),
        (Field.FLAGS, "B", DDGSTF),
        (Field.HLEN, "B", 0),
        (Field.HLEN, "B", 71),
        (Field.HLEN, "B", 255),
        (Field.PDO, "B", 0),
        (Field.PDO, "B", 68),
        (Field.PDO, "B", 74),
        (Field.PLEN, "I", 0),
        (Field.PLEN, "I", 71),
    ],
)
def test_bad_capsule_header(queue, ram, field, layout, value):
    capsule = queue.prepare(ram.write(0, bytes(ram.block_size))).capsule
    assert_terminates(queue, altered(capsule, field, layout, value), INVALID, field)


@pytest.mark.parametrize("plen", [72 + 64 * KIB + 4, 0x80000000, 0xFFFFFFFC])
def test_oversized_capsule(queue, ram, plen):
    """The specification leaves open which of two statuses this is."""
    capsule = altered(queue.prepare(ram.write(0, bytes(4 * KIB))).capsule, Field.PLEN, "I", plen)
    queue.send(capsule)
    termination = queue.expect_termination()
    outcome = (termination.status, termination.information)
    assert outcome in [(INVALID, Field.PLEN), (Fatal.LIMIT_EXCEEDED, 0)]
    assert termination.quoted[:8] == capsule[:8]


@pytest.mark.parametrize("digest", ["hdgst", "ddgst"])
def test_negotiated_digest_left_out(target, controller, ram, digest):
    queue = target.io_queue(controller, **{digest: True})
    setattr(queue, digest, False)
    capsule = queue.prepare(ram.write(0, bytes(4 * KIB))).capsule
    assert_terminates(queue, capsule, INVALID, Field.FLAGS)


def test_header_digest_error(target, controller, ram):
    queue = target.io_queue(controller, hdgst=True)
    before = queue.run(ram.read(0, 4 * KIB))
    capsule = altered(queue.prepare(ram.write(0, os.urandom(4 * KIB))).capsule, 72, "I", 0x12345678)
    assert_terminates(queue, capsule, Fatal.HEADER_DIGEST_ERROR, 0x12345678)
    assert target.io_queue(controller).run(ram.read(0, 4 * KIB)) == before


def h2c_data(queue, cid, tag, offset, length, flags=LAST_PDU):
    header = TRANSFER.pack(cid, tag, offset, length)
    return queue.encode(Type.H2C_DATA, header, os.urandom(length), flags)


# What to change in the one PDU that would answer an R2T for 8 KiB.
BAD_H2C_DATA = {
    "unknown tag": ({"tag": 0xFFF0}, INVALID, Field.TTAG),
    "another command": ({"cid": 0x7777}, INVALID, Field.CCCID),
    "too long": ({"length": 8 * KIB + 4}, Fatal.OUT_OF_RANGE, None),
    "past the end": ({"offset": 8 * KIB, "length": 4}, Fatal.OUT_OF_RANGE, None),
    "offset wraps": ({"offset": 0xFFFFF000}, Fatal.OUT_OF_RANGE, None),
    "gap": ({"offset": 4 * KIB, "length": 4 * KIB}, Fatal.SEQUENCE_ERROR, None),
    "last flag missing": ({"flags": 0}, INVALID, Field.FLAGS),
    "last flag early": ({"length": 4 * KIB}, INVALID, Field.FLAGS),
}


@pytest.mark.parametrize("case", BAD_H2C_DATA)
def test_bad_h2c_data(target, controller, queue, ram, case):
    changes, status, information = BAD_H2C_DATA[case]
    before = queue.run(ram.read(0, 16 * KIB))
    write = queue.submit(ram.write(0, bytes(8 * KIB)), in_capsule=False)
    tag, offset, length = queue.await_r2t(write)
    fields = {"cid": write.cid, "tag": tag, "offset": offset, "length": length} | changes
    assert_terminates(queue, h2c_data(queue, **fields), status, information)
    assert target.io_queue(controller).run(ram.read(0, 16 * KIB)) == before


def test_h2c_data_length_disagrees_with_pdu_length(queue, ram):
    write = queue.submit(ram.write(0, bytes(8 * KIB)), in_capsule=False)
    queue.await_r2t(write)
    queue.h2c_size = 4 * KIB
    queue.send(altered(queue.h2c_data(write)[0], Field.DATAL, "I", 2 * KIB))
    termination = queue.expect_termination()
    assert termination.status == INVALID and termination.information in (Field.DATAL, Field.PLEN)


def test_h2c_data_above_maxh2cdata(controller, queue, ram):
    write = queue.submit(ram.write(0, bytes(controller.max_transfer)))
    tag, offset, _ = queue.await_r2t(write)
    sent = h2c_data(queue, write.cid, tag, offset, queue.maxh2cdata + 4, flags=0)
    assert_terminates(queue, sent[: 4 * KIB], Fatal.LIMIT_EXCEEDED)


def test_h2c_data_for_a_finished_command(queue, ram):
    data = os.urandom(4 * KIB)
    write = queue.submit(ram.write(0, data), in_capsule=False)
    tag, offset, length = queue.await_r2t(write)
    queue.finish(write)
    assert_terminates(queue, h2c_data(queue, write.cid, tag, offset, length), INVALID, Field.TTAG)


def test_host_that_overruns_its_queue_is_cut_off(target, controller, ram):
    queue = target.io_queue(controller, size=4)
    writes = [queue.prepare(ram.write(0, bytes(4 * KIB)), in_capsule=False) for _ in range(300)]
    queue.send(b"".join(write.capsule for write in writes))
    with pytest.raises(pdu.TerminatedError):
        while True:
            queue.step()


@pytest.mark.parametrize(
    "request_pdu",
    [
        pdu.h2c_term_req(Fatal.SEQUENCE_ERROR),
        pdu.h2c_term_req(INVALID, bytes(128)),
        pdu.h2c_term_req(INVALID, bytes(132)),
        altered(pdu.h2c_term_req(INVALID), Field.PLEN, "I", 8),
    ],
    ids=["bare", "with a header", "too long", "too short"],
)
def test_h2c_term_req_is_never_answered(target, controller, request_pdu):
    queue = target.io_queue(controller, hdgst=True, ddgst=True)
    queue.send(request_pdu)
    queue.expect_closed()


@pytest.mark.parametrize("where", ["capsule", "first H2CData", "last H2CData"])
def test_data_digest_error_fails_the_command_alone(target, controller, ram, round_trip, where):
    def damaged(sent):
        return altered(sent, len(sent) - 5, "B", sent[-5] ^ 1)

    queue = target.io_queue(controller, hdgst=True, ddgst=True)
    before = queue.run(ram.read(0, 4 * KIB))
    write = queue.prepare(ram.write(0, os.urandom(4 * KIB)), in_capsule=where == "capsule")
    if where == "capsule":
        queue.send(damaged(write.capsule))
    else:
        queue.send(write.capsule)
        queue.await_r2t(write)
        queue.h2c_size = KIB
        pdus = queue.h2c_data(write)
        index = 0 if where == "first H2CData" else -1
        pdus[index] = damaged(pdus[index])
        queue.send(b"".join(pdus))

    assert queue.wait(write).status == Status.TRANSIENT_TRANSPORT_ERROR
    assert not write.do_not_retry
    assert queue.run(ram.read(0, 4 * KIB)) == before
    round_trip(queue)


@pytest.mark.parametrize("ending", ["close", "abort", "half-close"])
@pytest.mark.parametrize("kept", [3, 40, 2000])
def test_connection_ends_inside_a_pdu(target, controller, queue, ram, kept, ending):
    before = queue.run(ram.read(0, 4 * KIB))
    queue.send(queue.prepare(ram.write(0, os.urandom(4 * KIB))).capsule[:kept])
    if ending == "half-close":
        queue.socket.shutdown(socket.SHUT_WR)
        queue.expect_closed()
    else:
        getattr(queue, ending)()
    wait_until(lambda: not target.flow(queue), "the queue to go away")
    assert target.io_queue(controller).run(ram.read(0, 4 * KIB)) == before
