# SPDX-License-Identifier: BSD-3-Clause
"""Connections across an upgrade, wherever their hosts are in a command, and after a failed one."""

import contextlib
import itertools
import os
import re
import select
import socket
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from test_rate_limits import Limited
from test_socket_zero_copy import library, start  # noqa: F401 (fixtures)

from lab import NQN, wait_until
from lab.buffers import bytes_in_use
from lab.daemon import PORT
from lab.dying_successor import upgrade_after_deaths
from lab.faulty_file import FaultyFile
from lab.nvme import commands
from lab.nvme.commands import Status
from lab.nvme.compare_copy import FUSED_FAILED, FUSED_MISSING, NOT_SWAPPED, SWAPPED, fused, outcome
from lab.nvme.pdu import Type, ic_req
from lab.secured import give_key, secured_controller
from lab.soak import sized
from lab.steering import Load, Steered
from lab.target import KIB, MIB, Target
from lab.upgrade import start_upgrade

BLOCK = 512
QUEUES_PER_CONTROLLER = 127
ROUNDS = 3
TCP_REPAIR = 19


@pytest.fixture(params=[False, True], ids=["plain", "tls"])
def is_secured(request):
    return request.param


def new_controller(target, is_secured):
    """Each is of another host, so that none takes the others for stale."""
    if not is_secured:
        return target.controller()
    host_nqn = f"nqn.2014-08.org.nvmexpress:uuid:{uuid.uuid4()}"
    key = give_key(target, host_nqn=host_nqn)
    return secured_controller(target, key, host_nqn=host_nqn)


def await_commands(target, queue, count):
    """`count` is since the Connect."""
    wait_until(lambda: target.flow(queue)["commands"] == 1 + count, f"{count} commands")


def is_silent(queue):
    return not select.select([queue.socket], [], [], 0.1)[0]


def await_path(target, path):
    def is_there():
        return {flow["path"] for flow in target.daemon.io_flows()} == {path}

    wait_until(is_there, f"every flow to be on the path {path}")


class CutWrite:
    """A write on a queue of its own, of which the host sends `cut` bytes and later the rest."""

    def __init__(self, queue, command, in_capsule):
        self.queue, self.unsent = queue, b""
        queue.padding, queue.h2c_size = 4, BLOCK // 2
        self.request = queue.prepare(command, in_capsule=in_capsule)
        self.has_data = in_capsule
        self.add(self.request.capsule)

    def add(self, pdu):
        self.unsent += self.queue.socket.seal(pdu) if hasattr(self.queue.socket, "seal") else pdu

    def send(self, limit=MIB):
        """Returns how many bytes it had to send."""
        raw = getattr(self.queue.socket, "raw", self.queue.socket)
        now, self.unsent = self.unsent[:limit], self.unsent[limit:]
        raw.sendall(now)
        if self.has_data or len(now) == limit:
            return len(now)
        self.has_data = True
        self.queue.await_r2t(self.request)
        for pdu in self.queue.h2c_data(self.request):
            self.add(pdu)
        return len(now) + self.send(limit - len(now))


@pytest.mark.parametrize("in_capsule", [True, False], ids=["capsule", "r2t"])
def test_at_every_byte_of_a_write(lab, path, is_secured, in_capsule):
    """Each queue stops at an offset of its own, so one upgrade meets a third of them."""
    target = Target(lab, path, "ram:1M", workers=2)
    volume, writes = commands.Volume(1, BLOCK, MIB), []

    def new_queues():
        while True:
            controller = new_controller(target, is_secured)
            for _ in range(QUEUES_PER_CONTROLLER):
                yield controller.io_queue(size=2, hdgst=True, ddgst=True)

    def new_write(queue):
        command = volume.write(len(writes) * BLOCK, os.urandom(BLOCK))
        writes.append(CutWrite(queue, command, in_capsule))
        return writes[-1]

    more_queues = new_queues()
    queues = [next(more_queues)]
    size = new_write(queues[0]).send()
    queues[0].finish(writes[0].request)
    assert size > BLOCK + 72
    queues += itertools.islice(more_queues, size // ROUNDS)
    for first_cut in range(ROUNDS):
        done = len(writes)
        for queue, cut in zip(queues, range(first_cut, size, ROUNDS), strict=False):
            assert new_write(queue).send(cut) == cut
        await_path(target, path)
        target.daemon.upgrade()
        if first_cut == 0:
            target.daemon.upgrade()  # this one finds the data on the heap
        for write in writes[done:]:
            write.send()
        for write in writes[done:]:
            write.queue.finish(write.request)
    assert target.rpc("bdev_get_iostat")["bdevs"][0]["num_write_ops"] == len(writes) == 1 + size
    for index, write in enumerate(writes):
        assert queues[0].run(volume.read(index * BLOCK, BLOCK)) == write.request.command.data, index


@pytest.mark.soak
def test_verified_loads_go_on(lab, path):
    target = Steered(lab, path)
    load = Load(target, digests=True, connections=4, size=64 * KIB)
    places = [(flow["id"], flow["core"]) for flow in load.flows()]
    for _ in range(sized(ci=3, soak=50)):
        target.daemon.upgrade()
        flows = load.advance_lifted() if path == "xdp" else load.advance()
        assert [(flow["id"], flow["core"]) for flow in flows] == places
    load.finish()


def test_a_flow_keeps_the_place_that_it_was_given(lab):
    target = Steered(lab)
    controller = target.controller()
    other = target.controller()
    moved, pinned, free = (target.io_queue(each) for each in (controller, other, controller))
    target.move(
        target.flow(moved), core=target.other_core(target.flow(moved)["core"]), path="socket"
    )
    target.rpc("nvmfx_pin", match=f"host={other.host_nqn}", core=target.cores[1])

    def places():
        keys = ("id", "core", "placed_by", "path", "path_by", "reason", "commands", "cntlid", "qid")
        return [{key: flow.get(key) for key in keys} for flow in target.daemon.status()["flows"]]

    before = places()
    assert [flow["placed_by"] for flow in before[2:]] == ["move", "pin", "policy"]
    target.daemon.upgrade()
    wait_until(lambda: target.flow(free)["path"] == target.flow(pinned)["path"] == "xdp", "lifts")
    assert places() == before
    assert target.flow(target.io_queue(controller))["id"] == before[-1]["id"] + 1


def test_a_host_that_is_not_reading_gets_every_answer(lab, path, is_secured):
    network = lab.network()
    network.host.sysctl("net.ipv4.tcp_rmem", "4096 65536 65536")
    network.target.sysctl("net.ipv4.tcp_wmem", "4096 65536 65536")
    target = Target(lab, path, "ram:16M", network=network)
    controller = new_controller(target, is_secured)
    volume, queue = controller.volume(1), target.io_queue(controller)
    unused, size = bytes_in_use(target), 128 * KIB
    data = [os.urandom(size) for _ in range(8)] + [bytes(size)]
    for index, each in enumerate(data[:-1]):
        queue.run(volume.write(index * size, each))
    reads = [queue.submit(volume.read(n % len(data) * size, size)) for n in range(100)]
    await_commands(target, queue, 108)
    assert target.rpc("bdev_get_iostat")["bdevs"][0]["num_read_ops"] < 100, "none awaits a buffer"
    for first in (0, 50):
        target.daemon.upgrade()
        for n, read in enumerate(reads[first : first + 50], first):
            assert queue.finish(read) == data[n % len(data)]
    assert target.rpc("bdev_get_iostat")["bdevs"][0]["num_read_ops"] == 100
    wait_until(lambda: bytes_in_use(target) == unused, "all buffers to be free")


def test_sends_that_the_kernel_still_holds_keep_their_bytes(start):  # noqa: F811
    bed = start()
    queues = [bed.proven_queue() for _ in range(2)]
    before = bed.sends()
    stalled = [bed.stall(queue) for queue in queues]
    wait_until(lambda: bed.sends() >= before + 2, "sends without a copy")
    bed.target.daemon.upgrade()
    bed.overwrite_free_buffers()
    reading, closing = queues
    assert [reading.finish(read) for read in stalled[0]] == bed.data

    # This socket is given up with sends of both daemons unreported.
    before = bed.sends()
    later = bed.stall(closing)
    wait_until(lambda: bed.sends() > before, "another send without a copy")
    closing.socket.shutdown(socket.SHUT_WR)
    wait_until(lambda: not bed.target.flow(closing), "the queue to end")
    assert [closing.finish(read) for read in stalled[1]] == bed.data
    bed.overwrite_free_buffers()
    assert closing.finish(later[0]) == bed.data[0]
    closing.abort()
    bed.wait_released()


def test_commands_go_on_waiting_for_a_rate_limit(lab, path):
    target = Limited(lab, path)
    queue, volume = target.io_queue(target.main), target.slow
    data = [os.urandom(size) for size in (4 * KIB, 8 * KIB, 128 * KIB)]
    target.nearly_stop()
    waiting = [queue.submit(volume.write(n * MIB, each)) for n, each in enumerate(data, 1)]
    waiting += [queue.submit(half) for half in fused(volume, 0, bytes(4 * KIB), data[0])]
    aborted = queue.submit(volume.read(0, 4 * KIB))
    await_commands(target, queue, 6)
    target.daemon.upgrade()
    queue.run(target.free.read(0, 4 * KIB))
    assert is_silent(queue) and len(queue.pending) == 6
    assert target.main.admin.result(commands.abort(queue.qid, aborted.cid)) == 0
    assert queue.wait(aborted).status == Status.ABORT_REQUESTED
    target.limit(rw_mbytes_per_sec=0)
    for request in waiting:
        queue.finish(request)
    for n, each in enumerate([data[0], *data]):
        assert queue.run(volume.read(n * MIB, len(each))) == each


def test_input_that_waits_for_buffers_goes_along(lab, path):
    """In-capsule data fills the device's share, and the rest of it lies unread."""
    target = Limited(lab, path)
    queues = [target.io_queue(target.main) for _ in range(12)]
    target.rpc("nvmfx_pin", match=queues[0].local_address, core=target.cores[0])
    target.nearly_stop()
    data, writes = os.urandom(8 * KIB), []
    for queue in queues:
        for _ in range(100):
            writes.append((queue, queue.prepare(target.slow.write(len(writes) * len(data), data))))
    waits = target.daemon.counters()["buffer_waits"]
    with ThreadPoolExecutor(1) as pool:
        sent = pool.submit(lambda: [queue.send(write.capsule) for queue, write in writes])
        wait_until(lambda: target.daemon.counters()["buffer_waits"] > waits, "a wait for a buffer")
        target.daemon.upgrade()
        target.limit(rw_mbytes_per_sec=0)
        sent.result()
    for queue, write in writes:
        queue.finish(write)
    for first in range(0, len(writes), 16):
        assert queues[0].run(target.slow.read(first * len(data), 16 * len(data))) == 16 * data


def test_r2ts_that_have_lost_their_buffers_stay_valid(lab, path):
    target = Target(lab, path, "ram:32M")
    queues = [target.io_queue(target.controller()) for _ in range(4)]
    volume, data = commands.Volume(1, BLOCK, 32 * MIB), os.urandom(128 * KIB)
    unused, offsets = bytes_in_use(target), range(0, 20 * MIB, len(data))
    writes = [
        (queue, queue.submit(volume.write(offset, data)))
        for queue, offset in zip(itertools.cycle(queues), offsets)
    ]

    def some_are_revoked():
        while readable := select.select([queue.socket for queue in queues], [], [], 0)[0]:
            next(queue for queue in queues if queue.socket in readable).step()
        asked = sum(len(write.r2ts) for _, write in writes)
        return asked * len(data) > bytes_in_use(target) - unused

    wait_until(some_are_revoked, "buffers to be revoked")
    target.daemon.upgrade()
    with ThreadPoolExecutor(len(queues)) as hosts:
        list(hosts.map(lambda queue: list(map(queue.finish, [*queue.pending.values()])), queues))
    assert all(queues[0].run(volume.read(offset, len(data))) == data for offset in offsets)


def test_fused_pairs_at_each_step(lab, path):
    target = Target(lab, path, "ram:1M")
    controller = target.controller()
    volume, zeros, new = controller.volume(1), bytes(BLOCK), os.urandom(BLOCK)
    queues = [target.io_queue(controller) for _ in range(7)]
    alone, cut, first_due, second_due, differs, orphaned, refused = queues

    def pair(queue, old=zeros, in_capsule=(True, True)):
        halves = fused(volume, queues.index(queue) * BLOCK, old, new)
        return [queue.prepare(h, in_capsule=how) for h, how in zip(halves, in_capsule, strict=True)]

    pairs = {
        alone: pair(alone),
        cut: pair(cut),
        first_due: pair(first_due, in_capsule=(False, True)),
        second_due: pair(second_due, in_capsule=(True, False)),
        differs: pair(differs, old=new, in_capsule=(False, False)),
    }
    unsent = {alone: len(pairs[alone][1].capsule), cut: 100}
    rest = {}
    for queue, halves in pairs.items():
        wire = b"".join(half.capsule for half in halves)
        sent = len(wire) - unsent.get(queue, 0)
        queue.send(wire[:sent])
        rest[queue] = wire[sent:]
        await_commands(target, queue, 1 if queue is alone else 2)
    orphan = orphaned.submit(fused(volume, MIB // 2, zeros, new)[0])
    await_commands(target, orphaned, 1)
    bad_first, lost_second = fused(volume, 2 * MIB, zeros, new)
    assert refused.execute(bad_first).status == Status.LBA_OUT_OF_RANGE

    target.daemon.upgrade()
    for queue, halves in pairs.items():
        queue.send(rest[queue])
        assert outcome(queue, *halves) == (NOT_SWAPPED if queue is differs else SWAPPED)
    assert orphaned.run(volume.read(0, 5 * BLOCK)) == 4 * new + zeros
    assert orphaned.wait(orphan).status == FUSED_MISSING
    assert refused.execute(lost_second).status == FUSED_FAILED


def test_a_write_stays_doomed_or_fine_as_it_was(lab, path):
    target = Target(lab, path, "ram:1M", "ram:1M")
    controller = target.controller()
    kept, removed = controller.volume(1), controller.volume(2)
    queue, data = target.io_queue(controller, ddgst=True), os.urandom(2 * BLOCK)
    queue.h2c_size = BLOCK
    damaged, late = (queue.submit(v.write(0, data), in_capsule=False) for v in (kept, removed))
    queue.await_r2t(late)
    first, second = queue.h2c_data(damaged)
    queue.send(first[:-1] + bytes([first[-1] ^ 1]))
    shifted = queue.prepare(kept.write(8 * BLOCK, data), skip=16)
    queue.send(shifted.capsule[:200])
    await_commands(target, queue, 3)
    name = target.rpc("nvmf_get_subsystems", nqn=NQN)[0]["namespaces"][1]["bdev_name"]
    target.rpc("nvmf_subsystem_remove_ns", nqn=NQN, nsid=2)
    target.rpc("nvmf_subsystem_add_ns", nqn=NQN, namespace={"bdev_name": name, "nsid": 2})

    target.daemon.upgrade()
    queue.send(shifted.capsule[200:] + second)
    assert queue.wait(damaged).status == Status.TRANSIENT_TRANSPORT_ERROR
    assert queue.wait(late).status == Status.INVALID_FIELD
    queue.finish(shifted)
    assert queue.run(kept.read(0, 10 * BLOCK)) == bytes(8 * BLOCK) + data
    assert queue.run(removed.read(0, len(data))) == bytes(len(data))


def test_hosts_that_are_connecting_go_on(lab, path):
    target = Target(lab, path, "ram:1M")
    controller, silent, greeting = target.controller(), target.dial(), target.dial()
    greeting.send(ic_req()[:50])
    newcomer = target.host()
    admin, queue = newcomer.open(), controller.open()
    fetched = admin.submit(newcomer.connect_command(), in_capsule=False)
    admin.await_r2t(fetched)
    halved = queue.prepare(controller.connect_command(1))
    queue.send(halved.capsule[:500])

    target.daemon.upgrade()
    silent.initialize()
    greeting.send(ic_req()[50:])
    assert greeting.receive().kind == Type.IC_RESP
    admin.finish(fetched)
    assert fetched.result == controller.cntlid + 1
    queue.send(halved.capsule[500:])
    queue.finish(halved)
    assert queue.run(controller.volume(1).read(0, BLOCK)) == bytes(BLOCK)
    await_path(target, path)


@pytest.mark.soak
def test_a_slow_backend_ends_the_upgrade_and_nothing_else(lab, path, is_secured):
    disk = FaultyFile(lab)
    target = Steered(lab, path)
    disk.export(target, nsid=2)
    load = Load(target, nsid=1)
    controller, data = new_controller(target, is_secured), os.urandom(4 * KIB)
    volume, queue = controller.volume(2), target.io_queue(controller)
    load.ids.append(target.flow(queue)["id"])
    event = controller.admin.submit(commands.event_request())
    with disk.holding_a_write():
        slow = queue.submit(volume.write(0, data))
        disk.await_write()
        halved = queue.prepare(volume.write(len(data), data))
        queue.send(halved.capsule[:300])
        for _ in range(sized(ci=2, soak=50)):
            result = target.daemon.try_upgrade("--max-pause=200")
            assert result.returncode == 1 and "cannot be paused" in result.stderr, result
            controller.admin.run(commands.keep_alive())
    queue.send(halved.capsule[300:])
    queue.finish(slow)
    queue.finish(halved)
    await_path(target, path)
    target.daemon.upgrade()
    assert queue.run(volume.read(0, 2 * len(data))) == 2 * data and event.status is None
    queue.close()
    load.ids.pop()
    wait_until(lambda: not target.flow(queue), "the queue to end")
    load.finish()


def find_watch(pid, queue):
    """Returns a function that tells whether the queue's worker still polls its socket."""
    process = Path(f"/proc/{pid}")
    rows = map(str.split, (process / "net/tcp").read_text().splitlines())
    (inode,) = (int(row[9]) for row in rows if row[2].endswith(f":{queue.local_port:04X}"))
    watch = re.compile(rf"^tfd:.* ino:{inode:x} ", re.M)

    def has_watch(info):
        with contextlib.suppress(FileNotFoundError):  # another descriptor may close meanwhile
            return watch.search(info.read_text())

    (epoll,) = filter(has_watch, process.glob("fdinfo/*"))
    return lambda: has_watch(epoll)


def test_a_parked_queue_whose_controller_ends_takes_no_command(lab):
    """By then the devices may be paused, and count on having no I/O."""
    disk, target = FaultyFile(lab), Target(lab, "socket", "ram:1M")
    disk.export(target, nsid=2)
    slow, doomed = target.controller(), target.controller()
    slow_queue, queue, volume = slow.io_queue(), doomed.io_queue(), doomed.volume(1)
    is_watched = find_watch(target.daemon.pid, queue)
    with disk.holding_a_write():
        write = slow_queue.submit(slow.volume(2).write(0, bytes(4 * KIB)))
        disk.await_write()
        upgrade = start_upgrade(lab, target.daemon, "--max-pause=60000")
        wait_until(lambda: not is_watched(), "the queue to be parked")
        queue.submit(volume.read(0, BLOCK))
        doomed.admin.close()
        queue.expect_closed()
    upgrade.wait(0)
    slow_queue.finish(write)


def test_a_successor_that_dies_with_the_tls_keys_has_used_no_record(lab, path):
    """The host's OpenSSL refuses a record whose sequence number is repeated or skipped."""
    target = Target(lab, path, "ram:4M")
    controller = new_controller(target, is_secured=True)
    volume, queue, data = controller.volume(1), target.io_queue(controller), os.urandom(128 * KIB)
    queue.run(volume.write(MIB, data))

    def begin():
        queue.socket.update_key(request=True)
        reads = [queue.submit(volume.read(MIB, len(data))) for _ in range(16)]
        write = CutWrite(queue, volume.write(0, os.urandom(BLOCK)), in_capsule=True)
        write.send(BLOCK // 2)
        return reads, write

    under_way = [begin()]

    def finish_and_begin_again():
        reads, write = under_way.pop()
        write.send()
        assert all(queue.finish(read) == data for read in reads)
        queue.finish(write.request)
        assert queue.run(volume.read(0, BLOCK)) == write.request.command.data
        under_way.append(begin())

    upgrade_after_deaths(lab, target.daemon, finish_and_begin_again)


def test_a_flow_that_cannot_be_handed_back_ends_the_upgrade(lab):
    target = Target(lab, "xdp", "ram:1M")
    controller = target.controller()
    volume, queue = controller.volume(1), target.io_queue(controller)
    inside = target.network.target
    with inside.entered():
        # With this socket on the flow's addresses and ports, the kernel refuses to make another.
        squatter = lab.enter_context(socket.socket())
        squatter.setsockopt(socket.IPPROTO_TCP, TCP_REPAIR, 1)
        squatter.bind((target.address, PORT))
        wait_until(lambda: not squatter.connect_ex((queue.local_address, queue.local_port)), "room")
    result = target.daemon.try_upgrade("--max-pause=60000")
    assert result.returncode == 1 and "could not make a socket" in result.stderr, result
    queue.run(volume.write(0, b"x" * BLOCK))
    squatter.close()
    target.daemon.upgrade()
    assert queue.run(volume.read(0, BLOCK)) == b"x" * BLOCK
