# SPDX-License-Identifier: BSD-3-Clause
"""nvmfxperf against a scripted target: odd but legal choices, protocol errors and wrong data."""

import contextlib
import itertools
import json
import re
import socket
import struct
import time

import pytest
from scripted_target import ADDRESS, CONNECT, READ, WRITE, Queue, Script, ScriptedTarget

from lab import NQN, wait_until
from lab.nvme import pdu
from lab.nvme.pdu import LAST_PDU, SUCCESS, Fatal, Field, Type, altered

KIB = 1024


INVALID_PARAMETER, AT_QID, AT_CNTLID = 0x182, 42, 1 << 16 | 16


class Rig:
    def __init__(self, lab, namespace, script):
        self.lab, self.namespace = lab, namespace
        self.target = lab.enter_context(contextlib.closing(ScriptedTarget(namespace, script)))

    def start(self, *extra, **load):
        load = {"depth": 4, "seconds": 0.05} | load
        return self.lab.start_perf(self.namespace, ADDRESS, *extra, port=self.target.port, **load)

    def succeed(self, *extra, **load):
        return self.start(*extra, **load).result()

    def fail(self, *extra, **load):
        """Returns the one line of complaint."""
        perf = self.start(*extra, **{"seconds": 3600} | load)
        perf.wait(status=1)
        assert not perf.stdout or json.loads(perf.stdout)["errors"] > 0
        (line,) = perf.stderr.splitlines()
        return line

    def discover(self):
        where = f"trtype:TCP traddr:{ADDRESS} trsvcid:{self.target.port}"
        return self.lab.run(self.namespace, "nvmfxperf", "-r", where, "-q", 1, "-t", 0.01)


@pytest.fixture(scope="module")
def namespace(module_lab):
    return module_lab.namespace()


@pytest.fixture
def rig(lab, namespace):
    return lambda **script: Rig(lab, namespace, Script(**script))


LEGAL = {
    "plain": {},
    "no in-capsule data": {"in_capsule": 0},
    "all in the capsule": {"in_capsule": 64 * KIB},
    "small H2CData": {"max_h2c_data": 4100},
    "many R2Ts": {"r2t_size": 1000},
    "R2Ts of several PDUs": {"r2t_size": 9000, "max_h2c_data": 4096},
    "CPDA 31": {"cpda": 31},
    "CPDA 17, in the capsule": {"cpda": 17, "in_capsule": 64 * KIB},
    "many C2HData": {"c2h_size": 1500},
    "large then small C2HData": {"c2h_size": 32 * KIB},
    "padding": {"padding": 100, "c2h_size": 4096},
    "success flag": {"success_flag": True, "c2h_size": 8192},
    "tiny segments": {"send_size": 13, "padding": 8, "c2h_size": 5000},
    "small MDTS": {"mdts": 1},
    "one command at a time": {"mdts": 1, "queue_entries": 2},
    "out of order": {"reorder": True, "mdts": 2},
    "4 KiB blocks": {"block_shift": 12, "blocks": 64},
}


@pytest.mark.parametrize("digests", [[], ["-H", "-I"]], ids=["bare", "digests"])
@pytest.mark.parametrize("choice", LEGAL)
def test_legal_choices(rig, choice, digests):
    bed = rig(**LEGAL[choice])
    flags, blocks_per_io = (
        [*digests, "--working-set", "72K"],
        36 * KIB >> bed.target.script.block_shift,
    )
    written = bed.succeed(*flags, size=36 * KIB, workload="write", seconds=0.01)
    assert written["verified_blocks"] == 2 * blocks_per_io
    read = bed.succeed(*flags, size=36 * KIB, workload="randread", seconds=0.03)
    assert read["verified_blocks"] == read["ios"] * blocks_per_io
    assert bed.target.shutdowns == 2


@pytest.mark.parametrize("digest", ["-H", "-I"])
def test_one_digest_alone(rig, digest):
    assert rig().succeed(digest, workload="write")["verified_blocks"] > 0


def test_writes_larger_than_the_socket_buffer(rig):
    bed = rig(blocks=32 * KIB, max_h2c_data=8 << 20)
    assert bed.succeed(workload="write", size="8M", depth=2)["verified_blocks"] == 32 * KIB


def test_verify_never_overlaps_and_reads_back_all_that_it_wrote(rig):
    bed = rig(reorder=True)
    report = bed.succeed("--working-set", "64K", depth=16)
    assert bed.target.overlaps == 0
    measured, after = (bed.target.commands[: report["ios"]], bed.target.commands[report["ios"] :])
    written = {blocks for _, opcode, blocks in measured if opcode == WRITE}
    assert {(opcode, blocks) for _, opcode, blocks in after} == {(READ, each) for each in written}
    assert report["writes"] == sum(opcode == WRITE for _, opcode, _ in measured)


def test_sequential_pattern_wraps_and_uses_every_connection(rig):
    bed = rig(blocks=28)
    perf = bed.start(workload="read", verify=False, depth=1, connections=3, seconds=3600)
    wait_until(lambda: len(bed.target.commands) >= 6, "six reads")
    perf.interrupt()
    perf.result()
    assert [blocks.start for *_, blocks in bed.target.commands[:6]] == [0, 8, 16] * 2
    assert {qid for qid, *_ in bed.target.commands} == {1, 2, 3}
    assert not any(bed.target.disk)


def test_seed_fixes_the_offsets_and_the_mix(rig):
    def first_commands(seed):
        bed = rig()
        bed.succeed("--seed", seed, depth=32, verify=False)
        return bed.target.commands[:32]

    assert first_commands(1) == first_commands(1) != first_commands(2)


@pytest.mark.parametrize("flags", [[], ["--disable-sq-flow-control"]])
def test_flow_control_is_disabled_only_on_request(rig, flags):
    bed = rig()
    bed.succeed(*flags, verify=False)
    assert [connect.dwords[11] >> 18 & 1 for connect in bed.target.connects] == [len(flags)] * 2


def test_keep_alive_is_sent(rig):
    bed = rig()
    perf = bed.start("-k", 100, seconds=3600, depth=1, verify=False)
    wait_until(lambda: bed.target.keep_alives >= 3, "three Keep Alives")
    perf.interrupt()
    perf.result()
    assert bed.target.connects[0].dwords[12] == 100


def test_failed_keep_alive_ends_the_run(rig):
    bed = rig(on_keep_alive=lambda queue, command: queue.complete(command, status=6))
    assert "Keep Alive failed" in bed.fail("-k", 100)


def test_percentiles_tell_slow_reads_from_the_rest(rig):
    def delay_one(queue, command):
        if len(queue.target.commands) == 1:
            time.sleep(0.2)
        queue.advance(command)

    bed = rig(on_read=delay_one)
    perf = bed.start(workload="read", verify=False, depth=1, seconds=3600)
    wait_until(lambda: len(bed.target.commands) >= 20, "twenty reads")
    perf.interrupt()
    latency = perf.result()["latency_us"]
    assert 0 < latency["p50"] < latency["max"] and latency["max"] >= 200_000


def flip_a_bit(queue, command):
    data = bytearray(queue.stored(command))
    if 43 in command.blocks:
        data[(43 - command.lba) * 512 + 511] ^= 0x10
    queue.complete(command, data)


def read_elsewhere(queue, command):
    queue.complete(command, queue.stored(command, 48 if command.lba == 40 else None))


def lose_a_write(queue, command):
    (queue.complete if command.lba == 40 else queue.advance)(command)


@pytest.mark.parametrize(
    ("script", "complaint"),
    [
        ({"on_read": flip_a_bit}, "mismatch at LBA 43: byte 511 is wrong"),
        ({"on_read": read_elsewhere}, "mismatch at LBA 40: it holds what job 0 wrote to LBA 48"),
        ({"on_write": lose_a_write}, "mismatch at LBA 40: it is all zeros"),
    ],
    ids=["flipped bit", "misdirected read", "lost write"],
)
def test_verify_names_the_wrong_block(rig, script, complaint):
    assert complaint in rig(**script).fail(workload="write", seconds=0.01)


def test_verify_catches_a_lost_overwrite_by_reading_back(rig):
    def keep_only_the_first(queue, command):
        (queue.complete if any(queue.stored(command)) else queue.execute_io)(command)

    bed = rig(on_write=keep_only_the_first, blocks=8)
    perf = bed.start(workload="write", seconds=3600)
    wait_until(lambda: len(bed.target.commands) >= 2, "an overwrite")
    perf.interrupt()
    perf.wait(status=1)
    assert "mismatch at LBA 0: it is stale: generation 1 instead of" in perf.stderr


def test_verify_does_not_take_an_earlier_runs_data(rig):
    bed = rig()
    bed.succeed("--seed", 5, workload="write")
    bed.target.script.on_write = lose_a_write
    for load in ({"workload": "write", "seconds": 0.01}, {"workload": "read"}):
        assert "LBA 40: it is from another run, with seed 5" in bed.fail("--seed", 6, **load)


@pytest.mark.parametrize(
    ("on_read", "complaint"),
    [(flip_a_bit, "LBA 43: byte 511 is wrong"), (read_elsewhere, "LBA 40: it holds what job 0")],
)
def test_a_read_load_verifies_an_earlier_runs_data_and_writes_nothing(rig, on_read, complaint):
    bed = rig()
    assert "run -w write --verify first" in bed.fail(workload="read")
    assert not any(bed.target.disk)
    bed.succeed(workload="write", seconds=0.001)
    bed.target.commands.clear()
    bed.target.script.on_read = on_read
    assert complaint in bed.fail(workload="read")
    assert {opcode for _, opcode, _ in bed.target.commands} == {READ}


def data(queue, command, offset=0, length=4096, flags=LAST_PDU):
    return queue.c2h_data(command.cid, offset, bytes(length), flags)


INVALID, SEQUENCE, RANGE = Fatal.INVALID_HEADER_FIELD, Fatal.SEQUENCE_ERROR, Fatal.OUT_OF_RANGE

# What a 4 KiB read gets, the termination request that it earns, and the complaint.
BAD_READS = {
    "too long": (lambda q, c: data(q, c, length=4100), RANGE, "beyond"),
    "past the end": (lambda q, c: data(q, c, offset=4), RANGE, "beyond"),
    "offset wraps": (lambda q, c: data(q, c, 2**32 - 4, 8), RANGE, "beyond"),
    "gap": (lambda q, c: data(q, c, 2048, 2048), SEQUENCE, "out of order"),
    "repeated": (lambda q, c: data(q, c, 0, 2048, 0) * 2, SEQUENCE, "out of order"),
    "short": (lambda q, c: data(q, c, 0, 512) + q.response(c.cid), SEQUENCE, "without all"),
    "short success": (lambda q, c: data(q, c, 0, 512, LAST_PDU | SUCCESS), SEQUENCE, "without all"),
    "no data": (lambda q, c: q.response(c.cid), SEQUENCE, "without all"),
    "success, not last": (lambda q, c: data(q, c, flags=SUCCESS), INVALID, "LAST_PDU"),
    "unknown response": (lambda q, c: q.response(0xFFFF), INVALID, "no command"),
    "two responses": (lambda q, c: data(q, c) + q.response(c.cid) * 2, INVALID, "no command"),
    "unknown data": (lambda q, c: q.c2h_data(999, 0, bytes(4)), INVALID, "no command"),
    "R2T": (lambda q, c: q.r2t(c.cid, 0, 4096), SEQUENCE, "wrong direction"),
    "DATAL": (lambda q, c: altered(data(q, c), Field.DATAL, "I", 8), INVALID, "DATAL"),
    "PLEN": (lambda q, c: altered(data(q, c), Field.PLEN, "I", 2**32 - 1), INVALID, "PLEN"),
    "HLEN": (lambda q, c: altered(data(q, c), Field.HLEN, "B", 255), INVALID, "HLEN"),
    "PDO": (lambda q, c: altered(data(q, c), Field.PDO, "B", 8), INVALID, "PDO"),
    "type": (lambda q, c: altered(data(q, c), Field.TYPE, "B", 0x55), INVALID, "type"),
    "ICResp": (lambda q, c: pdu.encode(Type.IC_RESP, bytes(120)), SEQUENCE, "second ICResp"),
}

# The same for a 16 KiB write.
BAD_WRITES = {
    "too much": (lambda q, c: q.r2t(c.cid, 0, 16388), RANGE, "beyond"),
    "offset wraps": (lambda q, c: q.r2t(c.cid, 2**32 - 4, 8), RANGE, "beyond"),
    "nothing": (lambda q, c: q.r2t(c.cid, 0, 0), INVALID, "nothing"),
    "repeated": (lambda q, c: q.r2t(c.cid, 0, 512) * 2, SEQUENCE, "out of order"),
    "too many": (
        lambda q, c: b"".join(q.r2t(c.cid, 4 * n, 4) for n in range(q.link.maxr2t + 2)),
        Fatal.LIMIT_EXCEEDED,
        "MAXR2T",
    ),
    "data": (data, SEQUENCE, "wrong direction"),
    "no R2T": (lambda q, c: q.response(c.cid), SEQUENCE, "without all"),
    "early": (lambda q, c: q.r2t(c.cid, 0, 16384) + q.response(c.cid), SEQUENCE, "being sent"),
}


def answer_with(build):
    return lambda queue, command: queue.link.send(build(queue, command))


def assert_terminates(bed, status, complaint, *extra, **load):
    assert complaint in bed.fail(*extra, depth=1, verify=False, **load)
    wait_until(lambda: bed.target.terminations, "a termination request")
    assert bed.target.terminations == [status]


@pytest.mark.parametrize("case", BAD_READS)
def test_bad_answer_to_a_read(rig, case):
    build, status, complaint = BAD_READS[case]
    assert_terminates(rig(on_read=answer_with(build)), status, complaint, workload="read")


@pytest.mark.parametrize("case", BAD_WRITES)
def test_bad_answer_to_a_write(rig, case):
    build, status, complaint = BAD_WRITES[case]
    bed = rig(on_write=answer_with(build))
    assert_terminates(bed, status, complaint, workload="write", size=16384)


def test_wrong_header_digest(rig):
    bed = rig(on_read=answer_with(lambda q, c: altered(data(q, c), 20, "I", 1)))
    assert_terminates(bed, Fatal.HEADER_DIGEST_ERROR, "header digest", "-H", workload="read")


def test_wrong_data_digest_fails_the_command_alone(rig):
    bed = rig(on_read=answer_with(lambda q, c: altered(data(q, c), 99, "B", 1) + q.response(c.cid)))
    assert "failed with status 0x22" in bed.fail("-I", workload="read", verify=False)
    assert bed.target.terminations == []


def test_failed_command(rig):
    bed = rig(on_read=lambda queue, command: queue.complete(command, status=0x281))
    complaint = bed.fail(workload="read", depth=1)
    assert "read at LBA 0 failed with status 0x281 (Unrecovered Read Error" in complaint


def test_failure_in_one_part_of_a_split_io(rig):
    def fail_the_middle(queue, command):
        queue.complete(command, status=6) if command.lba == 16 else queue.advance(command)

    bed = rig(on_read=fail_the_middle, mdts=1)
    assert "LBA 0 failed with status 0x6" in bed.fail(workload="read", size="24K", verify=False)


def test_termination_request(rig):
    request = pdu.encode(Type.C2H_TERM_REQ, struct.pack("<HI10x", Fatal.SEQUENCE_ERROR, 0))
    bed = rig(on_read=answer_with(lambda *_: request))
    assert "terminated the connection: PDU sequence error" in bed.fail(workload="read")


def test_connection_closed_in_the_middle_of_a_pdu(rig):
    def hang_up(queue, command):
        queue.link.send(data(queue, command)[:1000])
        queue.link.socket.shutdown(socket.SHUT_WR)

    assert "connection lost" in rig(on_read=hang_up).fail(workload="read", depth=1)


def test_one_unanswered_command_times_out(rig):
    bed = rig(on_read=lambda queue, command: command.lba == 0 or queue.advance(command))
    assert "timed out" in bed.fail("--timeout", 1, workload="read", verify=False)


@pytest.mark.parametrize(
    ("change", "flags", "complaint"),
    [
        ((Field.PFV, "H", 1), [], "PFV"),
        ((Field.HPDA, "B", 32), [], "CPDA"),
        ((11, "B", 1), [], "not asked for"),
        ((11, "B", 0), ["-I"], "declines digests"),
        ((12, "I", 0), [], "MAXH2CDATA"),
        ((Field.PLEN, "I", 129), [], "PLEN"),
        ((Field.TYPE, "4s", b"HTTP"), [], "check that this is an NVMe/TCP port"),
    ],
)
def test_bad_ic_resp(rig, change, flags, complaint):
    assert complaint in rig(alter_ic_resp=lambda bytes_: altered(bytes_, *change)).fail(*flags)


def test_silent_port(rig):
    assert "timed out" in rig(alter_ic_resp=lambda _: b"").fail("--timeout", 0.1)


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        ((134, "B", 0), "impossible block size"),
        ((134, "B", 200), "impossible block size"),
        ((26, "B", 9), "impossible block size"),
        ((132, "H", 8), "has metadata"),
        ((0, "Q", 0), "not active"),
        ((0, "Q", 7), "too small"),
        ((134, "B", 13), "make -o a multiple"),
    ],
)
def test_unusable_namespace(rig, change, complaint):
    assert complaint in rig(alter_namespace=lambda bytes_: altered(bytes_, *change)).fail()


def test_too_few_queues(rig):
    assert "allows only 2 I/O queues" in rig(io_queues=2).fail(connections=3)


def test_maxcmd_bounds_the_depth(rig):
    bed = rig(maxcmd=3)
    bed.succeed(depth=16)
    assert bed.target.connects[-1].dwords[11] == 3


def test_discovery_uses_each_tcp_subsystem_once(rig):
    names = [f"{NQN}:{number}" for number in range(5)]
    entries = [(1, 3, ADDRESS, "nqn.referral"), (2, 1, ADDRESS, "nqn.rdma")]
    entries += [(2, 3, "127.0.0.2", names[0]), (2, 3, "0.0.0.0", names[1])]
    entries += [(2, 3, ADDRESS, name) for name in names]
    bed = rig(discovery=entries)
    result = bed.discover()
    assert result.returncode == 0, result.stderr
    io_connects = (each for each in bed.target.connects if each.dwords[10] >> 16)
    assert [each.data[256:512].rstrip(b"\0").decode() for each in io_connects] == names


def test_bad_discovery_logs(rig):
    generations = itertools.count()
    scripts = {
        "no subsystem is offered": {"discovery": []},
        "claims": {"alter_discovery_log": lambda log: altered(log, 8, "Q", 1 << 54)},
        "record format": {"alter_discovery_log": lambda log: altered(log, 16, "H", 1)},
        "keeps changing": {
            "alter_discovery_log": lambda log: altered(log, 0, "Q", next(generations))
        },
        r"nqn\.a\\x1b\[2J\\x0ab at": {"discovery": [(2, 3, "127.0.0.2", "nqn.a\x1b[2J\nb")]},
    }
    for complaint, script in scripts.items():
        result = rig(**script).discover()
        assert result.returncode == 1 and re.search(complaint, result.stderr), result.stderr


class Lingering:
    """Makes a scripted target keep the controller whose first write was cut off, and that write."""

    def __init__(self, bed, monkeypatch, probes):
        self.target, self.probes_left = bed.target, probes
        self.late_write, self.was_cut_off, self.overtaken = None, False, False
        execute_fabrics = Queue.execute_fabrics

        def connect(queue, command):
            if command.nsid != CONNECT or not self.late_write:
                return execute_fabrics(queue, command)
            self.overtaken |= not command.dwords[10] >> 16  # an admin queue's
            if self.overtaken:
                return execute_fabrics(queue, command)
            self.probes_left -= 1
            if self.probes_left == 0:
                self.land()
            blamed = AT_QID if self.late_write else AT_CNTLID
            return queue.complete(command, status=INVALID_PARAMETER, result=blamed)

        monkeypatch.setattr(Queue, "execute_fabrics", connect)
        bed.target.script.on_write, bed.target.script.on_read = self.write, self.read

    def land(self):
        if self.late_write:
            self.target.disk[:4096], self.late_write = self.late_write, None

    def write(self, queue, command):
        if not self.was_cut_off:
            self.late_write, self.was_cut_off = bytes(command.data), True
            raise ConnectionAbortedError
        queue.advance(command)

    def read(self, queue, command):
        self.land()
        queue.advance(command)


RECONNECT = ["--reconnect", 2, "--reconnect-delay", 0.01]


def test_reconnecting_waits_until_the_old_controller_is_gone(rig, monkeypatch):
    bed = rig(blocks=8)
    old = Lingering(bed, monkeypatch, probes=5)  # more than there are attempts
    perf = bed.start(*RECONNECT, workload="write", seconds=3600)
    wait_until(lambda: len(bed.target.commands) > 3 or not perf.running(), "later writes")
    perf.interrupt()
    assert perf.result()["verified_blocks"] == 8
    assert (old.probes_left, old.overtaken) == (0, False)


def test_an_old_controller_counts_as_dead_after_three_keep_alive_timeouts(rig, monkeypatch):
    bed = rig(blocks=8, keep_alive_ms=1500)  # it raises what the host asks for
    old = Lingering(bed, monkeypatch, probes=-1)
    started = time.monotonic()
    bed.succeed(*RECONNECT, "-k", 1000, workload="write", verify=False)
    assert old.overtaken and time.monotonic() - started >= 4.5


def test_without_keep_alive_an_old_controller_never_counts_as_dead(rig, monkeypatch):
    bed = rig(blocks=8)
    old = Lingering(bed, monkeypatch, probes=-1)
    complaint = bed.fail(*RECONNECT, "-k", 0, "--timeout", 1, workload="write")
    assert "the target still has controller 7" in complaint and not old.overtaken
