# SPDX-License-Identifier: BSD-3-Clause
"""`nvmfxd subsystem move`: what arrives, what is refused, and that the source is done for good."""

import os
import re
import stat

import pytest

from lab import xts
from lab.access import ANA_CHANGED, PATH_STATUS, Ana, ana_log, enable_events, events_after
from lab.access import refusal as rpc_refusal
from lab.configs import HOST
from lab.daemon import NQN
from lab.metrics import METRICS_ADDRESS, Metrics
from lab.nvme.commands import DISCOVERY_NQN, Status
from lab.nvme.controller import Controller
from lab.nvme.dhchap import Key, KeyedController
from lab.nvme.queue import Queue
from lab.nvme.reservations import CONFLICT, Node, Type
from lab.nvme.tls import TlsKey, TlsSocket
from lab.sandbox import refusal
from lab.soak import sized
from lab.target import MIB
from lab.two_daemons import LINK_PORT, LOST, SIZE, Station, read_all
from lab.waiting import wait_until

OTHER_HOST = "nqn.2014-08.org.example:other-host"


@pytest.fixture
def source(lab):
    return Station(lab, 1).serve()


@pytest.fixture
def destination(lab, source):
    return Station(lab, 2, beside=source)


def status_of(controller, nsid=1):
    return controller.queue.execute(controller.volume(nsid).write(0, bytes(4096))).status


def assert_is_given_up(controller):
    assert set(ana_log(controller).states.values()) == {Ana.PERSISTENT_LOSS}
    assert status_of(controller) == PATH_STATUS[Ana.PERSISTENT_LOSS]


def test_host_is_waited_for_and_then_sent_over(source, destination):
    old = source.path()
    before = source.disk.read_bytes()
    result = source.attempt(source.move_to(destination, f"--storage {destination.disk} --wait 0"))
    connect = f"nvme connect -t tcp -a 127.0.0.2 -s 4420 -n {NQN} --hostnqn {HOST} --hostid "
    assert result.returncode == 1
    assert f"host {HOST} has no path" in result.stderr and connect in result.stderr
    assert connect in result.stdout

    # Under another host identifier, it would not be the same host to a reservation.
    stranger = destination.path()
    assert source.attempt(f"{source.move_to(destination)} --wait 0").returncode == 1
    assert status_of(stranger) == PATH_STATUS[Ana.INACCESSIBLE]
    destination.do(f"listen set {destination.address} --ana-state optimized -s {NQN}")
    assert ana_log(stranger).states == {1: Ana.INACCESSIBLE}

    new = destination.path(like=old)
    assert (new.identity.sn, new.identity.mn) == (old.identity.sn, old.identity.mn)
    assert new.identifiers(1) == old.identifiers(1)
    enable_events(new)
    assert events_after(new, lambda: source.do(source.move_to(destination))) == {ANA_CHANGED}
    assert read_all(new) == before
    assert status_of(new) == 0
    assert_is_given_up(old)
    assert source.disk.read_bytes() == before
    assert source.leftovers() == destination.leftovers() == []
    assert "was dropped" not in source.daemon.log
    assert "moved already" in source.do(source.move_to(destination))
    destination.restart()
    assert status_of(destination.path(like=old)) == 0


def test_everything_about_the_subsystem_arrives(lab, source, destination):
    keys, tls_key = (Key.random(), Key.random(48, 2)), TlsKey.generate()
    files = [key.save(source.folder) for key in keys]
    source.do(f"host set {HOST} --dhchap-key {files[0]} --dhchap-ctrl-key {files[1]}")
    source.do(f"host add {OTHER_HOST} --tls-key {tls_key.save(source.folder / 'tls.key')}")
    source.two.write_bytes(protected := os.urandom(MIB + 4096))
    source.do(f"ns add {source.two} --nsid 7 --block-size 4K --read-only --eui64 0102030405060708")
    source.do(f"ns add ram:1M --nsid 9 --show-to {OTHER_HOST} --ana-group 3 --max-iops 5000")
    larger, store = lab.file(3 * MIB), lab.file(64 * MIB)
    destination.do(f"volume store create pool {store} --block-size 512")
    source.copy_to(destination, f"--storage 1={destination.disk} --storage 7={larger} --store pool")

    # Changes at the source follow, and those at the destination are taken back.
    source.do(f"ns set 9 --show-to {HOST} --max-iops 7000 --ana-group 4")
    destination.do(f"host add nqn.2014-08.org.example:intruder -s {NQN}")
    destination.refuses(f"ns remove 7 -s {NQN}", "being moved")
    source.refuses("ns remove 7", "being moved")
    source.do(source.move_to(destination))
    destination.restart()

    def seen(station):
        (subsystem,) = (each for each in station.json("subsystem list") if each["nqn"] == NQN)
        kept = "nsid uuid nguid eui64 size block_size read_only ana_group rate_limits"
        namespaces = [
            [each[name] for name in kept.split()] + sorted(each["visible_to"] or [])
            for each in subsystem["namespaces"]
        ]
        names = [subsystem[name] for name in ("serial_number", "model_number", "max_namespaces")]
        return names, namespaces, station.hosts()

    assert seen(destination) == seen(source)
    keyed = KeyedController(destination.dial, NQN, HOST, *keys).connect().enable()
    keyed.queue = keyed.io_queue()
    assert read_all(keyed, 7) == protected

    def dial_with_tls():
        stream = destination.dial().socket
        return Queue(TlsSocket(stream, *tls_key.psk(OTHER_HOST, NQN)).handshake())

    secured = Controller(dial_with_tls, NQN, OTHER_HOST).connect().enable()
    assert secured.active_namespaces() == [1, 7, 9]
    plain = Controller(destination.dial, NQN, OTHER_HOST)
    assert plain.try_connect().status == Status.CONNECT_INVALID_HOST
    assert [stat.S_IMODE(each.stat().st_mode) for each in destination.state.glob("key-*")] == [
        0o600
    ] * 3
    logs = "".join(daemon.log for daemon in lab.daemons)
    assert not re.search(r"(DHHC|NVMeTLSkey)-1:0\d:\w", logs)


def test_reservations_arrive_as_they_stand_at_the_switch(source, destination):
    source.do(f"host add {OTHER_HOST}")
    old = [source.path(host_nqn=nqn) for nqn in (HOST, OTHER_HOST)]
    first, second = (Node(each, each.queue, key) for key, each in enumerate(old, 0xA))
    first.queue.run(first.register())
    first.queue.run(first.acquire(Type.WRITE_EXCLUSIVE))
    source.copy_to(destination)
    second.queue.run(second.register())
    second.queue.run(second.preempt(first.key, Type.WRITE_EXCLUSIVE))
    report = second.report()
    for each in old:
        destination.path(like=each)
    source.do(source.move_to(destination))
    destination.restart()
    fenced, holder = (destination.path(like=each) for each in old)
    assert Node(holder, holder.queue, second.key).report() == report
    assert (status_of(fenced), status_of(holder)) == (CONFLICT, 0)


def test_private_subsystem_is_for_the_source_alone(source, destination):
    source.copy_to(destination)
    identifier = source.report()["move"]["id"]
    private, mover = (f"nqn.2026-12.io.nvmfxd:{role}:{identifier}" for role in ("move", "mover"))
    flows = destination.daemon.status()["flows"]
    assert flows and all(flow["tls"] for flow in flows)
    assert "NVMeTLSkey" not in str(source.report())
    for host in (HOST, mover):
        discovery = Controller(destination.dial, DISCOVERY_NQN, host).connect().enable()
        assert not any(private.encode() in entry.subnqn for entry in discovery.discover()[1])
        assert Controller(destination.dial, private, host).try_connect().status != 0
        with pytest.raises(LOST):
            Controller(lambda: destination.dial(LINK_PORT), private, host).connect()


def test_unfit_destinations_are_refused_and_nothing_is_left(lab, source, destination):
    small, used = lab.file(SIZE - 512), lab.file(SIZE)
    used.write_bytes(data := b"precious" + bytes(SIZE - 8))
    destination.rpc("bdev_aio_create", name="Wide", filename=str(destination.two), block_size=4096)
    destination.rpc("bdev_malloc_create", name="Ram", num_blocks=SIZE // 512, block_size=512)
    destination.rpc("nvmf_create_transport", trtype="TCP")
    before = destination.configuration()
    for options, *words in (
        (f"--storage {small}", "too small"),
        (f"--storage {used}", "holds data", "--force"),
        ("--storage bdev:Wide", "blocks of 4096 bytes"),
        ("--storage bdev:Ram", "keeps no data"),
        ("--storage /nonexistent/disk.img", "/nonexistent/disk.img"),
        ("--storage disk.img", "in full"),
        (f"--storage 2={used}", "no such namespace"),
        ("--store absent", "no volume store"),
        ("--wait 1", "namespace 1 has no storage"),
    ):
        source.refuses(source.move_to(destination, options), *words)
        assert source.phase() is destination.phase() is None
    assert (destination.configuration(), used.read_bytes()) == (before, data)
    source.refuses(source.move_to(source, f"--storage {used}"), "not the source")

    source.copy_to(destination, f"--storage {used} --force")
    assert used.read_bytes() == source.disk.read_bytes()
    source.refuses(source.move_to(destination, f"--storage {small}"), "another --storage")
    third = Station(lab, 3, beside=source)
    for words in ("", "--cancel"):
        for wrong in (third, source):
            refusal(
                source.attempt(f"{source.move_to(wrong)} {words}"), str(wrong.daemon.rpc_socket)
            )
    refusal(destination.attempt(destination.move_to(third)), "still being moved to this daemon")

    # With the destination gone, the source's part can still be undone.
    destination.kill()
    refusal(source.attempt(f"{source.move_to(destination)} --cancel"), "the move is cancelled")
    assert source.rpc("bdev_nvme_get_controllers") == [] and status_of(source.path()) == 0
    destination.restart()
    source.do(f"{source.move_to(destination)} --cancel")
    assert destination.configuration() == before
    assert source.leftovers() == destination.leftovers() == []


def test_source_never_serves_that_data_again(lab):
    source = Station(lab, 1, flags=())
    flags = ["--nqn", NQN, "--ns", source.disk, "--allow-host", HOST, "--listen", "127.0.0.1:4420"]
    source.boot(*flags)
    source.save(source.daemon, source.file)
    destination = Station(lab, 2, beside=source)
    source.do(source.move_to(destination, f"--storage {destination.disk}"))
    for words in (flags, [*flags, "--reset"], ["--config", source.file, "--reset"]):
        source.boot(*words)
        source.do("listen set 127.0.0.1:4420 --ana-state optimized")
        source.do("drain --undo")
        assert_is_given_up(source.path())
    assert f"moved: {NQN}" in source.do("status")

    # Nor under another name, nor after the subsystem has come back to other storage.
    other = ["--nqn", f"{NQN}2", *flags[2:], "--reset"]
    assert "has moved to another daemon" in source.try_boot(*other).stderr
    source.boot(*flags)
    destination.do(destination.move_to(source, f"--storage {source.two} --allow-missing-paths"))
    source.restart()
    assert status_of(source.path()) == 0
    assert "has moved to another daemon" in source.try_boot(*flags, "--reset").stderr

    # Its storage is the user's, under other identifiers.
    source.boot("--no-default-export", "--reset")
    source.do(f"subsystem add {NQN}2")
    source.do(f"ns add {source.disk} --uuid 3e6a1f0c-52d7-4b89-9c14-7a0d8e2b65f3")

    destination.refuses(f"subsystem move {NQN} --forget", "remove it first")
    destination.do(f"subsystem remove {NQN} --force")
    destination.do(f"subsystem move {NQN} --forget")
    assert status_of(destination.serve().path()) == 0


@pytest.mark.soak
def test_controller_ids_never_overlap_however_often_it_moves(source, destination):
    contents, here, there = source.disk.read_bytes(), source, destination
    first = path = here.path()
    for _ in range(sized(ci=3, soak=20)):
        here.copy_to(there, f"--storage {there.disk} --force")
        ours, theirs = (
            range(each["min_cntlid"], each["max_cntlid"] + 1)
            for each in (here.subsystem(), there.subsystem())
        )
        assert len(theirs) == 8000 and path.cntlid not in theirs
        assert len(ours) == 65519 or not set(ours) & set(theirs)
        path = there.path(like=first)
        here.do(here.move_to(there))
        assert read_all(path) == contents
        here, there = there, here


def test_subsystem_without_ana_moves_only_while_no_host_uses_it(lab):
    source = Station(lab, 1)
    source.rpc("nvmf_create_subsystem", nqn=NQN, allow_any_host=True)
    source.do(f"listen add {source.address}")
    source.do(f"ns add {source.disk}")
    destination, old = Station(lab, 2, beside=source), source.path(follows_ana=False)
    line = source.move_to(destination, f"--storage {destination.disk} --wait 0 --json")
    refusal(source.attempt(line), "does not follow ANA", "nvme disconnect")
    busy = Status.CONNECT_CONTROLLER_BUSY
    assert Controller(destination.dial, NQN, HOST).try_connect().status == busy
    old.queue.run(old.volume(1).write(0, b"last" * 1024))

    # A host that has merely lost its connection may come back.
    old.admin.socket.close()
    wait_until(lambda: not source.daemon.io_flows(), "the host to go")
    refusal(source.attempt(line), "lost its connection", "--allow-missing-paths")
    source.do(line, "--allow-missing-paths")
    assert read_all(destination.path(follows_ana=False)).startswith(b"last")
    assert Controller(source.dial, NQN, HOST).try_connect().status == busy


def test_progress_shows_and_the_rate_can_be_changed(lab):
    source = Station(lab, 1, flags=("--no-default-export", "--metrics", METRICS_ADDRESS)).serve()
    destination = Station(lab, 2, beside=source)
    command = source.begin(
        source.move_to(destination, f"--storage {destination.disk} --max-rate 1K")
    )
    wait_until(lambda: source.report()["progress"]["uses_link"], "the copy")
    command.kill()
    metrics, labels = Metrics.scrape(source.namespace), {"kind": "subsystem-move"}
    assert metrics("progress_done_bytes", **labels) < metrics("progress_total_bytes", **labels)
    assert metrics("subsystem_moves_unfinished_switches") == 0
    assert NQN in source.do("status") and f"arriving: {NQN}" in destination.do("status")
    move = {"nqn": NQN, "id": source.report()["move"]["id"]}
    digest = source.report()["subsystem"]["digest"]
    error = rpc_refusal(source.rpc, "nvmfx_subsystem_move_give_up", **move, digest=digest)
    assert "not in step" in error.message
    assert source.json(f"{source.move_to(destination)} --max-rate 0")["state"] == "moved"
    assert destination.disk.read_bytes() == source.disk.read_bytes()


def test_encrypted_data_is_not_written_in_the_clear_unasked(lab):
    source = Station(lab, 1)
    source.rpc("keyring_file_add_key", name="xts", path=str(xts.save_key(source.folder)))
    source.rpc("bdev_aio_create", name="Base", filename=str(source.disk))
    source.rpc("bdev_crypto_create", name="Safe", base_bdev_name="Base", key_name="xts")
    source.do(f"subsystem add {NQN} --listen {source.address} --allow-host {HOST}")
    source.do("ns add bdev:Safe")
    destination = Station(lab, 2, beside=source)
    line = source.move_to(destination, f"--storage {destination.disk}")
    source.refuses(line, "is encrypted", "--allow-plain-text")
    source.do(line, "--allow-plain-text", "--no-switch")
    assert destination.disk.read_bytes() == read_all(source.path())
    source.do(line, "--cancel")
