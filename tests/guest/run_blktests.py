# SPDX-License-Identifier: BSD-3-Clause
"""blktests against the XDP path. Only `make blktests` runs this file, and it sets BLKTESTS."""

import contextlib
import os
import re
from pathlib import Path

import pytest
from tls_host import NEWER, PROGRAMS, LinuxTls
from vm import PATIENCE, Connection, Guest, Target
from vm.kernel import Kernel
from vm.packages import Archive, cached, make_launchers
from vm.target import RPC_SOCKET

from lab import NQN, PORT

KERNEL_SERIES = "7.3"
# These make their own target.
CASES = """
    002 003 004 005 006 008 010 012 014 016 017 018 019 021 022 023 025 026 027 028 029 030 031
    038 040 041 042 043 044 045 047 048 051 052 054 055 057 058 060 061 062 065 068 069
""".split()
# These are given a disk.
DISK_CASES = "046 049 053 059 067".split()
# docs/reference/blktests.md says why.
IMPOSSIBLE = "032 033 034 035 036 037 039 050 056 063 064 066".split()

# What a case asks for and can do without.
WAIVED = {
    **dict.fromkeys(("002", "016", "017", "052"), "nvme_trtype=tcp"),
    "055": "nvme_trtype=tcp|DEBUG_ATOMIC_SLEEP",
    "060": "NVME_TARGET_DEBUGFS",
    "069": "KASAN",
}
SETTINGS = {"012": ["NVME_IMG_SIZE=350M"], "053": ["TIMEOUT=20"]}
WITHOUT_IO_QUEUES = "002 003 006 016 017 030 038 051".split()
WITH_IO = "010 012 014 018 019 029 040 045 046 047 049 053 054 057 059 061 068".split()
RESTARTING = "048"

ADAPTER = Path(__file__).resolve().parent.parent / "blktests"
WORKDIR = "/run/blktests"
TREE, TREE_PORT = f"{WORKDIR}/nvmet", 4400
END_CASE = f"exec 3<>/dev/tcp/127.0.0.1/{TREE_PORT}; printf '%s\\0' 1 end_case >&3; cat <&3"
XFS_PROGRAMS = f"{WORKDIR}/programs"


class TreeTarget(Target):
    @staticmethod
    def command(program, *arguments):
        tree = ["/usr/bin/python3", "-I", "-S", ADAPTER / "nvmet_tree.py", TREE, TREE_PORT]
        start = [program, "start", "--empty", "--rpc-socket", RPC_SOCKET]
        return [*tree, RPC_SOCKET, "ip", "netns", "exec", "target", *start, *arguments]


def install_xfsprogs(guest):
    """Debian 12's xfs_io has no atomic writes."""

    def unpack(workdir):
        archive = Archive(workdir, "trixie")
        return archive.unpack(workdir / "files", "xfsprogs", *archive.libraries_of("xfsprogs"))

    usr = cached("xfsprogs-trixie", unpack) / "usr"
    guest.shell(make_launchers(XFS_PROGRAMS, usr, ("sbin/mkfs.xfs", "sbin/xfs_io")))


@pytest.fixture(scope="module")
def target(tmp_path_factory, bin_dir):
    kernel = Kernel(KERNEL_SERIES)
    print(f"Linux {kernel.release}")
    with contextlib.closing(Guest(tmp_path_factory.mktemp("guest"), [], kernel=kernel)) as guest:
        # blktests would load and unload nvmet for each case. It gets no port, so it serves nothing.
        guest.shell(f"""
            modprobe --all nvme-tcp nvmet-tcp veth loop sd_mod configfs
            mount -t configfs configfs /sys/kernel/config
            mkdir -p /boot
            cp {kernel.config} /boot/config-{kernel.release}
            echo blktests:x:4400:4400::/:/bin/sh >>/etc/passwd
            echo 'blktests:*:::::::' >>/etc/shadow
            ip link set lo up
        """)
        install_xfsprogs(guest)
        Target.make_network(guest)
        with (
            LinuxTls(guest, NEWER).present(),
            contextlib.closing(TreeTarget(guest, bin_dir / "nvmfxd", "--cores", "1")) as started,
        ):
            yield started


@pytest.fixture
def disk(target, number):
    """The physical block is the unit of atomic writes. 046 gives 4 KiB for a read of one block."""
    block_size = 4096 if number == "046" else 512
    sizes = {"block_size": block_size, "physical_block_size": 4096, "num_blocks": 8192}
    target.rpc("bdev_malloc_create", name="given", **sizes)
    target.rpc("nvmf_create_subsystem", nqn=NQN, allow_any_host=True)
    target.rpc("nvmf_subsystem_add_ns", nqn=NQN, namespace={"bdev_name": "given"})
    address = {"trtype": "TCP", "traddr": Target.IPV4, "trsvcid": str(PORT)}
    target.rpc("nvmf_subsystem_add_listener", nqn=NQN, listen_address=address)
    with contextlib.closing(Connection(target.guest, Target.IPV4, "--nr-poll-queues=1")) as host:
        yield host.disk
    target.rpc("nvmf_delete_subsystem", nqn=NQN)
    target.rpc("bdev_malloc_delete", name="given")


def run_case(target, number, *settings):
    guest, before, logged = target.guest, target.status()["counters"], len(target.log)
    environment = [
        *("NVMET_TRTYPES=tcp", "NVMET_BLKDEV_TYPES=file", "NVME_IMG_SIZE=32M"),
        "NVME_NUM_ITER=100",
        *(f"NVMFX_ADDRESS={Target.IPV4}", f"NVMFX_TREE={TREE}", f"NVMFX_TREE_PORT={TREE_PORT}"),
        f"NVMFX_WAIVED={WAIVED.get(number, '')}",
        *settings,
        *SETTINGS.get(number, ()),
    ]
    guest.run("dmesg", "--clear")
    check = ["./check", "--config", ADAPTER / "config.bash", "--output", WORKDIR, f"nvme/{number}"]
    job = guest.start("env", "-C", os.environ["BLKTESTS"], *environment, *check)
    guest.peek(job, PATIENCE)  # the longest need twice that on a busy machine
    ran = guest.finish(job, check=False)
    after = target.status()["counters"]
    guest.run("bash", "-c", END_CASE)
    files = {path: guest.read(path) for path in guest.glob(f"{WORKDIR}/*/nvme/{number}*")}
    log = target.log[logged:]
    print(ran.stdout, ran.stderr, guest.run("dmesg").stdout[-6000:], log[-4000:], sep="\n")
    print(*(f"{path}:\n{text[-4000:]}" for path, text in files.items()), sep="\n")

    # A case that is "not run" leaves the exit status at 0.
    results = [text for path, text in files.items() if path.endswith(number)]
    assert results and all("status\tpass" in each.splitlines() for each in results), results
    assert ran.returncode == 0
    # Some cases throw away what their helpers and their fio say.
    assert "nvmet_tree:" not in log
    assert not any(re.search("verify: bad|verify failed", text) for text in files.values())

    if number != RESTARTING:
        assert after["socket_commands"] == before["socket_commands"]
        assert number not in WITH_IO or after["xdp_commands"] > before["xdp_commands"]
        assert number in (*WITHOUT_IO_QUEUES, *DISK_CASES) or after["lifts"] > before["lifts"]


def test_no_case_is_left_out():
    found = Path(os.environ["BLKTESTS"]).glob("tests/nvme/[0-9][0-9][0-9]")
    assert sorted(case.name for case in found) == sorted(CASES + DISK_CASES + IMPOSSIBLE)


@pytest.mark.parametrize("number", CASES)
def test_nvme(target, number):
    run_case(target, number, f"PATH={PROGRAMS}:{XFS_PROGRAMS}:/usr/sbin:/usr/bin")


@pytest.mark.parametrize("number", DISK_CASES)
def test_nvme_disk(target, disk, number):
    """The newer nvme-cli is in root's cache, where the ordinary user cannot run it."""
    path = f"PATH={XFS_PROGRAMS}:/usr/sbin:/usr/bin"
    run_case(target, number, path, f"TEST_DEVS={disk}", "NORMAL_USER=blktests")
