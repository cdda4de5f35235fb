# SPDX-License-Identifier: BSD-3-Clause
"""What a host that outlives the daemon finds: its NSIDs, reservations and controller id."""

import os

from lab import NQN, PORT
from lab.nvme.commands import Status
from lab.nvme.reservations import CONFLICT, Node, Type

DATA = os.urandom(4096)
OPEN = ("--allow-any-host",)
GIVEN_UUID = "0d9f6c1e-7b35-4a28-9c40-e5a81b7d2f63"


def come_back(machine, before):
    """As Linux does: with the same names, and without a look at the namespaces."""
    controller = machine.host(NQN, before.host_nqn, PORT)
    controller.host_id = before.host_id
    return controller.connect().enable()


def write_status(controller, volume):
    return controller.io_queue().execute(volume.write(0, DATA)).status


def replay(machine, path):
    machine.boot("--empty")
    machine.rpc("nvmf_create_transport", trtype="TCP")
    machine.add_subsystem(NQN)
    machine.add_file("Disk", path, nsid=1)


def test_a_caller_that_replays_its_calls_cannot_swap_a_hosts_disk(machine):
    replay(machine, machine.one)
    before, untouched = machine.connect(), machine.two.read_bytes()
    replay(machine, machine.two)
    host = come_back(machine, before)
    assert host.cntlid > before.cntlid and host.namespace(1).nsze == 0
    assert write_status(host, before.volumes[1]) == Status.INVALID_FIELD
    assert machine.two.read_bytes() == untouched
    assert [host.rescan(), host.rescan()] == [[], [1]]

    replay(machine, machine.two)
    assert write_status(come_back(machine, before), before.volumes[1]) == Status.SUCCESS
    assert machine.two.read_bytes().startswith(DATA)


def test_removing_and_adding_by_rpc_takes_another_nsid(machine):
    machine.export(machine.one)
    host, untouched = machine.connect(), machine.two.read_bytes()
    machine.rpc("nvmf_subsystem_remove_ns", nqn=NQN, nsid=1)
    assert machine.add_file("Two", machine.two) == 2
    assert write_status(host, host.volumes[1]) == Status.INVALID_FIELD
    machine.rpc("nvmf_subsystem_remove_ns", nqn=NQN, nsid=2)
    machine.rpc("nvmf_subsystem_add_ns", nqn=NQN, namespace={"bdev_name": "Two", "nsid": 1})
    assert write_status(host, host.volumes[1]) == Status.INVALID_FIELD
    assert machine.two.read_bytes() == untouched


def test_a_ram_disk_is_new_data_whatever_its_uuid(machine):
    machine.export("ram:1M")
    machine.rpc("bdev_malloc_create", name="Named", num_blocks=8, block_size=512, uuid=GIVEN_UUID)
    machine.rpc("nvmf_subsystem_add_ns", nqn=NQN, namespace={"bdev_name": "Named"})
    before, uuids = machine.connect(), machine.uuids()
    machine.restart()
    host = come_back(machine, before)
    assert machine.uuids()[1] != uuids[1] and machine.uuids()[2] == GIVEN_UUID
    for volume in before.volumes.values():
        assert write_status(host, volume) == Status.INVALID_FIELD
    assert [host.rescan(), host.rescan()] == [[], [1, 2]]

    host.shut_down()
    machine.daemon.stop()
    machine.restart()
    assert come_back(machine, before).active_namespaces() == [1, 2]


def test_a_fence_holds_across_a_kill_with_no_set_up(machine):
    machine.export(machine.one, flags=OPEN)
    hosts = [machine.connect(host_nqn=f"nqn.2014-08.org.example:{n}") for n in range(2)]
    fenced, holder = (Node(host, host.io_queue(), key) for key, host in enumerate(hosts, 1))
    for node in fenced, holder:
        node.queue.run(node.register())
    fenced.queue.run(fenced.acquire(Type.WRITE_EXCLUSIVE))
    holder.queue.run(holder.preempt(fenced.key, Type.WRITE_EXCLUSIVE, abort=True))
    machine.restart()
    statuses = [write_status(come_back(machine, host), host.volumes[1]) for host in hosts]
    assert statuses == [CONFLICT, Status.SUCCESS]
    hosts[0].host_id = hosts[1].host_id
    assert write_status(come_back(machine, hosts[0]), hosts[0].volumes[1]) == CONFLICT
