# SPDX-License-Identifier: BSD-3-Clause
"""Log pages that are larger than the transport's max_io_size, and that hosts read whole."""

import os

import pytest

from lab import NQN
from lab.nvme import commands, structures
from lab.nvme.commands import Cns, Log, Status
from lab.target import KIB, MIB, Target

DISCOVERY = "nqn.2014-08.org.nvmexpress.discovery"
ANA = 0x0C


def with_ana(lab, path, max_namespaces, **transport):
    target = Target(lab, path)
    target.rpc("nvmf_create_transport", trtype="TCP", **transport)
    options = {"allow_any_host": True, "ana_reporting": True, "max_namespaces": max_namespaces}
    target.rpc("nvmf_create_subsystem", nqn=NQN, **options)
    target.add_ram_disk(NQN)
    target.add_listener(NQN)
    return target


def test_the_discovery_log_is_read_in_one_command(lab):
    target = with_ana(lab, "socket", 8)
    ports = range(5000, 5200)
    for port in ports:
        address = {"trtype": "TCP", "adrfam": "IPv4", "traddr": "192.0.2.9", "trsvcid": str(port)}
        target.rpc("nvmf_discovery_add_referral", address=address)
    controller = target.controller(DISCOVERY)
    assert controller.max_transfer == 2 * MIB
    log = controller.log(Log.DISCOVERY, 2 * MIB, nsid=0)
    count = structures.parse(structures.DISCOVERY_HEADER, log).numrec
    entries = [
        structures.parse(structures.DISCOVERY_ENTRY, log[KIB * n : KIB * (n + 1)])
        for n in range(1, count + 1)
    ]
    assert [(each.traddr, each.trsvcid) for each in entries[2:]] == [
        (b"192.0.2.9".ljust(256, b"\0"), str(port).encode().ljust(32, b"\0")) for port in ports
    ]
    too_long = commands.get_log_page(Log.DISCOVERY, 2 * MIB + 4, nsid=0)
    assert controller.admin.execute(too_long).status == Status.INVALID_FIELD
    assert target.controller().max_transfer == MIB


def test_mdts_grows_to_hold_the_ana_log(lab, path):
    target = with_ana(lab, path, 4096, max_io_size=128 * KIB)
    controller = target.controller()
    identity = controller.admin.run(commands.identify(Cns.CONTROLLER))
    groups, namespaces = (int.from_bytes(identity[at : at + 4], "little") for at in (348, 540))
    size = 16 + 32 * groups + 4 * namespaces  # as Linux works it out
    assert 128 * KIB < size <= controller.max_transfer == 256 * KIB
    assert controller.log(ANA, size)[8] == 1
    assert "ignore ANA" not in target.daemon.log

    volume, queue = controller.volume(1), target.io_queue(controller)
    data = os.urandom(256 * KIB)
    queue.run(volume.write(0, data), in_capsule=False)
    assert queue.run(volume.read(0, len(data))) == data
    assert queue.execute(volume.read(0, 260 * KIB)).status == Status.INVALID_FIELD


@pytest.mark.parametrize(("max_namespaces", "size"), [(3640, 128 * KIB), (4096, 64 * KIB)])
def test_mdts_stays_if_the_log_fits_or_small_transfers_were_asked_for(lab, max_namespaces, size):
    target = with_ana(lab, "socket", max_namespaces, max_io_size=size)
    assert target.controller().max_transfer == size
