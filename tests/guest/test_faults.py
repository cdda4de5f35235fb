# SPDX-License-Identifier: BSD-3-Clause
"""Linux's host while the daemon is killed, and while a drive on vfio fails, stalls or is pulled."""

import contextlib
import errno
import json
import re
from pathlib import Path

import pytest
from drives import BAD_SECTOR, FAULTY, MAIN
from vm import MIB, Target
from vm.machine import PATIENCE

from lab import wait_until
from lab.soak import SOAKING, repeat, sized

CPUS = (0, 1)  # each has its own queue
# Slot Control, in the PCI Express capability of QEMU's root port, with its indicator lit.
SLOT_CONTROL_HIGH_BYTE, POWER_OFF, POWER_ON = 0x54 + 0x19, 0x05, 0x01


@pytest.fixture
def faulty_rig(rig):
    """Here the kernel may complain of failed commands, and of nothing worse."""
    yield rig
    rig.close_and_forbid(r"WARNING:|BUG:|DMAR.*fault")


def start_fio(guest, disk, *options, size="2M"):
    """A job on each CPU, which writes its own stretch and then verifies it."""
    common = f"--filename={disk} --direct=1 --ioengine=libaio --iodepth=8 --rw=randwrite --bs=8k"
    checked = "--verify=crc32c --verify_fatal=1 --verify_state_save=0 --randrepeat=0"
    jobs = [f"--name={cpu} --cpus_allowed={cpu} --offset={4 * cpu}M --size={size}" for cpu in CPUS]
    words = " ".join([common, checked, "--thread --clocksource=clock_gettime", *options, *jobs])
    return guest.start("fio", "--output-format=json", *words.split())


def finish_fio(guest, job, check=True):
    output = guest.finish(job, check).stdout
    return json.loads(output[output.index("{") :])["jobs"]


def assert_verified(reports):
    for report in reports:
        assert report["error"] == 0
        assert report["read"]["io_bytes"] == report["write"]["io_bytes"] > 0


def once_written(disk, writes):
    """Shell that waits for more writes. In the guest, so that what follows does so at once."""
    stat = f"/sys/block/{Path(disk).name}/stat"
    return f"""
        count() {{ read -r _ _ _ _ done _ <{stat}; }}
        count; goal=$((done + {writes}))
        while [ $done -lt $goal ]; do sleep 0.02; count; done
    """


@pytest.mark.soak
@pytest.mark.parametrize("path", ["xdp", repeat("socket")])
def test_fio_verifies_across_a_kill(faulty_rig, guest, path):
    rig, backing = faulty_rig, f"vfio:{MAIN.address}" if path == "xdp" else "/run/killed.img"
    rig.bind(MAIN)
    rig.enter_context(guest.holding("truncate -s 8M /run/killed.img", "rm /run/killed.img"))

    def start():
        return Target(guest, rig.program, "--cores", 1, "--ns", backing, xdp=path == "xdp")

    target = start()
    rig.callback(lambda: target.close())
    disk = rig.connect("--reconnect-delay", "1").disk
    for _ in range(sized(ci=1, soak=10)):
        guest.run("blkdiscard", "--force", "--zeroout", "--length", 8 * MIB, disk)
        kill = once_written(disk, 64) + f"kill -KILL {target.status()['pid']}"
        killer, fio = guest.start("sh", "-ec", kill), start_fio(guest, disk, "--rate_iops=,200")
        guest.finish(killer)
        target.await_end()
        target = start()
        reports = finish_fio(guest, fio)
        assert_verified(reports)
        # All of the reads, and so some of the writes, came after the restart.
        reads = sum(report["read"]["total_ios"] for report in reports)
        assert target.status()["counters"][f"{path}_commands"] > reads


@pytest.fixture
def exported(faulty_rig):
    """The daemon, the drive's disk and a RAM disk, with one queue on each path."""
    faulty_rig.bind(FAULTY)
    target = faulty_rig.start("--ns", f"vfio:{FAULTY.address}", "--ns", "ram:8M")
    disks = faulty_rig.connect(namespaces=2).disks
    queues = [flow for flow in target.status()["flows"] if flow.get("qid")]
    target.rpc("nvmfx_move_flow", id=queues[0]["id"], path="socket")
    yield target, *disks
    status = target.status()
    assert sorted(flow["path"] for flow in status["flows"] if flow.get("qid")) == ["socket", "xdp"]
    assert status["counters"]["socket_commands"] and status["counters"]["xdp_commands"]


def read_sector(guest, cpu, disk, sector):
    """Returns nvme-cli's complaint, or nothing."""
    where = [f"--start-block={sector}", "--data-size=512", "--data=/dev/null"]
    result = guest.run("taskset", "-c", cpu, "nvme", "read", disk, *where, check=False)
    return result.stdout + result.stderr if result.returncode else ""


def test_a_media_error_reaches_the_host(exported, guest):
    _, drive, _ = exported
    for cpu in CPUS:
        assert "Unrecovered Read Error" in read_sector(guest, cpu, drive, BAD_SECTOR)
        assert not read_sector(guest, cpu, drive, BAD_SECTOR + 1)


@contextlib.contextmanager
def stalled(guest, drive):
    def throttle(bytes_a_second):
        unlimited = dict.fromkeys(("bps_rd", "bps_wr", "iops", "iops_rd", "iops_wr"), 0)
        backend = f"{drive.name}-1"
        guest.monitor("block_set_io_throttle", device=backend, bps=bytes_a_second, **unlimited)

    throttle(1)
    try:
        yield
    finally:
        throttle(0)


@pytest.mark.soak
def test_a_drive_that_stalls_holds_up_no_other_namespace(exported, guest):
    """The soak lets the stall last the minute that it takes to be aborted and then reset."""
    target, drive, ram = exported
    with stalled(guest, FAULTY):
        fio = start_fio(guest, drive, size="512k")
        in_flight = f"/sys/block/{Path(drive).name}/inflight"
        wait_until(lambda: guest.read(in_flight).split() == ["0", "16"], "stuck writes", PATIENCE)
        assert_verified(finish_fio(guest, start_fio(guest, ram, size="512k")))
        assert guest.peek(fio).returncode is None
        if SOAKING:
            wait_until(lambda: "the drive works again" in target.log, "a reset", PATIENCE)
            assert "timed out; aborting it" in target.log
    assert_verified(finish_fio(guest, fio))


def test_a_drive_that_stalls_leaves_buffers_to_another_host(exported, guest, bin_dir):
    """The reads that wait for it, from both paths, would fill the worker's pool."""
    target, drive, _ = exported
    reads = "--direct=1 --ioengine=libaio --iodepth=127 --rw=randread --bs=128k --size=4M"
    reads += " --io_size=16M --norandommap --thread --clocksource=clock_gettime"
    jobs = " ".join(f"--name={cpu} --cpus_allowed={cpu}" for cpu in CPUS)
    where = f"trtype:TCP traddr:{Target.IPV4} ns:2"
    load = "-w randrw -o 128K -q 4 -t 0.3 --working-set 4M --verify --json"
    with stalled(guest, FAULTY):
        words = f"--output-format=json --filename={drive} {reads} {jobs}"
        fio = guest.start("fio", *words.split())
        wait_until(lambda: target.status()["counters"]["buffer_waits"], "a shortage", PATIENCE)
        report = json.loads(guest.run(bin_dir / "nvmfxperf", "-r", where, *load.split()).stdout)
        assert report["errors"] == 0 and report["ios"] > 0
        assert guest.peek(fio).returncode is None
    assert [report["error"] for report in finish_fio(guest, fio)] == [0, 0]


def set_slot_control(high_byte):
    """Shell that does so behind the back of the guest's kernel."""
    port = f"/sys/bus/pci/devices/0000:00:{FAULTY.slot:02x}.0/config"
    return (
        f"printf '\\{high_byte:03o}' | dd of={port} bs=1 seek={SLOT_CONTROL_HIGH_BYTE} conv=notrunc"
    )


def test_a_drive_is_pulled_under_load(faulty_rig, exported, guest):
    target, drive, ram = exported
    written = faulty_rig.write_random(drive, 16 * MIB, MIB)
    puller = guest.start("sh", "-ec", once_written(drive, 64) + set_slot_control(POWER_OFF))
    victim = start_fio(guest, drive, "--loops=1000")
    guest.finish(puller)
    assert_verified(finish_fio(guest, start_fio(guest, ram, size="512k")))
    assert [report["error"] for report in finish_fio(guest, victim, check=False)] == [errno.EIO] * 2
    assert "as if removed" in target.log
    for cpu in CPUS:
        assert re.search(r"Internal Error.*\(0x[46]006\)", read_sector(guest, cpu, drive, 0))
        assert not read_sector(guest, cpu, ram, 0)
    assert faulty_rig.image_digest(FAULTY, 1, 16 * MIB, MIB) == written

    # Put back first, or vfio would wait a minute for it to come out of its reset.
    guest.shell(set_slot_control(POWER_ON))
    with pytest.raises(AssertionError, match=f"{FAULTY.address}: cannot sync"):
        target.rpc("bdev_nvme_detach_controller", name="Nvme0")
    where = {"trtype": "PCIe", "traddr": FAULTY.address}
    assert target.rpc("bdev_nvme_attach_controller", name="Again", **where) == ["Againn1"]
