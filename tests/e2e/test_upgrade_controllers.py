# SPDX-License-Identifier: BSD-3-Clause
"""What a controller, the target's records and the counters keep across an upgrade."""

import select
import socket
import struct

import pytest
from test_network_faults import NEW, OLD, Path

from lab import NQN, wait_until
from lab.access import (
    ANA_CHANGED,
    NAMESPACES_CHANGED,
    PATH_STATUS,
    Ana,
    ana_log,
    enable_events,
    events_after,
    listen_address,
)
from lab.daemon import PORT
from lab.keyed import keyed_host
from lab.metrics import METRICS_ADDRESS, Metrics
from lab.nvme import commands
from lab.nvme.commands import DISCOVERY_NQN, Cns, Feature, Log, Property, Status
from lab.nvme.controller import CSTS_READY, CSTS_SHUT_DOWN, Controller
from lab.nvme.dhchap import SUCCESS2, Key, RefusedError, Transaction
from lab.nvme.queue import Queue
from lab.nvme.reservations import CONFLICT, Node, Type
from lab.slow_log import SlowLog
from lab.target import KIB, MIB, Target

OTHER_NQN = "nqn.2014-08.org.example:other"
BLOCK = 512
ABORTED_BY_PREEMPT = 0x01B
CCR_LOG = 0x1E
GIVEN_UUID = "7a1d1bde-6f0e-4c53-9d55-0c1f7f4f2a10"


@pytest.fixture
def target(lab):
    """None of this depends on the path, since it is the control thread's."""
    return Target(lab, "socket", "ram:1M", workers=2)


def add_subsystem(target, nqn=OTHER_NQN, **options):
    target.rpc("nvmf_create_subsystem", nqn=nqn, allow_any_host=True, **options)
    target.add_listener(nqn)


def test_identity_properties_features_and_logs(target):
    target.controller().admin.close()  # so that the next id is not the first
    controller = target.host().connect(kato=600000, hdgst=True, hpda=3).enable()
    admin, volume = controller.admin, controller.volume(1)
    queue = target.io_queue(controller, size=8)
    features = {
        Feature.ARBITRATION: 0x01020303,
        Feature.POWER_MANAGEMENT: 1 << 5,
        Feature.TEMPERATURE_THRESHOLD: 400,
        Feature.ERROR_RECOVERY: 77,
        Feature.VOLATILE_WRITE_CACHE: 0,
        Feature.WRITE_ATOMICITY: 1,
        Feature.EVENT_CONFIGURATION: 2,
        Feature.KEEP_ALIVE_TIMER: 700000,
    }
    nsids = {Feature.ERROR_RECOVERY: 1}
    for feature, value in features.items():
        admin.run(commands.set_features(feature, value, nsid=nsids.get(feature, 0)))
    queue.run(volume.write(0, bytes(64 * KIB)))
    failed = queue.execute(volume.read(volume.size, BLOCK))
    shut_down, disabled = target.controller(), target.host().connect()
    shut_down.shut_down()

    def state():
        return (
            admin.run(commands.identify(Cns.CONTROLLER)),
            admin.run(commands.identify(Cns.NAMESPACE, 1)),
            admin.result(commands.property_get(Property.CC)),
            controller.log(Log.ERROR, 4096),
            controller.log(Log.HEALTH, 512),
            target.rpc("nvmf_subsystem_get_controllers", nqn=NQN),
        )

    before = state()
    assert struct.unpack_from("<QHH", before[3]) == (1, queue.qid, failed.cid)
    target.daemon.upgrade()
    assert state() == before
    for feature, value in features.items():
        assert admin.result(commands.get_features(feature, nsid=nsids.get(feature, 0))) == value
    assert queue.execute(volume.flush()).sqhd == failed.sqhd + 1
    assert (shut_down.csts(), disabled.csts()) == (CSTS_READY | CSTS_SHUT_DOWN, 0)
    assert disabled.enable().active_namespaces() == [1]
    assert target.controller().cntlid == disabled.cntlid + 1
    target.io_queue(controller).run(volume.flush())
    assert controller.try_connect(queue.qid).status == Status.COMMAND_SEQUENCE_ERROR


def test_events_that_are_awaited_pending_or_masked(target):
    masked, pending = target.controller(), target.controller()
    assert events_after(masked, lambda: target.add_ram_disk(NQN)) == {NAMESPACES_CHANGED}
    waiting = target.controller()
    requests = [waiting.admin.submit(commands.event_request()) for _ in range(4)]
    waiting.admin.run(commands.keep_alive())

    target.daemon.upgrade()
    assert pending.admin.result(commands.event_request()) == NAMESPACES_CHANGED
    fifth = waiting.admin.execute(commands.event_request())
    assert fifth.status == Status.EVENT_REQUEST_LIMIT_EXCEEDED
    assert events_after(masked, lambda: target.add_ram_disk(NQN)) == set()
    waiting.admin.finish(requests[0])
    assert requests[0].result == NAMESPACES_CHANGED and len(waiting.admin.pending) == 3
    assert struct.unpack_from("<3I", masked.log(Log.CHANGED_NAMESPACES, 4096)) == (2, 3, 0)


def test_discovery_keeps_its_log_and_generation(target):
    target.add_listener(NQN, port=PORT + 1)
    add_subsystem(target)
    target.add_listener(OTHER_NQN, port=PORT + 2)
    address = listen_address(target.address, PORT + 1)
    target.rpc("nvmf_subsystem_remove_listener", nqn=NQN, listen_address=address)
    discovery = target.controller(DISCOVERY_NQN)
    before = discovery.discover()
    event = discovery.admin.submit(commands.event_request())
    discovery.admin.run(commands.keep_alive())

    target.daemon.upgrade()
    assert discovery.discover() == before and event.status is None
    target.add_listener(NQN, port=PORT + 3)
    discovery.admin.finish(event)
    header, entries = discovery.discover()
    assert header.genctr == before[0].genctr + 1
    assert max(entry.portid for entry in entries) == 4


def test_ana_states_and_change_counts(target):
    add_subsystem(target, ana_reporting=True)
    for _ in range(2):
        target.add_ram_disk(OTHER_NQN)
    controller = target.controller(OTHER_NQN)
    queue, volumes = target.io_queue(controller), [controller.volume(nsid) for nsid in (1, 2)]
    enable_events(controller)

    def set_state(state):
        where = {"nqn": OTHER_NQN, "listen_address": listen_address(target.address), "anagrpid": 2}
        target.rpc("nvmf_subsystem_listener_set_ana_state", ana_state=state, **where)

    set_state("inaccessible")
    before = ana_log(controller)
    assert before.change_count and before.states[2] == Ana.INACCESSIBLE
    target.daemon.upgrade()
    assert ana_log(controller) == before
    statuses = [queue.execute(volume.read(0, BLOCK)).status for volume in volumes]
    assert statuses == [Status.SUCCESS, PATH_STATUS[Ana.INACCESSIBLE]]
    assert events_after(controller, lambda: set_state("optimized")) == {ANA_CHANGED}
    assert ana_log(controller).change_count == before.change_count + 1


def test_masked_namespaces_and_stale_nsids_stay_hidden(target):
    controller, absent = target.controller(), target.controller()
    volume, queue = controller.volume(1), target.io_queue(controller)
    absent.volume(1)
    absent.admin.close()
    masked = target.add_ram_disk(NQN, no_auto_visible=True)
    target.rpc("nvmf_subsystem_remove_ns", nqn=NQN, nsid=1)
    target.add_ram_disk(NQN, nsid=1)

    target.daemon.upgrade()
    assert queue.execute(volume.write(0, bytes(BLOCK))).status == Status.INVALID_FIELD
    assert controller.rescan() == []
    target.daemon.upgrade()
    assert controller.rescan() == [1] and masked == 2
    queue.run(volume.write(0, bytes(BLOCK)))
    returned = target.controller(host_nqn=absent.host_nqn)
    assert [returned.rescan(), returned.rescan()] == [[], [1]]


@pytest.mark.parametrize("has_state_directory", [True, False])
def test_reservations(lab, path, has_state_directory, monkeypatch):
    if not has_state_directory:
        directory = lab.directory()
        (directory / "state").touch()
        monkeypatch.setattr(lab, "directory", lambda: directory)
    target = Target(lab, path, lab.file(MIB) if has_state_directory else "ram:1M")
    assert bool(list(target.daemon.rpc_socket.parent.rglob("state.db"))) == has_state_directory
    fenced, holder, bystander = (
        Node(controller := target.controller(), target.io_queue(controller), key)
        for key in (1, 2, 3)
    )
    kind = Type.WRITE_EXCLUSIVE_REGISTRANTS_ONLY
    for node in (fenced, holder, bystander):
        node.queue.run(node.register())
    fenced.queue.run(fenced.acquire(kind))
    doomed = fenced.queue.submit(fenced.volume.write(0, b"x" * BLOCK), in_capsule=False)
    fenced.queue.await_r2t(doomed)
    holder.queue.run(holder.preempt(fenced.key, kind, abort=True))
    before = holder.report()

    target.daemon.upgrade()
    assert holder.report() == before and before.holders == {holder.controller.host_id}
    assert [fenced.notification(), fenced.notification()] == [(1, 1), (0, 0)]
    data = fenced.queue.h2c_data(doomed)
    assert fenced.queue.execute(fenced.volume.write(0, bytes(BLOCK))).status == CONFLICT
    holder.queue.run(holder.release(kind))
    assert bystander.notification() == (2, 1)
    fenced.queue.send(b"".join(data))
    assert fenced.queue.wait(doomed).status == ABORTED_BY_PREEMPT
    assert holder.queue.run(holder.volume.read(0, BLOCK)) == bytes(BLOCK)


def test_reservations_of_a_namespace_that_was_removed(target):
    nsid = target.add_ram_disk(NQN, uuid=GIVEN_UUID)
    name = target.rpc("nvmf_get_subsystems", nqn=NQN)[0]["namespaces"][1]["bdev_name"]
    node = Node(controller := target.controller(), target.io_queue(controller), 7, nsid)
    node.queue.run(node.register())
    node.queue.run(node.acquire(Type.EXCLUSIVE_ACCESS))
    before = node.report()
    target.rpc("nvmf_subsystem_remove_ns", nqn=NQN, nsid=nsid)
    target.add_ram_disk(NQN)

    target.daemon.upgrade()
    namespace = {"bdev_name": name, "uuid": GIVEN_UUID}
    assert target.rpc("nvmf_subsystem_add_ns", nqn=NQN, namespace=namespace) == nsid
    assert node.report() == before


def test_a_stale_controllers_write_stays_held_and_never_lands(lab, path):
    network = lab.network(hop="bridge")
    target = Target(lab, path, "ram:1M", network=network)
    old = Path(target)
    write = old.io.prepare(old.volume.write(0, OLD))
    old.io.send(write.capsule[:-1])
    wait_until(lambda: target.flow(old.io)["commands"] == 2, "the old write")
    new = Path(target)
    new.io.finish(new.write(NEW))
    old.io.send(write.capsule[-1:])
    SlowLog(target.rpc).await_stuck("ordering", cid=write.cid)

    target.daemon.upgrade()
    assert not old.is_answered_soon() and new.read() == NEW
    old.admin.close()
    wait_until(lambda: not target.flow(old.io), "the old queue to end")
    assert new.read() == NEW


def test_a_held_write_goes_on_once_its_host_shows_life(lab, path):
    target = Target(lab, path, "ram:1M")
    old = Path(target)
    write = old.io.prepare(old.volume.write(0, OLD))
    old.io.send(write.capsule[:-1])
    wait_until(lambda: target.flow(old.io)["commands"] == 2, "the old write")
    new = Path(target)
    new.io.finish(new.write(NEW))
    old.io.send(write.capsule[-1:])

    def is_answered():
        old.admin.run(commands.keep_alive())
        return select.select([old.io.socket], [], [], 0)[0]

    target.daemon.upgrade()
    wait_until(is_answered, "the held write")
    old.io.finish(write)
    assert new.read() == OLD


def test_keep_alive_runs_on(lab, clock):
    with clock.installed():
        target = Target(lab, "socket", "ram:1M")
    silent, alive = (target.host().connect(kato=1000000).enable() for _ in range(2))
    silent.admin.submit(commands.event_request())
    for controller in (silent, alive):
        controller.admin.run(commands.keep_alive())
    target.host().connect(kato=100)  # its end shows that a tick has seen those commands
    wait_until(lambda: "has been silent" in target.daemon.log, "a tick")
    clock.advance(600)
    alive.admin.run(commands.keep_alive())
    target.daemon.upgrade()
    clock.advance(600)
    silent.admin.expect_closed()
    alive.admin.run(commands.keep_alive())


def test_authentication(lab, path):
    target = Target(lab, path, "ram:1M")
    host = keyed_host(target, Key.random(), Key.random()).connect().enable()
    queue, volume = target.io_queue(host), host.volume(1)
    half_way = host.unauthenticated(9)
    Transaction(host, half_way).start()

    def sessions():
        queues = target.rpc("nvmf_subsystem_get_qpairs", nqn=NQN)
        return [(each["qid"], each["auth"]) for each in queues]

    before = sessions()
    assert [auth["state"] for _, auth in before] == ["completed"] * 2
    target.daemon.upgrade()
    half_way.expect_closed()
    assert sessions() == before
    # This would close a queue of a host with a key that had not authenticated.
    target.rpc("nvmf_subsystem_allow_any_host", nqn=NQN, allow_any_host=False)
    for each in (host.admin, queue):
        Transaction(host, each).run()
    queue.run(volume.write(0, bytes(BLOCK)))
    target.io_queue(host).run(volume.read(0, BLOCK))


def test_a_reauthentication_goes_on_from_each_step(lab):
    target = Target(lab, "socket", "ram:1M")
    host = keyed_host(target, Key.random(), Key.random()).connect().enable()
    queues, volume = [target.io_queue(host) for _ in range(3)], host.volume(1)
    host.groups = ["ffdhe2048"]
    steps = [
        lambda each: each.send(each.negotiation()),
        lambda each: each.take_challenge(),
        lambda each: each.send(each.reply()),
        lambda each: each.take_success() or pytest.fail("the controller's response is wrong"),
        lambda each: each.send(each.header(SUCCESS2) + bytes(10)),
    ]
    cuts = zip([queues[0], host.admin, *queues[1:]], range(1, len(steps)), strict=True)
    transactions = {Transaction(host, queue): cut for queue, cut in cuts}
    for transaction, cut in transactions.items():
        for step in steps[:cut]:
            step(transaction)
    impostor = Transaction(host, target.io_queue(host)).start()
    impostor.send(impostor.reply(public=2, shared=2))

    target.daemon.upgrade()
    for transaction, cut in transactions.items():
        for step in steps[cut:]:
            step(transaction)
    with pytest.raises(RefusedError):
        impostor.take_success()
    impostor.queue.expect_closed()
    for queue in queues:
        queue.run(volume.write(0, bytes(BLOCK)))
    sessions = target.rpc("nvmf_subsystem_get_qpairs", nqn=NQN)
    kept = [each["auth"]["state"] for each in sessions if each["qid"] != impostor.queue.qid]
    assert kept == ["completed"] * 4


def test_cross_controller_resets(target):
    source = target.controller()
    first, second = (target.controller(host_nqn=source.host_nqn) for _ in range(2))

    def reset_command(impacted):
        identity = impacted.admin.run(commands.identify(Cns.CONTROLLER))
        ciu, *cirn = struct.unpack_from("<BII", identity, 135)
        return commands.Command(0x38, 0, (impacted.cntlid | ciu << 16, 0, *cirn))

    reset_second = reset_command(second)
    source.admin.run(reset_command(first))
    first.admin.expect_closed()
    target.daemon.upgrade()
    count, cntlid, status = struct.unpack_from("<H6xH4xB", source.log(CCR_LOG, 4096))
    assert (count, cntlid, status) == (1, first.cntlid, 1)
    assert source.admin.result(reset_second) == 0
    second.admin.expect_closed()


def test_the_first_address_keeps_its_subsystem(lab):
    network = lab.network()
    flags = ["--listen", f"[::]:{PORT}", "--listen", f"0.0.0.0:{PORT}", "--nqn", NQN]
    daemon = lab.daemon(network.target, *flags, "--ns", "ram:1M")

    def host(family):
        def dial():
            stream = lab.enter_context(network.host.socket(family))
            stream.connect((network.target_address(4 if family == socket.AF_INET else 6), PORT))
            return Queue(stream)

        return Controller(dial, NQN)

    host(socket.AF_INET).connect()
    daemon.upgrade()
    assert host(socket.AF_INET6).try_connect().status == Status.CONNECT_INVALID_HOST
    host(socket.AF_INET).connect()


def test_no_counter_goes_back(lab, path):
    target = Target(lab, path, "ram:4M", workers=2, flags=["--metrics", METRICS_ADDRESS])
    name = target.rpc("bdev_get_bdevs")[0]["name"]
    target.rpc("bdev_enable_histogram", name=name, enable=True)
    slow_log = SlowLog(target.rpc, threshold_us=0)
    controller, departed = target.controller(), target.controller()
    volume = controller.volume(1)
    queues = [target.io_queue(each) for each in (controller, controller, departed)]
    for queue in queues:
        for command in (volume.write(0, bytes(BLOCK)), volume.read(0, BLOCK), volume.flush()):
            queue.run(command)
        queue.execute(volume.read(volume.size, BLOCK))
    departed.admin.close()
    wait_until(lambda: not target.flow(queues[2]), "a host to leave")
    wait_until(lambda: len(slow_log.read()["commands"]) == 12, "the slow-command log")

    def exact():
        iostat = target.rpc("bdev_get_iostat")["bdevs"]
        # The time of day is worked out anew for each reading.
        slow = [each | {"time": None} for each in slow_log.read()["commands"]]
        return iostat, target.rpc("bdev_get_histogram", name=name), slow

    def growing():
        samples = Metrics.scrape(target.network.target).samples
        counts = (s for s in samples if s.name.endswith(("_total", "_count", "_sum", "_bucket")))
        groups = target.rpc("nvmf_get_stats")["poll_groups"]
        return (
            {(s.name, *sorted(s.labels.items())): s.value for s in counts}
            | target.daemon.counters()
            | {(g["name"], key): g[key] for g in groups for key in ("admin_qpairs", "io_qpairs")}
        )

    before, counted = exact(), growing()
    assert counted[f"{path}_commands"] == 12
    target.daemon.upgrade()
    for was, now in zip(before, exact(), strict=True):
        assert now == was
    after = growing()
    assert {
        key: (was, after.get(key)) for key, was in counted.items() if after.get(key, -1) < was
    } == {}
    queues[0].run(volume.flush())
    wait_until(lambda: len(slow_log.read()["commands"]) == 13, "the log to go on")
