# SPDX-License-Identifier: BSD-3-Clause
"""Which drives the service binds and which it leaves, what it waits for, and its template unit."""

import json

import pytest
from drives import MAIN, ONE_QUEUE, TWINS
from test_binding import mounted
from test_service import LOG, PACKAGING, PROGRAMS, UNITS, inside, write, write_all  # noqa: F401
from vm import PATIENCE

from lab import wait_until

# ruff: noqa: F811 (`inside` is a fixture)

SOCKET = "/run/nvmfxd/rpc.sock"
REMOTE_FILE = "/mnt/remote/disk.img"
# A file system that comes late: when the test says so.
REMOTE_FS = {
    "remote-fs.target": "[Unit]\nWants=remote.service\nAfter=remote.service\n",
    "remote.service": f"""[Service]
        Type=oneshot
        StandardOutput=null
        ExecStart=/bin/sh -c 'cat {UNITS}/go; mkdir -p /mnt/remote; truncate -s 1M {REMOTE_FILE}'
    """,
}


def attach(drive):
    params = {"name": drive.name, "trtype": "PCIe", "traddr": drive.address}
    return {"method": "bdev_nvme_attach_controller", "params": params}


def causes(guest):
    return [each["cause"] for each in guest.rpc(SOCKET, "nvmfx_get_status")["pending"]]


def test_a_file_names_the_drives_and_a_late_file_system_is_awaited(rig, guest, inside):
    """The twins share an IOMMU group. NVMFXD_DRIVES is as the first release's users have it."""
    for drive in (*TWINS, ONE_QUEUE):
        rig.kernel_disks(drive)
    calls = [attach(drive) for drive in TWINS]
    calls.append({"method": "bdev_aio_create", "params": {"name": "A", "filename": REMOTE_FILE}})
    settings = f'NVMFXD_OPTIONS="--cores 1"\nNVMFXD_DRIVES="{ONE_QUEUE.address}"\n'
    write_all(guest, REMOTE_FS | {"default/nvmfxd": settings})
    write(guest, "/etc/nvmfxd/config.json", json.dumps({"subsystem": "bdev", "config": calls}))
    rig.callback(guest.run, "rm", "-rf", "/etc/nvmfxd", "/mnt/remote")

    jobs = inside("sh", "-ec", f"""
        mkfifo {UNITS}/go
        systemctl start --no-block remote-fs.target
        systemctl start nvmfxd-bind.socket --no-block nvmfxd
        until systemctl -q is-active nvmfxd-bind.socket; do sleep 0.1; done
        systemctl list-jobs nvmfxd.service
        : >{UNITS}/go
        systemctl start nvmfxd nvmfxd@second
    """)  # fmt: skip
    assert "nvmfxd.service start waiting" in jobs
    assert {each["name"] for each in guest.rpc(SOCKET, "bdev_get_bdevs")} == {
        "leftn1",
        "rightn1",
        "A",
    }
    assert guest.driver(ONE_QUEUE) == "vfio-pci" and "error" not in guest.read(LOG)

    # An instance shares neither the file nor the state.
    assert guest.rpc("/run/nvmfxd/second.sock", "bdev_get_bdevs") == []
    status = guest.rpc("/run/nvmfxd/second.sock", "nvmfx_get_status")
    assert status["state_directory"] == "/var/lib/nvmfxd/sockets/run/nvmfxd/second.sock"
    first = guest.rpc(SOCKET, "nvmfx_get_status")["pid"]
    inside("systemctl", "reload", "nvmfxd@second")
    assert guest.rpc("/run/nvmfxd/second.sock", "nvmfx_get_status")["pid"] != status["pid"]
    assert guest.rpc(SOCKET, "nvmfx_get_status")["pid"] == first
    inside("systemctl", "stop", "nvmfxd", "nvmfxd@second")
    wait_until(lambda: not guest.glob("/run/nvmfxd-bind.sock"), "the socket's end", PATIENCE)


def test_the_service_leaves_a_drive_that_is_in_use_or_is_another(rig, guest, inside):
    (disk,) = rig.kernel_disks(MAIN)
    write(guest, f"{UNITS}/default/nvmfxd", (PACKAGING / "nvmfxd.default").read_text())
    inside("systemctl", "start", "nvmfxd")
    with mounted(guest, disk):
        with pytest.raises(AssertionError, match=f"{MAIN.address}: {disk} is in use"):
            guest.rpc(SOCKET, attach(MAIN)["method"], **attach(MAIN)["params"])
        assert guest.driver(MAIN) == "nvme"
    guest.rpc(SOCKET, attach(MAIN)["method"], **attach(MAIN)["params"])
    inside("systemctl", "stop", "nvmfxd")

    # As after a boot, the kernel has it again.
    with mounted(guest, rig.kernel_disks(MAIN)[0]):
        inside("systemctl", "start", "nvmfxd")
        assert "is in use" in causes(guest)[0] and guest.driver(MAIN) == "nvme"
    wait_until(lambda: not causes(guest), "the drive", PATIENCE)
    inside("systemctl", "stop", "nvmfxd")

    rig.kernel_disks(MAIN)
    (serial,) = guest.glob(f"/sys/bus/pci/devices/{MAIN.address}/nvme/*/serial")
    inside("sh", "-ec", f"echo other >{UNITS}/serial; mount --bind {UNITS}/serial {serial}")
    inside("systemctl", "start", "nvmfxd")
    assert "another drive than before" in causes(guest)[0] and guest.driver(MAIN) == "nvme"
    inside("systemctl", "stop", "nvmfxd")


def test_the_service_never_gives_up(guest, inside):
    """Emulation is too slow for five starts in systemd's 10 s, so here the limit is one an hour."""
    limit = "[Manager]\nDefaultStartLimitIntervalSec=1h\nDefaultStartLimitBurst=1\n"
    write(guest, "/run/systemd/system.conf.d/limit.conf", limit)
    write(guest, f"{UNITS}/default/nvmfxd", f'NVMFXD_OPTIONS="--config {UNITS}/late.json"\n')
    inside("sh", "-ec", "systemctl daemon-reload; systemctl start --no-block nvmfxd")
    wait_until(lambda: guest.glob(LOG) and guest.read(LOG).count("late.json") > 1, "two", PATIENCE)
    write(guest, f"{UNITS}/late.json", '{"subsystems": []}')
    wait_until(lambda: "\nready" in guest.read(LOG), "the start that succeeds", PATIENCE)
    inside("systemctl", "stop", "nvmfxd")
