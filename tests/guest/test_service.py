# SPDX-License-Identifier: BSD-3-Clause
"""The unit under a real systemd, whose sandbox must leave the daemon all that it needs."""

import json
import shlex
from pathlib import Path

import pytest
from drives import MAIN, MULTIPATH
from rdma_rig import connect
from roce import ROCE
from vm import Target
from vm.machine import PATIENCE

from lab import NQN, wait_until

UNIT_TEMPLATE = Path(__file__).resolve().parents[2] / "packaging" / "nvmfxd.service.in"
UNITS = "/run/service-test"
PROGRAMS = "/usr/local/bin"
LOG = f"{UNITS}/log"
# This systemd knows no other unit, not even the journal.
DROP_IN = f"""
[Unit]
DefaultDependencies=no
[Service]
StandardOutput=append:{LOG}
TimeoutStartSec={PATIENCE}
"""
CAPABILITIES = {"net_admin": 12, "ipc_lock": 14, "bpf": 39}  # those kept after the start


def write(guest, path, text):
    guest.shell(f"mkdir -p $(dirname {path}); printf %s {shlex.quote(text)} >{path}")


@pytest.fixture
def inside(rig, guest, bin_dir, request):
    """Runs a command beside a systemd that is the first process of the target's namespace."""
    guest.run("cp", bin_dir / "nvmfxd", bin_dir / "steerctl", PROGRAMS)
    unit = UNIT_TEMPLATE.read_text().replace("@BINDIR@", PROGRAMS).replace("@SYSCONFDIR@", UNITS)
    write(guest, f"{UNITS}/nvmfxd.service", unit)
    write(guest, f"{UNITS}/nvmfxd.service.d/test.conf", DROP_IN)
    write(guest, f"{UNITS}/default.target", "[Unit]\nDefaultDependencies=no\n")
    first_process = f"""
        read -r pid rest </proc/self/stat; echo $pid >{UNITS}/pid
        mount -t proc proc /proc; mount -t bpf bpf /sys/fs/bpf
        exec env container=test SYSTEMD_UNIT_PATH={UNITS} SYSTEMD_GENERATOR_PATH={UNITS}/none \
            /lib/systemd/systemd --log-target=null
    """
    isolation = ["unshare", "--pid", "--uts", "--cgroup", "--kill-child"]
    network = getattr(request, "param", ["ip", "netns", "exec", "target"])
    job = guest.start(*network, *isolation, "sh", "-ec", first_process)
    try:
        wait_until(lambda: guest.glob("/run/systemd/private"), "systemd", PATIENCE)
        enter = ["nsenter", "--all", "--target", guest.read(f"{UNITS}/pid")]
        yield lambda *command: guest.run(*enter, *command).stdout
    finally:
        print(guest.run("cat", LOG, check=False).stdout)
        guest.signal(job, "SIGKILL")
        print(guest.finish(job, check=False).stderr)
        guest.run("rm", "-rf", "/run/systemd", "/run/nvmfxd", UNITS)


def test_the_service_serves_every_backend_on_both_paths(rig, guest, inside):
    rig.kernel_disks(MAIN)
    (block_device,) = rig.kernel_disks(MULTIPATH)
    guest.shell("mkdir -p /var/lib/nvmfxd; truncate -s 8M /var/lib/nvmfxd/disk")
    options = f"--iface {Target.INTERFACE} --tune --cores 1 --nqn {NQN} --allow-any-host"
    options += f" --ns vfio:{MAIN.address} --ns {block_device} --ns /var/lib/nvmfxd/disk"
    options += f" --metrics {Target.IPV4}"
    settings = f'NVMFXD_OPTIONS="{options}"\nNVMFXD_DRIVES="{MAIN.address}"\n'
    write(guest, f"{UNITS}/default/nvmfxd", settings)

    inside("systemctl", "start", "nvmfxd")
    assert "\nready" in guest.read(LOG)
    status = json.loads(inside(f"{PROGRAMS}/nvmfxd", "status", "--json"))
    mask = sum(1 << number for number in CAPABILITIES.values())
    assert f"CapEff:\t{mask:016x}" in inside("cat", f"/proc/{status['pid']}/status")

    connection = rig.connect("--nr-io-queues=1", namespaces=3)
    flows = json.loads(inside(f"{PROGRAMS}/steerctl", "rpc", "nvmfx_get_status"))["flows"]
    (flow,) = (flow for flow in flows if flow["qid"])
    assert flow["path"] == "xdp"
    for path in ("socket", "xdp"):
        inside(f"{PROGRAMS}/steerctl", "move", flow["id"], "--path", path)
    for disk in connection.disks:
        assert rig.write_random(disk, 0, 65536) == rig.read_digest(disk, 0, 65536)
    rig.close()

    shutdowns = guest.count_events("pci_nvme_mmio_shutdown_set")
    inside("systemctl", "stop", "nvmfxd")
    assert inside("systemctl", "show", "--property=Result", "nvmfxd") == "Result=success\n"
    assert guest.count_events("pci_nvme_mmio_shutdown_set") == shutdowns + 1
    for complaint in ("warning", "error", "not permitted", "denied", "read-only"):
        assert complaint not in guest.read(LOG).lower()


@pytest.mark.parametrize("inside", [["unshare", "--mount"]], ids=["first namespace"], indirect=True)
def test_the_service_reaches_an_rdma_device(rig, guest, inside):
    options = f"--cores 1 --nqn {NQN} --ns ram:8M --listen rdma://{ROCE.address}"
    write(guest, f"{UNITS}/default/nvmfxd", f'NVMFXD_OPTIONS="{options}"\n')
    with ROCE.present(guest):
        inside("systemctl", "start", "nvmfxd")
        try:
            with connect(guest) as host:
                assert rig.write_random(host.disk, 0, 65536) == rig.read_digest(host.disk, 0, 65536)
        finally:
            inside("systemctl", "stop", "nvmfxd")
