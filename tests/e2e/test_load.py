# SPDX-License-Identifier: BSD-3-Clause
"""Many hosts, hosts that all come at once, and connections that never become queues."""

import os
import resource
import select
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from lab import PATIENCE, require, wait_until
from lab.keyed import keyed_host
from lab.nvme import commands, pdu
from lab.nvme.commands import Cns, Status
from lab.nvme.dhchap import Key
from lab.soak import sized
from lab.target import KIB, MIB, PATHS, Target
from lab.usage import descriptors

pytestmark = pytest.mark.parametrize("path", PATHS)

# What docs/reference/limits.md says of 512 descriptors.
DESCRIPTOR_LIMIT, CONNECTIONS, ADMIN_QUEUE_LIMIT, IO_QUEUE_LIMIT = 512, 192, 168, 144


@pytest.fixture(autouse=True)
def _many_descriptors():
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    require(hard >= 4096, "the test needs 4,096 descriptors")
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    yield
    resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))


@pytest.fixture
def target(lab, path, clock):
    network = lab.network()
    with clock.installed():
        return Target(lab, path, "ram:16M", "ram:16M", network=network)


def has_news(queue):
    poller = select.poll()
    poller.register(queue.socket, select.POLLIN)
    return bool(poller.poll(0))


def write_and_read(queue, volume, offset=0):
    data = os.urandom(4 * KIB)
    queue.run(volume.write(offset, data))
    assert queue.run(volume.read(offset, len(data))) == data


def expect_new_host_served(target):
    controller = target.controller()
    write_and_read(target.io_queue(controller), controller.volume(1))


def limit_descriptors(target, count):
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.prlimit(target.daemon.pid, resource.RLIMIT_NOFILE, (count, hard))


@pytest.mark.soak
def test_1024_queues_of_128_hosts_fit_in_512_mib(target, path, sanitized):
    sizes = sized(ci=[16 * KIB, 4 * KIB], soak=[128 * KIB] + [4 * KIB] * 126)
    hosts = [target.controller() for _ in range(128)]
    volume = hosts[0].volume(1)
    queues = [host.io_queue() for host in hosts for _ in range(8)]
    for queue in queues:
        data = [os.urandom(size) for size in sizes]
        places = [(128 * KIB * index, each) for index, each in enumerate(data)]
        for write in [queue.submit(volume.write(offset, each)) for offset, each in places]:
            queue.finish(write)
        reads = [queue.submit(volume.read(offset, len(each))) for offset, each in places]
        assert [queue.finish(read) for read in reads] == data
    reads = [queue.submit(volume.read(0, 16 * KIB)) for queue in queues]
    for queue, read in zip(queues, reads, strict=True):
        assert queue.finish(read) == data[0][: 16 * KIB]

    flows = target.daemon.io_flows()
    assert [flow["path"] for flow in flows] == [path] * 1024
    target.assert_path_carried(1024 * (2 * len(sizes) + 1))
    peak = target.daemon.peak_resident_bytes()
    print(f"peak resident memory: {peak / MIB:.0f} MiB")
    assert peak < 512 * MIB or sanitized


@pytest.mark.soak
def test_reconnect_storm(target, lab, path):
    host_count, queue_count, storms = sized(ci=(64, 4, 3), soak=(128, 8, 30))
    volume, together = target.controller().volume(2), threading.Barrier(host_count)
    idle = descriptors(target.daemon.pid)
    load = lab.start_perf(target.network.host, target.address, nsid=1, depth=1, seconds=3600)
    wait_until(target.daemon.io_flows, "the bystander's queue")

    def live_through_storms(index):
        offset, data = index * 4 * KIB, bytes(4 * KIB)
        for _ in range(storms):
            together.wait(4 * PATIENCE)
            host = target.controller(host_nqn=f"nqn.2014-08.org.example:host{index}")
            queues = [host.io_queue() for _ in range(queue_count)]
            for queue in queues:
                assert queue.run(volume.read(offset, len(data))) == data
                data = os.urandom(len(data))
                queue.run(volume.write(offset, data))
            together.wait(4 * PATIENCE)
            for queue in queues:
                queue.submit(volume.read(0, 128 * KIB))
            for queue in (*queues, host.admin):
                queue.abort()

    with ThreadPoolExecutor(host_count) as pool:
        list(pool.map(live_through_storms, range(host_count)))
    load.interrupt()
    assert load.result()["verified_blocks"] > 0
    target.assert_path_carried(2 * host_count * queue_count * storms)
    wait_until(lambda: len(target.daemon.status()["flows"]) == 1, "the connections to go")
    wait_until(lambda: descriptors(target.daemon.pid) <= idle, "their descriptors to go")


def admitted(target, queues, commands_each):
    """How many of these queues have had that many commands taken in."""
    ports = {str(queue.local_port) for queue in queues}
    flows = [flow for flow in target.daemon.status()["flows"] if flow["commands"] >= commands_each]
    return sum(flow["peer"].rpartition(":")[2] in ports for flow in flows)


def test_connect_succeeds_while_buffers_are_exhausted(target, clock, path):
    """Each hog is another host, so no share protects the bystander."""
    bystander = target.controller()
    volume, starved = bystander.volume(1), target.io_queue(bystander)
    io_hogs = [target.controller().io_queue() for _ in range(170)]
    admin_hogs = [target.host().connect().admin for _ in range(1040)]
    write = volume.write(0, bytes(128 * KIB))

    # While time stands still, nobody is closed for stalling.
    with clock.stopped():
        for queue in io_hogs:
            queue.submit(write)
        for queue in admin_hogs:
            queue.send(queue.prepare(volume.write(0, bytes(8 * KIB))).capsule[:-1])
        wait_until(lambda: admitted(target, io_hogs, 2) == 170, "the worker's pool to run low")
        wait_until(lambda: admitted(target, admin_hogs, 2) >= 1008, "the control pool to empty")
        read = starved.submit(volume.read(0, 128 * KIB))
        identify = bystander.admin.submit(commands.identify(Cns.CONTROLLER))

        for in_capsule in (True, False):
            host = target.host().connect(in_capsule=in_capsule).enable()
            queue = host.open()
            queue.run(host.connect_command(1), in_capsule=in_capsule)
            assert target.flow(queue)["path"] == path
        assert not has_news(starved) and not has_news(bystander.admin)

        # Nor at once after a jump, which to the daemon is a pause of its own.
        clock.advance(3)
        for _ in range(2):
            target.daemon.status()
        assert "the host has stalled" not in target.daemon.stderr

    assert starved.finish(read) == bytes(128 * KIB)
    bystander.admin.finish(identify)
    assert "the host has stalled" in target.daemon.stderr


def test_connections_that_never_finish_connect_time_out(target, clock):
    real, stranger = target.controller(), target.host()
    volume, real_queue = real.volume(1), target.io_queue(real)
    keyed = keyed_host(target, Key.random())
    keyed.connect().enable()

    with clock.stopped():
        silent, initialized, refused = target.dial(), stranger.open(), stranger.open()
        assert refused.execute(stranger.connect_command(nqn="nqn.none")).status != Status.SUCCESS
        withholding = stranger.open()
        withholding.await_r2t(withholding.submit(stranger.connect_command(), in_capsule=False))
        unauthenticated = [keyed.unauthenticated(1)]
        unauthenticated.append(keyed_host(target, Key.random()).unauthenticated(kato=600_000))
        in_icreq, in_connect = target.dial(), stranger.open()
        trickles = {
            in_icreq: pdu.ic_req(),
            in_connect: in_connect.prepare(stranger.connect_command()).capsule,
        }
        unfinished = [silent, initialized, refused, withholding, *unauthenticated, *trickles]

        for step in range(4):
            for queue, message in trickles.items():
                queue.send(message[30 * step : 30 * (step + 1)])
            clock.advance(7)
            expect_new_host_served(target)
        assert not any(map(has_news, unfinished))

    clock.advance(2)
    for queue in unfinished:
        queue.expect_closed()
    assert "no Connect succeeded in 30 seconds" in target.daemon.stderr
    write_and_read(real_queue, volume)


def test_unfinished_connects_take_no_buffers(target, clock):
    """Their capsules come to more than the control thread's pool."""
    stranger = target.host()
    with clock.stopped():
        for _ in range(1040):
            queue = stranger.open()
            queue.send(queue.prepare(stranger.connect_command(), skip=7 * KIB).capsule[:-1])
        expect_new_host_served(target)


def test_crowd_of_unfinished_connections_gives_way(target, clock):
    controller = target.controller()
    volume, queue = controller.volume(1), target.io_queue(controller)
    limit_descriptors(target, DESCRIPTOR_LIMIT)
    with clock.stopped():
        crowd = [target.dial() for _ in range(DESCRIPTOR_LIMIT + 8)]
        wait_until(lambda: "no room for more" in target.daemon.stderr, "the warning")
        assert not any(map(has_news, crowd))
        write_and_read(queue, volume)
        clock.advance(1)
        wait_until(lambda: has_news(crowd[CONNECTIONS - 3]), "the first of the crowd to give way")
        assert target.flow(queue)

    clock.advance(2)
    expect_new_host_served(target)
    write_and_read(queue, volume)
    assert not has_news(crowd[-1])
    assert target.daemon.stderr.count("no room for more connections") == 1
    assert "cannot accept" not in target.daemon.stderr


def test_queues_beyond_the_limit_are_refused_as_busy(target):
    limit_descriptors(target, DESCRIPTOR_LIMIT)
    hosts = [target.controller(), target.controller()]
    volume = hosts[0].volume(1)
    queues = [hosts[n % 2].io_queue() for n in range(IO_QUEUE_LIMIT - len(hosts))]

    def expect_busy(host, qid):
        for _ in range(3):
            refusal = host.try_connect(qid)
            assert (refusal.status, refusal.do_not_retry) == (Status.CONNECT_CONTROLLER_BUSY, False)

    expect_busy(hosts[0], 100)
    for _ in range(ADMIN_QUEUE_LIMIT - IO_QUEUE_LIMIT):
        target.host().connect()
    expect_busy(target.host(), 0)
    for kind, limit in (("I/O", IO_QUEUE_LIMIT), ("admin", ADMIN_QUEUE_LIMIT)):
        line = f"refusing new {kind} queues: {limit} queues are connected, and the limit is {limit}"
        assert target.daemon.stderr.count(f"refusing new {kind}") == 1
        assert f"{line}; raise `ulimit -n`" in target.daemon.stderr
    write_and_read(queues[0], volume)
    assert len(target.daemon.io_flows()) == len(queues)

    limit_descriptors(target, 2 * DESCRIPTOR_LIMIT)
    expect_new_host_served(target)
    limit_descriptors(target, DESCRIPTOR_LIMIT)
    expect_busy(hosts[0], 100)
    hosts[1].admin.close()
    wait_until(lambda: hosts[0].try_connect(100).status == Status.SUCCESS, "room for a queue")


def test_host_that_overruns_its_queue_with_large_writes_is_cut_off(target):
    """Most wait for buffers, which the others keep while their data is stuck behind the excess."""
    controller = target.controller()
    queue, write = target.io_queue(controller), controller.volume(1).write(0, bytes(128 * KIB))
    queue.send(b"".join(queue.prepare(write).capsule for _ in range(200)))
    with pytest.raises(pdu.TerminatedError) as termination:
        while True:
            queue.step()
    assert termination.value.status == pdu.Fatal.SEQUENCE_ERROR
    assert "more commands than the queue holds" in target.daemon.stderr


def test_hosts_beyond_the_controller_ids_are_refused_as_busy(target):
    nqn = "nqn.2014-08.org.example:two-hosts"
    target.rpc("nvmf_create_subsystem", nqn=nqn, allow_any_host=True, min_cntlid=7, max_cntlid=8)
    target.add_listener(nqn)
    first, _ = target.controller(nqn), target.controller(nqn)
    assert target.host(nqn).try_connect().status == Status.CONNECT_CONTROLLER_BUSY
    assert "out of controller ids" in target.daemon.stderr
    first.admin.close()
    wait_until(lambda: target.host(nqn).try_connect().status == Status.SUCCESS, "a free id")
