# SPDX-License-Identifier: BSD-3-Clause
"""A flow's latency, windows and retransmissions, on both paths."""

import socket

import pytest

from lab import wait_until
from lab.requirements import require_kernel
from lab.target import KIB, PATHS, Target


@pytest.mark.parametrize("path", PATHS)
def test_latency_is_the_flows_own(lab, path):
    target = Target(lab, path, "null:1G", "null:1G")
    target.rpc(
        "bdev_set_qos_limit", name=target.rpc("bdev_get_bdevs")[0]["name"], r_mbytes_per_sec=1
    )
    controller = target.controller()
    limited, free, idle = (target.io_queue(controller) for _ in range(3))
    slow, fast = (controller.volume(nsid).read(0, 64 * KIB) for nsid in (1, 2))

    def shows_the_limit():
        """A read waits 62 ms for the one before it."""
        for request in [limited.submit(slow) for _ in range(3)]:
            limited.finish(request)
        free.run(fast)
        waited, unhindered = (target.flow(queue)["latency_us"] for queue in (limited, free))
        return waited and unhindered is not None and unhindered < 50_000 < waited < 1_000_000

    wait_until(shows_the_limit, "the latencies")
    assert target.flow(idle)["latency_us"] is None
    wait_until(lambda: target.flow(limited)["latency_us"] is None, "the figure to age")


@pytest.mark.parametrize("path", PATHS)
def test_a_stalled_flow_shows_why(lab, path):
    require_kernel(6, 2, "a socket's receive window")
    target = Target(lab, path, "null:1G", network=lab.network(hop="bridge"))
    controller = target.controller()
    queue, volume = target.io_queue(controller), controller.volume(1)

    def flow_with(condition, what):
        return wait_until(lambda: condition(flow := target.flow(queue)) and flow, what)

    queue.socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 64 * KIB)
    unread = [queue.submit(volume.read(0, 128 * KIB)) for _ in range(8)]
    flow = flow_with(lambda flow: flow["send_window"] < 1500, "the host's window to close")
    assert flow["receive_window"] > 8 * KIB and flow["congestion_window"] > KIB and flow["rtt_us"]
    for request in unread:
        queue.finish(request)

    def has_opened():
        queue.run(volume.read(0, 512))  # a window update alone does not wake a socket's worker
        return (flow := target.flow(queue))["send_window"] > 8 * KIB and flow

    before = wait_until(has_opened, "the host's window to open")

    # Nothing arrives now that would have the worker look at the flow.
    target.network.drop(100, ["to_host"])
    request = queue.submit(volume.read(0, 512))
    flow_with(
        lambda flow: flow["retransmits"] > before["retransmits"] + 1
        and flow["congestion_window"] < 3 * 1500,
        "timeouts",
    )
    target.network.heal()
    queue.finish(request)
