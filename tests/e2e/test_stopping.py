# SPDX-License-Identifier: BSD-3-Clause
"""SIGTERM while a device has a write, and a stop that is asked for behind long replies."""

import json
import os
import socket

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


def test_a_stop_is_answered_behind_replies_that_the_socket_cannot_hold(lab):
    """`nvmfxd stop` first asks for all exports, which with 1,000 volumes is as much."""
    daemon = lab.daemon(lab.namespace(), "--empty")
    methods = ["rpc_get_methods"] * 300 + ["nvmfx_stop"]
    with socket.socket(socket.AF_UNIX) as client:
        client.connect(str(daemon.rpc_socket))
        calls = ({"jsonrpc": "2.0", "id": 1, "method": method} for method in methods)
        client.sendall("".join(map(json.dumps, calls)).encode())
        wait_until(lambda: "nvmfx_stop" in daemon.stderr, "the stop")
        replies = client.makefile().readlines()
    assert len(replies) == len(methods) and json.loads(replies[-1])["result"] is True
    daemon.wait()
