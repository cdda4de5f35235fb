# SPDX-License-Identifier: BSD-3-Clause
"""No write to a lost remote controller lands after its host may have gone to another daemon."""

import struct

import pytest
from test_lost_backend import BLOCK, DATA, FAR, FAR_NQN, INACCESSIBLE, Front

from lab import NQN, wait_until
from lab.access import Ana
from lab.clock import Clock
from lab.nvme import commands
from lab.nvme.commands import Cns
from lab.target import MIB, cores

PATIENT = {"ctrlr_loss_timeout_sec": -1, "reconnect_delay_sec": 1}


class Gateway(Front):
    def start_far(self):
        flags = ["--cores", cores(1), "--listen", "127.0.0.1:4430", "--nqn", FAR_NQN]
        self.far = self.lab.daemon(
            self.target.network.target, *flags, "--ns", self.file, "--allow-any-host"
        )

    def export_remote(self, shared=False, **params):
        self.file = self.lab.file(MIB)
        self.start_far()
        self.rpc("bdev_nvme_attach_controller", name="Far", subnqn=FAR_NQN, **FAR, **params)
        return self.export("Farn1", nvmfx_shared=shared)

    def submit(self, command, queue=None):
        """Returns once the daemon has taken the command."""
        queue = queue or self.queue
        request = queue.submit(command)
        queue.run(self.controller.volume(1).read(0, 512))
        return request

    def lose_with_unanswered_write(self):
        self.far.suspend()
        write = self.submit(self.volume.write(0, DATA))
        read = self.submit(self.volume.read(0, BLOCK))  # by when the write has been sent
        self.far.kill()
        assert self.queue.wait(read).status == INACCESSIBLE
        self.check_lost()
        return write


def test_io_that_waits_for_a_remote_controller_fails_at_the_failover(lab):
    front = Gateway(lab).export_remote(shared=True, **PATIENT)
    queues = [front.queue, front.target.io_queue(front.controller)]
    front.far.suspend()
    # The reads fill the queue pair, so that the write is not sent.
    read = front.volume.read(0, BLOCK)
    waiting = [(queue, front.submit(read, queue)) for queue in queues * 64]
    waiting.append((front.queue, front.submit(front.volume.write(0, DATA))))
    front.far.kill()
    assert {queue.wait(request).status for queue, request in waiting} == {INACCESSIBLE}
    front.check_lost()
    front.start_far()
    front.await_event(Ana.OPTIMIZED)
    assert front.queue.run(read) == bytes(BLOCK)


@pytest.mark.parametrize("cause", ["queue", "controller", "inaccessible"])
def test_a_waiting_write_is_dropped_once_its_host_may_have_gone_elsewhere(lab, cause):
    front = Gateway(lab).export_remote(**PATIENT)
    front.far.rpc("nvmf_subsystem_remove_listener", nqn=FAR_NQN, listen_address=FAR)
    wait_until(front.is_reported, "the loss to show")
    other = front.target.controller()
    queue = front.target.io_queue(other)
    write = front.submit(front.volume.write(0, DATA), queue)
    if cause == "inaccessible":
        (listener,) = front.rpc("nvmf_subsystem_get_listeners", nqn=NQN)
        for state in ("inaccessible", "optimized"):
            method = "nvmf_subsystem_listener_set_ana_state"
            front.rpc(method, nqn=NQN, listen_address=listener["address"], ana_state=state)
        assert queue.wait(write).status == INACCESSIBLE
    else:
        (queue if cause == "queue" else other.admin).close()
        wait_until(lambda: len(front.target.daemon.io_flows()) == 1, "the queue to end")
    front.far.rpc("nvmf_subsystem_add_listener", nqn=FAR_NQN, listen_address=FAR)
    assert front.queue.run(front.volume.read(0, BLOCK)) == bytes(BLOCK)
    front.target.daemon.stop()
    assert front.file.read_bytes() == bytes(MIB)


@pytest.mark.parametrize(
    "options",
    [{}, PATIENT | {"ctrlr_loss_timeout_sec": 1}, PATIENT | {"shared": True}],
    ids=["default", "giving up", "patient and shared"],
)
def test_an_unanswered_write_fails_only_when_it_can_no_longer_land(lab, options):
    clock = Clock(lab)
    with clock.installed():
        front = Gateway(lab)
    write = front.export_remote(**options).lose_with_unanswered_write()
    assert write.cid in front.queue.pending
    wait_until(lambda: "for at most 35 s" in front.target.daemon.log, "the warning")
    clock.advance(35)
    assert front.queue.wait(write).status == INACCESSIBLE


def test_a_cross_controller_reset_waits_until_the_remote_has_dropped_its_controller(lab):
    front = Gateway(lab).export_remote(**PATIENT | {"ctrlr_loss_timeout_sec": 1})
    front.lose_with_unanswered_write()
    identity = front.controller.admin.run(commands.identify(Cns.CONTROLLER))
    assert struct.unpack_from("<H", identity, 386) == (65535,), "CQT"
    ciu, *cirn = struct.unpack_from("<BII", identity, 135)
    reset = commands.Command(0x38, 0, (front.controller.cntlid | ciu << 16, 0, *cirn))
    source = front.target.controller(NQN, host_nqn=front.controller.host_nqn)

    def has_succeeded():
        return source.log(0x1E, 4096)[14]

    assert source.admin.result(reset) == 0
    front.controller.admin.expect_closed()
    assert not has_succeeded()
    front.start_far()
    wait_until(has_succeeded, "the reset")
    assert front.file.read_bytes() == bytes(MIB)
