# SPDX-License-Identifier: BSD-3-Clause
"""bdev_enable_histogram and bdev_get_histogram, called by SPDK's own client."""

import base64
import errno
import struct

import pytest

from lab import NQN, RpcError, wait_until
from lab.faulty_file import FaultyFile
from lab.slow_log import SlowLog
from lab.spdk import SpdkError
from lab.steering import Load, Steered
from lab.target import KIB

BLOCK = 4 * KIB
INTERNAL_ERROR = -32603


def decode(reply):
    """(start, end, count) of each bucket in use, in seconds, as SPDK's histogram.py has them."""
    granularity, lowest, rate = reply["granularity"], reply["min_range"], reply["tsc_rate"]
    counts = [count for (count,) in struct.iter_unpack("<Q", base64.b64decode(reply["histogram"]))]
    assert len(counts) == (reply["max_range"] - lowest + 1) << granularity
    buckets, start = [], 0
    for position, count in enumerate(counts):
        row, column = divmod(position, 1 << granularity)
        width = 1 << (lowest + max(row - 1, 0))
        end = ((1 << granularity if row else 0) + column + 1) * width
        if count:
            buckets.append((start / rate, end / rate, count))
        start = end
    return buckets


def total(reply):
    return sum(count for _, _, count in decode(reply))


@pytest.mark.parametrize(
    ("options", "shape", "width"),
    [
        ("", (7, 0, 57), 1 / 128),
        ("--granularity 2 --min-nsec 1000000 --max-nsec 1000000000", (2, 18, 28), 1 / 4),
    ],
)
def test_a_known_latency_lands_in_its_bucket(lab, clock, options, shape, width):
    """The wait for a write's data is not the device's."""
    disk = FaultyFile(lab)
    with clock.installed():
        target = Steered(lab, "socket")
    spdk, volume = lab.spdk_rpc(target.daemon), disk.export(target)
    queue, log = target.io_queue(target.controller()), SlowLog(target.rpc)
    spdk(f"bdev_enable_histogram --histogram {options} faulty")
    with clock.stopped():
        for seconds in (0.05, 0.3, 0.3):
            target.rpc("nvmfx_get_slow_commands")  # so that no worker is in an older pass
            with disk.holding_a_write():
                write = queue.submit(volume.write(0, bytes(BLOCK)), in_capsule=False)
                queue.await_r2t(write)
                clock.advance(0.1)
                log.await_stuck("network", cid=write.cid)
                queue.send(b"".join(queue.h2c_data(write)))
                disk.await_write()
                clock.advance(seconds)
            queue.finish(write)
    reply = spdk("bdev_get_histogram faulty")
    assert list(reply) == ["histogram", "granularity", "min_range", "max_range", "tsc_rate"]
    assert (reply["granularity"], reply["min_range"], reply["max_range"]) == shape
    for (start, end, count), expected in zip(decode(reply), [(0.05, 1), (0.3, 2)], strict=True):
        assert start <= expected[0] < end <= start * (1 + width) and count == expected[1]


def test_what_is_counted_on_all_workers(lab, path):
    target = Steered(lab, path)
    spdk, controller = lab.spdk_rpc(target.daemon), target.controller()
    spdk("bdev_malloc_create -b Disk 1 512")
    spdk("bdev_enable_histogram --histogram Disk")
    assert total(spdk("bdev_get_histogram Disk")) == 0
    nsid = target.rpc("nvmf_subsystem_add_ns", nqn=NQN, namespace={"bdev_name": "Disk"})
    volume, queues = controller.volume(nsid), [target.io_queue(controller) for _ in target.cores]
    for queue, core in zip(queues, target.cores, strict=True):
        target.move(target.flow(queue), core=core)

    def count_after_io(options):
        spdk(f"bdev_enable_histogram --histogram {options} Disk")
        for queue in queues:
            queue.run(volume.write(0, bytes(BLOCK)))
            queue.run(volume.flush())
            queue.run(controller.volume(1).read(0, BLOCK))
            for _ in range(3):
                queue.run(volume.read(0, BLOCK))
        return total(spdk("bdev_get_histogram Disk"))

    assert [count_after_io("") for _ in range(2)] == [10, 20]
    assert [count_after_io(f"-o {opc}") for opc in ("read", "write", "unmap")] == [6, 2, 0]
    assert count_after_io("--max-nsec 2") == count_after_io(f"--min-nsec {1 << 50}") == 10
    assert count_after_io(f"--granularity 0 --max-nsec {(1 << 64) - 1}") == 10

    for words, code, complaint in (
        ("bdev_enable_histogram --histogram -o zcopy Disk", INTERNAL_ERROR, "write_zeroes"),
        ("bdev_enable_histogram --histogram --granularity 64 Disk", INTERNAL_ERROR, "at most 16"),
        ("bdev_enable_histogram --histogram --granularity 12 Disk", INTERNAL_ERROR, "buckets"),
        ("bdev_enable_histogram --histogram --max-nsec 0 Disk", INTERNAL_ERROR, "less than"),
        ("bdev_enable_histogram --histogram Other", -errno.ENODEV, "Other"),
        ("bdev_get_histogram Other", -errno.ENODEV, "Other"),
    ):
        with pytest.raises(SpdkError, match=complaint) as failure:
            spdk(words)
        assert failure.value.code == code
    assert total(spdk("bdev_get_histogram Disk")) == 10
    spdk("bdev_enable_histogram --no-histogram Disk")
    with pytest.raises(RpcError, match="call bdev_enable_histogram first"):
        target.rpc("bdev_get_histogram", name="Disk")
    assert count_after_io("") == 10
    spdk("bdev_malloc_delete Disk")


def test_switching_under_load(lab):
    target = Steered(lab, "xdp")
    (name,), load = (bdev["name"] for bdev in target.rpc("bdev_get_bdevs")), Load(target)
    for granularity in range(8):
        target.rpc("bdev_enable_histogram", name=name, enable=True, granularity=granularity)
        wait_until(lambda: total(target.rpc("bdev_get_histogram", name=name)), "a count")
        if granularity % 2:
            target.rpc("bdev_enable_histogram", name=name, enable=False)
    load.finish()
