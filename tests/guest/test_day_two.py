# SPDX-License-Identifier: BSD-3-Clause
"""An administrator's second day: two services under systemd, run without writing any JSON."""

import base64
import contextlib
import json
import re
import shlex
from pathlib import Path

from drives import MAIN
from test_service import LOG, PROGRAMS, UNITS, inside, write  # noqa: F401
from two_paths import FIRST, SECOND, Controller, second_link
from vm import PATIENCE
from vm.target import HOST_NQN

from lab import NQN, wait_until
from lab.capture import tshark

DISKS = ("/srv/one.img", "/srv/two.img")
CAPTURE = "/run/nvmfxd/flows.pcapng"
# Paced, so that the guest's one emulated core has time for the commands beside it.
FIO = """--output-format=json --thread --clocksource=clock_gettime --direct=1 --ioengine=libaio
    --rw=randwrite --bs=4k --iodepth=4 --rate_iops=60 --time_based --runtime=900
    --verify=crc32c --verify_backlog=8 --verify_fatal=1 --verify_state_save=0"""
READ, WRITE = 2, 1


class Service:
    def __init__(self, run, unit, link, *socket):
        self.run, self.unit, self.link, self.socket = run, unit, link, socket

    def nvmfxd(self, line):
        return self.run(f"{PROGRAMS}/nvmfxd", *self.socket, *shlex.split(line))

    def steerctl(self, line):
        return self.run(f"{PROGRAMS}/steerctl", *self.socket, *shlex.split(line))


@contextlib.contextmanager
def verified_load(guest, *disks):
    jobs = [word for disk in disks for word in ("--name=load", f"--filename={disk}")]
    job = guest.start("fio", *FIO.split(), *jobs)
    try:
        yield
        assert guest.peek(job).returncode is None, guest.peek(job)
    finally:
        guest.signal(job, "SIGINT")
    output = guest.finish(job, check=False).stdout
    reports = json.loads(output[output.index("{") :])["jobs"]
    assert [(each["error"], each["read"]["total_ios"] > 0) for each in reports] == [
        (0, True)
    ] * len(disks)


def await_traffic(guest, controller, *nsids):
    """Until each namespace has had more writes, and verifying reads, than can be in flight."""
    paths = [Path(name) for name in guest.glob(f"{controller.folder}/nvme*n*")]
    paths = [path for path in paths if int(guest.read(f"{path}/nsid")) in nsids]
    assert len(paths) == len(nsids)

    def counts():
        return [int(count) for path in paths for count in guest.read(f"{path}/stat").split()[:5:4]]

    start = counts()
    wait_until(
        lambda: all(now > then + 16 for now, then in zip(counts(), start, strict=True)),
        f"I/O through {controller.device}",
        PATIENCE,
    )


def export(rig, service, cntlids):
    """Exports both disks, and connects the host by the command that this prints."""
    address = service.link.address
    service.nvmfxd(f"subsystem add {NQN} --cntlids {cntlids} --listen {address}")
    service.nvmfxd(f"host add {HOST_NQN}")
    for disk in DISKS:
        printed = service.nvmfxd(f"ns add {disk} --shared --block-size 4K")
    (command,) = re.findall("nvme connect .*", printed)
    command += " --reconnect-delay=1 --nr-io-queues=1"
    controller = Controller(rig.guest, service.link, shlex.split(command))
    return rig.enter_context(contextlib.closing(controller))


def restart_each_in_turn(guest, services, controllers):
    for service, own, other in zip(services, controllers, controllers[::-1], strict=True):
        # Linux keeps to its path while that is optimized, so this makes it the one in use.
        service.nvmfxd(f"listen set {service.link.address} --ana-state optimized")
        await_traffic(guest, own, 1, 2)
        assert re.search(
            f"{HOST_NQN} .* has left this path", service.nvmfxd(f"drain --wait {PATIENCE}")
        )
        await_traffic(guest, other, 1, 2)
        service.run("systemctl", "restart", service.unit)
        assert re.search(
            f"{HOST_NQN} .* is back", service.nvmfxd(f"drain --undo --wait {PATIENCE}")
        )
        await_traffic(guest, own, 1, 2)
        if service is services[0]:
            service.nvmfxd(f"listen set {service.link.address} --ana-state non-optimized")
    assert guest.read(LOG).count("\nready") == 4


def find_the_throttled_disk(service):
    def throttled():
        commands = json.loads(service.steerctl("slow --json"))["commands"]
        return {each["bdev"] for each in commands if each["cause"] == "rate_limit"}

    service.steerctl("slow on --threshold 20ms")
    (limited,) = json.loads(service.nvmfxd(f"ns set {DISKS[1]} --max-iops 10 --json"))
    assert wait_until(throttled, "a slow command", PATIENCE) == {limited["bdev"]}
    service.nvmfxd(f"ns set {limited['bdev']} --max-iops 0")
    service.steerctl("slow off")


def decode_a_capture(service, disk, path):
    """It begins on an idle flow, and so at the start of a PDU."""
    capture = f"{PROGRAMS}/steerctl {' '.join(service.socket)} capture host={HOST_NQN} --count 64"
    script = f"""
        {capture} -w {CAPTURE} 2>{CAPTURE}.log &
        until grep -qs capturing {CAPTURE}.log; do kill -0 $!; sleep 0.1; done
        dd if={disk} of={disk} bs=4k count=64 iflag=direct oflag=direct
        wait $!
    """
    service.run("sh", "-ec", script)
    path.write_bytes(base64.b64decode(service.run("base64", CAPTURE)))
    packets = tshark(path, "nvme-tcp.type", "nvme.cmd.opc", "_ws.malformed")
    assert not any(packet["_ws.malformed"] for packet in packets)
    kinds = {int(kind) for packet in packets for kind in packet["nvme-tcp.type"]}
    opcodes = {int(opcode, 0) for packet in packets for opcode in packet["nvme.cmd.opc"]}
    command_capsule, response_capsule, data_to_host = 4, 5, 7
    assert kinds >= {command_capsule, response_capsule, data_to_host} and opcodes >= {READ, WRITE}


def test_two_services_are_run_with_the_verbs_alone(rig, guest, inside, tmp_path):  # noqa: F811
    rig.kernel_disks(MAIN)
    rig.enter_context(second_link(guest))
    inside("sh", "-ec", f"mount -t tmpfs disks /srv; truncate -s 256M {' '.join(DISKS)}")
    first = Service(inside, "nvmfxd", FIRST)
    second = Service(inside, "nvmfxd@b", SECOND, "--rpc-socket=/run/nvmfxd/b.sock")
    for name, link in (("nvmfxd", FIRST), ("nvmfxd-b", SECOND)):
        options = f"--no-default-export --cores 1 --iface {link.interface}"
        options += " --path xdp --xdp-mode native"
        write(guest, f"{UNITS}/default/{name}", f'NVMFXD_OPTIONS="{options}"\n')
    inside("systemctl", "start", first.unit, second.unit)
    rig.callback(inside, "systemctl", "stop", first.unit, second.unit)
    controllers = [export(rig, first, "1-99"), export(rig, second, "100-199")]
    disks = controllers[0].disks(2)
    assert controllers[1].disks(2) == disks
    second.nvmfxd(f"listen set {SECOND.address} --ana-state non-optimized")

    with verified_load(guest, *disks):
        restart_each_in_turn(guest, [first, second], controllers)
        find_the_throttled_disk(second)
    decode_a_capture(second, disks[0], tmp_path / "flows.pcapng")

    first.nvmfxd(f"ns add vfio:{MAIN.address}")
    with verified_load(guest, controllers[0].disks(3)[2]):
        await_traffic(guest, controllers[0], 3)
        resets = guest.count_events("pci_nvme_mmio_stopped")
        first.nvmfxd(f"drive reset {MAIN.address}")
        assert guest.count_events("pci_nvme_mmio_stopped") > resets
        await_traffic(guest, controllers[0], 3)
    first.nvmfxd(f"ns remove vfio:{MAIN.address} --force")
    assert controllers[0].disks(2) == disks
    assert json.loads(first.nvmfxd("ns list --json"))[-1]["backend"] == DISKS[1]
    rig.close_and_forbid(r"I/O error|Duplicate|IDs don't match|ANA log|DMAR.*fault|WARNING:|BUG:")
