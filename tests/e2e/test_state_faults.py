# SPDX-License-Identifier: BSD-3-Clause
"""The state directory under kills, on a full or failing disk, and when it is damaged."""

import contextlib
import errno
import itertools
import os
import sqlite3
from concurrent.futures import ThreadPoolExecutor

import pytest

from lab import NQN, Daemon, RpcError, wait_until
from lab.configs import HOST
from lab.faulty_file import FaultyFile, Operation
from lab.metrics import METRICS_ADDRESS, Metrics
from lab.namespace import run
from lab.nvme.dhchap import Key
from lab.nvme.reservations import CONFLICT, Node, Type
from lab.rpc import RpcClient
from lab.sandbox import refusal
from lab.state import HERE, OTHER, DiskFaults, Machine, every_change
from lab.target import cores


@pytest.fixture
def faults(lab):
    return DiskFaults.create(lab)


def test_a_kill_at_any_step_loses_no_change_that_was_answered(lab, machine, faults):
    """The steps are each write and sync: of the first start, of three changes and of the stop."""
    flags = ["--nqn", NQN, "--ns", machine.one, "--allow-host", HOST]
    changes = [
        ("bdev_aio_create", {"name": "Two", "filename": str(machine.two)}),
        ("nvmf_subsystem_add_ns", {"nqn": NQN, "namespace": {"bdev_name": "Two"}}),
        ("nvmf_subsystem_remove_host", {"nqn": NQN, "host": HOST}),
    ]
    machine.boot(*flags)
    stages = [machine.configuration()]
    for method, params in changes:
        machine.rpc(method, **params)
        stages.append(machine.configuration())

    seen = set()
    for step in itertools.count(1):
        machine.kill()
        machine.state = machine.folder / f"state{step}"
        faults.steps, faults.fatal_step, answered = 0, step, 0
        arguments = ["--state-dir", machine.state, *flags]
        with faults.watching():
            victim = Daemon(machine.namespace, lab.bin_dir / "nvmfxd", arguments, lab.directory())
        lab.callback(victim.kill)
        with contextlib.suppress(AssertionError, OSError):
            victim.wait_ready()
            for method, params in changes:
                victim.rpc(method, **params)
                answered += 1
            victim.stop()
        if victim.process.wait() == 0:
            break
        assert faults.steps == step, victim.log
        machine.boot(*flags)
        stage = stages.index(machine.configuration())
        assert stage - answered in (0, 1)
        seen.add((answered, stage))
    assert seen == {(0, 0), (0, 1), (1, 1), (1, 2), (2, 2), (2, 3), (3, 3)}


def test_each_change_is_synced_once_before_its_reply(machine, faults):
    with faults.watching():
        machine.boot("--no-default-export", "--cores", cores(1))
    for method, params in every_change(machine):
        before = faults.syncs
        machine.rpc(method, **params)
        # A subsystem's removal is stored at once, and the end of its records when it has gone.
        # A stacked device's identity is stored while it is examined for a volume store.
        opens_storage = method in ("bdev_split_create", "bdev_raid_create", "bdev_crypto_create")
        allowed = (1, 2) if opens_storage or method == "nvmf_delete_subsystem" else (1,)
        assert faults.syncs - before in allowed and not faults.unsynced_writes, method


def test_a_change_that_cannot_be_stored_is_undone_unless_it_takes_away(machine, faults):
    with faults.watching():
        machine.boot("--no-default-export", "--cores", cores(1), "--metrics", METRICS_ADDRESS)
    stayed = []
    for method, params in every_change(machine):
        before = machine.configuration()
        faults.syncs_fail = True
        with pytest.raises(RpcError, match="state.db: cannot write") as failure:
            machine.rpc(method, **params)
        assert failure.value.code == -errno.EIO
        is_undone = "is undone" in failure.value.message
        assert (machine.configuration() == before) == is_undone, method
        faults.syncs_fail = False
        if is_undone:
            machine.rpc(method, **params)
        else:
            stayed.append(method)
    takes_away = ("delete", "remove_host", "remove_ns", "remove_listener", "remove_key")
    assert [method for method in stayed if not any(word in method for word in takes_away)] == [
        "nvmf_set_config",
        "nvmf_subsystem_set_keys",
        "nvmfx_set_tls_key",
        "nvmf_subsystem_set_ns_ana_group",
        "nvmfx_set_listener_tls",
        "nvmf_subsystem_listener_set_ana_state",
        "nvmf_subsystem_allow_any_host",
    ]

    # What stayed in force is stored with no further call.
    machine.rpc("nvmf_create_subsystem", nqn=NQN, allow_any_host=True)
    faults.syncs_fail = True
    with pytest.raises(RpcError, match="in force"):
        machine.rpc("nvmf_subsystem_allow_any_host", nqn=NQN, allow_any_host=False)
    assert "check its disk" in machine.daemon.status()["state_error"]
    assert Metrics.scrape(machine.namespace)("state_unstored") == 1
    faults.syncs_fail = False
    wait_until(lambda: not machine.daemon.status()["state_error"], "the state to be stored")
    last = machine.configuration()
    machine.restart()
    assert machine.configuration() == last


def test_a_successor_stores_what_the_old_daemon_could_not(machine, faults):
    with faults.watching():
        machine.boot("--no-default-export", "--cores", cores(1))
    machine.rpc("nvmf_create_subsystem", nqn=NQN, allow_any_host=True)
    machine.rpc("bdev_null_create", name="Null0", block_size=512, num_blocks=8)
    faults.syncs_fail = True
    with pytest.raises(RpcError, match="in force"):
        machine.rpc("nvmf_subsystem_allow_any_host", nqn=NQN, allow_any_host=False)
    with pytest.raises(RpcError, match="in force"):
        machine.rpc("bdev_null_delete", name="Null0")
    last = machine.configuration()
    machine.daemon.upgrade()
    wait_until(lambda: machine.daemon.status()["state_error"], "the successor's failure")
    faults.syncs_fail = False
    wait_until(lambda: not machine.daemon.status()["state_error"], "the state to be stored")
    machine.restart()
    assert machine.configuration() == last


@pytest.mark.parametrize("setting", ["ANA state", "key"])
def test_undoing_a_change_keeps_a_restriction_that_followed_it(lab, machine, faults, setting):
    with faults.watching():
        machine.export("null:1M")
    if setting == "key":
        for name in ("old", "new"):
            path = Key.random().save(lab.directory())
            machine.rpc("keyring_file_add_key", name=name, path=str(path))
        method, common = "nvmf_subsystem_set_keys", {"nqn": NQN, "host": HOST}
        first, wider, narrower = {"dhchap_key": "old"}, {}, {"dhchap_key": "new"}
    else:
        method = "nvmf_subsystem_listener_set_ana_state"
        common = {"nqn": NQN, "listen_address": HERE}
        first, wider, narrower = (
            {"ana_state": state} for state in ("non_optimized", "optimized", "inaccessible")
        )
    machine.rpc(method, **common, **narrower)
    restricted = machine.configuration()
    machine.rpc(method, **common, **first)

    def shown():
        return machine.subsystem(), machine.rpc("nvmf_subsystem_get_listeners", nqn=NQN)

    faults.syncs_wait = faults.syncs_fail = True
    with ThreadPoolExecutor() as pool:
        try:
            calls = []
            for params in (wider, narrower):
                before = shown()
                client = RpcClient(machine.daemon.rpc_socket)
                calls.append(pool.submit(client, method, **common, **params))
                wait_until(lambda before=before: shown() != before, "the change")
        finally:
            faults.syncs_wait = False
    assert "in force" in calls[1].exception().message
    faults.syncs_fail = False
    assert machine.configuration() == restricted


def test_to_undo_a_resize_spares_a_bdev_that_was_deleted_meanwhile(machine, faults):
    with faults.watching():
        machine.boot("--no-default-export", "--cores", cores(1))
    machine.rpc("bdev_null_create", name="Null0", block_size=512, num_blocks=2048)
    changes = [
        ("bdev_null_resize", {"name": "Null0", "new_size": 2}, [4096]),
        ("bdev_null_delete", {"name": "Null0"}, []),
    ]

    def sizes():
        return [bdev["num_blocks"] for bdev in machine.rpc("bdev_get_bdevs")]

    faults.syncs_wait = faults.syncs_fail = True
    with ThreadPoolExecutor() as pool:
        try:
            calls = []
            for method, params, shown in changes:
                calls.append(pool.submit(RpcClient(machine.daemon.rpc_socket), method, **params))
                wait_until(lambda shown=shown: sizes() == shown, "the change")
        finally:
            faults.syncs_wait = False
    faults.syncs_fail = False
    assert "is undone" in calls[0].exception().message
    assert "in force" in calls[1].exception().message
    assert sizes() == []


def test_a_change_to_a_bdev_whose_path_cannot_be_stored_stays_in_force(machine):
    working_directory = machine.folder / "cwd"
    working_directory.mkdir()
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(working_directory)
        machine.boot("--no-default-export", "--cores", cores(1))
    machine.rpc("bdev_aio_create", name="One", filename="../one.img")
    working_directory.rmdir()
    with pytest.raises(RpcError, match="in force.*cannot find the working directory"):
        machine.rpc("bdev_set_qos_limit", name="One", rw_ios_per_sec=1000)
    (bdev,) = machine.rpc("bdev_get_bdevs")
    assert bdev["assigned_rate_limits"]["rw_ios_per_sec"] == 1000


def test_a_full_disk_stops_neither_hosts_nor_revocations(lab):
    disk = lab.directory()
    run("mount", "-t", "tmpfs", "-o", "size=4M,mode=700", "small", disk)
    lab.callback(run, "umount", disk)
    machine = Machine(lab, disk / "state")
    hosts = [f"{OTHER}{number}" for number in range(300)]
    machine.export(machine.one, flags=["--allow-host", HOST, "--allow-host", OTHER])
    for host in hosts:
        machine.rpc("nvmf_subsystem_add_host", nqn=NQN, host=host)
    machine.daemon.stop()
    machine.restart()

    def fill():
        with pytest.raises(OSError, match="No space"), (disk / "filler").open("ab", 0) as filler:
            while True:
                filler.write(bytes(4096))

    def grow():
        """Until one is refused, since the log starts over in blocks that it has."""
        for number in range(3000):
            machine.rpc("nvmf_subsystem_add_host", nqn=NQN, host=f"{HOST}{number}")
            hosts.append(f"{HOST}{number}")

    fill()
    with pytest.raises(RpcError, match="is undone.*free some space") as failure:
        grow()
    assert failure.value.code == -errno.ENOSPC
    assert machine.hosts() == {HOST, OTHER, *hosts}
    assert machine.save(machine.daemon, machine.file).returncode == 0

    machine.daemon.upgrade()

    # Together these write more than was set aside.
    for host in hosts:
        machine.rpc("nvmf_subsystem_remove_host", nqn=NQN, host=host)
    holder = machine.connect()
    node = Node(holder, holder.io_queue(), key=1)
    node.queue.run(node.register(persist=True))
    node.queue.run(node.acquire(Type.WRITE_EXCLUSIVE))
    node.queue.run(node.volume.write(0, bytes(512)))
    fill()
    machine.restart()
    assert machine.hosts() == {HOST, OTHER}
    rival = machine.connect(host_nqn=OTHER).io_queue()
    assert rival.execute(node.volume.write(0, bytes(512))).status == CONFLICT
    (disk / "filler").unlink()
    machine.add_file("Two", machine.two)


def change_a_letter(path):
    content = path.read_bytes()
    path.write_bytes(content.replace(b'"block_size":512', b'"block_size":513'))


def claim_format_2(path):
    with contextlib.closing(sqlite3.connect(path)) as database:
        database.execute("PRAGMA user_version = 2")


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda path: path.write_bytes(os.urandom(8192)), "is damaged (file is not a database)"),
        (lambda path: os.truncate(path, 2048), "is damaged"),
        (lambda path: os.truncate(path, 0), "is damaged (it is empty)"),
        (lambda path: path.unlink(), "is damaged (it is missing"),
        (change_a_letter, "wrong checksum"),
        (claim_format_2, "a newer nvmfxd wrote this, in format 2"),
    ],
    ids=["noise", "cut short", "empty", "missing", "one letter", "newer"],
)
def test_a_damaged_or_newer_store_is_refused_and_left_alone(machine, damage, cause):
    def contents():
        return {path.name: path.read_bytes() for path in machine.state.iterdir()}

    machine.export(machine.one).stop()
    damage(machine.state / "state.db")
    before = contents()
    for flags in (machine.flags, ["--empty"], [*machine.flags, "--reset"]):
        refusal(machine.try_boot(*flags), "state.db", cause, "left as it is")
    assert contents() == before


@pytest.mark.parametrize(
    "damage",
    [os.unlink, lambda path: os.truncate(path, path.stat().st_size - 1), change_a_letter],
    ids=["missing", "cut short", "one letter"],
)
def test_a_log_that_has_lost_changes_is_refused(machine, damage):
    """SQLite takes each of these for a commit that a crash has cut off."""
    machine.export(machine.one)
    machine.rpc("nvmf_subsystem_remove_host", nqn=NQN, host=HOST)
    machine.kill()
    damage(machine.state / "state.db-wal")
    before = {path: path.read_bytes() for path in machine.state.iterdir()}
    refusal(machine.try_boot(*machine.flags), "state.db is damaged", "lacks", "left as it is")
    assert {path: path.read_bytes() for path in machine.state.iterdir()} == before


def test_stop_fails_and_names_the_device_if_the_last_sync_does(lab, machine):
    disk = FaultyFile(lab)
    daemon = machine.export(disk.path)
    controller = machine.connect()
    controller.io_queue().run(controller.volumes[1].write(0, bytes(4096)))
    with disk.failing(Operation.FSYNC):
        refusal(machine.command("stop"), str(disk.path), "cannot sync")
    daemon.wait(status=1)
    daemon.kill()
    machine.export(machine.one)
    assert machine.command("stop").returncode == 0


def test_a_long_log_is_folded_in_during_a_pause(machine):
    machine.export("null:1M")
    log, database = machine.state / "state.db-wal", machine.state / "state.db"
    hosts = (f"{OTHER}{number}".ljust(200, "x") for number in itertools.count())
    while log.stat().st_size < 5 << 20:
        machine.rpc("nvmf_subsystem_add_host", nqn=NQN, host=next(hosts))
    wait_until(lambda: OTHER.encode() in database.read_bytes(), "a checkpoint")
    before = machine.configuration()
    machine.restart()
    assert machine.configuration() == before
