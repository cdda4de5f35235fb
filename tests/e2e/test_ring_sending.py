# SPDX-License-Identifier: BSD-3-Clause
"""Descriptors into the pools, and checksum offload, with sending_nic.c in place of such NICs."""

import os
import re
from pathlib import Path

import pytest

from lab import wait_until
from lab.buffers import bytes_in_use
from lab.requirements import require_kernel
from lab.secured import secured_controller
from lab.shim import build_shim, preloaded
from lab.steering import Load, Steered
from lab.target import KIB, Target

FROM_BUFFERS = {"PACKET_DESCRIPTORS": 8}
OFFLOAD = {"MAKES_CHECKSUMS": 1}


@pytest.fixture(scope="module")
def library(module_lab):
    return build_shim(module_lab, Path(__file__).with_name("sending_nic.c"))


@pytest.fixture
def start(lab, library, fake_driver):
    require_kernel(6, 11, "AF_XDP's transmit metadata")

    def start_target(traits, *, steered=False, **shape):
        network = lab.network(**shape)
        # So the kernel finishes a checksum only if it is asked to, and the host verifies it.
        network.target.run("ethtool", "-K", network.target_interface, "tx", "off")
        with fake_driver(ZERO_COPY_ANSWERS="", **traits), preloaded(library):
            if steered:
                return Steered(lab, network=network)
            return Target(lab, "xdp", "ram:16M", "null:1G", network=network)

    return start_target


def way(target):
    interface = target.daemon.interface()
    assert (interface["zero_copy"], interface["transmit"]) == (True, "ring")
    return [name for name in ("sends_from_buffers", "checksum_offload") if interface[name]]


def assert_reads_are_right(target, controller=None):
    controller, unused = controller or target.controller(), bytes_in_use(target)
    ram, null = controller.volume(1), controller.volume(2)
    queue, data = target.io_queue(controller), os.urandom(128 * KIB)
    queue.run(ram.write(0, data))
    lengths = [512, 1024, 4 * KIB, 4 * KIB, 4608, 8 * KIB, 128 * KIB]
    reads = [queue.prepare(volume.read(0, each)) for each in lengths for volume in (ram, null)]
    queue.send(b"".join(read.capsule for read in reads))
    expected = [answer for each in lengths for answer in (data[:each], bytes(each))]
    assert [queue.finish(read) for read in reads] == expected
    target.assert_path_carried(len(reads))
    assert target.daemon.counters()["xsk_tx_invalid_descs"] == 0
    wait_until(lambda: bytes_in_use(target) == unused, "all buffers to be free")


@pytest.mark.parametrize(
    ("traits", "expected"),
    [
        (FROM_BUFFERS, ["sends_from_buffers"]),
        (OFFLOAD, ["checksum_offload"]),
        (FROM_BUFFERS | OFFLOAD, ["sends_from_buffers"]),
        ({"PACKET_DESCRIPTORS": 3}, []),
    ],
)
def test_the_way_follows_what_the_nic_reports(start, traits, expected):
    target = start(traits, mtu=3000)
    assert way(target) == expected
    assert_reads_are_right(target)
    assert_reads_are_right(target, secured_controller(target))


@pytest.mark.parametrize(
    "traits", [FROM_BUFFERS | {"UMEM_MIB": 32}, OFFLOAD | {"LACKS_METADATA": 1}]
)
def test_a_refusal_leaves_zero_copy_on(start, traits):
    target = start(traits)
    assert way(target) == []
    assert "read data is copied and summed: cannot have the NIC" in target.daemon.stderr
    assert_reads_are_right(target)


def test_both_mappings_of_the_pool_stay_out_of_core_files(start):
    mappings = Path(f"/proc/{start(FROM_BUFFERS).daemon.pid}/smaps").read_text()
    flags = re.findall(r"/memfd:buffers.*?^VmFlags:([^\n]*)", mappings, re.DOTALL | re.MULTILINE)
    assert len(flags) >= 2 and all("dd" in each.split() for each in flags)


def test_workers_that_share_a_queue_copy(start):
    target = start(FROM_BUFFERS | OFFLOAD, steered=True, queues=1)
    assert way(target) == ["checksum_offload"]
    Load(target).finish()


def test_each_worker_sends_from_its_own_pool_through_moves_and_a_new_set_up(start):
    target = start(FROM_BUFFERS, steered=True, queues=2)
    assert way(target) == ["sends_from_buffers"]
    load = Load(target, size=64 * KIB)
    for path in ("xdp", "socket", "xdp"):
        for flow in load.advance():
            target.move(flow, core=target.other_core(flow["core"]), path=path)
    load.advance()
    for state in ("down", "up"):
        target.network.target.ip(f"link set target0 {state}")
        target.daemon.wait_for_interface(sends_from_buffers=state == "up")
    load.advance_lifted()
    load.finish()


def test_retransmissions_carry_the_same_bytes(start):
    target = start(FROM_BUFFERS, hop="bridge")
    target.network.drop(1, ["to_host"], spare_retries=True)

    def has_resent_some():
        target.load(nsid=1, size=16 * KIB, depth=16, seconds=0.2, digests=True)
        return target.daemon.counters()["tcp_retransmits"] > 10

    wait_until(has_resent_some, "retransmissions")
