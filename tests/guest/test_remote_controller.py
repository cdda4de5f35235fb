# SPDX-License-Identifier: BSD-3-Clause
"""nvmfxd exports a namespace of Linux's target to Linux's host."""

import contextlib
import hashlib
import json

import pytest
from nvmet import IMAGE, NQN, LinuxTarget
from rdma_rig import RdmaTarget
from roce import ROCE, Device
from vm import MIB, PATIENCE

import lab


@pytest.mark.parametrize("transport", ["tcp", "rdma"])
def test_data_reaches_linuxs_target_across_its_restart(rig, guest, bin_dir, transport):
    rig.enter_context(ROCE.present(guest))
    back = LinuxTarget(guest, transport, ROCE.address)
    rig.enter_context(back.present())
    flags = ["--cores", 1, "--nqn", lab.NQN, "--ns", "null:1M", "--allow-any-host"]
    front = rig.enter_context(contextlib.closing(RdmaTarget(guest, bin_dir / "nvmfxd", *flags)))
    where = {"trtype": transport, "traddr": ROCE.address, "subnqn": NQN}
    where |= {"nvmfx_isolate": False}  # the next test has the default
    patient = {"ctrlr_loss_timeout_sec": -1, "reconnect_delay_sec": 1}
    assert front.rpc("bdev_nvme_attach_controller", name="Far", **where, **patient) == ["Farn1"]
    front.rpc("nvmf_subsystem_add_ns", nqn=lab.NQN, namespace={"bdev_name": "Farn1"})
    disk = rig.connect("--nr-io-queues=1", address="127.0.0.1", namespaces=2).disks[1]

    before = rig.write_random(disk, 0, 2 * MIB + 4096)
    back.restart()
    after = rig.write_random(disk, 4 * MIB, 4096)
    assert rig.read_digest(disk, 0, 2 * MIB + 4096) == before
    assert guest.shell(f"tail -c+{4 * MIB + 1} {IMAGE} | head -c4096 | sha256sum").startswith(after)
    assert "connected again" in front.log

    guest.shell(f"blkdiscard -fzl 1M {disk}; blkdiscard -fo 1M -l 2M {disk}; sync {disk}")
    zeros = hashlib.sha256(bytes(3 * MIB)).hexdigest()
    assert guest.shell(f"head -c3M {IMAGE} | sha256sum").startswith(zeros)


def test_by_default_a_target_has_only_its_own_memory_and_its_device_may_go(rig, guest, bin_dir):
    device = Device(1)  # librdmacm never lets go of the last one
    rig.enter_context(ROCE.present(guest))
    rig.enter_context(device.present(guest))
    back = LinuxTarget(guest, "rdma", device.address)
    rig.enter_context(back.present())
    flags = ["--cores", 1, "--nqn", lab.NQN, "--ns", "null:1M", "--allow-any-host"]
    front = rig.enter_context(contextlib.closing(RdmaTarget(guest, bin_dir / "nvmfxd", *flags)))
    params = {"trtype": "rdma", "traddr": device.address, "subnqn": NQN}
    params |= {"ctrlr_loss_timeout_sec": -1, "reconnect_delay_sec": 1}
    front.rpc("bdev_nvme_attach_controller", name="Far", **params)
    front.rpc("nvmf_subsystem_add_ns", nqn=lab.NQN, namespace={"bdev_name": "Farn1"})
    disk = rig.connect("--nr-io-queues=1", address="127.0.0.1", namespaces=2).disks[1]
    written = rig.write_random(disk, 0, MIB + 4096)
    assert guest.shell(f"head -c{MIB + 4096} {IMAGE} | sha256sum").startswith(written)

    guest.run("rdma", "link", "delete", device.name)
    guest.shell(device.add_command)
    back.restart()
    lab.wait_until(lambda: "connected again" in front.log, "the reconnection", PATIENCE)
    assert rig.read_digest(disk, 0, MIB + 4096) == written

    regions = json.loads(guest.run("rdma", "--json", "resource", "show", "mr").stdout)
    sizes = [each["mrlen"] for each in regions if each.get("pid")]
    assert [size for size in sizes if size > MIB] == [16 * MIB] * 2, "once for each direction"
    front.steerctl("save", "/run/isolated.json")
    assert '"nvmfx_isolate": true' in guest.shell("cat /run/isolated.json; rm /run/isolated.json")
