# SPDX-License-Identifier: BSD-3-Clause
"""This tree's daemon takes over from the state of each version, as record_upgrade.py saved it."""

import json
import time
from pathlib import Path

import pytest

from lab import NQN, PATIENCE
from lab.clock import Clock
from lab.nvme.commands import event_request
from lab.nvme.controller import Controller
from lab.nvme.queue import Queue
from lab.nvme.reservations import Node, Type
from lab.recording import Replay
from lab.sandbox import PROGRAM, Sandbox
from lab.target import cores

RECORDINGS = Path(__file__).with_name("recorded")
DISK, KEY = "/tmp/disk", 0xA1
FLAGS = ["--nqn", NQN, "--ns", "ram:1M", "--ns", DISK, "--allow-any-host", "--cores", cores(1)]
OLD_DATA, DATA = b"before.." * 64, b"across.." * 64


@pytest.mark.parametrize("version", [1])
def test_a_recorded_state_is_taken_over(lab, version):
    recording = json.loads((RECORDINGS / f"state-{version}.json").read_text())
    host, box, clock = recording["host"], Sandbox(lab), Clock(lab)
    for folder in ("/run/nvmfxd", "/var/lib/nvmfxd"):
        box.path(folder).mkdir(mode=0o700)
    box.path(DISK).touch()
    worker = dict(dict(recording["setup"])["objects"])["worker"]
    worker[:] = [["core", int(cores(1))]]  # the recorded one may not be ours to use
    clock.advance(dict(recording["saved"])["paused_at"] / 1e9 - time.monotonic())
    replay = Replay(lab, box.namespace, box)
    with clock.installed():
        successor = replay.run([PROGRAM, "start", *FLAGS], recording)

    (caller,) = replay.clients
    with caller.makefile() as replies:
        assert json.loads(replies.readline())["result"]["pid"] == successor.pid

    controller = Controller(None, NQN)
    controller.admin, queue = (Queue(replay.hosts[host[end]]) for end in ("admin_port", "io_port"))
    queue.hdgst = queue.ddgst = True
    event = controller.admin.prepare(event_request(), cid=host["event_cid"])
    assert [str(controller.identifiers(nsid)) for nsid in (1, 2)] == host["identifiers"]

    ram, node = controller.volume(1), Node(controller, queue, KEY, nsid=2)
    write = queue.prepare(ram.write(len(OLD_DATA), DATA), cid=host["write_cid"])
    queue.send(bytes.fromhex(host["rest_of_write"]))
    queue.finish(write)
    assert queue.run(ram.read(0, len(OLD_DATA + DATA))) == OLD_DATA + DATA
    assert queue.run(node.volume.read(0, len(OLD_DATA))) == OLD_DATA
    report = node.report()
    assert report.keys == {bytes.fromhex(host["host_id"]): KEY}
    assert report.type == Type.WRITE_EXCLUSIVE

    flows = json.loads(box.output("status", "--json"))["flows"]
    assert [flow["cntlid"] for flow in flows] == [host["cntlid"]] * 2
    box.output("ns", "add", "null:1M")
    controller.admin.finish(event)
    successor.terminate()
    assert successor.wait(PATIENCE) == 0
