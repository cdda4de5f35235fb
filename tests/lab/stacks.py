# SPDX-License-Identifier: BSD-3-Clause
"""A machine with files, on which a test stacks devices."""

import pytest

from .access import listen_address
from .daemon import NQN
from .rpc import RpcError
from .state import Machine
from .target import KIB, MIB

MAX_TRANSFER = 128 * KIB


def refusal(call, method, /, **params):
    with pytest.raises(RpcError) as caught:
        call(method, **params)
    return caught.value


class Disk:
    """A namespace as one host sees it."""

    def __init__(self, controller, nsid):
        self.volume, self.queue = controller.volume(nsid), controller.io_queue()

    def write(self, offset, data):
        for at in range(0, len(data), MAX_TRANSFER):
            self.queue.run(self.volume.write(offset + at, data[at : at + MAX_TRANSFER]))

    def read(self, offset=0, length=None):
        end = offset + (length or self.volume.size)
        return b"".join(
            self.queue.run(self.volume.read(at, min(MAX_TRANSFER, end - at)))
            for at in range(offset, end, MAX_TRANSFER)
        )


class Stacks(Machine):
    def __init__(self, lab, *flags):
        super().__init__(lab)
        self.boot("--no-default-export", *flags)
        self.rpc("nvmf_create_transport", trtype="TCP")
        self.rpc("nvmf_create_subsystem", nqn=NQN, allow_any_host=True, nvmfx_optimized_ana=True)
        where = listen_address("127.0.0.1")
        self.rpc("nvmf_subsystem_add_listener", nqn=NQN, listen_address=where)

    def make_file(self, name, size=MIB, block_size=512):
        path = self.folder / f"{name}.img"
        with path.open("wb") as file:
            file.truncate(size)
        self.rpc("bdev_aio_create", name=name, filename=str(path), block_size=block_size)
        return path

    def make_raid(self, *members, name="Raid", level="raid0", strip=4, **more):
        params = {"raid_level": level, "strip_size_kb": strip, "base_bdevs": members}
        return self.rpc("bdev_raid_create", name=name, **params, **more)

    def add(self, name):
        return self.rpc("nvmf_subsystem_add_ns", nqn=NQN, namespace={"bdev_name": name})

    def disk(self, nsid):
        return Disk(self.connect(), nsid)

    def bdevs(self):
        return {each["name"]: each for each in self.rpc("bdev_get_bdevs")}

    def refusal(self, method, /, **params):
        return refusal(self.rpc, method, **params)
