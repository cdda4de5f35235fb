# SPDX-License-Identifier: BSD-3-Clause
"""A capture, traces, the slow-command log and a histogram together, under load."""

from test_histogram import total
from test_slow_log import BLOCK
from test_trace import start_trace

from lab import NQN, wait_until
from lab.capture import Capture
from lab.slow_log import SlowLog
from lab.steering import Load, Steered


def test_every_observer_while_flows_devices_and_readers_go(lab):
    """For the sanitizers, which fail it if a worker uses what the control thread has let go."""
    target = Steered(lab, "xdp")
    load, log = Load(target, depth=2), SlowLog(target.rpc, threshold_us=0)
    (busy,) = (bdev["name"] for bdev in target.rpc("bdev_get_bdevs"))

    def await_io():
        """By the histogram, since a visit to the workers would order their steps before ours."""
        before = total(target.rpc("bdev_get_histogram", name=busy))
        wait_until(lambda: total(target.rpc("bdev_get_histogram", name=busy)) > before, "I/O")

    for number, way in enumerate(("socket", "xdp", "xdp")):
        name = f"Brief{number}"
        target.rpc("bdev_null_create", name=name, num_blocks=64, block_size=BLOCK)
        nsid = target.rpc("nvmf_subsystem_add_ns", nqn=NQN, namespace={"bdev_name": name})
        controller = target.controller()
        read, queue = controller.volume(nsid).read(0, BLOCK), target.io_queue(controller)
        brief = target.flow(queue)
        lasting = next(flow for flow in target.daemon.io_flows() if flow["id"] in load.ids)
        ending, killed = start_trace(target, brief["id"]), start_trace(target, lasting["id"])
        capture = Capture(target, "--max-size=1T")

        def send_reads(queue=queue, read=read):
            return [queue.submit(read) for _ in range(16)]

        reads = []
        for granularity in (1, 2):
            for bdev in (busy, name):
                target.rpc("bdev_enable_histogram", name=bdev, enable=True, granularity=granularity)
            reads += send_reads()
            flows = target.daemon.io_flows()
            target.move_together(
                [(flow, {"core": target.other_core(flow["core"]), "path": way}) for flow in flows]
            )
            log.await_ended()
            await_io()
        for request in reads:
            queue.finish(request)
        send_reads()
        target.rpc("bdev_null_delete", name=name)
        send_reads()
        queue.abort()
        killed.kill()
        capture.kill()
        ending.wait()
        assert ending.stdout.count(" read ") >= len(reads) and "the flow has ended" in ending.stderr
        gone = f"the capture of pid {capture.pid} has ended"
        wait_until(lambda gone=gone: gone in target.daemon.stderr, "the capture's end")
    load.finish()
    target.daemon.stop()
