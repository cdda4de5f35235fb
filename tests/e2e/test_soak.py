# SPDX-License-Identifier: BSD-3-Clause
"""Everything at once, round after round, while memory and descriptors stay level."""

import itertools
import os
import random
import time

import pytest

from lab import NQN, wait_until
from lab.keyed import key_names
from lab.nvme import commands
from lab.nvme.commands import Status
from lab.nvme.dhchap import Key, KeyedController, Transaction
from lab.soak import sized
from lab.steering import POLICIES, Steered
from lab.target import KIB, MIB, PATHS
from lab.usage import descriptors, heap_bytes, resident_bytes

SECONDS = sized(ci=0, soak=int(os.environ.get("NVMFX_SOAK_SECONDS", "600")))
WARM_UP_ROUNDS, LEAST_ROUNDS = sized(ci=5, soak=100), 10
HEAP_SLACK = MIB
# Pools, frames and stacks are touched as they are first needed, some a huge page at a time.
RESIDENT_SLACK = 16 * MIB


class Churn:
    def __init__(self, target):
        self.target = target
        self.random = random.Random(0)
        self.names = (f"nqn.2014-08.org.example:churn{n}" for n in itertools.count())
        self.file = target.lab.file(MIB)
        self.rounds = 0

    def round(self):
        """A subsystem's whole life, with a host that has keys and one that has not."""
        target, rpc, nqn = self.target, self.target.rpc, next(self.names)
        disks = {"bdev_malloc_delete": "ram", "bdev_aio_delete": "file"}
        rpc("bdev_malloc_create", name="ram", num_blocks=MIB // 512, block_size=512)
        rpc("bdev_aio_create", name="file", filename=str(self.file), block_size=4096)
        rpc("nvmf_create_subsystem", nqn=nqn, allow_any_host=True)
        for name in disks.values():
            rpc("nvmf_subsystem_add_ns", nqn=nqn, namespace={"bdev_name": name})
        target.add_listener(nqn)
        rpc("nvmfx_set_policy", name=self.random.choice(POLICIES))

        keys = Key.random(), Key.random()
        keyed = KeyedController(target.dial, nqn, f"{NQN}:keyed", *keys)
        names = key_names(target, *keys)
        rpc("nvmf_subsystem_add_host", nqn=nqn, host=keyed.host_nqn, **names)
        self.fail_to_connect(keyed)
        # The same names in each round, since the daemon keeps statistics of hosts that have left.
        hosts = [keyed.connect().enable(), target.controller(nqn, host_nqn=f"{NQN}:plain")]
        queues = [target.io_queue(host) for host in hosts for _ in range(2)]
        Transaction(keyed, queues[0]).run()
        for queue in queues:
            self.use_and_move(queue, hosts[1].volume(self.random.choice((1, 2))))
        rpc("nvmf_subsystem_remove_ns", nqn=nqn, nsid=1)

        # The rest are closed by the daemon.
        queues[0].abort()
        queues[2].close()
        self.random.choice(hosts).admin.abort()
        rpc("nvmf_delete_subsystem", nqn=nqn)
        for method, name in disks.items():
            rpc(method, name=name)
        for name in names.values():
            rpc("keyring_file_remove_key", name=name)
        target.connections.close()
        self.rounds += 1

    def fail_to_connect(self, keyed):
        self.target.dial()
        halfway = keyed.open()
        halfway.send(halfway.prepare(keyed.connect_command()).capsule[:100])
        stranger = KeyedController(keyed.dial, keyed.nqn, keyed.host_nqn, Key.random())
        refusal = stranger.unauthenticated().execute(commands.keep_alive())
        assert refusal.status == Status.AUTHENTICATION_REQUIRED

    def use_and_move(self, queue, volume):
        target = self.target
        data = os.urandom(self.random.choice((4, 8, 64, 128)) * KIB)
        write = queue.submit(volume.write(0, data))
        for flow in (target.flow(queue), self.random.choice(target.daemon.io_flows())):
            self.move(flow)
        queue.finish(write)
        assert queue.run(volume.read(0, len(data))) == data

    def move(self, flow):
        self.target.move(flow, core=self.target.other_core(flow["core"]))
        if self.target.path == "xdp":
            self.target.move(flow, path="socket")
            self.target.move(flow, path="xdp")


@pytest.mark.soak
@pytest.mark.parametrize("path", PATHS)
def test_memory_and_descriptors_stay_level(lab, path, sanitized):
    target = Steered(lab, path)
    daemon, pid, churn = target.daemon, target.daemon.pid, Churn(target)
    filler = target.controller()
    volume, queue = filler.volume(1), target.io_queue(filler)
    for offset in range(0, 16 * MIB, 128 * KIB):  # so that the RAM disk is resident from the start
        queue.run(volume.write(offset, bytes(128 * KIB)))
    target.connections.close()
    wait_until(lambda: not daemon.status()["flows"], "the first host to go")

    shapes = {"size": 16 * KIB, "depth": 4, "connections": 2, "seconds": SECONDS + 3600}
    load = lab.start_perf(target.network.host, target.address, **shapes)
    wait_until(lambda: len(daemon.io_flows()) == 2, "the load's queues")

    def churn_until(is_enough):
        while not is_enough():
            churn.round()
            wait_until(lambda: len(daemon.status()["flows"]) == 3, "the round's queues to go")

    churn_until(lambda: churn.rounds == WARM_UP_ROUNDS)
    before = descriptors(pid), heap_bytes(pid), resident_bytes(pid)
    end, least = time.monotonic() + SECONDS, WARM_UP_ROUNDS + LEAST_ROUNDS
    churn_until(lambda: churn.rounds >= least and time.monotonic() >= end)
    wait_until(lambda: descriptors(pid) <= before[0], f"descriptors to return to {before[0]}")
    after = descriptors(pid), heap_bytes(pid), resident_bytes(pid)

    load.interrupt()
    report, counters = load.result(), daemon.counters()
    print(f"{churn.rounds} rounds, {report['ios']} I/Os, {counters['core_moves']} moves")
    print(f"descriptors, heap and resident bytes: from {before} to {after}")
    assert report["verified_blocks"] > 0 and counters[f"{path}_commands"] > 0
    assert counters["core_moves"] >= 4 * churn.rounds
    assert (counters["hand_backs"] > 0) == (path == "xdp")
    # ASan holds freed memory back, and reports leaks itself when the daemon ends.
    if not sanitized:
        # Freed memory goes back a second later, as it may just have done at the first reading.
        wait_until(lambda: 0 < heap_bytes(pid) <= before[1] + HEAP_SLACK, "the heap to shrink")
        wait_until(lambda: resident_bytes(pid) <= before[2] + RESIDENT_SLACK, "memory to go back")
