# SPDX-License-Identifier: BSD-3-Clause
"""SIGTERM while a device has a write."""

import os

from lab import PORT, wait_until
from lab.held_device import HeldDevice
from lab.target import KIB, Target


def test_sigterm_waits_for_the_write_before_it_detaches(lab):
    device = HeldDevice(lab)
    target = Target(lab, "xdp", device.path)
    controller = target.controller()
    queue, data = target.io_queue(controller), os.urandom(4 * KIB)
    write = controller.volume(1).write(0, data)

    with device.held():
        queue.submit(write)
        device.await_write()
        target.daemon.process.terminate()
        listeners = ["ss", "--no-header", "--listening", "--tcp", f"sport = {PORT}"]
        wait_until(lambda: not target.network.target.run(*listeners).stdout, "the port to close")
        controller.admin.expect_closed()
        assert target.daemon.running() and target.network.xdp_attached()
    target.daemon.wait()
    assert not target.network.xdp_attached()
    assert device.file.read_bytes()[: len(data)] == data
