# SPDX-License-Identifier: BSD-3-Clause
"""ANA groups and states: what hosts are told, what they may do, and what is saved."""

import json
import os
import struct

import pytest

from lab import NQN, PORT, wait_until
from lab.access import (
    ANA_CHANGED,
    ANA_LOG,
    NAMESPACES_CHANGED,
    PATH_STATUS,
    Ana,
    ana_log,
    call_in_background,
    enable_events,
    events_after,
    io_commands,
    listen_address,
    refusal,
)
from lab.configs import Site, sample
from lab.held_device import HeldDevice
from lab.nvme import commands
from lab.nvme.commands import ALL_NAMESPACES, Cns, Feature, Log, Status
from lab.target import Target

OTHER_PORT = PORT + 1
SET_STATE = "nvmf_subsystem_listener_set_ana_state"
SET_GROUP = "nvmf_subsystem_set_ns_ana_group"
DATA = os.urandom(4096)


class TwoPaths(Target):
    """Namespaces 1 and 3 are in group 1, and namespace 2 is in group 2."""

    def __init__(self, lab, path):
        super().__init__(lab, path, workers=2)
        self.rpc("nvmf_create_transport", trtype="TCP")
        options = {"allow_any_host": True, "ana_reporting": True, "max_namespaces": 8}
        self.rpc("nvmf_create_subsystem", nqn=NQN, **options)
        for namespace in ({}, {}, {"anagrpid": 1}):
            self.add_ram_disk(NQN, **namespace)
        for port in (PORT, OTHER_PORT):
            self.add_listener(NQN, port=port)

    def state_params(self, state, port=PORT, **group):
        where = listen_address(self.address, port)
        return {"nqn": NQN, "listen_address": where, "ana_state": state.name.lower(), **group}

    def set_state(self, state, port=PORT, **group):
        assert self.rpc(SET_STATE, **self.state_params(state, port, **group)) is True

    def watcher(self, **where):
        """A controller that has read the log and hears of events, as Linux's does."""
        controller = self.controller(**where)
        ana_log(controller)
        enable_events(controller)
        return controller


@pytest.fixture
def target(lab, path):
    return TwoPaths(lab, path)


@pytest.fixture
def plain(lab):
    """For what uses no I/O queue."""
    return TwoPaths(lab, "socket")


def test_identify_and_the_log_describe_the_groups(plain):
    controller = plain.controller()
    identity = controller.admin.run(commands.identify(Cns.CONTROLLER))
    assert controller.identity.cmic & 1 << 3 and controller.identity.oaes & 1 << 11
    assert struct.unpack_from("<BBII", identity, 342) == (10, 0x1F, 9, 8)
    for nsid, group in {1: 1, 2: 2, 3: 1}.items():
        data = controller.admin.run(commands.identify(Cns.NAMESPACE, nsid))
        assert struct.unpack_from("<I", data, 92) == (group,)
    log = ana_log(controller)
    assert log.nsids == {1: [1, 3], 2: [2]}
    assert log.states == {1: Ana.OPTIMIZED, 2: Ana.OPTIMIZED}
    assert (log.change_count, log.change_counts) == (0, {1: 1, 2: 1})
    assert ana_log(controller, groups_only=True).nsids == {1: [], 2: []}
    in_parts = b"".join(controller.log(ANA_LOG, 20, offset=at) for at in range(0, 120, 20))
    assert in_parts == controller.log(ANA_LOG, 120)


def test_a_state_holds_for_one_group_on_one_path(target):
    near, far = target.controller(), target.controller(port=OTHER_PORT)
    near_queue, far_queue = target.io_queue(near), target.io_queue(far)
    volume = near.volume(1)
    far_queue.run(volume.write(0, DATA))
    for state, status in PATH_STATUS.items():
        target.set_state(state, anagrpid=1)
        assert ana_log(near).states == {1: state, 2: Ana.OPTIMIZED}
        for command in io_commands(volume):
            request = near_queue.execute(command)
            assert (request.status, request.do_not_retry) == (status, False)
        for command in (
            commands.get_features(Feature.ERROR_RECOVERY, nsid=1),
            commands.set_features(Feature.ERROR_RECOVERY, 1, nsid=1),
            commands.set_features(Feature.ERROR_RECOVERY, 1, nsid=ALL_NAMESPACES),
        ):
            assert near.admin.execute(command).status == status
        assert bool(near.namespace(1).nuse) == (state == Ana.CHANGE)
        assert near.active_namespaces() == [1, 2, 3]
        near_queue.run(commands.Command(0x00, ALL_NAMESPACES))
        near_queue.run(near.volume(2).write(0, DATA))
        assert far_queue.run(volume.read(0, len(DATA))) == DATA
    target.set_state(Ana.NON_OPTIMIZED)
    assert ana_log(target.controller()).states == {1: Ana.NON_OPTIMIZED, 2: Ana.NON_OPTIMIZED}
    assert near_queue.run(volume.read(0, len(DATA))) == DATA


def test_changes_are_counted_and_announced_on_their_path_alone(plain):
    near, far = plain.watcher(), plain.watcher(port=OTHER_PORT)

    def change(state):
        return lambda: plain.set_state(state, anagrpid=2)

    assert events_after(near, change(Ana.INACCESSIBLE)) == {ANA_CHANGED}
    log = ana_log(near, retain_event=True)
    assert (log.change_count, log.change_counts) == (1, {1: 1, 2: 2})
    assert events_after(near, change(Ana.NON_OPTIMIZED)) == set()
    assert ana_log(near).change_count == 2
    assert events_after(near, change(Ana.NON_OPTIMIZED)) == set()
    assert events_after(far, change(Ana.OPTIMIZED)) == set()
    assert (ana_log(near).change_count, ana_log(far).change_count) == (3, 0)

    plain.set_state(Ana.INACCESSIBLE, anagrpid=5)
    moved = events_after(near, lambda: plain.rpc(SET_GROUP, nqn=NQN, nsid=1, anagrpid=5))
    assert moved == {ANA_CHANGED}
    before, log = log, ana_log(near)
    assert log.nsids == {1: [3], 2: [2], 5: [1]} and log.states[5] == Ana.INACCESSIBLE
    assert log.change_counts[1] > before.change_counts[1]
    assert ana_log(far).states[5] == Ana.OPTIMIZED


def test_a_change_before_events_are_enabled_is_not_lost(plain):
    controller = plain.controller()
    controller.admin.run(commands.set_features(Feature.EVENT_CONFIGURATION, 0))
    ana_log(controller)
    plain.set_state(Ana.INACCESSIBLE)
    assert events_after(controller, lambda: enable_events(controller)) == {ANA_CHANGED}


def test_a_new_namespace_never_meets_a_stale_state(plain):
    plain.set_state(Ana.INACCESSIBLE, anagrpid=2)
    controller = plain.watcher()
    assert events_after(controller, lambda: plain.add_ram_disk(NQN)) == {NAMESPACES_CHANGED}
    log = ana_log(controller)
    assert log.nsids[4] == [4] and log.change_count == 1

    plain.rpc("nvmf_subsystem_remove_ns", nqn=NQN, nsid=2)
    controller.log(Log.CHANGED_NAMESPACES, 4096)
    assert events_after(controller, lambda: plain.set_state(Ana.OPTIMIZED)) == set()
    events = events_after(controller, lambda: plain.add_ram_disk(NQN))
    assert events == {NAMESPACES_CHANGED, ANA_CHANGED}


def test_a_listener_on_the_very_address_comes_before_a_wildcard(plain):
    port = PORT + 2
    wildcard, exact = listen_address("0.0.0.0", port), listen_address(plain.address, port)
    add = "nvmf_subsystem_add_listener"
    plain.rpc(add, nqn=NQN, listen_address=wildcard, ana_state="inaccessible")
    controller = plain.controller(port=port)
    assert ana_log(controller).states[1] == Ana.INACCESSIBLE
    plain.rpc(add, nqn=NQN, listen_address=exact, ana_state="non_optimized")
    assert ana_log(controller).states[1] == Ana.NON_OPTIMIZED
    plain.rpc("nvmf_subsystem_remove_listener", nqn=NQN, listen_address=exact)
    assert ana_log(controller).states[1] == Ana.INACCESSIBLE


@pytest.mark.parametrize("how", ["state", "group", "state after the host has gone"])
def test_a_change_waits_for_the_writes_that_it_forbids(lab, path, how):
    device = HeldDevice(lab)
    target = TwoPaths(lab, path)
    target.rpc("bdev_aio_create", name="File", filename=device.path)
    nsid = target.rpc("nvmf_subsystem_add_ns", nqn=NQN, namespace={"bdev_name": "File"})
    target.set_state(Ana.INACCESSIBLE, anagrpid=7)
    controller, witness = target.controller(), target.controller()
    queue, volume = target.io_queue(controller), controller.volume(nsid)
    with device.held():
        write = queue.submit(volume.write(0, DATA))
        device.await_write()
        if "gone" in how:
            controller.admin.close()
            wait_until(
                lambda: len(target.rpc("nvmf_subsystem_get_controllers", nqn=NQN)) == 1,
                "the controller to end",
            )
        if how == "group":
            call = call_in_background(lab, target.daemon, SET_GROUP, nqn=NQN, nsid=nsid, anagrpid=7)
        else:
            params = target.state_params(Ana.INACCESSIBLE, anagrpid=nsid)
            call = call_in_background(lab, target.daemon, SET_STATE, **params)
        wait_until(lambda: Ana.INACCESSIBLE in ana_log(witness).states.values(), "the change")
        # These go round the workers behind it, and concern no write.
        target.set_state(Ana.INACCESSIBLE, anagrpid=1)
        target.set_state(Ana.INACCESSIBLE, OTHER_PORT)
        target.io_queue(witness).run(witness.volume(2).write(0, DATA))
        assert not call.done()
    assert call.result() is True
    assert device.file.read_bytes()[: len(DATA)] == DATA
    if "gone" not in how:
        queue.finish(write)


def test_a_write_whose_data_comes_after_the_change_is_refused(target, controller, queue, ram):
    late = queue.submit(ram.write(0, DATA), in_capsule=False)
    queue.await_r2t(late)
    target.set_state(Ana.INACCESSIBLE)
    assert queue.wait(late).status == PATH_STATUS[Ana.INACCESSIBLE]
    target.set_state(Ana.OPTIMIZED)
    assert queue.run(ram.read(0, len(DATA))) == bytes(len(DATA))


def test_bad_calls_name_the_cause_and_change_nothing(plain):
    plain.rpc("nvmf_create_subsystem", nqn="flat")
    plain.add_ram_disk("flat", anagrpid=5000)
    plain.add_listener("flat")
    plain.rpc("bdev_null_create", name="Null", num_blocks=8, block_size=512)
    before = plain.rpc("nvmf_get_subsystems"), plain.rpc("nvmf_subsystem_get_listeners", nqn=NQN)
    good = plain.state_params(Ana.INACCESSIBLE)
    elsewhere = plain.state_params(Ana.INACCESSIBLE, PORT + 9)
    too_high = {"bdev_name": "Null", "anagrpid": 9}
    for method, params, words in [
        (SET_STATE, good | {"ana_state": "idle"}, '"idle" is no ANA state'),
        (SET_STATE, good | {"anagrpid": 9}, "use 1 to 8"),
        (SET_STATE, good | {"nqn": "flat"}, "ana_reporting"),
        (SET_STATE, elsewhere, "does not listen"),
        ("nvmf_subsystem_add_listener", elsewhere | {"nqn": "flat"}, "ana_reporting"),
        ("nvmf_subsystem_add_ns", {"nqn": NQN, "namespace": too_high}, "use 1 to 8"),
        (SET_GROUP, {"nqn": NQN, "nsid": 1, "anagrpid": 0}, "anagrpid"),
        (SET_GROUP, {"nqn": NQN, "nsid": 1, "anagrpid": 9}, "use 1 to 8"),
        (SET_GROUP, {"nqn": NQN, "nsid": 0, "anagrpid": 1}, "no namespace 0"),
        (SET_GROUP, {"nqn": NQN, "nsid": 99, "anagrpid": 1}, "no namespace 99"),
        (SET_GROUP, {"nqn": "flat", "nsid": 1, "anagrpid": 1}, "ana_reporting"),
    ]:
        error = refusal(plain.rpc, method, **params)
        is_internal = method == SET_STATE and params["ana_state"] != "idle"  # as in SPDK
        assert error.code == (-32603 if is_internal else -32602) and words in error.message
    assert before[0] == plain.rpc("nvmf_get_subsystems")
    assert before[1] == plain.rpc("nvmf_subsystem_get_listeners", nqn=NQN)


def test_a_log_too_large_for_linux_is_warned_of(plain):
    options = {"allow_any_host": True, "ana_reporting": True, "max_namespaces": 65536}
    plain.rpc("nvmf_create_subsystem", nqn="huge", **options)
    plain.add_ram_disk("huge", nsid=65536)
    plain.add_listener("huge")
    assert plain.controller().identity.nn == 8 and "ignore ANA" not in plain.daemon.log
    controller = plain.controller("huge")
    assert controller.identity.nn == 65536 and ana_log(controller).nsids == {65535: [65536]}
    wait_until(lambda: "huge: Linux hosts will ignore ANA" in plain.daemon.log, "the warning")


def test_what_spdks_client_sets_up_is_saved_and_loaded(lab):
    site = Site(lab)
    daemon = lab.daemon(site.namespace, "--empty")
    spdk = lab.spdk_rpc(daemon)
    spdk("nvmf_create_transport -t tcp")
    spdk(f"nvmf_create_subsystem {NQN} -a -r -m 4")
    for name, group in (("A", ""), ("B", "-a 1"), ("C", "")):
        spdk(f"bdev_null_create {name} 1 512")
        spdk(f"nvmf_subsystem_add_ns {NQN} {name} {group}")
    where = f"{NQN} -t tcp -a 127.0.0.1 -s"
    spdk(f"nvmf_subsystem_add_listener {where} 4421")
    spdk(f"nvmf_subsystem_add_listener {where} 4422 -n inaccessible")
    spdk(f"nvmf_subsystem_listener_set_ana_state {where} 4422 -n non_optimized -g 4")
    spdk(f"nvmf_subsystem_set_ns_ana_group {NQN} 3 4")
    namespaces = spdk(f"nvmf_get_subsystems {NQN}")[0]["namespaces"]
    assert [each["anagrpid"] for each in namespaces] == [1, 1, 4]
    listeners = spdk(f"nvmf_subsystem_get_listeners {NQN}")
    assert listeners[1]["ana_states"][2:] == [
        {"ana_group": 3, "ana_state": "inaccessible"},
        {"ana_group": 4, "ana_state": "non_optimized"},
    ]
    saved = site.folder / "saved.json"
    assert site.save(daemon, saved).returncode == 0
    daemon.stop()

    assert site.check(saved.read_text()).returncode == 0
    moved = site.nvmfxd("start", "--config", saved, "--listen", "127.0.0.1:4429")
    assert moved.returncode == 1 and "would lose this listener's ANA state" in moved.stderr
    assert site.start(saved.read_text()).rpc("nvmf_subsystem_get_listeners", nqn=NQN) == listeners
    log = ana_log(site.host(NQN, port=4422).connect().enable())
    assert log.states == {1: Ana.INACCESSIBLE, 4: Ana.NON_OPTIMIZED}
    assert log.nsids == {1: [1, 2], 4: [3]}


@pytest.mark.parametrize(
    ("groups", "expected"),
    [
        ({1: "non-optimized", 2: "persistent-loss"}, [Ana.NON_OPTIMIZED, Ana.PERSISTENT_LOSS]),
        ({}, [Ana.OPTIMIZED, Ana.INACCESSIBLE]),
    ],
)
def test_nvmetclis_groups_and_states_are_kept(lab, groups, expected):
    site, config = Site(lab), json.loads(sample("nvmetcli"))
    config["ports"][0]["ana_groups"] = [
        {"grpid": group, "ana": {"state": state}} for group, state in groups.items()
    ]
    site.start(config)
    log = ana_log(site.host("archive").connect().enable())
    assert log.nsids == {1: [3], 2: [2000]} and list(log.states.values()) == expected


def test_optimized_ana_puts_every_namespace_in_the_first_group(plain):
    plain.rpc("nvmf_create_subsystem", nqn="old", allow_any_host=True, nvmfx_optimized_ana=True)
    for nsid in (1, 700):
        plain.add_ram_disk("old", nsid=nsid)
    plain.add_listener("old")
    controller = plain.controller("old")
    log = ana_log(controller)
    assert (log.nsids, log.states) == ({1: [1, 700]}, {1: Ana.OPTIMIZED})
    feature = commands.get_features(Feature.ERROR_RECOVERY, nsid=700)
    assert controller.admin.execute(feature).status == Status.SUCCESS
