# SPDX-License-Identifier: BSD-3-Clause
"""Real drives: which driver has them, and preconditioning."""

import re
import shlex

from .machine import BenchError, Job, Machine, await_value
from .options import Options

DEVICES = "/sys/bus/pci/devices"
WEEK = 7 * 24 * 3600


def _driver(machine: Machine, address: str) -> str:
    if not (event := machine.read(f"{DEVICES}/{address}/uevent")):
        raise BenchError(f"{address}: no such PCI device on the target's machine")
    found = re.search(r"^DRIVER=(.*)", event, re.MULTILINE)
    return found[1] if found else ""


def _command(options: Options, verb: str, address: str) -> str:
    return shlex.join([options.on_target("nvmfxd"), verb, address])


def give_to_vfio(options: Options, machine: Machine, address: str) -> None:
    if _driver(machine, address) != "vfio-pci":
        machine.shell(_command(options, "bind", address))


def borrow(options: Options, machine: Machine, address: str) -> None:
    """Fails for a drive that is in use, as `nvmfxd bind` does. It goes back to its driver."""
    had_vfio = _driver(machine, address) == "vfio-pci"
    give_to_vfio(options, machine, address)
    machine.defer(_command(options, "bind" if had_vfio else "unbind", address))


def await_disk(machine: Machine, folders: str, what: str) -> str:
    """The block device of namespace 1, among the namespaces in sysfs that match `folders`."""

    def look() -> str | None:
        for path, nsid in machine.read_all(f"{folders}/nsid").items():
            # Under native multipath this is a hidden path, whose device is its subsystem's.
            name = re.sub(r"c\d+", "", path.split("/")[-2])
            probe = f"head -c1 /dev/{name} >/dev/null 2>&1 && echo open || true"
            if nsid == "1" and machine.shell(probe):
                machine.shell("! command -v udevadm >/dev/null || udevadm settle || true")
                return f"/dev/{name}"
        return None

    return await_value(look, f"namespace 1 of {what}")


def give_to_kernel(options: Options, machine: Machine, address: str) -> str:
    """Returns the block device."""
    if _driver(machine, address) != "nvme":
        machine.shell(_command(options, "unbind", address))
    return await_disk(machine, f"{DEVICES}/{address}/nvme/*/nvme*n*", address)


def precondition(options: Options, machine: Machine) -> None:
    """Fill the drives twice in order and once at random, so that they reach a steady state."""
    common = "--direct=1 --ioengine=libaio --iodepth=32 --refill_buffers --thread"
    disks = [give_to_kernel(options, machine, address) for address in options.drives]
    for disk in disks:
        if found := machine.shell(f"wipefs --no-act --noheadings --output TYPE {disk}").split():
            raise BenchError(f"{disk}: it holds {found[0]}; if that may go, erase it with wipefs")
    jobs = []
    for shape in ("--rw=write --bs=128k --loops=2", "--rw=randwrite --bs=4k"):
        for number, disk in enumerate(disks):
            jobs += [f"--name={disk}", f"--filename={disk}", *shape.split()]
            jobs += ["--stonewall"] if number == 0 else []
    checked = ["--allow_file_create=0", "--clocksource=clock_gettime"]
    Job(machine, "fio", *common.split(), *checked, *jobs).finish(WEEK)
