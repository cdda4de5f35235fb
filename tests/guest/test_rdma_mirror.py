# SPDX-License-Identifier: BSD-3-Clause
"""Linux's RDMA host has reads and a write in a mirror's member when that hangs."""

from rdma_rig import connect
from roce import ROCE
from test_rdma_faults import running
from test_rdma_slow_log import FREEZABLE_DISK, FROZEN, NO_DISK
from vm import PATIENCE

from lab import NQN, wait_until

DIRECT = "bs=64k status=none iflag=direct"


def test_the_host_sees_no_error(guest, bin_dir):
    def in_flight():
        return [int(word) for word in guest.read("/sys/block/loop6/inflight").split()]

    def is_in_step():
        (mirror,) = target.rpc("nvmfx_get_status")["mirrors"]
        return mirror["state"] == "ok" and "progress" not in mirror

    with (
        ROCE.present(guest),
        guest.holding(FREEZABLE_DISK, NO_DISK),
        running(guest, bin_dir) as target,
    ):
        target.rpc("nvmf_subsystem_remove_ns", nqn=NQN, nsid=1)
        target.rpc("bdev_aio_create", name="Cold", filename="/dev/loop6", block_size=512)
        members = {"raid_level": "raid1", "base_bdevs": ["Cold", "Ram"], "nvmfx_force": True}
        target.rpc("bdev_raid_create", name="Mirror", nvmfx_timeout_ms=3000, **members)
        target.rpc("nvmf_subsystem_add_ns", nqn=NQN, namespace={"bdev_name": "Mirror", "nsid": 1})
        wait_until(is_in_step, "the mirror to be in step", PATIENCE)
        with connect(guest) as host:
            guest.shell(f"dd if=/dev/urandom of={host.disk} bs=64k count=4 oflag=direct")
            expected = guest.shell(f"dd if={host.disk} count=4 {DIRECT} | md5sum")
            # The loop device does one thing at a time, so reads wait behind this write.
            script = f"""
                dd if=/dev/zero of={host.disk} bs=64k seek=32 count=1 oflag=direct status=none &
                until grep -q '[1-9]$' /sys/block/loop6/inflight; do sleep 0.01; done
                for n in 1 2 3 4; do dd if={host.disk} count=4 {DIRECT} | md5sum & done
                wait
            """
            with guest.holding(*FROZEN):
                assert guest.shell(script) == 4 * expected
                assert in_flight()[0] > 0, "no read was left behind"
            wait_until(is_in_step, "the member to be caught up", PATIENCE)
            assert host.query("smart-log", host.controller)["num_err_log_entries"] in (0, "0")
            guest.run("cmp", host.disk, "/dev/loop6", "--bytes=4M")
