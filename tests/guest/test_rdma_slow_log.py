# SPDX-License-Identifier: BSD-3-Clause
"""Each cause of a wait, in the slow-command log and in a trace, over RDMA."""

import contextlib
import json

from rdma_rig import ScriptedHost
from roce import ROCE
from test_rdma_faults import running
from vm import MIB, PATIENCE
from vm.target import RPC_SOCKET

from lab import NQN, wait_until
from lab.slow_log import SlowLog

FREEZABLE_DISK = """
modprobe --all loop ext4; mkdir -p /run/cold; truncate -s 24M /run/cold.img
mkfs.ext4 -qF -O ^has_journal /run/cold.img; losetup /dev/loop5 /run/cold.img
mount /dev/loop5 /run/cold; truncate -s 4M /run/cold/disk; losetup /dev/loop6 /run/cold/disk
"""
NO_DISK = "losetup -d /dev/loop6; umount --lazy /run/cold; losetup -d /dev/loop5; rm /run/cold.img"
FROZEN = ("fsfreeze --freeze /run/cold", "fsfreeze --unfreeze /run/cold")


def test_each_cause_of_a_wait(guest, bin_dir):
    with (
        ROCE.present(guest),
        guest.holding(FREEZABLE_DISK, NO_DISK),
        running(guest, bin_dir, max_io_size=MIB) as target,
        contextlib.ExitStack() as until_killed,
    ):
        target.rpc("nvmf_subsystem_remove_ns", nqn=NQN, nsid=1)
        target.rpc("bdev_aio_create", name="Cold", filename="/dev/loop6", block_size=512)
        target.rpc("nvmf_subsystem_add_ns", nqn=NQN, namespace={"bdev_name": "Cold", "nsid": 1})
        log = SlowLog(target.rpc, timeout=PATIENCE)
        steps = ["connect", "connect qid=1", "pause", f"write length={MIB} count=12", "pause"]
        # No response of these has anywhere to go, and the last is half of a pair.
        steps += ["read deaf=1", "pause", f"read deaf=1 length={MIB} count=24"]
        steps += ["write deaf=1 fused=1 in_capsule=1", "pause"]
        host = ScriptedHost(guest, bin_dir, *steps)
        until_killed.callback(host.kill)  # even after a failure, or the device cannot be removed
        host.await_pause()
        (flow,) = target.io_flows()
        steerctl = [bin_dir / "steerctl", "--rpc-socket", RPC_SOCKET]
        trace = guest.start(*steerctl, "trace", flow["id"], "--json")
        wait_until(lambda: "tracing" in str(guest.peek(trace, 0.05)), "the trace", PATIENCE)

        with guest.holding(*FROZEN):
            host.resume()
            stuck = [log.await_stuck("device", cid=1), log.await_stuck("buffer", cid=12)]
        host.await_pause(2)
        for each in stuck:
            record = log.expect_logged(each, also=["buffer"])
            assert (record["path"], record["bdev"], record["status"]) == ("rdma", "Cold", 0)

        host.resume()
        stuck = [log.await_stuck("network", operation="read")]
        host.await_pause(3)
        target.rpc("bdev_set_qos_limit", name="Cold", r_mbytes_per_sec=1)
        host.resume()
        stuck.append(log.await_stuck("ordering", operation="compare"))
        stuck.append(log.await_stuck("rate_limit", cid=24))
        until_killed.close()
        for each in stuck:
            log.expect_logged(each, "unanswered", also=["buffer", "rate_limit"])

        traced = [json.loads(line) for line in guest.finish(trace).stdout.splitlines()]
        assert len(traced) == 12 + 1 + 24 + 1
        assert all(each["waited_us"]["network"] > 0 for each in traced[:12])
