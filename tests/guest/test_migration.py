# SPDX-License-Identifier: BSD-3-Clause
"""One mounted file system under fio verify, while all of the storage below it is replaced."""

import contextlib
import json
import os
import re
import shlex
from pathlib import Path

import pytest
from drives import FAULTY, MAIN, MULTIPATH, WORN
from test_faults import POWER_OFF, POWER_ON, set_slot_control
from two_paths import FIRST, SECOND, Controller, Daemon, second_link
from vm import PATIENCE
from vm.target import HOST_NQN

from lab import NQN, wait_until
from lab.soak import SOAKING

PLACE = "/run/mounted"
# Both jobs verify as they go. The second goes through the page cache and ext4's journal.
LOAD = f"""--directory={PLACE} --thread --clocksource=clock_gettime --output-format=json
    --rw=randwrite --time_based --runtime=900 --rate_iops=60 --fallocate=none
    --verify=crc32c --verify_backlog=32 --verify_fatal=1 --verify_state_save=0
    --name=direct --size=8M --direct=1 --ioengine=libaio --iodepth=8 --bsrange=4k-32k
    --name=synced --size=4M --bs=8k --fsync=8"""


def erase(guest, *drives):
    """From outside the guest, so that no driver has to be changed for it."""
    for drive in drives:
        image = drive.image(guest.directory, 1)
        os.truncate(image, 0)
        os.truncate(image, drive.volumes[0].size)


@pytest.mark.soak
def test_a_file_system_outlives_its_drives_and_its_daemon(rig, guest):
    def command(daemon, line):
        return [rig.program, *line.split(), f"--rpc-socket=/run/{daemon}.sock"]

    def nvmfxd(line, daemon="old"):
        return guest.run(*command(daemon, line)).stdout

    def members():
        (mirror,) = json.loads(nvmfxd("mirror list --json"))
        return {member["backend"]: member["state"] for member in mirror["members"]}

    def has_tried_to_reopen():
        return "does not answer" in str(json.loads(nvmfxd("status --json"))["pending"])

    def is_rebuilt():
        assert not guest.peek(replacing).returncode, guest.peek(replacing)
        return members().get(spare) == "current"

    def go_on(path, name):
        """Adds a file that only this stage's storage has been given."""
        print("stage:", name)
        assert guest.peek(fio).returncode is None, guest.peek(fio)
        path.await_traffic()
        guest.shell(f"""
            head -c 256k /dev/urandom | tee {PLACE}/{name} | sha256sum |
                sed 's|-|{PLACE}/{name}|' >>/run/digests
            sync {PLACE}/{name}
        """)

    drives = FAULTY, WORN, MULTIPATH, MAIN
    lost, kept, spare, large = (f"vfio:{drive.address}" for drive in drives)
    rig.bind(*drives)
    erase(guest, *drives)
    rig.callback(erase, guest, *drives)
    rig.enter_context(second_link(guest))
    loopback = "ip -netns target link set lo"  # between the two daemons
    rig.enter_context(guest.holding(f"{loopback} up", f"{loopback} down"))
    rig.enter_context(guest.holding("truncate -s 64M /run/far.img", "rm /run/far.img /run/digests"))
    old_daemon = rig.enter_context(
        contextlib.closing(Daemon(guest, rig.program, "old", [], [FIRST]))
    )
    rig.enter_context(contextlib.closing(Daemon(guest, rig.program, "new", [], [])))
    nvmfxd(f"subsystem add {NQN} --listen {FIRST.address} --allow-host {HOST_NQN}")
    nvmfxd(f"mirror create safe {kept} {lost}")
    nvmfxd("ns add bdev:safe")
    nvmfxd("mirror wait safe")
    old = rig.enter_context(contextlib.closing(Controller(guest, FIRST)))
    (disk,) = old.disks(1)
    identity = guest.read(f"/sys/block/{Path(disk).name}/wwid")
    guest.run("mkfs.ext4", "-q", disk)

    with guest.holding(f"mkdir -p {PLACE}; mount {disk} {PLACE}", f"umount {PLACE}"):
        fio = guest.start("fio", *LOAD.split())
        try:
            go_on(old, "mirrored")
            assert (members(), old_daemon.io_paths()) == (
                {kept: "current", lost: "current"},
                {"xdp"},
            )
            # Put back in the end, or vfio would wait a minute for it to come out of its reset.
            with guest.holding(set_slot_control(POWER_OFF), set_slot_control(POWER_ON)):
                wait_until(lambda: members().get(lost) != "current", "the drive's loss", PATIENCE)
                go_on(old, "degraded")
                if SOAKING:
                    wait_until(has_tried_to_reopen, "an attempt to open the drive again", PATIENCE)
                replacing = guest.start(*command("old", f"mirror replace safe {spare}"))
                wait_until(is_rebuilt, "the new drive to be current", PATIENCE)
            guest.finish(replacing)
            assert members() == {kept: "current", spare: "current"}
            nvmfxd(f"mirror remove safe {kept}")
            erase(guest, FAULTY, WORN)
            go_on(old, "rebuilt")

            nvmfxd(f"volume store create pool {large}")
            nvmfxd("ns move 1 --store pool")
            nvmfxd("mirror delete safe --force")
            erase(guest, MULTIPATH)
            go_on(old, "on-a-volume")

            nvmfxd("volume store create far /run/far.img --block-size 512", "new")
            move = f"subsystem move {NQN} --to /run/new.sock --listen {SECOND.address} --store far"
            refusal = rig.refusal(*command("old", f"{move} --wait 0"))
            connect = shlex.split(re.search("`(nvme connect .*)` there", refusal)[1])
            new = rig.enter_context(contextlib.closing(Controller(guest, SECOND, connect)))
            new.await_state("inaccessible")
            nvmfxd(move)
            go_on(new, "moved")
        except BaseException:
            print(old_daemon.log)
            guest.run("nvme", "disconnect", "--nqn", NQN)  # or fio's writes would wait for minutes
            raise
        finally:
            guest.signal(fio, "SIGINT")
            output = guest.finish(fio, check=False).stdout
        jobs = json.loads(output[output.index("{") :])["jobs"]
        assert [(job["error"], job["read"]["total_ios"] > 0) for job in jobs] == [(0, True)] * 2

    erase(guest, MAIN)
    assert guest.read(f"/sys/block/{Path(disk).name}/wwid") == identity
    guest.run("e2fsck", "-fn", disk)
    with guest.holding(f"mount -o ro {disk} {PLACE}", f"umount {PLACE}"):
        assert guest.shell("sha256sum --check /run/digests").count("OK") == 5
