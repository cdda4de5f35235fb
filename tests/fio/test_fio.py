# SPDX-License-Identifier: BSD-3-Clause
"""fio through the engine, against nvmfxd and against a scripted target."""

import contextlib
import os

import pytest

from e2e.scripted_target import ADDRESS, Queue, Script, ScriptedTarget
from lab import NQN, PORT, wait_until
from lab.namespace import run as run_program
from lab.target import MIB, PATHS, Target

VERIFY = "rw=randwrite verify=crc32c verify_fatal=1"
FLUSH, FUA, WRITE_FAULT = 0x00, 1 << 30, 0x280


def name(address, port=PORT, nqn=NQN, ns=1):
    family = "IPv6" if ":" in address else "IPv4"
    words = [f"trtype=TCP adrfam={family} traddr={address} trsvcid={port}"]
    words += [f"subnqn={nqn}"] * bool(nqn) + [f"ns={ns}"] * bool(ns)
    return " ".join(words).replace(":", "\\:")


@pytest.fixture(scope="module")
def backing_file(module_lab):
    return module_lab.file(8 * MIB)


@pytest.fixture(scope="module")
def targets(module_lab, backing_file):
    """Namespace 2 of the socket path's target is the backing file."""
    second = {"socket": backing_file, "xdp": "ram:8M"}
    return {path: Target(module_lab, path, "ram:16M", second[path]) for path in PATHS}


@pytest.fixture
def target(targets):
    return targets["socket"]


@pytest.fixture
def scripted(lab, fio):
    """Runs a job against a scripted target, and gives both."""

    def start(options, **script):
        namespace = lab.namespace()
        peer = lab.enter_context(contextlib.closing(ScriptedTarget(namespace, Script(**script))))
        return peer, fio(
            namespace, name(ADDRESS, peer.port, nqn=None, ns=None), f"force=1 {options}"
        )

    return start


@pytest.mark.parametrize("path", PATHS)
@pytest.mark.parametrize(
    "options",
    [
        "iodepth=32 iodepth_batch=8 iodepth_batch_complete_max=32 bs=4k fsync=64 end_fsync=1",
        "iodepth=8 thread bsrange=4k-1m header_digest=1 data_digest=1 fua=1 create_serialize=0",
    ],
    ids=["processes", "threads"],
)
def test_verify(fio, targets, path, options):
    target = targets[path]
    before = target.daemon.counters()[f"{path}_commands"]
    jobs = f"{VERIFY} numjobs=2 size=8m offset_increment=8m {options}"
    report = fio(target.network.host, name(target.address), jobs).report()
    assert report["read"]["io_bytes"] == report["write"]["io_bytes"] >= 14 * MIB
    target.assert_path_carried(before + 2 * report["write"]["total_ios"])


def test_several_files_have_their_own_sizes(fio, targets):
    target = targets["xdp"]
    # Without subnqn, the second file has a connection of its own.
    files = f"{name(target.address)}:{name(target.address, nqn=None, ns=2)}"
    report = fio(target.network.host, files, f"{VERIFY} bs=64k iodepth=16 busy_poll=1").report()
    assert report["read"]["io_bytes"] == report["write"]["io_bytes"] == 24 * MIB


def test_ipv6(lab, fio):
    target = Target(lab, "socket", "ram:1M", family=6)
    report = fio(target.network.host, name(target.address), VERIFY).report()
    assert report["read"]["io_bytes"] == MIB


def test_verify_finds_a_changed_byte(fio, target, backing_file):
    where = target.network.host, name(target.address, ns=2)
    job = f"{VERIFY} bs=64k iodepth=4"
    fio(*where, job).report()
    assert fio(*where, f"{job} verify_only").report()["read"]["io_bytes"] == 8 * MIB
    with backing_file.open("r+b") as file:
        byte = os.pread(file.fileno(), 1, MIB + 999)[0]
        os.pwrite(file.fileno(), bytes([byte ^ 1]), MIB + 999)
        os.fsync(file.fileno())
    fio(*where, f"{job} verify_only").fails("verify failed", f"offset {MIB},")


def test_trim_clears_its_range_alone(fio, target, backing_file):
    data = os.urandom(4 * MIB)
    with backing_file.open("r+b") as file:
        file.write(data)
    job = "rw=randtrim bs=64k iodepth=8 offset=1m size=2m"
    fio(target.network.host, name(target.address, ns=2), job).report()
    assert backing_file.read_bytes()[: 4 * MIB] == data[:MIB] + bytes(2 * MIB) + data[3 * MIB :]


@pytest.mark.parametrize("option", ["fua", "header_digest", "data_digest"])
def test_option_reaches_the_wire(scripted, option):
    seen = []

    def on_write(queue, command):
        link, fua = queue.link, bool(command.dwords[12] & FUA)
        seen.append({"fua": fua, "header_digest": link.hdgst, "data_digest": link.ddgst})
        queue.advance(command)

    # The one write is split in four.
    _, run = scripted(f"rw=write bs=32k size=32k {option}=1", mdts=1, on_write=on_write)
    run.report()
    assert [[key for key in each if each[key]] for each in seen] == [[option]] * 4


def test_keep_alive_goes_on_while_a_job_thinks(scripted):
    peer, _ = scripted("rw=read thread thinktime=60s keep_alive_ms=200")
    wait_until(lambda: peer.commands, "the first read")
    before = peer.keep_alives
    wait_until(lambda: peer.keep_alives >= before + 3, "Keep Alive")
    assert len(peer.commands) == 1


def test_refused_write(scripted):
    def refuse(queue, command):
        queue.complete(command, status=WRITE_FAULT)

    _, run = scripted("rw=write iodepth=4", on_write=refuse)
    run.fails("NVMe status 0x280 (Write Fault")


def serve_flush(monkeypatch, on_flush):
    """The scripted target knows only reads and writes."""
    take_io = Queue.take_io

    def take(queue, command):
        (on_flush if command.opcode == FLUSH else take_io)(queue, command)

    monkeypatch.setattr(Queue, "take_io", take)


def test_one_flush_follows_its_writes(scripted, monkeypatch):
    seen = []

    def on_flush(queue, command):
        seen.append((len(queue.target.commands), len(queue.open)))
        queue.complete(command)

    serve_flush(monkeypatch, on_flush)
    _, run = scripted("rw=write size=24k iodepth=16 iodepth_batch=16 fsync=4", reorder=True)
    run.report()
    assert seen == [(4, 1)]


@pytest.mark.parametrize("option", ["fsync=2", "end_fsync=1"])
def test_refused_flush(scripted, monkeypatch, option):
    serve_flush(monkeypatch, lambda queue, command: queue.complete(command, status=WRITE_FAULT))
    _, run = scripted(f"rw=write size=32k {option}")
    run.fails("sync offset", "NVMe status 0x280")


def test_silent_target(scripted):
    _, run = scripted("rw=read iodepth=4 command_timeout_ms=1000", on_read=lambda *_: None)
    run.fails("lost the connection", "timed out")


def test_refused_keep_alive(scripted):
    def refuse(queue, command):
        queue.complete(command, status=0x6)

    _, run = scripted("rw=read time_based runtime=20 keep_alive_ms=200", on_keep_alive=refuse)
    run.fails("lost the connection", "Keep Alive failed")


def test_target_stops_under_load(lab, fio):
    target = Target(lab, "socket", "null:1G")
    job = "rw=randread iodepth=16 time_based runtime=20 continue_on_error=all"
    run = fio(target.network.host, name(target.address), job)
    wait_until(lambda: target.daemon.counters()["socket_commands"] > 1000, "fio's load")
    target.daemon.stop()
    run.fails("lost the connection")


def test_verifies_across_a_crash(lab, fio):
    file = lab.file(4 * MIB)
    target = Target(lab, "socket", file)
    job = f"{VERIFY} iodepth=8 rate_iops=,1000 reconnect_attempts=100000 reconnect_delay_ms=20"
    run = fio(target.network.host, name(target.address), job)
    wait_until(lambda: any(file.read_bytes()), "fio's first write")
    target.daemon.kill()
    Target(lab, "socket", file, network=target.network)
    assert run.report()["read"]["io_bytes"] == 4 * MIB


def test_discovery_does_not_guess(scripted):
    entries = [(2, 3, ADDRESS, NQN), (2, 3, ADDRESS, NQN + "2")]
    peer, run = scripted("rw=write", discovery=entries)
    run.fails("several subsystems", "subnqn=")
    assert not peer.commands


@pytest.mark.parametrize(
    ("alter", "options", "complaint"),
    [
        (lambda good: "disk.img", "", "A filename reads trtype=TCP"),
        (lambda good: good.replace("\\:", ":"), "", "IPv6 address as \\:"),
        (lambda good: good.replace(f"={PORT}", "=1"), "", "refused"),
        (lambda good: good.replace("ns=1", "ns=9"), "", "namespace 9"),
        (lambda good: good.replace("ns=1", ""), "", "choose one with ns="),
        (str, "bs=1000", "are not whole blocks"),
        (str, "fsync_on_close=1", "use end_fsync"),
        (str, "command_timeout_ms=0", "command_timeout_ms"),
        (str, "io_submit_mode=offload", "offload"),
    ],
    ids=["path", "colon", "port", "ns", "no-ns", "bs", "fsync_on_close", "timeout", "offload"],
)
def test_bad_input(fio, target, alter, options, complaint):
    fio(target.network.host, alter(name(target.address)), f"rw=read {options}").fails(complaint)


@pytest.mark.parametrize(
    "job", ["rw=write", "rw=randrw create_serialize=0", "rw=trim"], ids=lambda job: job.split()[0]
)
def test_a_file_system_is_changed_only_by_force(lab, fio, job):
    image = lab.file(8 * MIB)
    run_program("mkfs.ext4", "-qF", image)
    before = image.read_bytes()
    target = Target(lab, "socket", image)
    where = (target.network.host, name(target.address))
    fio(*where, f"{job} size=1m").fails("it holds a file system or volume (ext4)", "force=1")
    assert fio(*where, "rw=read size=1m").report()["read"]["io_bytes"] == MIB
    assert image.read_bytes() == before
    fio(*where, f"{job} size=1m force=1").report()
    assert image.read_bytes() != before
