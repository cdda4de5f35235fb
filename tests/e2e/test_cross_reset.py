# SPDX-License-Identifier: BSD-3-Clause
"""Cross-Controller Reset on the wire, in the steps that the patches for Linux's host take."""

import struct

from lab import NQN
from lab.access import enable_events
from lab.held_device import HeldDevice
from lab.nvme import commands
from lab.nvme.commands import Cns
from lab.target import Target

CCR_LOG, REMOVE_COMPLETED = 0x1E, 1 << 8
IN_PROGRESS, SUCCESS = 0, 1


def test_a_reset_completes_when_the_old_write_has_landed(lab, path):
    device = HeldDevice(lab)
    target = Target(lab, path, device.path)
    impacted = target.controller()
    source = target.controller(NQN, host_nqn=impacted.host_nqn)
    volume, queue = impacted.volume(1), target.io_queue(impacted)
    identity = impacted.admin.run(commands.identify(Cns.CONTROLLER))
    ciu, *cirn = struct.unpack_from("<BII", identity, 135)
    reset = commands.Command(0x38, 0, (impacted.cntlid | ciu << 16, 0, *cirn))
    enable_events(source)
    event = source.admin.submit(commands.event_request())

    def log():
        return struct.unpack_from("<H6xHB3xB", source.log(CCR_LOG | REMOVE_COMPLETED, 4096))

    with device.held():
        queue.submit(volume.write(0, b"o" * 4096))
        device.await_write()
        assert source.admin.result(reset) == 0
        impacted.admin.expect_closed()
        assert log() == (1, impacted.cntlid, ciu, IN_PROGRESS)
    source.admin.finish(event)
    assert event.result == 0x1EF402
    assert log() == (1, impacted.cntlid, ciu, SUCCESS)
    assert log() == (0, 0, 0, 0)
    assert target.io_queue(source).run(source.volume(1).read(0, 4096)) == b"o" * 4096
    assert source.admin.result(reset) == 1
