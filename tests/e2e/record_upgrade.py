# SPDX-License-Identifier: BSD-3-Clause
"""Records what this tree's daemon hands over, for test_upgrade_recorded.py. Not in `make test`.

It refuses to replace the recording of a version, which later releases must go on reading.
"""

import json
import shutil

from test_upgrade_recorded import (
    DATA,
    DISK,
    FLAGS,
    KEY,
    OLD_DATA,
    RECORDINGS,
    SHARED,
    STORE_FLAGS,
    UNSETTLED,
    UNSETTLED_AT,
    connect,
)

from lab.nvme.commands import event_request, keep_alive
from lab.nvme.reservations import Node, Type
from lab.sandbox import Sandbox
from lab.target import MIB
from lab.upgrade import stand_in


def record(lab, box, daemon):
    shutil.copy(stand_in(lab, "record", "/tmp/recording"), box.path("/run/bin/recorder"))
    result = box.run("upgrade", "--binary", "/run/bin/recorder", "--max-pause=60000")
    assert "it has only made a recording" in result.stderr, daemon.log
    return json.loads(box.path("/tmp/recording").read_text())


def keep(subject, recording):
    version = dict(recording["setup"])["state_version"]
    RECORDINGS.mkdir(exist_ok=True)
    with (RECORDINGS / f"{subject}-{version}.json").open("x") as file:
        print(json.dumps(recording), file=file)


def test_record(lab):
    box = Sandbox(lab)
    box.path(DISK).write_bytes(bytes(MIB))
    daemon = box.start(*FLAGS)

    controller = connect(lab, box)
    queue = controller.io_queue(hdgst=True, ddgst=True)
    node = Node(controller, queue, KEY, nsid=2)
    for command in (node.register(), node.acquire(Type.WRITE_EXCLUSIVE)):
        queue.run(command)
    for nsid in (1, 2):
        queue.run(controller.volume(nsid).write(0, OLD_DATA))
    event = controller.admin.submit(event_request())
    controller.admin.run(keep_alive())
    write = queue.submit(controller.volume(1).write(len(OLD_DATA), DATA), in_capsule=False)
    queue.await_r2t(write)
    (pdu,) = queue.h2c_data(write)
    queue.send(pdu[: len(pdu) // 2])

    recording = record(lab, box, daemon)
    recording["host"] = {
        "admin_port": controller.admin.local_port,
        "io_port": queue.local_port,
        "cntlid": controller.cntlid,
        "host_id": controller.host_id.hex(),
        "event_cid": event.cid,
        "write_cid": write.cid,
        "rest_of_write": pdu[len(pdu) // 2 :].hex(),
        "identifiers": [str(controller.identifiers(nsid)) for nsid in (1, 2)],
    }
    keep("state", recording)


def test_record_volumes(lab):
    box = Sandbox(lab)
    box.path(DISK).write_bytes(bytes(2 * MIB))
    daemon = box.start(*STORE_FLAGS)
    box.output("volume", "store", "create", "pool", DISK, "--block-size", "512")
    box.output("volume", "create", "pool/now", "1M")
    box.output("ns", "add", "volume:pool/now")
    controller = connect(lab, box)
    queue, volume = controller.io_queue(), controller.volume(2)
    queue.run(volume.write(0, SHARED))
    box.output("volume", "snapshot", "pool/now", "then")
    queue.run(volume.write(UNSETTLED_AT, UNSETTLED))
    keep("volumes", record(lab, box, daemon))
