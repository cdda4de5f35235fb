# SPDX-License-Identifier: BSD-3-Clause
"""The sizes, hints and limits that Identify passes on from a backend, and discards."""

import contextlib
import os
import struct
from pathlib import Path

import pytest
from scripted_target import ADDRESS, Script, ScriptedTarget

from lab import NQN
from lab.namespace import run
from lab.nvme import commands, structures
from lab.nvme.commands import Cns
from lab.target import KIB, MIB, Target

NVM_CONTROLLER, ATOMICS, OPTPERF = 6, 1 << 1, 1 << 4
LIMITS = {"wzsl": (1, "B"), "dmrl": (3, "B"), "dmrsl": (4, "I"), "dmsl": (8, "Q")}
OFFSETS = {"nawun": 34, "nawupf": 36, "nabsn": 40, "nabo": 42, "nabspf": 44, "noiob": 46}
OFFSETS |= {"npwg": 64, "npwa": 66, "npdg": 68, "npda": 70, "nows": 72}
ATOMIC_4K = {"nawun": 7, "nawupf": 7, "nabsn": 7, "nabspf": 7}
HINTS = {"npwg": 7, "npwa": 15, "npdg": 31, "npda": 63, "nows": 127, "noiob": 256}


def sizes_of(controller, nsid):
    """The fields that are not 0."""
    data = controller.admin.run(commands.identify(Cns.NAMESPACE, nsid))
    found = {name: struct.unpack_from("<H", data, at)[0] for name, at in OFFSETS.items()}
    assert data[24] & (OPTPERF | OPTPERF << 1) == (OPTPERF if any(data[64:74]) else 0)
    assert data[24] & ATOMICS or not found["nawupf"]
    return {name: value for name, value in found.items() if value}


def limits_of(controller):
    return vars(structures.parse(LIMITS, controller.admin.run(commands.identify(NVM_CONTROLLER))))


def add(target, name):
    return target.rpc("nvmf_subsystem_add_ns", nqn=NQN, namespace={"bdev_name": name})


def loop_device(lab, image, *options):
    device = run("losetup", "--find", "--show", *options, image).stdout.strip()
    lab.callback(run, "losetup", "--detach", device)
    return Path(device)


def test_a_physical_block_is_atomic_only_where_it_is_aligned(lab):
    target = Target(lab, "socket", "ram:1M", lab.file(MIB))
    params = {"num_blocks": 64, "block_size": 512, "physical_block_size": 4096}
    nsid = add(target, target.rpc("bdev_null_create", name="Wide", **params))
    controller = target.controller()
    assert sizes_of(controller, 1) == sizes_of(controller, 2) == {}
    assert sizes_of(controller, nsid) == ATOMIC_4K | {"npwg": 7, "npwa": 7, "npdg": 7, "npda": 7}
    assert limits_of(controller) == {"wzsl": 11, "dmrl": 255, "dmrsl": 1 << 21, "dmsl": 1 << 21}


@pytest.mark.parametrize(
    ("features", "theirs", "ours"),
    [
        (OPTPERF, HINTS, HINTS),
        (OPTPERF, HINTS | ATOMIC_4K, HINTS),
        (0, HINTS, {"noiob": 256}),
        (OPTPERF | ATOMICS, HINTS | {"nawupf": 63}, HINTS | ATOMIC_4K),
        (OPTPERF | ATOMICS, HINTS | ATOMIC_4K | {"npwg": 23}, HINTS | ATOMIC_4K | {"npwg": 23}),
        (OPTPERF | ATOMICS, HINTS | ATOMIC_4K | {"nabo": 1}, HINTS),
        (OPTPERF | ATOMICS, HINTS | ATOMIC_4K | {"nabspf": 8}, HINTS),
        (OPTPERF, {"npwg": 0xFFFF}, {"npwg": 0xFFFF}),
    ],
)
def test_a_remote_namespaces_hints_are_passed_on(lab, features, theirs, ours):
    def alter(identity):
        data = bytearray(identity)
        data[24] = features
        for name, value in theirs.items():
            struct.pack_into("<H", data, OFFSETS[name], value)
        return bytes(data)

    target = Target(lab, "socket", "null:1M")
    far = ScriptedTarget(target.network.target, Script(alter_namespace=alter))
    lab.enter_context(contextlib.closing(far))
    where = {"trtype": "TCP", "traddr": ADDRESS, "trsvcid": str(far.port), "subnqn": NQN}
    (name,) = target.rpc("bdev_nvme_attach_controller", name="Far", **where)
    lab.callback(target.daemon.stop)
    nsid = add(target, name)
    assert sizes_of(target.controller(), nsid) == ours


def test_a_block_device_is_discarded_and_not_zeroed(lab, path):
    image = lab.file(4 * MIB)
    image.write_bytes(os.urandom(4 * MIB))
    device = loop_device(lab, image)
    target = Target(lab, path, device)
    controller = target.controller()
    queue, volume = target.io_queue(controller), controller.volume(1)

    def sectors():
        fields = Path("/sys/block", device.name, "stat").read_text().split()
        return int(fields[6]), int(fields[13])

    written, discarded = sectors()
    queue.run(volume.dataset_management([(MIB, MIB), (3 * MIB, 64 * KIB)]))
    assert sectors() == (written, discarded + (MIB + 64 * KIB) // 512)
    assert image.stat().st_blocks * 512 <= 3 * MIB
    assert controller.namespace(1).dlfeat == 0, "a discard promises no zeros"
    queue.run(volume.write_zeroes(0, 8 * KIB, deallocate=True))
    assert queue.run(volume.read(0, 8 * KIB)) == bytes(8 * KIB)
    granularity = Path("/sys/block", device.name, "queue/discard_granularity").read_text()
    assert (sizes_of(controller, 1)["npdg"] + 1) * 512 == int(granularity)


def test_a_discard_spares_sectors_that_it_covers_in_part(lab):
    image, data = lab.file(MIB), os.urandom(MIB)
    image.write_bytes(data)
    device = loop_device(lab, image, "--sector-size", 4096)
    target = Target(lab, "socket", "null:1M")
    target.rpc("bdev_aio_create", name="Disk", filename=str(device), block_size=512)
    nsid = add(target, "Disk")
    controller = target.controller()
    queue, volume = target.io_queue(controller), controller.volume(nsid)
    queue.run(volume.dataset_management([(512, 8 * KIB), (16 * KIB + 512, 512)]))
    expected = data[: 4 * KIB] + bytes(4 * KIB) + data[8 * KIB : 32 * KIB]
    assert queue.run(volume.read(0, 32 * KIB)) == expected
    assert "nawupf" not in sizes_of(controller, nsid), "the page cache is not atomic"
