# SPDX-License-Identifier: BSD-3-Clause
"""`nvmfxd subsystem move` under writes, with a kill or a cut link after each of its steps."""

import os
import threading

import pytest

from lab.access import PATH_STATUS, Ana, ana_log
from lab.daemon import NQN
from lab.faulty_file import FaultyFile, Operation
from lab.process import Process
from lab.sandbox import refusal
from lab.soak import repeat
from lab.state import DiskFaults
from lab.target import MIB
from lab.two_daemons import SIZE, Forwarder, Station, Writer, read_all
from lab.waiting import wait_until

SOURCE, DESTINATION = 0, 1
STEPS = [
    (SOURCE, "begin"),
    (DESTINATION, "arrive"),
    (DESTINATION, "bdev_aio_create"),
    (DESTINATION, "take_storage"),
    (DESTINATION, "nvmf_create_subsystem"),
    (DESTINATION, "nvmf_subsystem_add_host"),
    (DESTINATION, "bdev_set_qos_limit"),
    (DESTINATION, "nvmf_subsystem_add_ns"),
    (DESTINATION, "nvmf_create_transport"),
    (DESTINATION, "nvmf_subsystem_add_listener"),
    (DESTINATION, "add_key"),
    (DESTINATION, "nvmf_create_subsystem"),
    (DESTINATION, "nvmf_subsystem_add_host"),
    (DESTINATION, "nvmf_subsystem_add_ns"),
    (DESTINATION, "nvmf_subsystem_add_listener"),
    (SOURCE, "add_key"),
    (SOURCE, "bdev_nvme_attach_controller"),
    (SOURCE, "copy"),
    (SOURCE, "give_up"),
    (DESTINATION, "accept"),
    (SOURCE, "bdev_nvme_detach_controller"),
    (SOURCE, "keyring_file_remove_key"),
    (SOURCE, "end"),
    (DESTINATION, "nvmf_delete_subsystem"),
    (DESTINATION, "keyring_file_remove_key"),
    (DESTINATION, "end"),
]
COPY, GIVE_UP = STEPS.index((SOURCE, "copy")), STEPS.index((SOURCE, "give_up"))
FAULTS = ("source", "destination", "command", "link")
IN_CI = {
    (3, "command", "finish"),
    (13, "destination", "cancel"),
    (COPY, "source", "finish"),
    (GIVE_UP, "link", "finish"),
    (GIVE_UP, "source", "finish"),
    (GIVE_UP, "destination", "finish"),
    (GIVE_UP + 1, "command", "finish"),
}


def cases():
    """Each fault at each step. Before the switch, they take turns at finishing and cancelling."""
    spread = {
        (step, fault, "cancel" if step < GIVE_UP and (step + turn) % 2 else "finish")
        for step in range(len(STEPS))
        for turn, fault in enumerate(FAULTS)
    }
    for case in sorted(spread | IN_CI):
        name = f"{case[0]}-{STEPS[case[0]][1]}-{case[1]}-{case[2]}"
        yield (pytest.param if case in IN_CI else repeat)(*case, id=name)


@pytest.fixture
def file(lab):
    """Name it before the daemons, which see only what is mounted when they start."""
    return FaultyFile(lab, SIZE)


@pytest.fixture
def source(lab):
    return Station(lab, 1).serve()


@pytest.fixture
def destination(lab, source):
    return Station(lab, 2, beside=source)


def start_through(lab, forwarder, source, destination):
    line = source.move_to(destination, f"--storage {destination.disk}", to=forwarder.sockets[1])
    words = [lab.bin_dir / "nvmfxd", *line.split(), "--rpc-socket", forwarder.sockets[0]]
    command = Process(source.namespace, [*words, "--wait=1"], lab.directory())
    lab.callback(command.kill)
    return command


def run_patiently(station, line):
    """A write that was on a link when it was cut holds that link for 35 s."""
    station.begin(line).wait(timeout=150)


def assert_moved(writer, source, destination):
    writer.finish(destination)
    assert (source.phase(), destination.phase()) == ("moved", None)
    assert source.leftovers() == destination.leftovers() == []


def test_these_are_all_the_steps(lab, source, destination):
    forwarder = Forwarder(lab, source, destination)
    start_through(lab, forwarder, source, destination).wait()
    assert forwarder.steps == STEPS


@pytest.mark.soak
@pytest.mark.parametrize(("step", "fault", "ending"), list(cases()))
def test_one_command_ends_it_after_a_fault(lab, source, destination, step, fault, ending):
    writer = Writer(lab, source, destination)
    victim = {"source": source, "destination": destination}.get(fault)
    has_started = threading.Event()

    def strike(index):
        has_started.wait()
        if fault == "link":
            source.cut_link()
        else:
            (victim or command).kill()
        return fault != "command" and victim is not (source, destination)[index]

    forwarder = Forwarder(lab, source, destination, strikes_at=step, strike=strike)
    command = start_through(lab, forwarder, source, destination)
    has_started.set()
    wait_until(lambda: not command.running(), "the command to end")
    if not forwarder.has_struck and fault != "command":
        pytest.fail(command.log)
    assert "Sanitizer" not in command.stderr

    # Hosts may be left waiting only between the source's giving up and the destination's accepting.
    if fault != "source" and step < GIVE_UP and source.phase() != "given_up":
        assert writer.advance() is source
    if victim:
        victim.restart()
    if fault == "link":
        source.heal_link()
    if ending == "cancel":
        run_patiently(source, f"{source.move_to(destination)} --cancel")
        writer.finish(source)
        assert source.phase() is destination.phase() is None
        assert source.leftovers() == destination.leftovers() == []
        assert destination.json("ns list") == []
        return
    run_patiently(source, source.move_to(destination, f"--storage {destination.disk}"))
    assert_moved(writer, source, destination)


def test_destination_that_lost_unflushed_writes_gets_them_again(lab, file, source, destination):
    writer = Writer(lab, source, destination)
    source.copy_to(destination, f"--storage {file.path}")
    writer.advance()
    destination.kill()
    assert file.contents != file.durable
    file.contents[:] = file.durable
    destination.restart()
    source.do(f"{source.move_to(destination)} --json")
    assert_moved(writer, source, destination)


def test_what_was_acknowledged_before_the_switch_is_durable_there(lab, file, source, destination):
    old = source.path()
    source.copy_to(destination, f"--storage {file.path}")
    destination.path(like=old)
    old.queue.run(old.volume(1).write(0, b"late" * 1024))
    forwarder = Forwarder(lab, source, destination, strikes_at=1, strike=lambda _: False)
    line = source.move_to(destination, to=forwarder.sockets[1])
    result = source.nvmfxd(*line.split(), "--rpc-socket", forwarder.sockets[0])
    assert (result.returncode, forwarder.steps[-1]) == (1, (SOURCE, "give_up"))
    assert file.durable == source.disk.read_bytes()
    assert file.durable.startswith(b"late")

    # Neither serves now, and there is no way back. The destination may even forget the subsystem.
    refusal(source.attempt(f"{source.move_to(destination)} --cancel"), "too late")
    assert "given up" in source.do("status")
    destination.boot(*destination.flags, "--reset")
    source.do(source.move_to(destination))
    assert read_all(destination.path(like=old)) == file.durable


class WatchedFile(FaultyFile):
    """Calls `before_sync` at each sync."""

    def before_sync(self):
        pass

    def _execute(self, opcode, node, body):
        if opcode == Operation.FSYNC:
            self.before_sync()
        return super()._execute(opcode, node, body)


@pytest.mark.parametrize("is_killed", [repeat(False), True])
def test_source_serves_again_if_its_switch_is_cut_short(lab, is_killed):
    """The destination's last flush hangs, so the switch stays in ANA change."""
    file = WatchedFile(lab, SIZE)
    source = Station(lab, 1).serve()
    destination = Station(lab, 2, beside=source)
    old = source.path()
    source.copy_to(destination, f"--storage {file.path}")
    new, volume, busy = destination.path(like=old), old.volume(1), old.io_queue()
    is_stuck, may_go_on = threading.Event(), threading.Event()
    lab.callback(may_go_on.set)

    def before_sync():
        if may_go_on.is_set():
            return
        if ana_log(old).states == {1: Ana.CHANGE}:
            is_stuck.set()
            may_go_on.wait()
        else:  # so that the next flush has something to do
            busy.submit(volume.write(0, data := os.urandom(4096)))
            wait_until(lambda: source.disk.read_bytes().startswith(data), "the write")

    old.queue.run(volume.write(8192, b"some" * 1024))
    file.before_sync = before_sync
    busy.submit(volume.write(12288, b"more" * 1024))
    command = source.begin(f"{source.move_to(destination)} --wait 0")
    wait_until(is_stuck.is_set, "ANA change")
    if is_killed:
        source.kill()
    command.wait(1)
    assert is_killed or "did not flush within 2 s" in command.stderr
    assert new.queue.execute(volume.read(0, 4096)).status == PATH_STATUS[Ana.INACCESSIBLE]
    may_go_on.set()
    if is_killed:
        source.restart()
        old = source.path(like=old)
    assert ana_log(old).states == {1: Ana.OPTIMIZED}
    old.queue.run(volume.write(4096, b"next" * 1024))
    source.do(f"{source.move_to(destination)} --json")
    assert read_all(new) == source.disk.read_bytes()


def test_destination_never_serves_on_a_give_up_that_is_not_durable(lab):
    faults = DiskFaults.create(lab)
    with faults.watching():
        source = Station(lab, 1).serve()
    destination = Station(lab, 2, beside=source)
    writer = Writer(lab, source, destination)
    source.copy_to(destination)

    def fail_syncs(_):
        faults.syncs_fail = 1
        return True

    forwarder = Forwarder(lab, source, destination, strikes_at=0, strike=fail_syncs)
    line = source.move_to(destination, to=forwarder.sockets[1])
    refusal(source.nvmfxd(*line.split(), "--json", "--rpc-socket", forwarder.sockets[0]), "stored")
    assert (source.phase(), destination.phase()) == ("given_up", "arriving")
    assert set(writer.takers) == {SOURCE}
    faults.syncs_fail = 0
    source.do(source.move_to(destination))
    assert_moved(writer, source, destination)


@pytest.mark.repeat
def test_silent_link_costs_hosts_no_error(lab, source, destination):
    writer = Writer(lab, source, destination)
    source.copy_to(destination)
    source.cut_link("drop")
    assert writer.advance() is source
    refusal(source.attempt(f"{source.move_to(destination)} --wait 0 --json"), "not switched")
    source.heal_link()
    run_patiently(source, source.move_to(destination))
    assert_moved(writer, source, destination)


def test_copy_goes_on_by_itself_after_upgrades(lab, source, destination):
    writer = Writer(lab, source, destination)
    source.copy_to(destination)
    for station in (destination, source):
        station.daemon.upgrade()
        assert writer.advance() is source
        source.await_in_step()
    source.do(source.move_to(destination))
    for station in (source, destination):
        station.daemon.upgrade()
    assert_moved(writer, source, destination)
    assert source.subsystem(NQN)["namespaces"]


def test_restarted_source_goes_on_only_from_progress_that_is_true(source, destination):
    source.copy_to(destination)
    source.daemon.stop()
    before = destination.disk.stat().st_mtime_ns
    source.restart()
    source.await_in_step()
    assert destination.disk.stat().st_mtime_ns == before

    # This write goes around the copy, which cannot start.
    source.daemon.stop()
    destination.kill()
    source.restart()
    host = source.path()
    host.queue.run(host.volume(1).write(MIB, b"solo" * 1024))
    destination.restart()
    source.restart()
    source.do(f"{source.move_to(destination)} --json --allow-missing-paths")
    assert read_all(destination.path()) == source.disk.read_bytes()
    assert list(source.state.glob("subsystem-move-*")) == []


@pytest.mark.parametrize("rival", ["--cancel", "--json"])
def test_command_that_was_overtaken_changes_nothing(lab, source, destination, rival):
    """It is held up while another cancels or finishes the move, and then acts on what it saw."""
    destination.rpc("bdev_aio_create", name="Open", filename=str(destination.disk))
    seen = []

    def overtake(_):
        source.do(f"{source.move_to(destination)} {rival}")
        seen.append(destination.configuration())
        seen.append(destination.path() if rival != "--cancel" else None)
        return True

    forwarder = Forwarder(lab, source, destination, strikes_at=2, strike=overtake)
    start_through(lab, forwarder, source, destination).wait(1)
    assert forwarder.steps[2] == (DESTINATION, "take_storage")
    configuration, host = seen
    assert destination.configuration() == configuration
    assert read_all(host or source.path()) == source.disk.read_bytes()


def test_second_destination_never_takes_the_first_one_s_copy_for_its_own(lab, source, destination):
    attach = STEPS.index((SOURCE, "bdev_nvme_attach_controller"))
    forwarder = Forwarder(lab, source, destination, strikes_at=attach, strike=lambda _: False)
    start_through(lab, forwarder, source, destination).wait(1)
    third = Station(lab, 3, beside=source)
    source.refuses(source.move_to(third), "--listen")
    assert source.report()["move"]["id"] == destination.report()["move"]["id"]
    source.do(source.move_to(third, f"--storage {third.disk}"))
    assert read_all(third.path()) == source.disk.read_bytes()
    assert source.leftovers() == third.leftovers() == []
    destination.do(f"subsystem move {NQN} --forget")
    assert destination.leftovers() == []


def test_damaged_plan_at_the_destination_is_refused(source, destination):
    identifier = source.rpc("nvmfx_subsystem_move_begin", nqn=NQN)
    plan = '{"via": "127.0.0.2:4430", "listeners": [null]}'
    destination.rpc("nvmfx_subsystem_move_arrive", nqn=NQN, id=identifier, plan=plan)
    source.refuses(source.move_to(destination), "plan", "damaged")
    assert source.phase() is destination.phase() is None


@pytest.mark.repeat
def test_source_stops_cleanly_without_its_destination(source, destination):
    source.copy_to(destination)
    host = source.path()
    host.queue.run(host.volume(1).write(0, b"late" * 1024))
    destination.kill()
    source.daemon.stop()
    assert "may be lost" not in source.daemon.log
    destination.restart()
    source.restart()
    source.do(f"{source.move_to(destination)} --json --allow-missing-paths")
    assert read_all(destination.path()) == source.disk.read_bytes()
