# SPDX-License-Identifier: BSD-3-Clause
"""The unit under a real systemd, whose sandbox must leave the daemon all that it needs."""

import json
import shlex
from pathlib import Path

import pytest
from drives import MAIN, MULTIPATH
from rdma_rig import connect
from roce import ROCE
from test_faults import assert_verified, finish_fio, once_written
from test_reservations import REGISTER, RESERVE, ioctls
from vm import Target
from vm.machine import PATIENCE

from lab import NQN, PORT, wait_until

PACKAGING = Path(__file__).resolve().parents[2] / "packaging"
UNITS = "/run/service-test"
PROGRAMS = "/usr/local/bin"
LOG = f"{UNITS}/log"
INSTALLED = {
    "nvmfxd.service": "nvmfxd.service.in",
    "nvmfxd@.service": "nvmfxd.service.in",
    "nvmfxd@.service.d/instance.conf": "instance.conf.in",
    "nvmfxd-bind.socket": "nvmfxd-bind.socket.in",
    "nvmfxd-bind@.service": "nvmfxd-bind@.service.in",
}
# This systemd knows no other unit, not even the journal.
ALONE = "[Unit]\nDefaultDependencies=no\n"
DROP_IN = f"""
[Service]
StandardOutput=append:{LOG}
TimeoutStartSec={PATIENCE}
"""
RELOADS = 10
CAPABILITIES = {
    "net_admin": 12,
    "net_raw": 13,
    "ipc_lock": 14,
    "bpf": 39,
}  # those kept after the start


def write(guest, path, text):
    guest.shell(f"mkdir -p $(dirname {path}); printf %s {shlex.quote(text)} >{path}")


def write_all(guest, files):
    """Files under UNITS, by one shell."""
    folders = " ".join({str(Path(UNITS, name).parent) for name in files})
    lines = [f"printf %s {shlex.quote(text)} >{UNITS}/{name}" for name, text in files.items()]
    guest.shell("\n".join([f"mkdir -p {folders}", *lines]))


@pytest.fixture
def inside(rig, guest, bin_dir, request):
    """Runs a command beside a systemd that is the first process of the target's namespace."""
    guest.run("cp", bin_dir / "nvmfxd", bin_dir / "steerctl", PROGRAMS)
    files = {
        name: (PACKAGING / source).read_text().replace("@SYSCONFDIR@", UNITS)
        for name, source in INSTALLED.items()
    }
    files = {name: text.replace("@BINDIR@", PROGRAMS) for name, text in files.items()}
    files |= {f"{name}.d/test.conf": DROP_IN for name in ("nvmfxd.service", "nvmfxd@.service")}
    files |= {f"{kind}.d/alone.conf": ALONE for kind in ("service", "socket", "target")}
    write_all(guest, files | {"default.target": "[Unit]\n"})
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
        rig.close()  # after a failure, while the service can still answer an unmount
    finally:
        print(guest.run("cat", LOG, check=False).stdout)
        guest.signal(job, "SIGKILL")
        print(guest.finish(job, check=False).stderr)
        guest.run("rm", "-rf", "/run/systemd", "/run/nvmfxd", "/run/nvmfxd-bind.sock", UNITS)


def test_the_service_serves_every_backend_on_both_paths(rig, guest, inside):
    rig.kernel_disks(MAIN)
    (block_device,) = rig.kernel_disks(MULTIPATH)
    guest.shell("mkdir -p /var/lib/nvmfxd; truncate -s 8M /var/lib/nvmfxd/disk")
    options = f"--iface {Target.INTERFACE} --tune --cores 1 --nqn {NQN} --allow-any-host"
    options += " --path xdp --xdp-mode native"
    options += f" --ns vfio:{MAIN.address} --ns {block_device} --ns /var/lib/nvmfxd/disk"
    options += f" --metrics {Target.IPV4}"
    write(guest, f"{UNITS}/default/nvmfxd", f'NVMFXD_OPTIONS="{options}"\n')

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


def call(inside, method, **params):
    return json.loads(inside(f"{PROGRAMS}/steerctl", "rpc", method, json.dumps(params)))


def pending(inside):
    return [each["name"] for each in call(inside, "nvmfx_get_status")["pending"]]


def test_tenants_outlast_a_kill_and_a_missing_disk(rig, guest, inside):
    """One disk comes from the options and is reserved, and the other from RPC."""
    first, second = "/var/lib/nvmfxd/first.img", "/var/lib/nvmfxd/second.img"
    guest.shell(f"""
        mkdir -p /var/lib/nvmfxd
        for disk in {first} {second}; do truncate -s 16M $disk; mkfs.ext4 -q $disk; done
    """)
    options = f"--iface {Target.INTERFACE} --cores 1 --nqn {NQN} --allow-any-host --ns {first}"
    options += " --path xdp --xdp-mode native"
    write(guest, f"{UNITS}/default/nvmfxd", f'NVMFXD_OPTIONS="{options}"\n')
    inside("systemctl", "start", "nvmfxd")
    call(inside, "bdev_aio_create", name="Second", filename=second)
    call(inside, "nvmf_subsystem_add_ns", nqn=NQN, namespace={"bdev_name": "Second"})
    connection = rig.connect("--reconnect-delay=1", "--nr-io-queues=1", namespaces=2)
    disks, key, write_exclusive = connection.disks, 0xA1, 1
    ioctls(guest, disks[0], (REGISTER, 0, key), (RESERVE, key, write_exclusive))
    for number, disk in enumerate(disks):
        mount = f"mkdir -p /run/tenant{number}; mount {disk} /run/tenant{number}"
        rig.enter_context(guest.holding(mount, f"umount /run/tenant{number}"))
    # A failure must not leave the unmounting to wait for the disk.
    rig.callback(guest.shell, f"! test -e {second}.away || mv {second}.away {second}")

    job = "--direct=1 --ioengine=libaio --iodepth=4 --rw=randwrite --bs=8k --size=2M --fsync=32"
    job += " --verify=crc32c --verify_fatal=1 --verify_state_save=0 --rate_iops=,40"
    job += " --output-format=json --thread --clocksource=clock_gettime"
    pid = call(inside, "nvmfx_get_status")["pid"]
    loads = [
        guest.start("fio", *job.split(), "--name=tenant", f"--directory=/run/tenant{number}")
        for number in range(2)
    ]
    # Stopped first, so that the disk is away before systemd starts the next daemon.
    crash = f"kill -STOP {pid}; mv {second} {second}.away; kill -KILL {pid}"
    inside("sh", "-ec", once_written(disks[0], 16) + once_written(disks[1], 16) + crash)

    wait_until(lambda: guest.read(LOG).count("\nready") == 2, "the restart", PATIENCE)
    assert_verified(finish_fio(guest, loads[0]))
    status = call(inside, "nvmfx_get_status")
    assert status["pid"] != pid and status["counters"]["xdp_commands"] >= 256
    assert pending(inside) == ["Second"] and guest.peek(loads[1]).returncode is None
    report = connection.query("resv-report", disks[0], "--eds", "--numd=63")
    assert (report["rtype"], report["regctlext"][0]["rkey"]) == (write_exclusive, key)

    guest.run("mv", f"{second}.away", second)
    assert_verified(finish_fio(guest, loads[1]))
    rig.close_and_forbid(r"I/O error|EXT4-fs (error|warning)|read-only|WARNING:|BUG:")
    inside("systemctl", "stop", "nvmfxd")
    guest.shell(f"e2fsck -fn {first}; e2fsck -fn {second}")


def test_a_new_service_remembers_and_binds_a_drive_that_returns(rig, guest, inside):
    rig.kernel_disks(MAIN)
    write(guest, f"{UNITS}/default/nvmfxd", (PACKAGING / "nvmfxd.default").read_text())
    inside("systemctl", "start", "nvmfxd")
    assert call(inside, "bdev_get_bdevs") == []
    address = {"trtype": "TCP", "traddr": Target.IPV4, "trsvcid": str(PORT)}
    call(inside, "nvmf_create_transport", trtype="TCP")
    call(inside, "bdev_nvme_attach_controller", name="Drive", trtype="PCIe", traddr=MAIN.address)
    call(inside, "nvmf_create_subsystem", nqn=NQN, allow_any_host=True)
    call(inside, "nvmf_subsystem_add_ns", nqn=NQN, namespace={"bdev_name": "Driven1"})
    call(inside, "nvmf_subsystem_add_listener", nqn=NQN, listen_address=address)
    inside("systemctl", "stop", "nvmfxd")

    remove = f"echo 1 >/sys/bus/pci/devices/{MAIN.address}/remove"
    with guest.holding(remove, "echo 1 >/sys/bus/pci/rescan"):
        inside("systemctl", "start", "nvmfxd")
        assert pending(inside) == ["Driven1"]
    wait_until(lambda: "Driven1 is back" in guest.read(LOG), "the drive's return", PATIENCE)
    disk = rig.connect("--nr-io-queues=1").disk
    assert rig.write_random(disk, 0, 65536) == rig.image_digest(MAIN, 1, 0, 65536)
    rig.close()
    inside("systemctl", "stop", "nvmfxd")


def test_a_reload_under_load_is_not_noticed(rig, guest, inside):
    """The options name a control socket, which the unit's reload must find by itself."""
    rig.kernel_disks(MAIN)
    control = ["--rpc-socket", "/run/nvmfxd/own.sock"]
    options = f"--iface {Target.INTERFACE} --tune --cores 1 --nqn {NQN} --allow-any-host"
    options += f" --path xdp --xdp-mode native --ns vfio:{MAIN.address} {' '.join(control)}"
    write(guest, f"{UNITS}/default/nvmfxd", f'NVMFXD_OPTIONS="{options}"\n')
    inside("systemctl", "start", "nvmfxd")

    def status():
        return json.loads(inside(f"{PROGRAMS}/nvmfxd", "status", "--json", *control))

    disk = rig.connect("--nr-io-queues=1").disk
    mount = f"mkfs.ext4 -qF -E nodiscard {disk} 16M; mkdir -p /run/tenant; mount {disk} /run/tenant"
    rig.enter_context(guest.holding(mount, "umount /run/tenant"))
    job = "--direct=1 --ioengine=libaio --iodepth=4 --rw=randwrite --bs=8k --size=1M --fsync=32"
    job += " --verify=crc32c --verify_fatal=1 --verify_state_save=0 --verify_backlog=16"
    job += " --rate_iops=40 --time_based --runtime=3600 --output-format=json --thread"
    job += " --clocksource=clock_gettime --name=tenant --directory=/run/tenant"
    logged = len(guest.run("dmesg").stdout.splitlines())
    load, before = guest.start("fio", *job.split()), status()
    try:
        reload = once_written(disk, 4) + "systemctl reload nvmfxd\n"
        inside("sh", "-ec", reload * RELOADS + once_written(disk, 32))
    finally:
        guest.signal(load, "SIGINT")
    report = guest.finish(load, check=False).stdout
    (result,) = json.loads(report[report.index("{") :])["jobs"]
    assert result["error"] == 0 and result["read"]["io_bytes"] > 0

    after = status()
    assert guest.read(LOG).count("with a pause of") == 2 * RELOADS  # the daemon and the command
    assert [flow["peer"] for flow in after["flows"]] == [flow["peer"] for flow in before["flows"]]
    assert after["pid"] != before["pid"] and after["flows"][-1]["path"] == "xdp"
    mask = sum(1 << number for number in CAPABILITIES.values())
    assert f"CapPrm:\t{mask:016x}" in inside("cat", f"/proc/{after['pid']}/status")
    assert not [line for line in guest.run("dmesg").stdout.splitlines()[logged:] if "nvme" in line]
    rig.close()
    inside("systemctl", "stop", "nvmfxd")
    shown = inside("systemctl", "show", "--property=Result,NRestarts", "nvmfxd")
    assert set(shown.split()) == {"Result=success", "NRestarts=0"}
    for complaint in ("warning", "error", "not permitted", "denied", "read-only"):
        assert complaint not in guest.read(LOG).lower()
