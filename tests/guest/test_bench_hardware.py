# SPDX-License-Identifier: BSD-3-Clause
"""The parts of the benchmark that need Linux's NVMe or a drive. No figure is judged."""

import json
from pathlib import Path

from drives import MULTIPATH
from roce import ROCE
from vm import Target

from bench import report

TESTS = Path(__file__).resolve().parents[1]
OUTPUT = "/run/bench"
BLOCK = 4096


def command(bin_dir, *flags):
    program = ["env", f"PYTHONPATH={TESTS}", "python3", "-B", "-S", "-m", "bench"]
    where = [f"--address={Target.IPV4}", "--target-prefix=ip netns exec target"]
    brief = ["--rounds=1", "--seconds=0.1", "--ramp=0", "--no-plots", f"--output={OUTPUT}"]
    return [*program, f"--build={bin_dir.parent}", *where, *brief, *flags]


def measure(guest, bin_dir, *flags):
    """Also checks that the kernel has none of the benchmark's subsystems left."""
    result = guest.run(*command(bin_dir, *flags))
    assert "clean up" not in result.stderr, result.stderr
    guest.shell(
        "modprobe configfs; cd /sys/kernel; mountpoint -q config || mount -t configfs - config"
    )
    for folder in ("nvmet/*", "nullb"):
        assert not guest.glob(f"/sys/kernel/config/{folder}/*bench*")
    assert not guest.glob("/sys/class/nvme-fabrics/ctl/nvme*")
    return json.loads(guest.read(f"{OUTPUT}/results.json"))


def words(trial, arm):
    return " ".join(trial["arms"][arm]["samples"][0]["command"])


def image(guest, drive):
    return guest.read_image(drive, 1, 0, drive.volumes[0].size)


def test_linux_target_and_host_beside_ours(rig, guest, bin_dir):
    flags = ["--studies=latency", "--workloads=4k-mix", "--linux-target", "--linux-host"]
    (trial,) = measure(guest, bin_dir, *flags)["trials"]
    targets = ["socket", "Linux target"]
    assert list(trial["arms"]) == [*targets, *(f"{name}, Linux host" for name in targets)]
    for name in targets:
        assert "trtype:TCP" in words(trial, name)
        assert "--device=/dev/nvme" in words(trial, f"{name}, Linux host")
    assert trial["arms"]["socket, Linux host"]["samples"][0]["counters"]["socket_commands"] > 0
    assert [len(ratio["rounds"]) for ratio in trial["ratios"]] == [1] * 4


def test_drive_locally_and_over_the_fabric_is_only_read(rig, guest, bin_dir, tmp_path):
    rig.write_random(rig.kernel_disks(MULTIPATH)[0], 0, 1 << 20)
    before = image(guest, MULTIPATH)
    flags = [f"--drive={MULTIPATH.address}", "--studies=drive", "--workloads=128k-read"]
    results = measure(guest, bin_dir, *flags, "--linux-target", "--linux-host")
    (trial,) = results["trials"]
    assert "trtype:PCIe" in words(trial, "local drive")
    assert "--device /dev/nvme" in words(trial, "local drive, kernel driver")
    compared = {(each["arm"], each["base"]) for each in trial["ratios"] if each["rounds"]}
    assert compared >= {("socket", "local drive"), ("Linux target", "local drive")}
    assert image(guest, MULTIPATH) == before and guest.driver(MULTIPATH) == "nvme"
    assert "drive.svg" in report.write(results, tmp_path).read_text()


def test_preconditioning_writes_every_block_of_a_drive_that_is_not_in_use(rig, guest, bin_dir):
    (disk,) = rig.kernel_disks(MULTIPATH)
    flags = [f"--drive={MULTIPATH.address}", "--precondition", "--studies=latency"]
    before = image(guest, MULTIPATH)
    with guest.holding(f"modprobe loop; losetup /dev/loop7 {disk}", "losetup -d /dev/loop7"):
        assert "loop" in rig.refusal(*command(bin_dir, *flags))
    assert image(guest, MULTIPATH) == before

    results = measure(guest, bin_dir, *flags)
    assert [trial["title"] for trial in results["trials"]] == ["4 KiB random read, depth 1"]
    after = image(guest, MULTIPATH)
    starts = range(0, len(after), BLOCK)
    assert all(after[at : at + BLOCK] != before[at : at + BLOCK] for at in starts)


def test_rdma(rig, guest, bin_dir):
    flags = [f"--address={ROCE.address}", "--target-prefix=env", "--transport=rdma", "--srq=off"]
    flags += ["--studies=latency", "--workloads=4k-mix"]
    with ROCE.present(guest):
        (trial,) = measure(guest, bin_dir, *flags)["trials"]
    assert "trtype:RDMA" in words(trial, "RDMA")
    assert trial["arms"]["RDMA"]["settings"]["nvmf_create_transport"]["no_srq"] is True
