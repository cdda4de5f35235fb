# SPDX-License-Identifier: BSD-3-Clause
"""Live upgrades of a mirror that is degraded, or is copying onto a volume."""

import os

from lab.mirrors import Mirrored
from lab.stacks import Disk
from lab.target import KIB, MIB, cores


def test_a_degraded_mirror_remembers_what_was_missed(lab):
    machine = Mirrored(lab, "--cores", cores(2)).make()
    machine.restart_without(machine.b)
    machine.put(0, 64 * KIB)
    machine.daemon.upgrade()
    assert machine.mirror()["state"] == "degraded"
    machine.put(MIB, 64 * KIB)
    machine.put_back(machine.b)
    machine.await_state("ok")
    assert machine.holds_the_data(machine.a, machine.b)


def test_a_copy_onto_a_volume_goes_on(lab):
    size = 32 * MIB
    machine = Mirrored(lab, "--cores", cores(2))
    data = os.urandom(MIB) * (size // MIB)
    machine.image("a", size).write_bytes(data)
    machine.image("pool", 4 * size)
    machine.do("volume store create pool pool.img")
    machine.do(f"volume create pool/one {size}")
    machine.do("mirror limit 8M")
    machine.do("mirror create safe a.img volume:pool/one --no-wait")
    machine.do("ns add bdev:safe")
    for _ in range(3):
        machine.daemon.upgrade()
    machine.do("mirror limit 0")
    machine.do("mirror wait safe")
    machine.do("mirror remove safe a.img")
    assert Disk(machine.connect(), 1).read() == data
