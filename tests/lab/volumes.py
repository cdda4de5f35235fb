# SPDX-License-Identifier: BSD-3-Clause
"""Volume stores on a daemon's files."""

import pytest

from .daemon import NQN
from .rpc import RpcError
from .target import KIB, MIB
from .verbs import Console
from .waiting import wait_until

CLUSTER = 64 * KIB
STORE_SIZE = 64 * MIB


def make_file(path, size=STORE_SIZE):
    with path.open("wb") as file:
        file.truncate(size)
    return path


def refusal(rpc, method, /, *words, code=None, **params):
    """The call fails with those words, and with that code if one is given."""
    with pytest.raises(RpcError) as caught:
        rpc(method, **params)
    assert all(word in caught.value.message for word in words), caught.value
    assert code in (None, caught.value.code), caught.value


class Pool:
    """The store `name`, by the calls of a daemon's `rpc`. Volumes are named without the store."""

    def __init__(self, rpc, name="pool"):
        self.rpc, self.name = rpc, name

    def make_on(self, bdev, **options):
        self.uuid = self.rpc(
            "bdev_lvol_create_lvstore", bdev_name=bdev, lvs_name=self.name, **options
        )
        return self

    def alias(self, volume):
        return f"{self.name}/{volume}"

    def create(self, volume, mib=8, thin=True):
        where = {"lvs_name": self.name, "lvol_name": volume}
        return self.rpc("bdev_lvol_create", size_in_mib=mib, thin_provision=thin, **where)

    def snapshot(self, volume, name):
        return self.rpc("bdev_lvol_snapshot", lvol_name=self.alias(volume), snapshot_name=name)

    def clone(self, snapshot, name):
        return self.rpc("bdev_lvol_clone", snapshot_name=self.alias(snapshot), clone_name=name)

    def call(self, verb, volume, **params):
        return self.rpc(f"bdev_lvol_{verb}", name=self.alias(volume), **params)

    def export(self, volume, nqn=NQN, **namespace):
        namespace["bdev_name"] = self.alias(volume)
        return self.rpc("nvmf_subsystem_add_ns", nqn=nqn, namespace=namespace)

    def describe(self):
        return self.rpc("bdev_lvol_get_lvstores", lvs_name=self.name)[0]

    def free(self):
        store = self.describe()
        return store["free_clusters"] * store["cluster_size"]

    def volumes(self):
        return {each["name"]: each for each in self.rpc("bdev_lvol_get_lvols", lvs_name=self.name)}


class Depot(Console):
    """A daemon with a subsystem, and with the store `pool` on the bdev Disk, which is `image`."""

    def __init__(self, lab, flags=("--no-default-export",)):
        super().__init__(lab)
        self.image = make_file(self.folder / "pool.img")
        self.exporting(flags=flags)
        self.open_image()
        self.pool = Pool(self.rpc).make_on("Disk")

    def open_image(self, name="Disk", path=None, **options):
        self.rpc("bdev_aio_create", name=name, filename=str(path or self.image), **options)

    def stores(self):
        """The names of those that are open."""
        return [store["name"] for store in self.rpc("bdev_lvol_get_lvstores")]

    def leave(self, controller):
        def is_listed():
            listed = self.rpc("nvmf_subsystem_get_controllers", nqn=NQN)
            return controller.cntlid in [each["cntlid"] for each in listed]

        controller.shut_down()
        controller.admin.socket.close()
        wait_until(lambda: not is_listed(), "the controller to go")

    def put(self, nsid, data, offset=0):
        controller = self.connect()
        queue, volume = controller.io_queue(), controller.volumes[nsid]
        for start in range(0, len(data), CLUSTER):
            queue.run(volume.write(offset + start, data[start : start + CLUSTER]))
        self.leave(controller)

    def get(self, nsid, length, offset=0):
        controller = self.connect()
        data = controller.io_queue().run(controller.volumes[nsid].read(offset, length))
        self.leave(controller)
        return data
