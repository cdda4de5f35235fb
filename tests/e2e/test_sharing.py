# SPDX-License-Identifier: BSD-3-Clause
"""Two daemons in front of the same storage."""

import contextlib
import json
import os
from pathlib import Path

import pytest

from lab import NQN, wait_until
from lab.access import compare_and_write, refusal
from lab.configs import Site
from lab.namespace import run
from lab.nvme.commands import Cns, Status, identify
from lab.target import MIB, Target

SHARED = {"name": "Disk", "block_size": 4096, "nvmfx_shared": True}
RESCAP = 31
ALONE = {"name": "Disk", "block_size": 4096}


def loop_device(lab, *options):
    device = run("losetup", "--find", "--show", *options, lab.file(16 * MIB)).stdout.strip()
    lab.callback(run, "losetup", "--detach", device)
    return device


def mounted(lab, *what):
    folder = lab.directory()
    run("mount", *what, folder)
    lab.callback(run, "umount", "--lazy", folder)
    return folder


def new_file(folder):
    (folder / "disk.img").write_bytes(bytes(MIB))
    return str(folder / "disk.img")


def ext4(lab, *options):
    device = loop_device(lab, *options)
    run("mkfs.ext4", "-qF", device)
    return device, mounted(lab, device)


@pytest.fixture(params=["file", "device"])
def store(request, lab):
    return new_file(ext4(lab)[1]) if request.param == "file" else loop_device(lab)


def export(target, store, **cntlids):
    target.rpc("nvmf_create_transport", trtype="TCP")
    target.rpc("bdev_aio_create", filename=store, **SHARED)
    target.rpc("nvmf_create_subsystem", nqn=NQN, allow_any_host=True, **cntlids)
    target.rpc("nvmf_subsystem_add_ns", nqn=NQN, namespace={"bdev_name": "Disk"})
    target.add_listener(NQN)
    return target


def leads_to(link, path):
    with contextlib.suppress(FileNotFoundError):  # an RPC client's descriptor has just been closed
        return str(link.readlink()) == path
    return False


def is_open_for_direct_io(daemon, store):
    process = Path(f"/proc/{daemon.pid}")
    (fd,) = (link.name for link in process.glob("fd/*") if leads_to(link, store))
    return int((process / "fdinfo" / fd).read_text().split()[3], 8) & os.O_DIRECT


def test_two_daemons_serve_one_disk(lab, store, path):
    first = export(Target(lab, path), store, max_cntlid=99)
    second = export(Target(lab, path), store, min_cntlid=100)
    one, two = first.controller(), second.controller()
    assert one.cntlid < 100 <= two.cntlid and one.identity.sn == two.identity.sn
    assert one.identifiers(1) == two.identifiers(1)
    volume, queues = one.volume(1), (first.io_queue(one), second.io_queue(two))
    for writer, reader in (queues, reversed(queues), queues):
        data = os.urandom(8192)
        writer.run(volume.write(0, data))
        assert reader.run(volume.read(0, len(data))) == data
    assert compare_and_write(queues[0], volume, data[:4096], bytes(4096))[0] == Status.INVALID_FIELD
    assert one.admin.run(identify(Cns.NAMESPACE, 1))[RESCAP] == 0
    for target in (first, second):
        assert is_open_for_direct_io(target.daemon, store)
        assert "its own min_cntlid" not in target.daemon.log


def test_both_must_agree_to_share(lab, store):
    first, second = (lab.daemon(lab.namespace(), "--empty").rpc for _ in range(2))
    for held, wanted in ((ALONE, SHARED), (SHARED, ALONE), (ALONE, ALONE)):
        first("bdev_aio_create", filename=store, **held)
        assert "in use" in refusal(second, "bdev_aio_create", filename=store, **wanted).message
        first("bdev_aio_delete", name="Disk")
    first("bdev_aio_create", filename=store, **SHARED)
    twice = SHARED | {"name": "Again", "uuid": "7b0e44c2-91af-4d63-a5c8-13f6e2d90b71"}
    assert "use bdev Disk" in refusal(first, "bdev_aio_create", filename=store, **twice).message


def test_what_cannot_be_shared_is_refused_with_the_cause(lab):
    device, folder = ext4(lab, "--sector-size", "4096")
    file, cached = new_file(folder), new_file(mounted(lab, "-t", "ramfs", "none"))
    rpc = lab.daemon(lab.namespace(), "--empty").rpc
    for params, words in [
        ({"filename": device}, "mounted"),
        ({"filename": file, "block_size": 512}, "only in blocks of 4096 bytes"),
        ({"filename": cached}, "direct I/O, which its file system lacks"),
    ]:
        assert words in refusal(rpc, "bdev_aio_create", **SHARED | params).message
    assert "RAM" in refusal(rpc, "bdev_malloc_create", num_blocks=8, **SHARED).message
    rpc("nvmf_create_subsystem", nqn=NQN)
    rpc("bdev_malloc_create", name="Ram", num_blocks=8, block_size=512)
    rpc("bdev_aio_create", filename=file, **ALONE)
    for name, words in (("Ram", "RAM"), ("Disk", "create the bdev with nvmfx_shared")):
        namespace = {"bdev_name": name, "nvmfx_shared": True}
        assert words in refusal(rpc, "nvmf_subsystem_add_ns", nqn=NQN, namespace=namespace).message


def test_sharing_is_saved_and_checked(lab):
    site, store = Site(lab), loop_device(lab)
    first = export(Target(lab, "socket"), store)
    wait_until(lambda: "its own min_cntlid" in first.daemon.log, "a warning of controller ids")
    saved = site.folder / "saved.json"
    assert site.save(first.daemon, saved).returncode == 0
    second = site.start(saved.read_text(), "--listen", "127.0.0.1:4421")
    (namespace,) = second.rpc("nvmf_get_subsystems", nqn=NQN)[0]["namespaces"]
    assert namespace["nvmfx_shared"]

    config = json.loads(saved.read_text())
    (devices,) = (each["config"] for each in config["subsystems"] if each["subsystem"] == "bdev")
    devices[0] = {"method": "bdev_malloc_create", "params": ALONE | {"num_blocks": 8}}
    result = site.check(config)
    assert result.returncode == 1 and "cannot be shared" in result.stdout + result.stderr
