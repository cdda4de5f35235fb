# SPDX-License-Identifier: BSD-3-Clause
"""The test bed itself: other tests prove nothing if it does not do what it says."""

from pathlib import Path

import pytest

from lab import PORT, Lab
from lab.process import Process

FRAME_BYTES = 1514


def connection_across(lab, network):
    listener = lab.enter_context(network.target.socket())
    listener.bind((network.target_address(), PORT))
    listener.listen()
    sender = lab.enter_context(network.host.socket())
    sender.connect(listener.getsockname())
    return sender, lab.enter_context(listener.accept()[0])


@pytest.mark.parametrize("hop", [None, "bridge", "route"])
def test_host_reaches_target(lab, hop):
    network = lab.network(hop=hop)
    for family in (4, 6):
        ping = network.host.run("ping", "-c1", "-w20", network.target_address(family))
        assert f"ttl={63 if hop == 'route' else 64}" in ping.stdout


@pytest.mark.parametrize(
    ("hop", "single_frames"), [("bridge", True), ("route", True), ("bridge", False)]
)
def test_hop_drops_frames_or_whole_packets(lab, hop, single_frames):
    network = lab.network(hop=hop, single_frames=single_frames)
    sender, receiver = connection_across(lab, network)

    network.drop(100)
    sender.sendall(bytes(10000))
    dropped = network.dropped()["to_target"]
    assert dropped["packets"] > 0
    assert (dropped["bytes"] / dropped["packets"] <= FRAME_BYTES) == single_frames

    network.drop(0)
    with receiver.makefile("rb") as stream:
        assert stream.read(10000) == bytes(10000)


def test_hop_can_spare_what_follows_a_silence(lab):
    network = lab.network(hop="bridge")
    sender, receiver = connection_across(lab, network)
    network.drop(100, directions=["to_target"], spare_retries=True)
    sender.sendall(bytes(4000))
    with receiver.makefile("rb") as stream:
        assert stream.read(4000) == bytes(4000)
    assert network.dropped()["to_target"]["packets"] > 0


def test_namespaces_go_away_after_a_failure(bin_dir):
    with pytest.raises(ZeroDivisionError), Lab(bin_dir) as lab:
        path = Path("/run/netns", lab.namespace().name)
        assert path.exists()
        raise ZeroDivisionError
    assert not path.exists()


@pytest.mark.parametrize(
    ("script", "complaint"),
    [
        ("exit 3", "exit status 3"),
        ("echo '==1==ERROR: AddressSanitizer: heap-use-after-free' >&2", "sanitizer report"),
        ("echo 'a.c:1:2: runtime error: shift exponent' >&2", "sanitizer report"),
    ],
)
def test_unclean_end_is_a_failure(lab, script, complaint):
    process = Process(lab.namespace(), ["sh", "-c", script], lab.directory())
    with pytest.raises(AssertionError, match=complaint):
        process.wait()
