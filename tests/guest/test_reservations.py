# SPDX-License-Identifier: BSD-3-Clause
"""Two host identities in one Linux fence each other, with nvme-cli and with the kernel's ioctls."""

import struct
from pathlib import Path

from vm import Target
from vm.target import HOST_ID

from lab import NQN, PORT

RIVAL_ID = "c41d7e08-36b5-4a92-b7f3-9d0a5e2c6481"
KEY, RIVAL_KEY = 0xA1, 0xB2
REGISTRANTS_ONLY = 3  # Write Exclusive, in NVMe's numbering and in linux/pr.h's

# From linux/pr.h: the number of each ioctl, and its argument.
REGISTER, RESERVE, RELEASE = (200, "QQ8x"), (201, "QI4x"), (202, "QI4x")
PREEMPT_ABORT, CLEAR = (204, "QQI4x"), (205, "Q8x")
IOCTL_SCRIPT = """
import fcntl, os, sys
disk = os.open(sys.argv[1], os.O_RDWR)
for number, argument in zip(sys.argv[2::2], sys.argv[3::2]):
    assert fcntl.ioctl(disk, int(number), bytearray.fromhex(argument)) == 0, number
"""


def ioctls(guest, disk, *calls):
    words = []
    for (number, layout), *fields in calls:
        argument = struct.pack(layout, *fields)
        words += [1 << 30 | len(argument) << 16 | ord("p") << 8 | number, argument.hex()]
    guest.run("/usr/bin/python3", "-IS", "-c", IOCTL_SCRIPT, disk, *words)


def connect_rival(guest):
    """Returns its controller. It is a second path to the same disk, so only that tells it apart."""
    where = ["--transport", "tcp", "--traddr", Target.IPV6, "--trsvcid", PORT, "--nqn", NQN]
    who = ["--hostnqn", f"nqn.2014-08.org.nvmexpress:uuid:{RIVAL_ID}", "--hostid", RIVAL_ID]
    guest.run("nvme", "connect", *where, *who, "--keep-alive-tmo", 120)
    names = guest.glob("/sys/class/nvme-fabrics/ctl/nvme*/hostid")
    (folder,) = (Path(name).parent for name in names if guest.read(name) == RIVAL_ID)
    guest.await_disks(f"{folder}/nvme*n*", 1)
    return f"/dev/{folder.name}"


def test_two_hosts_fence_each_other(rig, guest):
    rig.start("--ns=ram:1M")
    first = rig.connect()
    ioctls(guest, first.disk, (REGISTER, 0, KEY), (RESERVE, KEY, REGISTRANTS_ONLY))
    rival = connect_rival(guest)
    write = ["nvme", "write", "-n1", "--data-size=512", "--data=/dev/zero"]

    def as_rival(command, *options):
        guest.run("nvme", command, rival, "-n1", *options)

    def report():
        status = first.query("resv-report", first.controller, "-n1", "--eds", "--numd=63")
        entries = {each["hostid"]: (each["rkey"], each["rcsts"]) for each in status["regctlext"]}
        return status["gen"], status["rtype"], status["ptpls"], entries

    assert "Reservation Conflict" in rig.refusal(*write, rival)
    as_rival("resv-register", f"--nrkey={RIVAL_KEY}")
    assert report() == (
        2,
        REGISTRANTS_ONLY,
        1,
        {HOST_ID.replace("-", ""): (KEY, 1), RIVAL_ID.replace("-", ""): (RIVAL_KEY, 0)},
    )
    assert "Host Identifier Inconsistent" in rig.refusal("nvme", "resv-report", rival, "-n1")

    takeover = [f"--crkey={RIVAL_KEY}", f"--rtype={REGISTRANTS_ONLY}"]
    as_rival("resv-acquire", *takeover, f"--prkey={KEY}", "--racqa=2")
    as_rival("resv-release", *takeover)
    as_rival("resv-acquire", *takeover)
    guest.run(*write, rival)
    notice = first.query("resv-notif-log", first.controller)
    assert (notice["count"], notice["rn_log_type"], notice["nsid"]) == (1, 1, 1)

    # With the rival gone, its reservation stands, and the disk's only path is the fenced host's.
    guest.run("nvme", "disconnect", "--device", rival)
    block_write = ["dd", "if=/dev/zero", f"of={first.disk}", "bs=4k", "count=1", "oflag=direct"]
    assert "Invalid exchange" in rig.refusal(*block_write)
    assert "reservation conflict" in guest.run("dmesg", "--read-clear").stdout
    assert report() == (3, REGISTRANTS_ONLY, 1, {RIVAL_ID.replace("-", ""): (RIVAL_KEY, 1)})

    ioctls(
        guest,
        first.disk,
        (REGISTER, 0, KEY),
        (PREEMPT_ABORT, KEY, RIVAL_KEY, REGISTRANTS_ONLY),
        (RELEASE, KEY, REGISTRANTS_ONLY),
        (CLEAR, KEY),
    )
    guest.run(*block_write)
    assert report() == (6, 0, 1, {})
