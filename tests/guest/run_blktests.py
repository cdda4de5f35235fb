# SPDX-License-Identifier: BSD-3-Clause
"""blktests against the XDP path. Only `make blktests` runs this file, and it sets BLKTESTS."""

import contextlib
import os
from pathlib import Path

import pytest
from vm import MIB, Guest, Target
from vm.kernel import Kernel
from vm.target import RPC_SOCKET

# Those that Linux's own target passes through the same hook.
TESTS = "003 004 005 006 008 010 014 018 019 021 022 023 025 026 027 028 029 040 041 061".split()
WITHOUT_IO_QUEUES = ("003", "006")
WITH_IO = ("010", "014", "018", "019", "029", "040", "061")
HOOK = Path(__file__).resolve().parent.parent / "blktests-hook"
WORKDIR = "/run/blktests"


class EmptyTarget(Target):
    @staticmethod
    def command(program, *arguments):
        start = [program, "start", "--empty", "--rpc-socket", RPC_SOCKET]
        return ["ip", "netns", "exec", "target", *start, *arguments]


@pytest.fixture(scope="module")
def target(tmp_path_factory, bin_dir):
    kernel = Kernel()
    assert kernel.config.exists(), f"{kernel.directory} lacks the kernel's config; delete it"
    with contextlib.closing(Guest(tmp_path_factory.mktemp("guest"), [])) as guest:
        guest.shell(f"""
            modprobe --all nvme-tcp veth crc32c_generic loop configfs
            mount -t configfs configfs /sys/kernel/config
            mkdir -p /boot {WORKDIR}
            cp {kernel.config} /boot/config-{kernel.release}
        """)
        Target.make_network(guest)
        with contextlib.closing(EmptyTarget(guest, bin_dir / "nvmfxd", "--cores", "1")) as started:
            # nvme/029 passes commands of just over 512 KiB through, which Linux does not split.
            started.rpc("nvmf_create_transport", trtype="TCP", max_io_size=MIB)
            yield started


@pytest.mark.parametrize("number", TESTS)
def test_nvme(target, bin_dir, number):
    guest, before = target.guest, target.status()["counters"]
    settings = {
        "NVME_TARGET_CONTROL": HOOK,
        "NVME_IMG_SIZE": "32M",
        "NVMFX_ADDRESS": Target.IPV4,
        "NVMFX_RPC_SOCKET": RPC_SOCKET,
        "NVMFX_WORKDIR": WORKDIR,
        "STEERCTL": bin_dir / "steerctl",
    }
    environment = [f"{name}={value}" for name, value in settings.items()]
    guest.shell(f"dmesg --clear; : >{WORKDIR}/hook.log")
    check = ["./check", "--config", "/dev/null", "--output", WORKDIR, f"nvme/{number}"]
    ran = guest.run("env", "-C", os.environ["BLKTESTS"], *environment, *check, check=False)
    print(ran.stdout, ran.stderr, guest.run("dmesg").stdout, target.log[-4000:], sep="\n")

    # A test that is "not run" leaves the exit status at 0.
    results = [guest.read(path) for path in guest.glob(f"{WORKDIR}/nodev*/nvme/{number}")]
    assert results and all("status\tpass" in each.splitlines() for each in results), results
    assert ran.returncode == 0
    assert guest.read(f"{WORKDIR}/hook.log") == ""

    after = target.status()["counters"]
    assert after["socket_commands"] == before["socket_commands"]
    assert number in WITHOUT_IO_QUEUES or after["lifts"] > before["lifts"]
    assert number not in WITH_IO or after["xdp_commands"] > before["xdp_commands"]
