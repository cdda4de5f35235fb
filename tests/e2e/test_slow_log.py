# SPDX-License-Identifier: BSD-3-Clause
"""The slow-command log: each cause of a wait is provoked, on both paths. And `steerctl slow`."""

import contextlib
import json
import os
import socket
from datetime import UTC, datetime, timedelta

import pytest
from test_steerctl import attempt, parse_table, steerctl

from lab import NQN, RpcError, wait_until
from lab.faulty_file import FaultyFile
from lab.nvme.commands import Status
from lab.nvme.compare_copy import SWAPPED, copy, fused, outcome
from lab.slow_log import CAUSES, THRESHOLD_US, SlowLog, start_trace
from lab.steering import Load, Steered
from lab.target import KIB, MIB, Target
from lab.tenants import CAPSULE, DEPTH, LARGE, Tenants

BLOCK = 4 * KIB
ENTRIES = 256
HOST = "nqn.2014-08.org.example:slow"


class Watched(Steered):
    """One host's queue, with the log on."""

    def __init__(self, lab, path, **options):
        super().__init__(lab, path, **options)
        self.main = self.controller(host_nqn=HOST)
        self.ram, self.queue = self.main.volume(1), self.io_queue(self.main)
        self.id = self.flow(self.queue)["id"]
        self.log = SlowLog(self.rpc)

    def await_stuck(self, cause, request):
        return self.log.await_stuck(cause, flow=self.id, cid=request.cid)

    @contextlib.contextmanager
    def throttled(self):
        """A volume with half a minute booked, whose commands wait until the block ends."""
        self.rpc("bdev_null_create", name="Slow", num_blocks=16 * KIB, block_size=BLOCK)
        nsid = self.rpc("nvmf_subsystem_add_ns", nqn=NQN, namespace={"bdev_name": "Slow"})
        volume = self.main.volume(nsid)
        self.rpc("bdev_set_qos_limit", name="Slow", rw_mbytes_per_sec=1)
        self.queue.run(copy(volume, [(32 * MIB, 16 * MIB)], 48 * MIB))
        yield volume
        self.rpc("bdev_set_qos_limit", name="Slow", rw_mbytes_per_sec=0)


def test_a_slow_device(lab, path):
    disk, target = FaultyFile(lab), Watched(lab, path)
    volume, began = disk.export(target), datetime.now(UTC)
    with disk.holding_a_write():
        write = target.queue.submit(volume.write(3 * BLOCK, bytes(2 * BLOCK)))
        stuck = target.await_stuck("device", write)
        assert stuck["status"] is None
    target.queue.finish(write)
    record, flow = target.log.expect_logged(stuck), target.flow(target.queue)
    expected = {key: flow[key] for key in ("peer", "cntlid", "qid", "core")}
    expected |= {"host_nqn": HOST, "subsystem_nqn": NQN, "bdev": "faulty", "nsid": volume.nsid}
    expected |= {"operation": "write", "opcode": 1, "lba": 3, "blocks": 2, "bytes": 2 * BLOCK}
    assert (expected | {"path": path, "status": 0}).items() <= record.items()
    assert abs(datetime.fromisoformat(record["time"]) - began) < timedelta(minutes=5)
    assert target.log.read()["in_progress"] == []


def test_a_rate_limit_across_a_move(lab, path):
    target = Watched(lab, path)
    with target.throttled() as volume:
        read = target.queue.submit(volume.read(0, BLOCK))
        stuck = target.await_stuck("rate_limit", read)
        target.move({"id": target.id}, core=(core := target.other_core(stuck["core"])))
    target.queue.finish(read)
    record = target.log.expect_logged(stuck, also=["buffer"])
    assert (record["bdev"], record["core"]) == ("Slow", core)
    assert record["waited_us"]["rate_limit"] >= THRESHOLD_US


def test_a_fused_pair_behind_a_slow_write(lab, path):
    disk, target = FaultyFile(lab), Watched(lab, path)
    volume, old = disk.export(target), os.urandom(BLOCK)
    with disk.holding_a_write():
        target.queue.submit(volume.write(0, old))
        disk.await_write()
        halves = [target.queue.submit(half) for half in fused(volume, 0, old, bytes(BLOCK))]
        stuck = target.await_stuck("ordering", halves[1])
    assert outcome(target.queue, *halves) == SWAPPED
    target.log.expect_logged(stuck)
    assert target.log.await_ended(operation="compare")["waited_us"]["ordering"] >= THRESHOLD_US


def test_a_write_behind_that_of_a_lost_connection(lab, path):
    """The lost write is logged too, when its device lets go of it."""
    disk, target = FaultyFile(lab), Watched(lab, path)
    volume = disk.export(target)
    with disk.holding_a_write():
        lost = target.await_stuck("device", target.queue.submit(volume.write(0, bytes(BLOCK))))
        disk.await_write()
        target.queue.abort()
        wait_until(lambda: not target.daemon.io_flows(), "the queue's end")
        queue = target.io_queue(target.controller(host_nqn=HOST))
        retry = queue.submit(volume.write(0, bytes(BLOCK)))
        stuck = target.log.await_stuck("ordering", flow=target.flow(queue)["id"])
    queue.finish(retry)
    target.log.expect_logged(stuck)
    assert target.log.expect_logged(lost, "unanswered")["status"] is None


def test_write_data_that_comes_late(lab, path):
    target = Watched(lab, path)
    queue = target.queue
    asked = queue.submit(target.ram.write(0, bytes(LARGE)))
    abandoned = queue.submit(target.ram.write(LARGE, bytes(LARGE)))
    unasked = queue.prepare(target.ram.write(0, bytes(BLOCK)))
    queue.send(unasked.capsule[:-100])
    stuck = [target.await_stuck("network", each) for each in (asked, unasked, abandoned)]
    queue.send(unasked.capsule[-100:])
    queue.await_r2t(asked)
    queue.send(b"".join(queue.h2c_data(asked)))
    while asked.status is None or unasked.status is None:
        queue.step()
    queue.abort()
    for each, ending in zip(stuck, ("answered", "answered", "unanswered"), strict=True):
        target.log.expect_logged(each, ending)


def test_a_host_that_does_not_take_its_data(lab, path):
    """Some answers wait in the stream, and later reads do not start."""
    target = Watched(lab, path)
    target.queue.socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 64 * KIB)
    reads = [target.queue.submit(target.ram.read(0, LARGE)) for _ in range(DEPTH)]
    stuck = [target.await_stuck("network", reads[index]) for index in (4, -1)]
    for read in reads:
        target.queue.finish(read)
    for each in stuck:
        target.log.expect_logged(each, also=["buffer"])


def test_an_answer_that_is_lost(lab, path):
    network = lab.network(hop="bridge")
    target = Watched(lab, path, network=network)
    network.drop(100, ["to_host"])
    read = target.queue.submit(target.ram.read(0, BLOCK))
    stuck = target.await_stuck("network", read)
    network.heal()
    target.queue.finish(read)
    target.log.expect_logged(stuck)


def test_a_late_acknowledgment_is_no_wait(lab, clock):
    """On XDP, where the test's clock decides when the target retransmits."""
    disk, network = FaultyFile(lab), lab.network(hop="bridge")
    with clock.installed():
        target = Watched(lab, "xdp", network=network)
    volume, log = disk.export(target), SlowLog(target.rpc, threshold_us=0)
    with clock.stopped():
        with disk.holding_a_write():
            write = target.queue.submit(volume.write(0, bytes(BLOCK)))
            disk.await_write()
            network.drop(100, ["to_target"])
        target.queue.finish(write)
        for _ in range(4):
            assert log.await_ended(operation="write")["waited_us"]["network"] == 0
            clock.advance(0.004)
    target.await_stuck("network", write)
    network.heal()


@pytest.mark.parametrize("load", ["reads", "capsules"])
def test_a_device_that_has_used_up_its_share_of_buffers(lab, path, load):
    target = Tenants(lab, path)
    log = SlowLog(target.rpc)
    with contextlib.ExitStack() as hang:
        hung = target.hung_file(hang)
        if load == "reads":
            target.connect(1)
            target.flood(hung.read(0, LARGE), DEPTH)
            stuck = log.await_stuck("buffer", operation="read", cid=max(target.queues[0].pending))
        else:
            target.connect(9)
            target.flood(hung.write(0, bytes(CAPSULE)), DEPTH)
            target.await_shortage()
            queue = target.io_queue(target.hosts[0])
            queue.submit(hung.write(0, bytes(CAPSULE)))
            stuck = log.await_stuck("buffer", flow=target.flow(queue)["id"], bytes=CAPSULE)
        # So that the flood's other commands, which are as slow, do not crowd it out.
        trace = start_trace(target, stuck["flow"], "--json")
    target.finish()

    def find():
        records = map(json.loads, trace.stdout.split("\n")[:-1])
        return next((each for each in records if each["cid"] == stuck["cid"]), None)

    waited = wait_until(find, "the command's end")["waited_us"]
    assert waited["buffer"] >= stuck["waited_us"]["buffer"]


def test_it_is_bounded_and_cannot_flood_the_log(lab, path):
    target = Steered(lab, path)
    log, load = SlowLog(target.rpc, threshold_us=0), Load(target)
    wait_until(lambda: sum(log.read(count=1)["counts"].values()) > 10 * ENTRIES, "many commands")
    for flow in load.flows():
        target.move(flow, core=target.other_core(flow["core"]))
    load.advance()
    target.rpc("nvmfx_set_slow_log", enable=False)
    full = log.read(count=10 * ENTRIES)
    load.finish()
    assert len(full["commands"]) == ENTRIES and not full["enabled"]
    assert log.read()["counts"] == full["counts"]
    last = [(each["flow"], each["cid"]) for each in log.read(count=5)["commands"]]
    assert len(last) == 5 and set(last) <= {(it["flow"], it["cid"]) for it in full["commands"]}
    assert 1 <= target.daemon.stderr.count("a slow command") <= 2


def test_only_what_is_slow_while_it_is_on_is_logged(lab):
    target = Target(lab, "socket", "ram:1M")
    controller = target.controller()
    volume, queue = controller.volume(1), target.io_queue(controller)

    def logged():
        log = target.rpc("nvmfx_get_slow_commands")
        assert list(log["counts"]) == CAUSES
        assert sum(log["counts"].values()) == len(log["commands"])
        return [(each["lba"], each["status"]) for each in log["commands"]]

    queue.run(volume.read(0, 512))
    steerctl(target, "slow", "on", "--threshold", "600s")
    queue.run(volume.read(512, 512))
    assert logged() == []
    steerctl(target, "slow", "clear")
    steerctl(target, "slow", "on", "--threshold=0us")
    target.io_queue(controller)  # a Connect is no I/O command
    queue.run(volume.read(1024, 512))
    assert queue.execute(volume.read(MIB, 512)).status == Status.LBA_OUT_OF_RANGE
    steerctl(target, "slow", "off")
    queue.run(volume.read(1536, 512))
    assert logged() == [(2, 0), (2048, Status.LBA_OUT_OF_RANGE)]
    steerctl(target, "slow", "clear")
    assert logged() == []


def test_steerctl_shows_a_throttled_device(lab):
    target = Watched(lab, "socket")
    assert "is off" in steerctl(target, "slow", "off")
    with target.throttled() as volume:
        read = target.queue.submit(volume.read(0, BLOCK))
        stuck = target.await_stuck("rate_limit", read)
        state, table = steerctl(target, "slow").split(
            "\n\nStill waiting, 1 of 1, in milliseconds:\n"
        )
        assert state.startswith("The log is off")
        assert [(row["BDEV"], row["RESULT"]) for row in parse_table(table)] == [("Slow", "waiting")]
        steerctl(target, "slow", "clear")
        steerctl(target, "slow", "on", "--threshold", "12.5ms")
    target.queue.finish(read)
    record = target.log.expect_logged(stuck)
    state, table = steerctl(target, "slow").split("\n\nThe last to end, 1 of 1, in milliseconds:\n")
    assert "12.5 ms or more" in state and "By their longest wait: " in state
    (row,) = parse_table(table)
    assert (row["FLOW"], row["OP"], row["RESULT"]) == (str(target.id), "read", "ok")
    assert row["LIMIT"] == f"{record['waited_us']['rate_limit'] / 1000:.1f}"
    for flow, devices in ((target.id, ["Slow"]), (target.id + 1, [])):
        listed = json.loads(steerctl(target, "slow", "--json", "--flow", flow))["commands"]
        assert [each["bdev"] for each in listed] == devices
    wait_until(lambda: "a slow command for Slow took" in target.daemon.stderr, "the warning")

    for words, complaint in (
        (["on", "--threshold", "10"], "with its unit"),
        (["on", "--threshold", "-1ms"], "with its unit"),
        (["on", "--threshold", "nanms"], "with its unit"),
        (["on", "--threshold", "3601s"], "up to an hour"),
        (["--threshold", "1ms"], "belongs to `steerctl slow on`"),
        (["off", "--count", "1"], "for showing the log"),
        (["--count", "0"], "from 1 to 256"),
        (["start"], "clear"),
    ):
        result = attempt(target, "slow", *words)
        assert result.returncode == 2 and complaint in result.stderr, words
    for params in ({}, {"threshold_us": 1 << 62}, {"enable": "yes"}):
        with pytest.raises(RpcError, match="threshold_us|enable"):
            target.rpc("nvmfx_set_slow_log", **params)
    assert target.log.read()["threshold_us"] == 12500
