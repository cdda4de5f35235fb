# SPDX-License-Identifier: BSD-3-Clause
"""A controller's shutdown beside a file whose sync hangs."""

import os
import signal

from lab import NQN
from lab.faulty_file import FaultyFile, Operation
from lab.nvme.controller import CC_ENABLED, CC_SHUTDOWN
from lab.target import KIB, Target

BLOCK = 4 * KIB
DATA = os.urandom(BLOCK)
SHUTDOWN_STATUS, OCCURRING = 3 << 2, 1 << 2


def test_a_hung_sync_holds_up_its_writer_and_the_stop_but_no_other_host(lab):
    hung, healthy, target = FaultyFile(lab), FaultyFile(lab), Target(lab, "socket", "null:1M")
    writers = []
    for name, disk in {"hung": hung, "healthy": healthy}.items():
        target.rpc("bdev_aio_create", name=name, filename=str(disk.path), block_size=BLOCK)
        nsid = target.rpc("nvmf_subsystem_add_ns", nqn=NQN, namespace={"bdev_name": name})
        writers.append(controller := target.controller())
        target.io_queue(controller).run(controller.volume(nsid).write(0, DATA))
    unlucky, other = writers
    with hung.holding(Operation.FSYNC):
        unlucky.set_cc(CC_ENABLED | CC_SHUTDOWN)
        hung.await_held()
        other.shut_down()
        assert healthy.durable[:BLOCK] == DATA
        assert unlucky.csts() & SHUTDOWN_STATUS == OCCURRING
        os.kill(target.daemon.pid, signal.SIGTERM)
        unlucky.admin.expect_closed()
    target.daemon.wait()
    assert hung.durable[:BLOCK] == DATA
