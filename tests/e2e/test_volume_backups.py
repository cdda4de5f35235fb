# SPDX-License-Identifier: BSD-3-Clause
"""`nvmfxd volume export`, `import`, `verify` and `cancel`."""

import contextlib
import json
import os
import random
import shutil
import signal
import socket
import stat
import struct
import subprocess
from pathlib import Path

import pytest

from lab import NQN
from lab.process import Process
from lab.soak import sized
from lab.target import KIB, MIB
from lab.volumes import CLUSTER, Depot, make_file, refusal
from lab.waiting import wait_until
from lab.xts import add_key

GRANULE = 4 * KIB
SLOWLY = "--max-rate 1K"  # one step, and then a minute or more of rest
HEADER_SIZE, RECORD_SIZE = 336, 40


@pytest.fixture
def depot(lab):
    return Depot(lab)


def read_all(depot, name):
    """As a host reads it."""
    nsid = depot.pool.export(name)
    controller = depot.connect()
    queue, volume = controller.io_queue(), controller.volumes[nsid]
    (bdev,) = depot.rpc("bdev_get_bdevs", name=f"pool/{name}")
    size = bdev["num_blocks"] * bdev["block_size"]
    data = b"".join(
        queue.run(volume.read(at, min(2 * CLUSTER, size - at)))
        for at in range(0, size, 2 * CLUSTER)
    )
    depot.leave(controller)
    depot.rpc("nvmf_subsystem_remove_ns", nqn=NQN, nsid=nsid)
    return data


def make_snapshots(depot, size=3 * MIB):
    """pool/one and pool/two, which differ in every cluster. Returns what they hold."""
    depot.pool.create("db", size // MIB)
    nsid, contents = depot.pool.export("db"), []
    for name in ("one", "two"):
        contents.append(os.urandom(size))
        depot.put(nsid, contents[-1])
        depot.pool.snapshot("db", name)
    return contents


def work_of(depot):
    return {each["kind"]: each for each in depot.daemon.status()["progress"]}


def begin(depot, line, kind):
    """Returns once it has copied something."""
    command = depot.begin(line)
    wait_until(lambda: work_of(depot).get(kind, {}).get("done"), f"the {kind} to advance")
    return command


def files_of(depot, name):
    return sorted(path.name for path in depot.folder.glob(f"{name}*"))


def change_at_random(depot, nsid, model, chance):
    controller = depot.connect()
    queue, volume = controller.io_queue(), controller.volumes[nsid]
    for _ in range(12):
        unit = chance.choice([512, GRANULE, CLUSTER])
        size = unit * chance.randint(1, 2 if unit == CLUSTER else 20)
        offset = unit * chance.randint(0, (len(model) - size) // unit)
        data = bytes(size)
        action = chance.choice(["write", "write", "write", "zeros", "zeroes", "deallocate"])
        if action == "zeroes":
            queue.run(volume.write_zeroes(offset, size))
        elif action == "deallocate":
            queue.run(volume.dataset_management([(offset, size)]))
        else:
            data = chance.randbytes(size) if action == "write" else data
            queue.run(volume.write(offset, data))
        model[offset : offset + size] = data
    depot.leave(controller)


@pytest.mark.soak
@pytest.mark.parametrize("seed", range(sized(ci=1, soak=10)))
def test_a_chain_of_differences_restores_exactly_on_another_daemon(lab, depot, seed):
    chance, other = random.Random(seed), Depot(lab)
    depot.pool.create("db", 2)
    nsid, model = depot.pool.export("db"), bytearray(chance.randbytes(2 * MIB))
    depot.put(nsid, bytes(model))
    sizes = [(2,), (2,), (3,), (1,), (2,), (1, 3)]  # in MiB, for each night in turn
    for night, steps in enumerate(sizes):
        for mib in steps:
            depot.pool.call("resize", "db", size_in_mib=mib)
            model = model[: mib * MIB].ljust(mib * MIB, b"\0")
        change_at_random(depot, nsid, model, chance)
        depot.pool.snapshot("db", f"n{night}")
        file = depot.folder / f"n{night}"
        depot.do(f"volume export pool/n{night} {file}" + (f" --since n{night - 1}" * bool(night)))
        other.do(f"volume import {file} pool/r{night}")
        assert read_all(other, f"r{night}") == model, f"night {night}"
        if night > 1:
            depot.pool.call("delete", f"n{night - 1}")
            other.pool.call("delete", f"r{night - 1}")
        if night == 3:
            other.restart()

    # Back again, from a clone on the other daemon, and past the snapshots in between.
    other.do("volume clone pool/r5 db")
    change_at_random(other, other.pool.export("db"), model, chance)
    other.pool.snapshot("db", "late")
    other.do(f"volume export pool/late {depot.folder}/late --since pool/r0")
    depot.do("volume import late pool/late")
    assert read_all(depot, "late") == model


def test_a_difference_has_only_what_changed(depot):
    depot.pool.create("db", 1 << 20)
    nsid, far, data = depot.pool.export("db"), 900 << 30, os.urandom(MIB)
    depot.put(nsid, data, far)
    depot.pool.snapshot("db", "one")
    controller = depot.connect()
    queue, volume = controller.io_queue(), controller.volumes[nsid]
    queue.run(volume.dataset_management([(far, MIB // 2)]))
    queue.run(volume.write(0, data[:GRANULE]))
    depot.leave(controller)
    depot.pool.snapshot("db", "two")
    depot.do("volume export pool/two two.diff --since one")
    assert (depot.folder / "two.diff").stat().st_size == HEADER_SIZE + 3 * RECORD_SIZE + GRANULE
    assert (
        "pool/two since pool/one"
        in depot.nvmfxd("volume", "verify", depot.folder / "two.diff").stdout
    )
    depot.do("volume import two.diff pool/again")
    nsid = depot.pool.export("again")
    assert depot.get(nsid, 2 * GRANULE, far + MIB // 2 - GRANULE) == (
        bytes(GRANULE) + data[MIB // 2 :][:GRANULE]
    )


def test_an_image_is_a_sparse_raw_file_that_other_programs_read(depot):
    source, image = make_file(depot.folder / "source.raw", 16 * MIB), depot.folder / "db.img"
    (depot.folder / "tree").mkdir()
    (depot.folder / "tree/note").write_text("kept")
    subprocess.run(["mkfs.ext4", "-q", "-d", depot.folder / "tree", source], check=True)
    depot.refuses("volume import source.raw pool/db", "source.raw.manifest", "--raw")
    (row,) = depot.json("volume import source.raw pool/db --raw")
    assert (row["type"], row["size"]) == ("snapshot", 16 * MIB) and row["used"] < 2 * MIB
    assert "db.img.manifest" in depot.do("volume export pool/db db.img")
    subprocess.run(["qemu-img", "compare", "-f", "raw", "-F", "raw", source, image], check=True)
    listed = subprocess.run(["debugfs", "-R", "cat note", image], capture_output=True, check=True)
    assert listed.stdout == b"kept" and image.stat().st_blocks * 512 < 2 * MIB
    assert files_of(depot, "db.img") == ["db.img", "db.img.manifest"]
    assert {stat.S_IMODE(each.stat().st_mode) for each in depot.folder.glob("db.img*")} == {0o600}

    (depot.folder / "odd.raw").write_bytes(b"x" * 5000)
    depot.do("volume import odd.raw pool/odd --raw")
    assert read_all(depot, "odd") == b"x" * 5000 + bytes(2 * GRANULE - 5000)


def flip(data, offset):
    return data[:offset] + bytes([data[offset] ^ 1]) + data[offset + 1 :]


def test_bad_files_are_refused_and_leave_nothing(depot):
    make_snapshots(depot)
    depot.pool.call("resize", "db", size_in_mib=4)
    depot.pool.snapshot("db", "wide")
    depot.do("volume export pool/wide a.img")
    depot.do("volume export pool/two a.diff --since one")
    image, manifest, diff = (
        (depot.folder / name).read_bytes() for name in ("a.img", "a.img.manifest", "a.diff")
    )
    free, bad = depot.pool.free(), depot.folder / "bad"
    for content, beside, words in [
        (diff[:-RECORD_SIZE], None, "truncated"),
        (diff[:MIB], None, "truncated"),
        (diff + b"\0", None, "after its last record"),
        (flip(diff, 40), None, "header is damaged"),
        (flip(diff, HEADER_SIZE + 9), None, "record at byte 336"),
        (flip(diff, 2 * MIB + CLUSTER), None, "nothing was imported"),
        (diff[:8] + struct.pack("<I", 2) + diff[12:], None, "format 2"),
        (manifest, None, "it is a manifest"),
        (image[:-GRANULE], manifest, "truncated"),
        (image, manifest[:-RECORD_SIZE], "its manifest: it is truncated"),
        (flip(image, 2 * MIB), manifest, "was changed"),
        (flip(image, 4 * MIB - 1), manifest, "was changed"),
    ]:
        bad.write_bytes(content)
        if beside:
            bad.with_suffix(".manifest").write_bytes(beside)
        depot.refuses("volume import bad pool/new --max-rate 8M", words)
        assert depot.nvmfxd("volume", "verify", bad).returncode == 1
        assert (work_of(depot), depot.pool.free()) == ({}, free)
    assert depot.nvmfxd("volume", "verify", depot.folder / "a.img").returncode == 0


def test_a_wrong_target_is_refused_before_anything_is_written(depot):
    make_snapshots(depot, 8 * MIB)
    depot.do("volume export pool/one one.raw")
    depot.do("volume export pool/two two.diff --since one")
    depot.do("volume store create small ram:8M")
    depot.do("volume store create wide ram:64M --block-size 4K")
    depot.do("volume store create other ram:64M")
    depot.do("volume import one.raw other/one --raw")
    before = depot.json("volume store list")
    depot.refuses("volume import one.raw small/one", "needs 8 MiB", "free")
    depot.refuses("volume import one.raw wide/one", "512 bytes", "4096")
    depot.refuses("volume import one.raw pool/db", "pool/db exists")
    depot.refuses("volume import one.raw pool/one", "pool/one exists")
    depot.refuses("volume import two.diff other/two", "exported as pool/one", "other lacks")
    depot.refuses("volume import one.raw none/one", "there is no store")
    depot.refuses("volume import one.raw one", "STORE/NAME")
    depot.refuses("volume import none.raw pool/new", "none.raw", "No such file")
    depot.refuses("volume export pool/db db.img", "can be written", "snapshot")
    depot.refuses("volume export pool/two x --since other/one", "one store")
    depot.refuses("volume export pool/none x", "there is no volume")
    depot.refuses("volume cancel pool/one", "is not being exported")
    assert (depot.json("volume store list"), work_of(depot)) == (before, {})
    refusal(depot.rpc, "nvmfx_export_read", "memfd", id="0", start=0, max_size=1)


def test_no_file_is_overwritten_unasked_and_none_that_is_in_use(depot):
    one, _ = make_snapshots(depot)
    for name in ("a", "b.manifest", "c.partial"):
        (depot.folder / name).write_text("mine")
        depot.refuses(f"volume export pool/one {name[0]}", name, "--force")
        assert (files_of(depot, name[0]), (depot.folder / name).read_text()) == ([name], "mine")
        depot.do(f"volume export pool/one {name[0]} --force")
        assert (depot.folder / name[0]).read_bytes() == one
    depot.do("volume export pool/two a --since one --force")
    assert files_of(depot, "a") == ["a"]

    depot.do("ns add b")
    (depot.folder / "link").symlink_to("a")
    (depot.folder / "d.partial").symlink_to("a")
    for name, words in [
        ("b", "in use"),
        ("pool.img", "in use"),
        ("link", "regular file"),
        ("d", "d.partial"),
        ("none/e", "make its folder"),
    ]:
        depot.refuses(f"volume export pool/two {name} --force", words)
    assert ((depot.folder / "b").read_bytes(), work_of(depot)) == (one, {})


def test_the_command_opens_the_file_and_goes_on_after_a_full_disk(depot):
    """The daemon cannot see this mount, as the service cannot see /home or /tmp."""
    one, _ = make_snapshots(depot)
    (depot.folder / "private").mkdir()
    export = f"{depot.lab.bin_dir}/nvmfxd volume export pool/one private/one.raw --json"
    export += f" --rpc-socket {depot.daemon.rpc_socket}"
    script = f"""mount -t tmpfs -o size=2M none private; {export}; ls private; {export} --force
        ls private; mount -o remount,size=4M private; {export} >result; cp private/one.raw ."""
    result = subprocess.run(
        ["unshare", "-m", "sh", "-c", script],
        cwd=depot.folder,
        capture_output=True,
        text=True,
        check=True,
    )
    assert "needs up to 3 MiB" in result.stderr and "run this again" in result.stderr
    assert result.stdout.split() == ["one.raw.manifest.partial", "one.raw.partial"]
    assert json.loads((depot.folder / "result").read_text())[0]["kept"] == MIB
    assert ((depot.folder / "one.raw").read_bytes(), work_of(depot)) == (one, {})


def test_an_encrypted_store_is_exported_only_when_asked_by_name(depot):
    add_key(depot.rpc, depot.folder)
    depot.open_image("Plain", make_file(depot.folder / "plain.img"))
    depot.rpc("bdev_crypto_create", base_bdev_name="Plain", name="Secret", key_name="key")
    depot.do("volume store create safe bdev:Secret --force")
    (depot.folder / "in.raw").write_bytes(data := os.urandom(CLUSTER))
    depot.do("volume import in.raw safe/one --raw")
    depot.refuses("volume export safe/one out.raw", "encrypted", "--allow-plain-text")
    depot.do("volume export safe/one out.raw --allow-plain-text")
    assert (depot.folder / "out.raw").read_bytes() == data


@pytest.mark.parametrize("since", ["", "--since one"])
def test_an_interrupted_export_is_never_taken_for_whole_and_goes_on(depot, since):
    _, two = make_snapshots(depot)
    line, partial = (
        f"volume export pool/two {depot.folder}/out {since}",
        depot.folder / "out.partial",
    )
    records = partial if since else depot.folder / "out.manifest.partial"
    command = begin(depot, f"{line} {SLOWLY}", "export")
    wait_until(lambda: records.stat().st_size > HEADER_SIZE + CLUSTER * bool(since), "a record")
    depot.refuses(line, "another export")
    assert "export of pool/two to" in depot.do("status")
    command.kill()
    depot.restart()
    depot.refuses("volume delete pool/two", "export of pool/two", "volume cancel")
    depot.refuses("volume store delete pool --force", "export of pool/two")
    if since:
        depot.refuses("volume delete pool/one", "export of pool/two")
    assert all(name.endswith(".partial") for name in files_of(depot, "out"))
    depot.refuses("volume import out.partial pool/new --raw", "did not finish")
    depot.refuses("volume export pool/one out", "not from this export")

    # What a power cut may leave after the sound part.
    for path in {partial, records}:
        with path.open("r+b") as file:
            file.seek(2 * CLUSTER)
            file.write(b"stale")
    assert depot.json(line)[0]["kept"] == CLUSTER
    depot.do("volume delete pool/two")
    depot.do("volume import out pool/two")
    assert read_all(depot, "two") == two


def test_an_interrupted_import_is_never_served_and_goes_on(depot):
    _, two = make_snapshots(depot)
    depot.do("volume export pool/two two.diff --since one")
    depot.do("volume export pool/two two.raw")
    line = f"volume import {depot.folder}/two.diff pool/new"
    command = begin(depot, f"{line} {SLOWLY}", "import")
    command.process.send_signal(signal.SIGTERM)
    command.wait(-signal.SIGTERM)
    assert "run the same command" in command.stderr
    depot.refuses("volume delete pool/one", "import of pool/new")

    # The store itself knows, so another machine does too.
    depot.kill()
    assert "import of new has not finished" in depot.do("volume store check pool.img")
    depot.state = depot.folder / "second"
    depot.exporting()
    depot.do("volume store open pool.img")
    assert work_of(depot)["import"]["state"] == "interrupted"
    assert "unfinished import" in depot.do("volume list") and "new" not in depot.pool.volumes()
    depot.refuses("ns add volume:pool/new", "there is no volume")
    depot.refuses("volume clone pool/new copy", "there is no volume")
    depot.refuses("volume import two.raw pool/new", "unfinished import of another file")
    assert depot.json(line)[0]["kept"] == MIB
    assert (read_all(depot, "new"), work_of(depot)) == (two, {})


def test_a_raw_image_that_changes_during_its_import_is_refused(depot):
    image, free = depot.folder / "live.raw", depot.pool.free()
    image.write_bytes(os.urandom(3 * MIB))
    command = begin(depot, f"volume import {image} pool/new --raw --max-rate 768K", "import")
    command.suspend()
    with image.open("r+b") as file:
        file.write(b"later")
    command.resume()
    command.wait(1)
    assert "was changed" in command.stderr and "nothing was imported" in command.stderr
    assert (work_of(depot), depot.pool.free()) == ({}, free)


def test_a_difference_does_not_fit_what_a_copy_of_the_store_made_of_its_base(lab, depot):
    other = Depot(lab)
    depot.pool.create("db", 1)
    depot.kill()
    shutil.copyfile(depot.image, other.folder / "copy.img")
    depot.restart()
    other.do("volume store delete pool --force")
    other.do("volume store open copy.img")
    for each in (depot, other):
        each.put(each.pool.export("db"), os.urandom(CLUSTER))
        each.rpc("nvmf_subsystem_remove_ns", nqn=NQN, nsid=1)
        each.pool.call("set_read_only", "db")
    depot.pool.clone("db", "next")
    depot.pool.snapshot("next", "two")
    depot.do("volume export pool/two two.diff --since db")
    other.refuses(f"volume import {depot.folder}/two.diff pool/two", "pool lacks")
    depot.restart()
    depot.do("volume import two.diff pool/again")


def test_cancelling_removes_what_was_written(depot):
    make_snapshots(depot)
    depot.do("volume export pool/one one.raw")
    free = depot.pool.free()
    for line, kind, name in [
        (f"volume export pool/one {depot.folder}/out --max-rate 256K", "export", "pool/one"),
        (f"volume import {depot.folder}/one.raw pool/new --max-rate 512K", "import", "pool/new"),
    ]:
        command = begin(depot, line, kind)
        command.suspend()
        assert "cancelled" in depot.do(f"volume cancel {name}")
        command.resume()
        command.wait(1)
        assert "has been cancelled" in command.stderr
        assert (files_of(depot, "out"), work_of(depot), depot.pool.free()) == ([], {}, free)
    begin(depot, f"volume export pool/one {depot.folder}/out {SLOWLY}", "export").kill()
    depot.do("volume cancel pool/one")
    assert files_of(depot, "out") == []
    depot.do("volume delete pool/one")


@pytest.mark.soak
def test_the_commands_go_on_through_kills_and_upgrades(lab, depot):
    one, two = make_snapshots(depot, 8 * MIB)
    depot.do("volume export pool/one one.raw")
    link = depot.folder / "rpc.sock"  # each of the test bed's daemons has a socket of its own

    def restart():
        depot.restart()
        link.unlink(missing_ok=True)
        link.symlink_to(depot.daemon.rpc_socket)

    def begin_and_suspend(kind, *words):
        line = [lab.bin_dir / "nvmfxd", "volume", kind, *words, "--max-rate=2M"]
        command = Process(depot.namespace, [*line, "--rpc-socket", link], lab.directory())
        lab.callback(command.kill)
        wait_until(lambda: work_of(depot).get(kind, {}).get("done"), f"the {kind} to advance")
        command.suspend()
        return command

    link.symlink_to(depot.daemon.rpc_socket)
    for turn in range(sized(ci=1, soak=6)):
        commands = [
            begin_and_suspend("export", "pool/two", depot.folder / f"out{turn}"),
            begin_and_suspend("import", depot.folder / "one.raw", "pool/new"),
        ]
        depot.kill()
        for command in commands:
            command.resume()
            wait_until(lambda command=command: "waiting" in command.stderr, "it to notice")
        for _ in range(sized(ci=2, soak=20)):
            restart()
            depot.daemon.upgrade()
        for command in commands:
            command.wait()
        assert (depot.folder / f"out{turn}").read_bytes() == two
        assert (read_all(depot, "new"), work_of(depot)) == (one, {})
        depot.pool.call("delete", "new")


def test_the_daemon_checks_each_step_and_says_whether_hosts_are_busy(depot):
    def step(**params):
        call = {"jsonrpc": "2.0", "id": 1, "method": "nvmfx_import_write"}
        call["params"] = {"id": started["id"], "start": 0, "end": MIB, "ranges": []} | params
        with socket.socket(socket.AF_UNIX) as connection:
            connection.connect(str(depot.daemon.rpc_socket))
            socket.send_fds(connection, [json.dumps(call).encode()], [buffer, buffer])
            return json.loads(connection.makefile().readline())

    where = {"lvs_name": "pool", "name": "new", "file": "none"}
    started = depot.rpc("nvmfx_import_start", size=MIB, content_id=1, **where)
    buffer, descriptors = os.memfd_create("empty"), f"/proc/{depot.daemon.pid}/fd"
    depot.lab.callback(os.close, buffer)
    for params, words in [
        ({"ranges": [{"offset": 1, "size": GRANULE}]}, "whole 4 KiB"),
        ({"ranges": [{"offset": MIB, "size": GRANULE}]}, "between start and end"),
        ({"ranges": [{"offset": 0, "size": GRANULE}] * 2}, "after the one before"),
        ({"ranges": [{"offset": 0, "size": GRANULE}]}, "buffer lacks"),
        ({"end": 2 * MIB}, "beyond the volume"),
        ({"start": CLUSTER}, "reached only byte 0"),
    ]:
        assert words in step(**params)["error"]["message"]
    refusal(depot.rpc, "nvmfx_import_finish", "not reached its end", id=started["id"])
    before = step()["result"]["host_commands"]
    assert step()["result"]["host_commands"] == before
    depot.pool.create("db")
    depot.put(depot.pool.export("db"), bytes(GRANULE))
    assert step()["result"]["host_commands"] > before

    def has_let_go():
        with contextlib.suppress(FileNotFoundError):
            return not any("empty" in os.readlink(each) for each in Path(descriptors).iterdir())

    wait_until(has_let_go, "the daemon to close what it was sent")
