# SPDX-License-Identifier: BSD-3-Clause
"""Linux's own target and host."""

import secrets
import shlex
import uuid

from . import drives
from .machine import BenchError, await_value
from .plan import Load
from .servers import BLOCK_SIZE, DEVICE_MIB, Server

CONFIGFS = "/sys/kernel/config"
NVMET = f"{CONFIGFS}/nvmet"
CONTROLLERS = "/sys/class/nvme"


class LinuxTarget(Server):
    """Everything that it makes in configfs is new, and only that is removed."""

    def _make(self, folder: str, **attributes: object) -> None:
        quoted = shlex.quote(folder)
        self.machine.shell(f"mkdir {quoted}")
        self.machine.defer(f"rmdir {quoted}")
        lines = (f"echo {value} >{quoted}/{name}" for name, value in attributes.items())
        self.machine.shell("\n".join(lines))

    def _join(self, member: str, group: str) -> None:
        link = f"{group}/{member.rpartition('/')[2]}"
        self.machine.shell(shlex.join(["ln", "-s", member, link]))
        self.machine.defer(shlex.join(["rm", link]))

    def _disk(self, number: int) -> str:
        if self.target.device == "drive":
            return drives.give_to_kernel(self.options, self.machine, self.options.drives[number])
        name = f"bench{secrets.token_hex(4)}"
        folder = f"{CONFIGFS}/nullb/{name}"
        self.machine.shell("modprobe null_blk nr_devices=0")
        shape = {"size": DEVICE_MIB["null"], "blocksize": BLOCK_SIZE, "hw_queue_depth": 1024}
        self._make(folder, **shape, submit_queues=len(self.machine.cores), irqmode=0, power=1)
        # Older kernels name it by its number.
        by_number = f"nullb{self.machine.read(f'{folder}/index')}"
        return f"/dev/{name if self.machine.read(f'/sys/block/{name}/dev') else by_number}"

    def start(self) -> None:
        options, machine = self.options, self.machine
        machine.shell(f"""
            modprobe --all configfs nvmet-{options.transport}
            [ -d {NVMET} ] || mount -t configfs configfs {CONFIGFS}
        """)
        self.settings["version"] = f"Linux {machine.kernel}"
        host = f"{NVMET}/hosts/{options.host_nqn}"
        self._make(host)
        for number, nqn in enumerate(self.nqns):
            disk, subsystem = self._disk(number), f"{NVMET}/subsystems/{nqn}"
            self._make(subsystem)
            self._join(host, f"{subsystem}/allowed_hosts")
            self._make(f"{subsystem}/namespaces/1", device_path=disk, enable=1)
        taken = machine.read_all(f"{NVMET}/ports/*/addr_trtype")
        port = f"{NVMET}/ports/{max((int(path.split('/')[-2]) for path in taken), default=0) + 1}"
        self._make(
            port,
            addr_trtype=options.transport,
            addr_adrfam=options.family.lower(),
            addr_traddr=self.link.address,
            addr_trsvcid=options.port,
            param_inline_data_size=options.in_capsule,
        )
        for nqn in self.nqns:
            self._join(f"{NVMET}/subsystems/{nqn}", f"{port}/subsystems")


def connect(server: Server, nqn: str, load: Load) -> str:
    """Connect Linux's host until the end of the scope, and return the block device."""
    options, host = server.options, server.link.host

    def controller() -> str | None:
        names = host.read_all(f"{CONTROLLERS}/*/subsysnqn")
        return next((path.split("/")[-2] for path, name in names.items() if name == nqn), None)

    if controller():
        raise BenchError(f"{nqn}: Linux's host is connected to it already; disconnect it first")
    host_id = options.host_nqn.partition(":uuid:")[2] or uuid.uuid4()
    command = ["nvme", "connect", f"--transport={options.transport}", f"--nqn={nqn}"]
    command += [f"--traddr={server.link.address}", f"--trsvcid={options.port}"]
    command += [f"--hostnqn={options.host_nqn}", f"--hostid={host_id}"]
    command += ["--hdr-digest", "--data-digest"] if load.digests else []
    host.shell(f"modprobe nvme-{options.transport}; {shlex.join(command)}")
    name = await_value(controller, f"a controller of {nqn}")
    host.defer(f"echo 1 >{CONTROLLERS}/{name}/delete_controller")
    return drives.await_disk(host, f"{CONTROLLERS}/{name}/nvme*n*", nqn)
