# SPDX-License-Identifier: BSD-3-Clause
"""The library, nvmfxperf and the fio engine over soft RoCE, against Linux's target and ours."""

import contextlib
import json

import pytest
from nvmet import IMAGE, NQN, LinuxTarget
from rdma_rig import RdmaTarget
from roce import ROCE
from vm.machine import PATIENCE

from lab import wait_until
from lab.library import client_of

SERVICE = f"trtype:RDMA traddr:{ROCE.address}"
OUR_IMAGE = "/run/nvmfxd.img"
TRACING = "/sys/kernel/tracing"
TRACE_ADMIN_COMMANDS = f"""
    mountpoint -q {TRACING} || mount -t tracefs tracefs {TRACING}
    cd {TRACING}/events/nvmet/nvmet_req_init
    echo 'qid == 0' >filter; echo 1 >enable
"""
END_TRACE = f"echo 0 >{TRACING}/events/nvmet/nvmet_req_init/enable; echo >{TRACING}/trace"


@pytest.fixture(scope="module")
def linux(guest):
    target = LinuxTarget(guest, "rdma", ROCE.address)
    with ROCE.present(guest), target.present():
        yield target


def perf(bin_dir, flags, where=SERVICE):
    return [bin_dir / "nvmfxperf", *flags.split(), "-r", where, "--json"]


def check_verified(result):
    report = json.loads(result.stdout)
    assert report["errors"] == 0 and report["ios"] > 0 and report["verified_blocks"] > 0


def await_traffic(guest, job):
    """Waits for more messages than connecting takes."""

    def messages():
        assert guest.peek(job).returncode is None, guest.peek(job)
        return int(guest.read(f"/sys/class/infiniband/{ROCE.name}/ports/1/hw_counters/rdma_recvs"))

    goal = messages() + 300
    wait_until(lambda: messages() > goal, "I/O", PATIENCE)


@pytest.mark.parametrize(
    "flags", ["-w randrw -o 4K -q 128", "-w rw -o 2M -q 2 -P 2"], ids=["in the capsule", "split"]
)
def test_discovers_and_verifies(guest, bin_dir, linux, flags):
    check_verified(guest.run(*perf(bin_dir, f"{flags} -t 0.3 --working-set 4M --verify")))


def test_identify_and_discover(guest, bin_dir, linux):
    (entry,) = json.loads(guest.run(*perf(bin_dir, "discover")).stdout)["subsystems"]
    assert (entry["trtype"], entry["traddr"], entry["subnqn"]) == ("RDMA", ROCE.address, NQN)
    (controller,) = json.loads(guest.run(*perf(bin_dir, "identify")).stdout)["controllers"]
    assert (controller["model"], controller["namespaces"][0]["bytes"]) == ("Linux", 16 << 20)


@pytest.mark.parametrize(
    ("where", "complaint"),
    [
        (f"{SERVICE} trsvcid:9", "check that a target listens there"),
        (f"{SERVICE} subnqn:{NQN}-not", "no such subsystem"),
        ("trtype:RDMA traddr:10.77.1.2", "no RDMA device leads to that address"),
    ],
    ids=["port", "subsystem", "interface"],
)
def test_mistakes_are_explained(guest, bin_dir, linux, where, complaint):
    result = guest.run(*perf(bin_dir, "identify", where), check=False)
    assert result.returncode == 1 and complaint in result.stderr, result.stderr


def test_keys_follow_buffers_and_other_memory_is_refused(guest, bin_dir, linux):
    orders = "write 1\nwait\ncheck 1\nrenew\nwrite 2\nwait\ncheck 2\nstray\n"
    client = [client_of(bin_dir), f"{SERVICE} subnqn:{NQN} ns:1", 5]
    result = guest.run("sh", "-c", 'printf %s "$0" | "$@"', orders + "wait\n", *client, check=False)
    assert result.stdout == orders and "nvmfx_buffer_allocate()" in result.stderr, result.stderr
    assert guest.shell(f"od -An -tu4 -j{9 << 20} -N4 {IMAGE}").split() == [str((9 << 20) + 2)]


def test_a_load_keeps_alive_registers_once_and_survives_a_restart(guest, bin_dir, linux):
    flags = f"-w randrw -o 16K -q 8 -t {PATIENCE} --working-set 1M --verify -k 6000"
    with guest.holding(TRACE_ADMIN_COMMANDS, END_TRACE):
        job = guest.start(*perf(bin_dir, f"{flags} --reconnect 1000 --reconnect-delay 0.05"))
        await_traffic(guest, job)
        linux.restart()
        await_traffic(guest, job)
        wait_until(lambda: "keep_alive" in guest.read(f"{TRACING}/trace"), "Keep Alive", PATIENCE)
    regions = json.loads(guest.run("rdma", "--json", "resource", "show", "mr").stdout)
    guest.signal(job, "SIGINT")
    check_verified(guest.finish(job))
    sizes = [each["mrlen"] for each in regions if each.get("comm") == "nvmfxperf"]
    assert [size for size in sizes if size > 4096] == [8 * 16384] * 2, "once for each direction"


def fio_verify(guest, bin_dir, filename):
    job = f"--name=job --ioengine={bin_dir.parent}/lib/fio-nvmfx.so --clocksource=clock_gettime"
    job += " --rw=randwrite --bsrange=4k-128k --size=2M --iodepth=8 --end_fsync=1"
    job += " --verify=crc32c --verify_fatal=1 --verify_state_save=0"
    job += " --output-format=json"
    output = guest.run("fio", *job.split(), f"--filename={filename}").stdout
    (report,) = json.loads(output[output.index("{") :])["jobs"]
    assert report["error"] == 0 and report["read"]["io_bytes"] > 0
    assert report["write"]["io_bytes"] == 2 << 20


def test_fio_verifies(guest, bin_dir, linux):
    fio_verify(guest, bin_dir, f"trtype=RDMA traddr={ROCE.address}")


def start_nvmfxd(guest, bin_dir, address):
    """On a port beside that of Linux's target, with a file."""
    flags = [f"--listen=rdma://{address}:4421"]
    flags += ["--cores", 1, "--ns", OUR_IMAGE, "--allow-any-host"]
    return RdmaTarget(guest, bin_dir / "nvmfxd", *flags)


@pytest.fixture
def our_image(guest, linux):
    with guest.holding(f"truncate --size 8M {OUR_IMAGE}", f"rm {OUR_IMAGE}"):
        yield


def test_verifies_against_nvmfxd_across_its_crash(guest, bin_dir, our_image):
    flags = f"-w randrw -o 20K -q 16 -P 2 -t {PATIENCE} --working-set 2M --verify"
    flags += " --reconnect 100000 --reconnect-delay 0.1"
    victim = start_nvmfxd(guest, bin_dir, ROCE.address)
    try:
        job = guest.start(*perf(bin_dir, flags, f"{SERVICE} trsvcid:4421"))
        await_traffic(guest, job)
    finally:
        victim.kill()
    with contextlib.closing(start_nvmfxd(guest, bin_dir, ROCE.address)):
        await_traffic(guest, job)
        guest.signal(job, "SIGINT")
        check_verified(guest.finish(job))
        fio_verify(guest, bin_dir, f"trtype=RDMA traddr={ROCE.address} trsvcid=4421")


def test_verifies_large_io_against_nvmfxd_over_ipv6(guest, bin_dir, our_image):
    flags = "-w randrw -o 1M -q 4 -t 0.2 --working-set 4M --verify"
    where = f"trtype:RDMA traddr:{ROCE.ipv6_address} trsvcid:4421"
    with contextlib.closing(start_nvmfxd(guest, bin_dir, f"[{ROCE.ipv6_address}]")):
        check_verified(guest.run(*perf(bin_dir, flags, where)))
