# SPDX-License-Identifier: BSD-3-Clause
"""This tree's daemon takes over from the state of each version, as record_upgrade.py saved it."""

import json
import socket
import time
from pathlib import Path

import pytest

from lab import NQN, PATIENCE, PORT
from lab.clock import Clock
from lab.nvme.commands import event_request
from lab.nvme.controller import Controller
from lab.nvme.queue import Queue
from lab.nvme.reservations import Node, Type
from lab.recording import RefusedStateError, Replay
from lab.sandbox import PROGRAM, Sandbox
from lab.target import cores

RECORDINGS = Path(__file__).with_name("recorded")
DISK, KEY = "/tmp/disk", 0xA1
FLAGS = ["--nqn", NQN, "--ns", "ram:1M", "--ns", DISK, "--allow-any-host", "--cores", cores(1)]
OLD_DATA, DATA = b"before.." * 64, b"across.." * 64
STORE_FLAGS = ["--nqn", NQN, "--ns", "null:1M", "--allow-any-host", "--cores", cores(1)]
SHARED, UNSETTLED = b"shared".ljust(4096, b"\0"), b"unsettled".ljust(4096, b"\0")
UNSETTLED_AT = 512 * 1024


def take_over(lab, name, flags, change=lambda saved: None):
    recording = json.loads((RECORDINGS / f"{name}.json").read_text())
    change(recording["saved"])
    box, clock = Sandbox(lab), Clock(lab)
    for folder in ("/run/nvmfxd", "/var/lib/nvmfxd"):
        box.path(folder).mkdir(mode=0o700)
    box.path(DISK).touch()
    worker = dict(dict(recording["setup"])["objects"])["worker"]
    worker[:] = [["core", int(cores(1))]]  # the recorded one may not be ours to use
    clock.advance(dict(recording["saved"])["paused_at"] / 1e9 - time.monotonic())
    replay = Replay(lab, box.namespace, box)
    with clock.installed():
        successor = replay.run([PROGRAM, "start", *flags], recording)

    (caller,) = replay.clients
    with caller.makefile() as replies:
        assert json.loads(replies.readline())["result"]["pid"] == successor.pid
    return box, replay, successor, recording.get("host")


def connect(lab, box):
    def dial():
        stream = lab.enter_context(box.namespace.socket(socket.AF_INET))
        stream.connect(("127.0.0.1", PORT))
        return Queue(stream)

    return Controller(dial, NQN, "nqn.2014-08.org.example:host").connect().enable()


@pytest.mark.parametrize("version", [1])
def test_a_recorded_state_is_taken_over(lab, version):
    box, replay, successor, host = take_over(lab, f"state-{version}", FLAGS)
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


@pytest.mark.parametrize(
    ("field", "value", "cause"),
    [
        ("placed_by", 3, '"placed_by" is out of range'),
        ("connection/receiver/collected", 513, "their state is damaged"),
        ("connection/request/received", 1, "their state is damaged"),
        ("connection/request/room", 256, "their state is damaged"),
    ],
)
def test_a_state_that_leads_outside_an_array_is_refused(lab, field, value, cause):
    """The last flow is half way through the 512 bytes of a write."""

    def change(group):
        for name in f"hosts/flows/flow/{field}".split("/"):
            found = [each for each in group if each[0] == name][-1]
            group = found[1]
        found[1] = value

    with pytest.raises(RefusedStateError, match=cause):
        take_over(lab, "state-1", FLAGS, change)


@pytest.mark.parametrize("version", [1])
def test_a_recorded_volume_store_is_taken_over(lab, version):
    box, _, successor, _ = take_over(lab, f"volumes-{version}", STORE_FLAGS)
    box.output("ns", "add", "volume:pool/then")
    controller = connect(lab, box)
    queue, volume, snapshot = controller.io_queue(), controller.volume(2), controller.volume(3)
    assert queue.run(volume.read(UNSETTLED_AT, len(UNSETTLED))) == UNSETTLED
    queue.run(volume.write(len(SHARED), DATA))
    assert queue.run(volume.read(0, len(SHARED + DATA))) == SHARED + DATA
    assert queue.run(snapshot.read(0, len(SHARED + DATA))) == SHARED + bytes(len(DATA))
    successor.terminate()
    assert successor.wait(PATIENCE) == 0
    assert "then" in box.output("volume", "store", "check", DISK)
