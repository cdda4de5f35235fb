# SPDX-License-Identifier: BSD-3-Clause
"""How the daemon chooses a mode, with fake_driver.c in place of drivers that this machine lacks."""

import errno
import itertools
import os
import re

import pytest

from lab import require_kernel
from lab.target import Target

COPY, ZERO_COPY, NEED_WAKEUP = 2, 4, 8


@pytest.fixture
def start(lab, fake_driver):
    def start_target(*answers, mtu=1500, queues=2, **options):
        network = lab.network(mtu=mtu, queues=queues)
        with fake_driver(ZERO_COPY_ANSWERS=" ".join(map(str, answers))):
            return Target(lab, "xdp", "ram:8M", network=network, **options)

    return start_target


def refusal(lab, network, *flags):
    socket = lab.directory() / "rpc.sock"
    flags = ["--iface", "target0", "--empty", "--rpc-socket", socket, *flags]
    result = lab.run(network.target, "nvmfxd", "start", *flags)
    assert result.returncode == 1 and not network.xdp_attached()
    return result.stderr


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


@pytest.mark.parametrize("mtu", [1500, 3000])
def test_zero_copy_is_forced_and_sends_on_the_ring(start, mtu):
    target = start(mtu=mtu)
    assert binds(target) == [(queue, ZERO_COPY | NEED_WAKEUP) for queue in (0, 1)]
    assert outcome(target) == (True, "ring")
    assert target.daemon.stderr.index("bind queue 1") < target.daemon.stderr.index("attach")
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
    assert "target0: no zero-copy: the driver has no zero-copy" in target.daemon.stdout


def test_a_refusal_on_a_later_queue_puts_all_in_copy_mode(start):
    target = start(0, errno.ENOMEM)
    assert modes(target) == [(0, ZERO_COPY), (1, ZERO_COPY), (0, COPY), (1, COPY)]
    assert outcome(target) == (False, "super-frames")
    assert "refused zero-copy on queue 1 (Cannot allocate memory)" in target.daemon.stdout
    assert_data_flows(target)


@pytest.mark.parametrize("flag", ["--xdp-mode=generic", "--xdp-zero-copy=off"])
def test_an_option_keeps_it_from_asking(start, flag):
    target = start(flags=[flag])
    assert modes(target) == [(0, COPY), (1, COPY)]
    assert target.daemon.status()["interfaces"][0]["reason"] == flag.replace("=", " is ")


def test_it_is_not_asked_for_at_an_mtu_that_a_frame_cannot_hold(start):
    """Some drivers would agree, and then drop everybody's long frames."""
    assert modes(start(mtu=3500)) == [(0, COPY), (1, COPY)]


def test_insisting_on_it(lab):
    network = lab.network()
    message = refusal(lab, network, "--xdp-zero-copy", "on")
    assert "target0: cannot use zero-copy: the driver has no zero-copy; omit --xdp-" in message
    for flags in (["--iface", "target0", "--xdp-mode", "generic"], []):
        result = lab.run(network.target, "nvmfxd", "start", "--xdp-zero-copy", "on", *flags)
        assert result.returncode == 2 and "--xdp-zero-copy" in result.stderr


def test_hardware_that_refuses_native_xdp_gets_none(lab, fake_driver):
    """Generic XDP would slow all of its traffic."""
    network = lab.network(queues=4)
    network.target.run("ethtool", "-L", "target0", "rx", "4")
    cure = "sudo ethtool -L target0 combined 2"
    with fake_driver(DRIVER_NAME="ena", NATIVE_ANSWER=errno.EINVAL):
        assert f"run `{cure}`, or omit" in refusal(lab, network, "--xdp-mode", "native")
        target = Target(lab, "xdp", "ram:8M", network=network, flags=["--xdp-mode=auto"])
    (interface,) = target.daemon.status()["interfaces"]
    assert (interface["xdp_mode"], interface["command"]) == ("off", cure)
    assert f"$ {cure}" in target.daemon.stdout and not network.xdp_attached()
    target.path = "socket"
    target.load()


def test_a_virtual_device_that_refuses_native_xdp_gets_generic(lab, fake_driver):
    with fake_driver(DRIVER_NAME="tun", NATIVE_ANSWER=errno.EINVAL):
        target = Target(lab, "xdp", "ram:8M", flags=["--xdp-mode=auto"])
    (interface,) = target.daemon.status()["interfaces"]
    assert interface["xdp_mode"] == "generic" and "refused native XDP" in interface["reason"]
    assert_data_flows(target)


@pytest.mark.parametrize(("asked", "got"), [("auto", "generic"), ("native", "native")])
def test_only_native_xdp_takes_the_offload_from_the_peer_of_a_veth(lab, asked, got):
    require_kernel(6, 6, "generic XDP on veth")
    target = Target(lab, "xdp", "ram:8M", flags=["--xdp-mode", asked])
    assert target.daemon.interface()["xdp_mode"] == got
    features = target.network.host.run("ethtool", "-k", "host0").stdout
    assert ("tcp-segmentation-offload: on" in features) == (got == "generic")
    assert_data_flows(target)
