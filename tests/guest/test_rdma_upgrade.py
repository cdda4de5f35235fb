# SPDX-License-Identifier: BSD-3-Clause
"""Linux's host on RDMA across an upgrade, which ends its controller as a lost connection does."""

import contextlib

from rdma_rig import RdmaTarget, connect
from roce import ROCE
from vm import PATIENCE
from vm.target import RPC_SOCKET

from lab import wait_until

FIO = """--name=load --direct=1 --ioengine=libaio --iodepth=8 --rw=randwrite --bs=16k --thread
    --size=1M --verify=crc32c --verify_fatal=1 --verify_state_save=0 --rate_iops=32"""


def test_the_host_reconnects_and_loses_no_write(guest, bin_dir):
    program = bin_dir / "nvmfxd"
    with contextlib.ExitStack() as stack:
        stack.enter_context(ROCE.present(guest))
        target = RdmaTarget(guest, program, "--cores=1", *RdmaTarget.configure(guest))
        stack.callback(target.close)
        connection = stack.enter_context(connect(guest, "--reconnect-delay=1"))
        (old,) = {flow["cntlid"] for flow in target.io_flows()}

        def counters():
            return target.status()["counters"]

        before = counters()
        load = guest.start("fio", *FIO.split(), f"--filename={connection.disk}")
        wait_until(lambda: counters()["rdma_commands"] > before["rdma_commands"], "I/O", PATIENCE)
        before = counters()
        result = guest.run(program, "upgrade", "--max-pause=60000", "--rpc-socket", RPC_SOCKET)
        notice, outcome = result.stdout.splitlines()
        assert "RDMA queues cannot be handed over" in notice and outcome.startswith("upgraded")
        after = counters()
        guest.finish(load)
        guest.run("dd", f"if={connection.disk}", "of=/dev/null", "count=1", "iflag=direct")
        assert "Successfully reconnected" in guest.run("dmesg", "--read-clear").stdout
        assert (
            all(after[name] >= count for name, count in before.items())
            and before["rdma_completions"]
        )
        assert min(flow["cntlid"] for flow in target.io_flows()) > old
