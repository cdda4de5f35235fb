# SPDX-License-Identifier: BSD-3-Clause
"""Zero-copy on igb and virtio-net, with Linux's host. These have a newer guest of their own."""

import re

import nics
import pytest
from fio_load import FioLoad
from nics import IGB, VIRTIO_NET, OtherTraffic, Port
from vm import PATIENCE, Drive, Target

from lab import wait_until

DRIVE = Drive("served", slot=0x10)
LOSSES = (
    *("tcp_timeouts", "tcp_bad_checksums", "xdp_rx_malformed", "xdp_tx_dropped"),
    *("bpf_dropped_no_socket", "bpf_dropped_backlog", "xsk_rx_dropped", "xsk_rx_ring_full"),
    *("xsk_rx_fill_ring_empty_descs", "xsk_tx_invalid_descs"),
)

both_drivers = pytest.mark.parametrize("nic", [IGB, VIRTIO_NET], ids=lambda nic: nic.name)


@pytest.fixture(scope="module")
def machine(module_lab):
    return nics.boot(module_lab, [DRIVE])


@pytest.fixture(scope="module")
def guest(machine):
    return machine[0]


@pytest.fixture
def port(machine, rig, nic):
    made = Port(*machine, nic)
    rig.callback(made.unplug)
    return made


def interface(target):
    (report,) = target.status()["interfaces"]
    return report


def serve(rig, port, *arguments):
    """Returns the daemon, and its disk at the host."""
    target = rig.start(*(arguments or ["--ns=ram:16M"]), cores="0,1")
    port.await_traffic()
    return target, rig.connect("--nr-io-queues=2")


@both_drivers
@pytest.mark.parametrize("queues", [1, 2, 8])
@pytest.mark.parametrize("tune", [[], ["--tune"]], ids=["plain", "tuned"])
def test_zero_copy(rig, port, queues, tune):
    port.plug(queues)
    before = port.settings()
    target, connection = serve(rig, port, "--ns=ram:16M", *tune)
    got = interface(target)
    assert (got["xdp_mode"], got["zero_copy"], got["transmit"]) == ("native", True, "ring")
    assert got["busy_poll"] == bool(tune)
    assert port.zero_copy_queues() == set(range(queues))
    # virtio-net adds one for each CPU, if it has that many.
    assert got["rx_queues"] == queues + 2 * (port.nic == VIRTIO_NET and queues < nics.MAX_QUEUES)

    with OtherTraffic(port.switch) as traffic, FioLoad(target, connection.disk) as load:
        load.advance_on("xdp")
        load.tour()
        traffic.finish()
    counters = target.status()["counters"]
    print(counters)
    assert (counters["lifts"], counters["hand_backs"]) == (6, 4)
    assert counters["xdp_tx_frames"] > 1000
    assert {name: counters[name] for name in LOSSES} == dict.fromkeys(LOSSES, 0)

    connection.close()
    target.close()
    port.await_traffic()
    assert port.settings() == before
