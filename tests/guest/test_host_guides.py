# SPDX-License-Identifier: BSD-3-Clause
"""The guides to Linux hosts and to maintenance: their commands, and what they say of timeouts."""

import contextlib
import re
from pathlib import Path

import pytest
from test_service import LOG, PROGRAMS, UNITS, inside, write, write_all  # noqa: F401
from vm import PATIENCE, Target

from lab import NQN, wait_until
from lab.guides import examples

# ruff: noqa: F811 (`inside` is a fixture)

IMAGE = "/var/lib/nvmfxd/guide.img"
PATHS = "/sys/class/nvme-fabrics/ctl/nvme*"
TROUBLE = r"WARNING:|BUG:"


def for_the_guest(page, heading):
    """With the guest's address and NQN in place of the guide's."""
    return [
        block.replace("192.0.2.1", Target.IPV4).replace("nqn.2014-08.org.example:db", NQN)
        for block in examples(page, heading)
    ]


def make_image(guest):
    guest.shell(f"mkdir -p /var/lib/nvmfxd; truncate -s 8M {IMAGE}")


def await_state(guest, folder, state):
    wait_until(lambda: guest.read(f"{folder}/state") == state, state, PATIENCE)


@pytest.mark.parametrize("inside", [["unshare", "--mount"]], ids=["host"], indirect=True)
def test_a_host_that_boots_before_the_target_gets_its_disk(rig, guest, inside):
    setup, drop_in, enable, fstab = for_the_guest("hosts.md", "Connecting at boot")
    make_image(guest)
    guest.run("mkfs.ext4", "-q", "-U", re.match(r"UUID=(\S+)", fstab)[1], IMAGE)
    name = "nvmf-autoconnect.service"
    write_all(
        guest,
        {
            name: Path("/lib/systemd/system", name).read_text(),
            f"{name}.d/override.conf": drop_in,
            f"{name}.d/test.conf": f"[Service]\nStandardOutput=append:{LOG}\nRestartSec=1\n",
            "fstab": fstab,
        },
    )
    rig.callback(guest.run, "rm", "-f", f"/etc/systemd/system/default.target.wants/{name}")
    # Only this systemd's mounts have the new /etc/nvme.
    inside("sh", "-ec", f"mount -t tmpfs empty /etc/nvme\n{setup}{enable}")
    assert guest.glob(f"/etc/systemd/system/*.wants/{name}")
    assert inside("sh", "-c", f"systemctl start {name} 2>/dev/null; echo $?") == "1\n"

    target = Target(guest, rig.program, "--cores=1", "--discovery", "--ns", IMAGE, xdp=False)
    rig.enter_context(contextlib.closing(target))
    rig.callback(guest.run, "nvme", "disconnect", "--nqn", NQN)
    (disk,) = guest.await_disks(f"{PATHS}/nvme*n*", 1)
    # Until the unit has succeeded, it may have a discovery controller too.
    state = ["systemctl", "show", "--value", "--property=SubState", name]
    wait_until(lambda: inside(*state) == "dead\n", "the unit's success", PATIENCE)
    (timeout,) = guest.glob(f"{PATHS}/ctrl_loss_tmo")
    assert guest.read(timeout) == "off"
    mount = f"mkdir -p /data; mount --fstab {UNITS}/fstab /data; findmnt -no SOURCE /data"
    assert guest.shell(f"{mount}; umount /data") == f"{disk}\n"
    rig.close_and_forbid(TROUBLE)


def test_what_the_timeouts_do_to_a_host_with_one_path(rig, guest):
    make_image(guest)

    def start():
        return Target(guest, rig.program, "--cores=1", "--ns", IMAGE, xdp=False)

    def start_write():
        """It opens the disk as it is, and makes no file if that is gone."""
        how = ["bs=4k", "count=1", "oflag=direct", "conv=nocreat"]
        return guest.start("dd", "if=/dev/zero", f"of={connection.disk}", *how)

    target = start()
    rig.callback(lambda: target and target.close())
    connection = rig.connect("--nr-io-queues=1")
    (folder,) = guest.glob(PATHS)
    look, _ = examples("maintenance.md", "One daemon")
    assert guest.shell(look) == f"{folder}/ctrl_loss_tmo:600\n{folder}/fast_io_fail_tmo:off\n"
    assert guest.read(f"{folder}/reconnect_delay") == "10"
    guest.shell(*examples("hosts.md", "Timeouts"))
    assert guest.shell(look).count(":off\n") == 2

    guest.shell(f"echo 1 >{folder}/reconnect_delay; echo 1 >{folder}/fast_io_fail_tmo")
    target = target.close()
    for _waiting_and_then_new in range(2):
        assert "Input/output error" in guest.finish(start_write(), check=False).stderr
    assert guest.read(f"{folder}/state") == "connecting"
    target = start()
    await_state(guest, folder, "live")
    guest.finish(start_write())

    guest.shell(f"echo -1 >{folder}/fast_io_fail_tmo; dmesg --clear")
    target = target.close()
    await_state(guest, folder, "connecting")
    job = start_write()
    wait_until(lambda: "requeuing I/O" in guest.run("dmesg").stdout, "the write", PATIENCE)
    assert guest.peek(job).returncode is None
    guest.shell(f"echo 1 >{folder}/ctrl_loss_tmo")
    assert "Input/output error" in guest.finish(job, check=False).stderr
    wait_until(lambda: not guest.glob(PATHS) + guest.glob(connection.disk), "removal", PATIENCE)
    rig.close_and_forbid(TROUBLE)


def test_a_restart_with_and_without_a_drain(rig, guest, inside):
    """With one path, whose I/O waits. test_day_two.py has two daemons under a verified load."""
    make_image(guest)
    options = f"--cores 1 --nqn {NQN} --allow-any-host --listen {Target.IPV4} --ns {IMAGE}"
    write(guest, f"{UNITS}/default/nvmfxd", f'NVMFXD_OPTIONS="{options}"\n')
    inside("systemctl", "start", "nvmfxd")
    disk = rig.connect("--nr-io-queues=1", "--reconnect-delay=1").disk
    (folder,) = guest.glob(PATHS)
    _, restart = examples("maintenance.md", "One daemon")
    (drain,) = examples("maintenance.md", "Two daemons")
    for starts, script in enumerate((restart, drain), 2):
        inside("sh", "-ec", f"PATH={PROGRAMS}:$PATH\n{script}")
        assert guest.read(LOG).count("\nready") == starts
        assert rig.write_random(disk, 0, 4096) == rig.read_digest(disk, 0, 4096)
        await_state(guest, folder, "live")
    rig.close_and_forbid(f"I/O error|{TROUBLE}")
    inside("systemctl", "stop", "nvmfxd")
