# SPDX-License-Identifier: BSD-3-Clause
"""Rate limits in the daemon. The unit tests check the rates; here no load can break a bound."""

import json
import os
import time

import pytest

from lab import NQN, RpcError, wait_until
from lab.configs import Site, sample
from lab.nvme import commands
from lab.nvme.commands import Status
from lab.nvme.compare_copy import SWAPPED, copy, fused, outcome
from lab.nvme.reservations import CONFLICT, Node, Type
from lab.steering import Steered
from lab.target import KIB, MIB
from lab.tenants import make_room_to_send
from lab.usage import worker_sleeps

BLOCK = 4 * KIB
BURST_SECONDS = 0.01
NO_LIMITS = dict.fromkeys(
    ["rw_ios_per_sec", "rw_mbytes_per_sec", "r_mbytes_per_sec", "w_mbytes_per_sec"], 0
)


class Limited(Steered):
    """Namespace 1 is free, and 2 is there to be limited."""

    def __init__(self, lab, path):
        super().__init__(lab, path)
        self.rpc("bdev_malloc_create", name="Slow", num_blocks=16 * KIB, block_size=BLOCK)
        self.rpc("nvmf_subsystem_add_ns", nqn=NQN, namespace={"bdev_name": "Slow"})
        self.main = self.controller()
        self.free, self.slow = self.main.volume(1), self.main.volume(2)

    def limit(self, **limits):
        assert self.rpc("bdev_set_qos_limit", name="Slow", **limits) is True

    def nearly_stop(self):
        """Books half a minute, so that later commands wait until the limit is lifted."""
        self.limit(rw_mbytes_per_sec=1)
        self.io_queue(self.main).run(copy(self.slow, [(32 * MIB, 16 * MIB)], 48 * MIB))


def limits_of(daemon, name):
    return daemon.rpc("bdev_get_bdevs", name=name)[0]["assigned_rate_limits"]


@pytest.mark.parametrize(
    ("limit", "size", "per_second"),
    [({"rw_ios_per_sec": 1000}, BLOCK, 1000), ({"w_mbytes_per_sec": 50}, 64 * KIB, 800)],
)
def test_two_workers_together_stay_below_the_limit(lab, path, limit, size, per_second):
    target = Limited(lab, path)
    queues = [target.io_queue(target.main) for _ in target.cores]
    # A worker goes by the time at which its pass began. The moves make each begin another.
    start = time.monotonic()
    for queue, core in zip(queues, target.cores, strict=True):
        target.move(target.flow(queue), core=core)
    target.limit(**limit)
    write = target.slow.write(0, bytes(size))
    writes = [(queue, queue.submit(write)) for _ in range(100) for queue in queues]
    for done, (queue, request) in enumerate(writes):
        queue.finish(request)
        assert done <= per_second * (time.monotonic() - start + BURST_SECONDS)


def test_waiting_commands_hold_up_nothing(lab, path):
    target = Limited(lab, path)
    queue, data = target.io_queue(target.main), os.urandom(128 * KIB)
    target.nearly_stop()
    waiting = [queue.submit(target.slow.write(at * len(data), data)) for at in range(1, 50)]
    waiting += [queue.submit(target.slow.read(0, len(data))) for _ in range(50)]
    pair = [queue.submit(each) for each in fused(target.slow, 0, bytes(BLOCK), bytes(BLOCK))]

    queue.run(target.free.write(0, data))
    assert queue.run(target.free.read(0, len(data))) == data
    flow = target.flow(queue)
    target.move(flow, core=target.other_core(flow["core"]))
    aborted = waiting.pop(0)
    assert target.main.admin.result(commands.abort(queue.qid, aborted.cid)) == 0
    assert queue.wait(aborted).status == Status.ABORT_REQUESTED
    sleeps = worker_sleeps(target.daemon.pid)
    wait_until(lambda: worker_sleeps(target.daemon.pid) > sleeps + 2, "the worker to sleep")
    assert not any(request.status is not None or request.r2ts for request in waiting + pair)

    target.limit(rw_mbytes_per_sec=0)
    for request in waiting:
        queue.finish(request)
    assert outcome(queue, *pair) == SWAPPED
    assert queue.run(target.slow.read(49 * len(data), len(data))) == data


def test_more_in_capsule_data_waits_than_the_pool_holds(lab, path):
    """The first queues are read to their ends. Later ones pause, and lose nothing by it."""
    target = Limited(lab, path)
    target.rpc("nvmfx_pin", match="0.0.0.0/0", core=target.cores[0])
    target.nearly_stop()
    queues, data = [target.main.io_queue() for _ in range(66)], os.urandom(128 * KIB)
    other = target.main.io_queue()
    assert target.flows_per_core()[1] == 0
    for index, queue in enumerate(queues):
        write = target.slow.write(index * BLOCK, data[index : index + BLOCK])
        make_room_to_send(queue)
        queue.send(b"".join(queue.prepare(write).capsule for _ in range(126)))
        (queue if index < 16 else other).run(target.free.write(0, data))
        assert len(queue.pending) == 126
    queues.pop().close()
    target.limit(rw_mbytes_per_sec=0)
    for index, queue in enumerate(queues):
        for request in list(queue.pending.values()):
            queue.finish(request)
        assert queue.run(target.slow.read(index * BLOCK, BLOCK)) == data[index : index + BLOCK]


def test_a_write_that_waited_obeys_a_newer_reservation(lab, path):
    target = Limited(lab, path)
    queue, rival = target.io_queue(target.main), target.controller()
    holder = Node(rival, target.io_queue(rival), key=1, nsid=target.slow.nsid)
    target.nearly_stop()
    write = queue.submit(target.slow.write(0, b"\1" * BLOCK))
    queue.run(target.free.flush())
    holder.queue.run(holder.register())
    holder.queue.run(holder.acquire(Type.WRITE_EXCLUSIVE))
    target.limit(**NO_LIMITS)
    assert queue.wait(write).status == CONFLICT
    assert queue.run(target.slow.read(0, BLOCK)) == bytes(BLOCK)


def test_a_queue_and_a_namespace_go_without_waiting(lab, path):
    target = Limited(lab, path)
    closed, queue = target.io_queue(target.main), target.io_queue(target.main)
    target.nearly_stop()
    for each in (closed, queue):
        write = each.submit(target.slow.write(0, b"\1" * BLOCK))
        each.run(target.free.flush())
    flow = target.flow(closed)
    closed.close()
    wait_until(
        lambda: flow["id"] not in [each["id"] for each in target.daemon.io_flows()], "its end"
    )
    target.rpc("bdev_malloc_delete", name="Slow")
    assert queue.wait(write).status == Status.INVALID_FIELD


def test_spdks_client_sets_limits_and_they_are_saved(lab):
    site = Site(lab)
    daemon = site.start(sample("spdk"))
    spdk = lab.spdk_rpc(daemon)
    spdk("bdev_set_qos_limit Disk --rw-ios-per-sec 1500 --r-mbytes-per-sec 9")
    spdk("bdev_set_qos_limit Disk --r-mbytes-per-sec 0 --w-mbytes-per-sec 7")
    expected = NO_LIMITS | {"rw_ios_per_sec": 1500, "w_mbytes_per_sec": 7}
    assert limits_of(daemon, "Disk") == expected
    for params, code, words in [
        ({"name": "Disk"}, -22, "No rate limits specified"),
        ({"name": "Nothing", "rw_ios_per_sec": 1}, -19, "Nothing"),
        ({"name": "Disk", "rw_ios_per_sec": 1, "r_mbytes_per_sec": -1}, -32603, "r_mbytes_per_sec"),
    ]:
        with pytest.raises(RpcError, match=words) as refusal:
            daemon.rpc("bdev_set_qos_limit", **params)
        assert refusal.value.code == code

    saved = site.folder / "saved.json"
    site.save(daemon, saved, check=True)
    daemon.stop()
    daemon = site.start(saved.read_text())
    assert (limits_of(daemon, "Disk"), limits_of(daemon, "Ram")) == (expected, NO_LIMITS)


def test_spdk_saves_a_limit_before_or_after_its_device(lab):
    site, config = Site(lab), json.loads(sample("spdk"))
    section = next(each for each in config["subsystems"] if each["subsystem"] == "bdev")
    params = {"name": "Ram", "rw_ios_per_sec": 20000}
    section["config"].insert(0, {"method": "bdev_set_qos_limit", "params": params})
    daemon = site.start(config)
    assert limits_of(daemon, "Ram") == NO_LIMITS | {"rw_ios_per_sec": 20000}
    daemon.stop()
    params["name"] = "Nothing"
    assert 'name: the file makes no bdev "Nothing"' in site.check(config).stderr
