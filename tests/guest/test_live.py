# SPDX-License-Identifier: BSD-3-Clause
"""Linux's host follows changes that are made by RPC, with no rescan."""

from drives import MAIN, MIXED
from vm import MIB, PATIENCE

from lab import NQN, wait_until


def test_host_follows_namespaces_and_drives(rig, guest):
    rig.bind(MIXED)
    target = rig.export(MAIN)
    connection = rig.connect()
    namespaces = f"/sys/class/nvme/{connection.controller.removeprefix('/dev/')}/nvme*n*"

    def export(name):
        return target.rpc("nvmf_subsystem_add_ns", nqn=NQN, namespace={"bdev_name": name})

    def await_sizes(*sizes):
        def seen():
            sectors = guest.run("sh", "-c", f"cat {namespaces}/size", check=False).stdout.split()
            return [512 * int(count) for count in sectors] == [MAIN.volumes[0].size, *sizes]

        wait_until(seen, f"further disks of {sizes} bytes", PATIENCE)

    nsid = export(target.rpc("bdev_null_create", name="Null", num_blocks=2048, block_size=512))
    await_sizes(MIB)
    target.rpc("bdev_null_resize", name="Null", new_size=3)
    await_sizes(3 * MIB)
    target.rpc("nvmf_subsystem_remove_ns", nqn=NQN, nsid=nsid)
    await_sizes()

    where = {"trtype": "PCIe", "traddr": MIXED.address}
    for _ in range(2):
        names = target.rpc("bdev_nvme_attach_controller", name="Hot", **where)
        # The null device's NSID is free only once the host has rescanned, so either may get it.
        nsids = [export(name) for name in names]
        assert target.rpc("bdev_nvme_get_controllers", name="Hot") == [
            {"name": "Hot", "ctrlrs": [{"state": "enabled", "trid": where}]}
        ]
        rig.check_reaches_image(guest.await_disks(namespaces, 3)[1 + (nsids[0] > nsids[1])], MIXED)
        target.rpc("bdev_nvme_detach_controller", name="Hot")
        await_sizes()
    assert len(target.rpc("bdev_nvme_get_controllers")) == 1
    rig.check_reaches_image(connection.disk, MAIN)
    assert len(rig.kernel_disks(MIXED)) == len(MIXED.volumes)
