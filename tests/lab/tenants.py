# SPDX-License-Identifier: BSD-3-Clause
"""A tenant in trouble, on the one worker that serves a healthy tenant too."""

import resource
import socket

from .daemon import NQN
from .held_device import HeldDevice
from .nvme.commands import Volume
from .requirements import require
from .target import KIB, MIB, Target, cores, endpoint
from .waiting import wait_until

QUEUES_PER_HOST = DEPTH = 127
BLOCK, CAPSULE, LARGE = 4 * KIB, 8 * KIB, 128 * KIB
BACK_NQN, BACK_ADDRESS, BACK_PORT = "nqn.2014-08.org.example:back", "127.0.0.1", 4430
SO_SNDBUFFORCE = 32

# What "Memory" in docs/internals/architecture.md says that a worker may use for hosts' data.
POOL, PAUSED_INPUT, UNREAD_ANSWERS = 32 * MIB, 16 * MIB, 4 * MIB
BEYOND_POOL = PAUSED_INPUT + UNREAD_ANSWERS
PER_QUEUE = 128 * KIB  # for its requests and its send queue


def make_room_to_send(queue):
    """So that a full queue of capsules can be sent to a target that does not read them."""
    queue.socket.setsockopt(socket.SOL_SOCKET, SO_SNDBUFFORCE, 2 * MIB)


class Tenants(Target):
    """Namespace 1 is healthy. A method that makes a bad device returns its volume."""

    def __init__(self, lab, path, flags=()):
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        require(hard >= 4096, "it needs 4,096 descriptors")
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
        lab.callback(resource.setrlimit, resource.RLIMIT_NOFILE, (soft, hard))
        super().__init__(lab, path, "ram:16M", flags=flags)
        self.healthy = Volume(1, 512, 16 * MIB)
        self.nqn, self.hosts, self.queues = NQN, [], []

    def use_another_subsystem(self):
        """For the bad devices and their hosts. A host's shutdown flushes all of its subsystem."""
        self.nqn = f"{NQN}-troubled"
        self.rpc("nvmf_create_subsystem", nqn=self.nqn, allow_any_host=True)
        self.add_listener(self.nqn)

    def export(self, name):
        nsid = self.rpc("nvmf_subsystem_add_ns", nqn=self.nqn, namespace={"bdev_name": name})
        return Volume(nsid, BLOCK, MIB)

    def start_back(self):
        flags = ["--cores", cores(1), "--listen", endpoint(BACK_ADDRESS, BACK_PORT)]
        flags += ["--nqn", BACK_NQN, "--ns", self.back_file, "--allow-any-host"]
        return self.lab.daemon(self.network.target, *flags)

    def lost_remote(self):
        """Its I/O waits until `start_back`."""
        self.back_file = self.lab.file(MIB)
        back = self.start_back()
        where = {"traddr": BACK_ADDRESS, "trsvcid": str(BACK_PORT), "subnqn": BACK_NQN}
        patience = {"ctrlr_loss_timeout_sec": -1, "reconnect_delay_sec": 1}
        self.rpc("bdev_nvme_attach_controller", name="Far", trtype="TCP", **where, **patience)
        volume = self.controller(self.nqn).volume(self.export("Farn1").nsid)
        back.kill()
        # A write that was sent before this might yet land, and so would hold up the daemon's stop.
        wait_until(lambda: self.daemon.status()["failed_bdevs"], "the loss to be noticed")
        return volume

    def hung_file(self, stack):
        """Its I/O waits until `stack` closes."""
        device = HeldDevice(self.lab)
        self.rpc("bdev_aio_create", name="Hung", filename=device.path, block_size=BLOCK)
        volume = self.export("Hung")
        stack.enter_context(device.held())
        # A loop device does one thing at a time, so all else waits behind this write.
        self.controller(self.nqn).io_queue().submit(volume.write(0, bytes(BLOCK)))
        device.await_write()
        return volume

    def limited_disk(self, ios_per_second):
        self.rpc("bdev_malloc_create", name="Slow", num_blocks=MIB // BLOCK, block_size=BLOCK)
        self.limit(ios_per_second)
        return self.export("Slow")

    def limit(self, ios_per_second):
        self.rpc("bdev_set_qos_limit", name="Slow", rw_ios_per_sec=ios_per_second)

    def connect(self, count):
        """The queues that will be in trouble, on as few hosts as can have them."""
        for index in range(count):
            if index % QUEUES_PER_HOST == 0:
                self.hosts.append(self.controller(self.nqn))
            self.queues.append(self.hosts[-1].io_queue())
            make_room_to_send(self.queues[-1])

    def flood(self, command, count):
        """Each queue sends the command that many times, and then neither reads nor answers."""
        for queue in self.queues:
            requests = [queue.prepare(command) for _ in range(count)]
            queue.send(b"".join(request.capsule for request in requests))
            for request in requests:
                request.capsule = b""

    def await_shortage(self):
        wait_until(lambda: self.daemon.counters()["buffer_waits"], "a command to wait for a buffer")

    def finish(self):
        """Every command of the flood must succeed."""
        for queue in self.queues:
            for request in list(queue.pending.values()):
                queue.finish(request)
                request.received.clear()

    def disconnect(self):
        for queue in self.queues + [host.admin for host in self.hosts]:
            queue.abort()
        self.hosts, self.queues = [], []
