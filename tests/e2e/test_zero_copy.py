# SPDX-License-Identifier: BSD-3-Clause
"""How the daemon asks for zero-copy, with zero_copy_driver.c in place of a driver that has it."""

import errno
import itertools
import os
import re
from pathlib import Path

import pytest

from lab import require
from lab.shim import build_shim, preloaded
from lab.target import Target

COPY, ZERO_COPY, NEED_WAKEUP, MULTI_BUFFER = 2, 4, 8, 16


@pytest.fixture(scope="module")
def driver(module_lab):
    return build_shim(module_lab, Path(__file__).with_name("zero_copy_driver.c"))


@pytest.fixture
def start(lab, driver, monkeypatch):
    def start_target(*answers, mtu=1500, queues=2, **options):
        network = lab.network(mtu=mtu, queues=queues)
        monkeypatch.setenv("ZERO_COPY_ANSWERS", " ".join(map(str, answers)))
        with preloaded(driver):
            return Target(lab, "xdp", "ram:8M", network=network, **options)

    return start_target


def binds(target):
    found = re.findall(r"^bind queue (\d+) flags (\d+)$", target.daemon.stderr, re.MULTILINE)
    return [(int(queue), int(flags)) for queue, flags in found]


def modes(target):
    """Each queue's requests in order, without the repeats that a busy queue causes."""
    asked = ((queue, flags & (COPY | ZERO_COPY)) for queue, flags in binds(target))
    return [request for request, _ in itertools.groupby(asked)]


def outcome(target):
    (interface,) = target.daemon.status()["interfaces"]
    return interface["zero_copy"], interface["transmit"]


def assert_data_flows(target):
    controller = target.controller()
    queue, volume, data = target.io_queue(controller), controller.volume(1), os.urandom(65536)
    queue.run(volume.write(0, data))
    assert queue.run(volume.read(0, len(data))) == data
    target.assert_path_carried(2)


@pytest.mark.parametrize(("mtu", "extra"), [(1500, 0), (3000, 0), (9000, MULTI_BUFFER)])
def test_zero_copy_is_forced_and_sends_on_the_ring(start, mtu, extra):
    target = start(mtu=mtu)
    assert binds(target) == [(queue, ZERO_COPY | NEED_WAKEUP | extra) for queue in (0, 1)]
    assert outcome(target) == (True, "ring")
    assert_data_flows(target)
    assert target.daemon.counters()["xdp_tx_frames"] >= 65536 // mtu


def test_a_busy_queue_is_asked_again(start):
    target = start(errno.EBUSY, errno.EBUSY, 0, errno.EBUSY)
    assert [queue for queue, _ in binds(target)] == [0, 0, 0, 1, 1]
    assert outcome(target) == (True, "ring")


def test_a_driver_without_it_gets_copy_mode(start):
    target = start(errno.EOPNOTSUPP)
    assert modes(target) == [(0, ZERO_COPY), (0, COPY), (1, COPY)]
    assert outcome(target) == (False, "super-frames")
    assert re.search(r"target0 +native +super-frames +no ", target.daemon.stdout)


def test_a_refusal_on_a_later_queue_puts_all_in_copy_mode(start):
    target = start(0, errno.ENOMEM)
    assert modes(target) == [(0, ZERO_COPY), (1, ZERO_COPY), (0, COPY), (1, COPY)]
    assert outcome(target) == (False, "super-frames")
    assert "refused zero-copy on queue 1 (Cannot allocate memory)" in target.daemon.stderr
    assert_data_flows(target)


def test_generic_mode_never_asks(start):
    target = start(flags=("--xdp-mode", "generic"))
    assert modes(target) == [(0, COPY), (1, COPY)]


def test_workers_do_not_share_a_ring_for_packets_of_several_frames(start):
    require(len(os.sched_getaffinity(0)) > 1, "needs two cores")
    target = start(mtu=9000, queues=1, workers=2)
    assert outcome(target) == (True, "super-frames")
    assert_data_flows(target)
