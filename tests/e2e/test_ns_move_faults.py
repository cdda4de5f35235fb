# SPDX-License-Identifier: BSD-3-Clause
"""A namespace's move through kills, restarts and upgrades, and with devices that fail or hang."""

import contextlib
import errno
import itertools
import os
import time

import pytest

from lab import NQN, RpcError, wait_until
from lab.dying_successor import upgrade_after_deaths
from lab.faulty_file import FaultyFile, Operation
from lab.moving import BLOCK, CRAWL, Mover, Tenant, is_blank
from lab.sandbox import refusal
from lab.soak import repeat, sized
from lab.state import DiskFaults
from lab.target import KIB, MIB, cores
from lab.volumes import make_file

START = {"nqn": NQN, "nsid": 1, "bdev_name": "New", "close_source": True}


@pytest.fixture
def machine(lab):
    return Mover(lab)


@pytest.fixture
def faults(lab):
    return DiskFaults.create(lab)


def open_directly(machine, file, name="New"):
    machine.rpc("bdev_uring_create", name=name, filename=str(file.path), block_size=BLOCK)


@pytest.mark.soak
@pytest.mark.parametrize("cancels", [False, repeat(True)])
def test_a_kill_at_any_step_leaves_one_side_with_every_write(lab, machine, faults, cancels):
    """The steps are each write and sync in the state directory. A commit has at least five."""
    seen = set()
    for step in itertools.count(1, sized(ci=5, soak=1)):
        machine.state = machine.folder / f"state{step}"
        with faults.watching():
            tenant = machine.export_old(size=256 * KIB, flags=("--cores", cores(1)))
        machine.rpc("bdev_aio_create", name="New", filename=str(make_file(machine.new, MIB)))
        identity, victim = tenant.identity(), machine.daemon
        faults.steps, faults.fatal_step = 0, step
        with contextlib.suppress(OSError, EOFError, AssertionError):
            machine.rpc("nvmfx_ns_move_start", **START, max_rate=int(cancels))
            if cancels:
                tenant.write(3)
                machine.rpc("nvmfx_ns_move_cancel", nqn=NQN, nsid=1)
            while machine.move()["state"] not in ("done", "cancelled"):
                tenant.write()
            tenant.write()
        faults.fatal_step = 0
        was_spared = faults.steps < step
        victim.kill()

        machine.restart()
        tenant.reconnect()
        tenant.check()
        tenant.write(3)
        with contextlib.suppress(RpcError):
            machine.hurry()
        moves = machine.rpc("nvmfx_get_ns_moves")
        if moves:
            machine.attempt("ns move 1")
        state = machine.move()["state"] if moves else None
        seen.add(state)
        assert machine.backend() == str(machine.new if state == "done" else machine.old), step
        assert state == "done" or is_blank(machine.new.read_bytes()), step
        assert tenant.identity() == identity
        tenant.check()
        if was_spared:
            break
    assert seen == {None, "done", *["cancelled"] * cancels}


def test_it_goes_on_where_it_was_after_an_upgrade_a_stop_and_a_kill(lab, machine):
    tenant = machine.export_old(size=24 * MIB)
    machine.do("ns move 1 --to new.img --max-rate 4M --no-wait")
    machine.await_copied(3 * MIB)
    machine.do(f"ns move 1 {CRAWL}")
    machine.daemon.stop()
    machine.restart()
    assert machine.move()["state"] == "copying" and machine.move()["done"] >= 2 * MIB
    tenant.reconnect()
    waiting = machine.begin("ns move 1")
    upgrade_after_deaths(lab, machine.daemon, tenant.write)
    machine.daemon.upgrade("--binary", machine.daemon.program)
    assert machine.move()["done"] >= 2 * MIB
    tenant.write(10)
    assert waiting.running() and machine.move()["state"] == "copying"
    waiting.kill()
    machine.restart()
    tenant.reconnect()
    tenant.write(10)
    assert machine.move()["max_rate"] == 4 * KIB
    machine.hurry()
    machine.await_state("done")
    tenant.check()
    assert machine.backend() == str(machine.new)


def test_an_upgrade_in_mid_move_under_verified_load(lab, machine):
    machine.export_old(size=2 * MIB, flags=("--cores", cores(2)))
    machine.do("host add --any --force")
    load = lab.start_perf(machine.namespace, "127.0.0.1", seconds=600, depth=4)
    machine.do(f"ns move 1 --to new.img {CRAWL}")
    waiting = machine.begin("ns move 1")
    wait_until(lambda: machine.daemon.counters()["socket_commands"] > 1000, "I/O")
    machine.daemon.upgrade()
    assert machine.move()["state"] == "copying"
    machine.hurry()
    waiting.wait()
    before = machine.daemon.counters()["socket_commands"]
    wait_until(lambda: machine.daemon.counters()["socket_commands"] > before + 3000, "more I/O")
    load.interrupt()
    assert load.result()["verified_blocks"] > 0 and machine.backend() == str(machine.new)


def test_writes_while_the_destination_is_missing_are_not_lost(machine):
    tenant = machine.export_old(size=8 * MIB)
    machine.do("ns move 1 --to new.img --max-rate 8M --no-wait")
    machine.await_copied(4 * MIB)
    machine.do(f"ns move 1 {CRAWL}")
    machine.daemon.stop()
    machine.new.rename(machine.folder / "away.img")
    machine.restart()
    assert "the destination is pending" in machine.do("ns move 1 --no-wait")
    machine.refuses("ns add bdev:File1", "part of the data")
    tenant.reconnect()
    tenant.write(50)
    machine.kill()
    (machine.folder / "away.img").rename(machine.new)
    machine.restart()
    machine.hurry()
    machine.await_state("done")
    tenant.reconnect()
    tenant.check()


def test_a_restart_ends_the_move_of_a_ram_disk(machine):
    machine.exporting("ram:8M")
    Tenant(machine, b"").disk.write(0, os.urandom(8 * MIB))
    machine.do("ns move 1 --to new.img --max-rate 2M --no-wait")
    machine.await_copied()
    machine.restart()
    refusal(machine.attempt("ns move 1"), "is not being moved")  # it is another namespace now
    assert "has other data now" in machine.await_state("failed")["failure"]
    assert is_blank(machine.new.read_bytes())


def test_a_store_that_fills_fails_only_the_move(machine):
    tenant = machine.export_old(size=32 * MIB)
    machine.do(f"volume store create pool {make_file(machine.folder / 'pool.img', 24 * MIB)}")
    command = machine.begin("ns move 1 --store pool")
    while command.running():
        tenant.write()
        time.sleep(0.02)  # the copy yields to a busy host
    command.wait(1)
    assert f"stays on {machine.old}" in command.stderr and "is full" in command.stderr
    tenant.check()
    assert machine.json("volume list") == []


def test_a_destination_that_fails_is_kept_from_use_until_it_is_erased(lab, machine):
    file, tenant = FaultyFile(lab, 8 * MIB), machine.export_old_in_4k_blocks(8 * MIB)
    open_directly(machine, file)
    machine.rpc("nvmfx_ns_move_start", **START, max_rate=2 * MIB)
    machine.await_copied()
    with file.failing(Operation.WRITE, errno.ENOSPC):
        tenant.write(20)
        refusal(machine.attempt("ns move 1"), "has failed", "cannot be erased yet")
        machine.refuses("ns add bdev:New", "part of the data")
        machine.do("ns move 1 --to new.img")
        tenant.check()
        assert not is_blank(file.contents)
    machine.restart()
    wait_until(lambda: machine.rpc("nvmfx_get_ns_moves")[0]["state"] == "failed", "the erasure")
    assert is_blank(file.durable)


@pytest.mark.parametrize("is_killed", [False, True])
def test_a_write_that_the_destination_misses_at_the_switch(lab, machine, faults, is_killed):
    """The switch cannot be stored, so that a restart might find the namespace on either side."""
    file = FaultyFile(lab, 8 * MIB)
    with faults.watching():
        tenant = machine.export_old_in_4k_blocks(8 * MIB)
    open_directly(machine, file)
    machine.rpc("nvmfx_ns_move_start", **START, max_rate=1)
    faults.only, faults.syncs_fail = b"/state.db", 1
    with pytest.raises(RpcError):
        machine.hurry()
    wait_until(lambda: machine.await_state("switching")["delay"], "the failure to store it")
    tenant.write(5)
    refusal(machine.daemon.try_upgrade(), "cannot be stored")
    with file.failing(Operation.WRITE):
        data = os.urandom(BLOCK)
        write = tenant.queue.submit(tenant.volume.write(0, data))
        wait_until(lambda: machine.old.read_bytes()[:BLOCK] == data, "the write to the source")
        for _ in range(20):
            tenant.queue.run(tenant.volume.read(BLOCK, BLOCK))
        assert write.status is None
        if is_killed:
            tenant.unanswered = 0, data
            machine.kill()
        else:
            faults.syncs_fail = 0
            tenant.queue.finish(write)
            tenant.content[:BLOCK] = data
            assert machine.backend() == str(machine.old)
    machine.restart()
    tenant.reconnect()
    tenant.check()


@pytest.mark.repeat
def test_a_write_that_hangs_across_the_switch_is_not_given_up(lab, machine, faults):
    """The mirror drops the destination after 10 s, when that is the namespace already."""
    file = FaultyFile(lab, MIB)
    with faults.watching():
        tenant = machine.export_old_in_4k_blocks(MIB)
    open_directly(machine, file)
    machine.rpc("nvmfx_ns_move_start", **START, max_rate=1)
    faults.only, faults.syncs_fail = b"/state.db", 1
    with pytest.raises(RpcError):
        machine.hurry()
    wait_until(lambda: machine.await_state("switching")["delay"], "the failure to store it")
    tenant.content[: 2 * BLOCK] = data = os.urandom(2 * BLOCK)
    with file.holding_a_write():
        hung = tenant.queue.submit(tenant.volume.write(0, data))
        file.await_write()
        faults.syncs_fail = 0
        wait_until(lambda: not machine.move()["delay"], "the switch")
        time.sleep(11)
        for _ in range(20):
            tenant.queue.run(tenant.volume.read(2 * BLOCK, BLOCK))
        # A host that was told of a failure would write again, and the hung write land after that.
        assert hung.status is None
    tenant.queue.finish(hung)
    machine.await_state("done")
    tenant.check()


def test_a_source_that_fails_after_the_switch_is_not_copied_again(lab, machine, faults):
    """Its hung read keeps the mirror open, and its failed write makes the destination stale."""
    file = FaultyFile(lab, MIB)
    with faults.watching():
        machine.exporting()
    open_directly(machine, file, "Old")
    machine.do("ns add bdev:Old")
    tenant = Tenant(machine, file.contents)
    machine.do("ns move 1 --to new.img --max-rate 1 --no-wait")
    faults.only, faults.syncs_fail = b"/state.db", 1
    with pytest.raises(RpcError):
        machine.hurry()
    wait_until(lambda: machine.await_state("switching")["delay"], "the failure to store it")
    with file.holding(Operation.READ):
        read = tenant.queue.submit(tenant.volume.read(0, BLOCK))
        with contextlib.ExitStack() as later, file.holding_a_write():
            write = tenant.queue.submit(tenant.volume.write(0, bytes(BLOCK)))
            file.await_held()
            faults.syncs_fail = 0
            wait_until(lambda: not machine.move()["delay"], "the switch")
            tenant.content[BLOCK : 2 * BLOCK] = data = os.urandom(BLOCK)
            tenant.disk.write(BLOCK, data)
            later.enter_context(file.failing(Operation.WRITE))
        time.sleep(1.5)  # a mirror tries a member again after 1 s
    assert tenant.queue.wait(write).status
    tenant.queue.finish(read)
    machine.await_state("done")
    tenant.check()


@pytest.mark.parametrize("cancels", [False, True])
def test_a_write_that_hangs_in_the_source_holds_up_only_the_copy(lab, machine, cancels):
    file = FaultyFile(lab, 2 * MIB)
    file.contents[:] = os.urandom(2 * MIB)
    machine.exporting()
    open_directly(machine, file, "Old")
    machine.do("ns add bdev:Old")
    tenant = Tenant(machine, file.contents)
    with file.holding_a_write():
        data = os.urandom(BLOCK)
        write = tenant.queue.submit(tenant.volume.write(0, data))
        file.await_write()
        machine.do("ns move 1 --to new.img --no-wait")
        tenant.queue.run(tenant.volume.write(BLOCK, data))
        assert (machine.move()["state"], machine.move()["done"]) == ("copying", 0)
        if cancels:
            machine.do("ns move 1 --cancel --no-wait")
            tenant.queue.run(tenant.volume.write(BLOCK, data))
    # It went around the mirror, so the copy has had to wait for it.
    tenant.queue.finish(write)
    tenant.content[: 2 * BLOCK] = 2 * data
    machine.await_state("cancelled" if cancels else "done")
    tenant.check()


def test_files_of_the_state_that_cannot_be_written_cost_hosts_nothing(machine, faults):
    with faults.watching():
        tenant = machine.export_old(size=8 * MIB)
    machine.do(f"ns move 1 --to new.img {CRAWL}")
    faults.only, faults.syncs_fail = b"/state/", 1
    tenant.write(20)
    tenant.queue.run(tenant.volume.flush())
    machine.restart()
    tenant.reconnect()
    machine.hurry()
    machine.await_state("done")
    tenant.check()


def test_the_copy_is_durable_before_the_switch(lab, machine):
    file, tenant = FaultyFile(lab, 2 * MIB), machine.export_old_in_4k_blocks(2 * MIB)
    open_directly(machine, file)
    with file.holding(Operation.FSYNC):
        machine.rpc("nvmfx_ns_move_start", **START)
        file.await_held()
        assert machine.backend() == str(machine.old)
    machine.await_state("done")
    is_durable = file.durable == tenant.content
    assert is_durable


@pytest.mark.repeat
def test_a_destination_that_hangs_is_erased_only_after_its_late_write(lab, machine):
    """It takes the mirror's 10 s."""
    file, tenant = FaultyFile(lab, 8 * MIB), machine.export_old_in_4k_blocks(8 * MIB)
    open_directly(machine, file)
    with file.holding_a_write():
        machine.rpc("nvmfx_ns_move_start", **START)
        file.await_write()
        while machine.move()["state"] == "copying":
            tenant.write()
        wait_until(lambda: machine.await_state("erasing")["delay"], "the erasure to wait")
        tenant.check()
    machine.await_state("failed")
    assert is_blank(file.contents)
