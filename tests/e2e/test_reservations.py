# SPDX-License-Identifier: BSD-3-Clause
"""Hosts that fence one another, on both paths, over a restart and against a held-up device."""

import os

from lab import NQN, wait_until
from lab.held_device import HeldDevice
from lab.nvme import commands
from lab.nvme.commands import Log
from lab.nvme.reservations import CONFLICT, NOTIFICATION_LOG, Node, Type
from lab.target import KIB, MIB, Target

DATA = os.urandom(4 * KIB)
REGISTRATION_PREEMPTED = 1
RESERVATION_EVENT = NOTIFICATION_LOG << 16 | 6
SHARED_WRITES = Type.WRITE_EXCLUSIVE_REGISTRANTS_ONLY


def join(target, key):
    """The same key makes the same host."""
    controller = target.host(host_nqn=f"nqn.2014-08.org.example:node{key}")
    controller.host_id = key.to_bytes(16, "little")
    controller.connect().enable()
    return Node(controller, target.io_queue(controller), key)


def access(node):
    tries = {"r": node.volume.read(0, len(DATA)), "w": node.volume.write(0, DATA)}
    statuses = {letter: node.queue.execute(each).status for letter, each in tries.items()}
    assert set(statuses.values()) <= {0, CONFLICT}
    return "".join(letter for letter, status in statuses.items() if status == 0)


def test_every_type_on_every_worker(lab, path):
    target = Target(lab, path, "ram:1M", workers=2)
    target.rpc("nvmfx_set_policy", name="round-robin")
    holder, second_path, registrant, stranger = (join(target, key) for key in (1, 1, 2, 3))
    assert target.flow(holder.queue)["core"] != target.flow(second_path.queue)["core"]
    assert holder.controller.identity.oncs & 1 << 5
    effects = holder.controller.log(Log.COMMAND_EFFECTS, 4096)[1024::4]
    assert [effects[opcode] for opcode in (0x0D, 0x0E, 0x11, 0x15)] == [1] * 4
    holder.queue.run(holder.register())
    registrant.queue.run(registrant.register(), in_capsule=False)

    expected = [("r", "r"), ("", ""), ("rw", "r"), ("rw", ""), ("rw", "r"), ("rw", "")]
    for kind, others in enumerate(expected, 1):
        holder.queue.run(holder.acquire(kind))
        assert (access(holder), access(registrant), access(stranger)) == ("rw", *others)
        second_path.queue.run(second_path.release(kind))
        assert access(stranger) == "rw"
    holder.queue.run(holder.acquire(Type.EXCLUSIVE_ACCESS))
    assert access(second_path) == "rw"
    target.assert_path_carried(60)


def test_reads_go_on_while_the_reservation_changes(lab, path):
    """Under a sanitizer, this finds a table that is freed while a worker reads it."""
    target = Target(lab, path, "ram:1M", workers=2)
    target.rpc("nvmfx_set_policy", name="round-robin")
    holder = join(target, 1)
    holder.queue.run(holder.register())
    holder.queue.run(holder.acquire(SHARED_WRITES))
    load = {"workload": "randread", "verify": False, "connections": 2, "seconds": 120}
    perf = lab.start_perf(target.network.host, target.address, **load)

    def busy_queues():
        return sum(flow["commands"] > 100 for flow in target.daemon.io_flows())

    wait_until(lambda: busy_queues() == 2, "the load to run")
    for kind in [Type.WRITE_EXCLUSIVE, SHARED_WRITES] * 25:
        holder.queue.run(holder.preempt(holder.key, kind, abort=True))
    perf.interrupt()
    perf.result()
    assert holder.report().generation == 51


def test_preempt_and_abort_waits_for_the_device(lab, path):
    device = HeldDevice(lab)
    target = Target(lab, path, device.path, workers=2)
    ram_disk = target.add_ram_disk(NQN)
    target.rpc("nvmfx_set_policy", name="round-robin")
    victim, survivor = join(target, 1), join(target, 2)
    for node in victim, survivor:
        node.queue.run(node.register())
    victim.queue.run(victim.acquire(SHARED_WRITES))
    event = victim.controller.admin.submit(commands.event_request())
    awaits_data = victim.queue.submit(victim.volume.write(MIB, DATA), in_capsule=False)
    victim.queue.await_r2t(awaits_data)

    with device.held():
        in_device = victim.queue.submit(victim.volume.write(0, DATA))
        device.await_write()
        fencing = survivor.queue.submit(survivor.preempt(victim.key, SHARED_WRITES, abort=True))
        victim.controller.admin.finish(event)
        assert victim.queue.wait(awaits_data).status == CONFLICT
        report = survivor.queue.submit(survivor.report_command())
        # Each report on the RAM disk passes through the threads that the Preempt waits for.
        for node in (victim, survivor) * 2:
            node.queue.run(node.report_command(ram_disk))
        assert (fencing.status, report.status, in_device.status) == (None, None, None)
    survivor.queue.finish(fencing)
    survivor.queue.finish(report)
    assert survivor.report().keys == {survivor.controller.host_id: survivor.key}

    content = device.file.read_bytes()
    assert content[: len(DATA)] == DATA and not any(content[MIB : MIB + len(DATA)])
    assert event.result == RESERVATION_EVENT
    assert victim.notification() == (REGISTRATION_PREEMPTED, 1)
    assert (access(victim), access(survivor)) == ("r", "rw")
    assert "node2 has preempted the reservation key 0x1" in target.daemon.log


def test_a_fenced_host_stays_out_after_a_kill(lab, path):
    disk, state, network = lab.file(MIB), lab.directory() / "state.json", lab.network()

    def start():
        target = Target(lab, path, network=network)
        target.rpc("nvmf_create_transport", trtype="TCP")
        target.rpc("bdev_aio_create", name="Disk", filename=str(disk), block_size=512)
        target.rpc("nvmf_create_subsystem", nqn=NQN, allow_any_host=True)
        namespace = {"bdev_name": "Disk", "ptpl_file": str(state)}
        target.rpc("nvmf_subsystem_add_ns", nqn=NQN, namespace=namespace)
        target.add_listener(NQN)
        return target, join(target, 1), join(target, 2**64 - 1)

    target, victim, survivor = start()
    for node in victim, survivor:
        node.queue.run(node.register(persist=True))
    victim.queue.run(victim.acquire(Type.WRITE_EXCLUSIVE))
    survivor.queue.run(survivor.preempt(victim.key, Type.EXCLUSIVE_ACCESS))
    target.daemon.kill()

    target, victim, survivor = start()
    assert (access(victim), access(survivor)) == ("", "rw")
    host_id = survivor.controller.host_id
    assert vars(victim.report()) == {
        "generation": 3,
        "type": Type.EXCLUSIVE_ACCESS,
        "persists": True,
        "keys": {host_id: survivor.key},
        "holders": {host_id},
    }
    survivor.queue.run(survivor.register(persist=False))
    assert access(victim) == ""
    target.daemon.kill()

    target, victim, survivor = start()
    assert access(victim) == "rw" and victim.report().keys == {}


def test_a_hidden_namespace_tells_nothing(lab, path):
    target = Target(lab, path, "ram:1M")
    nsid = target.add_ram_disk(NQN, no_auto_visible=True)
    seeing, hidden = join(target, 1), join(target, 2)

    def show(method, node):
        target.rpc(method, nqn=NQN, nsid=nsid, host=node.controller.host_nqn)

    for node in seeing, hidden:
        show("nvmf_ns_add_host", node)
        node.nsid = nsid
        node.queue.run(node.register())
    show("nvmf_ns_remove_host", hidden)
    assert hidden.queue.execute(hidden.clear()).status == commands.Status.INVALID_FIELD
    seeing.queue.run(seeing.clear())
    assert hidden.notification() == (0, 0)
