# SPDX-License-Identifier: BSD-3-Clause
"""Answers so small that one frame holds hundreds, each in two pieces of the send queue."""

import os

import pytest

from lab import NQN
from lab.nvme.commands import Command
from lab.target import KIB, Target

DEPTH = 1024
REPORT_OF_ONE_DWORD = Command(0x0E, 1, (0, 1), length=4)  # Reservation Report: the generation


def segments_beyond_a_hole(namespace):
    return int(namespace.run("nstat", "-asz", "TcpExtTCPOFOQueue").stdout.split()[2])


@pytest.mark.parametrize(
    ("path", "transmit"), [("socket", None), ("xdp", "ring"), ("xdp", "super-frames")]
)
def test_frames_carry_all_that_counts_as_sent(lab, path, transmit):
    flags = ["--xdp-transmit", transmit] if transmit else []
    target = Target(lab, path, network=lab.network(mtu=9000), flags=flags)
    target.rpc("nvmf_create_transport", trtype="TCP", max_queue_depth=DEPTH)
    target.rpc("nvmf_create_subsystem", nqn=NQN, allow_any_host=True)
    target.add_ram_disk(NQN)
    target.add_listener(NQN)
    controller = target.controller()
    volume, queue = controller.volume(1), target.io_queue(controller, size=DEPTH)
    data = os.urandom(32 * KIB)
    queue.run(volume.write(0, data))

    # The read comes last, so that its data would arrive beyond any hole among the reports.
    reports = [queue.prepare(REPORT_OF_ONE_DWORD) for _ in range(DEPTH - 2)]
    read = queue.prepare(volume.read(0, len(data)))
    queue.send(b"".join(request.capsule for request in [*reports, read]))

    assert [queue.finish(report) for report in reports] == [bytes(4)] * len(reports)
    assert queue.finish(read) == data
    assert segments_beyond_a_hole(target.network.host) == 0
    target.assert_path_carried(DEPTH)
