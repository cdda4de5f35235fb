# SPDX-License-Identifier: BSD-3-Clause
"""A running guest. It has no network device, or only taps in a namespace of the test's own."""

import contextlib
import json
import re
import shlex
import socket
import subprocess
from collections.abc import Iterator, Sequence
from pathlib import Path

from lab import wait_until

from .hardware import Drive, quote
from .kernel import Kernel

# Seconds before something in the guest counts as a hang. Emulation on a busy machine is slow.
PATIENCE = 300
KERNEL_ARGUMENTS = (
    "console=ttyS0 quiet panic=-1 intel_iommu=on log_buf_len=4M"
    # Quicker under emulation.
    " mitigations=off cryptomgr.notests rcupdate.rcu_expedited=1 init_on_alloc=0"
    # QEMU translates a library's code again for each address that it is loaded at.
    " norandmaps"
    # A starved virtual CPU is not a fault.
    " no_timer_check tsc=reliable nowatchdog nvme_core.io_timeout=240 nvme_core.admin_timeout=240"
)
TRACED = (
    "pci_nvme_flush_ns",
    "pci_nvme_mmio_shutdown_set",
    "pci_nvme_mmio_stopped",
    "pci_nvme_ub_*",
    "vtd_dmar_fault",
)


def _share(tag: str, path: Path) -> list[str]:
    options = "security_model=none,multidevs=remap,readonly=on"
    return ["-virtfs", f"local,mount_tag={tag},path={quote(path)},{options}"]


class Guest:
    def __init__(
        self,
        directory: Path,
        drives: Sequence[Drive],
        *,
        kernel: Kernel | None = None,
        qemu: Sequence[str] = ("qemu-system-x86_64",),
        devices: Sequence[str] = (),
        kernel_arguments: str = "",
    ) -> None:
        self.directory = directory
        self._console = directory / "console.log"
        self._trace = directory / "trace.log"
        kernel = kernel or Kernel()
        self._channel, far_end = socket.socketpair()
        self._monitor = directory / "monitor.sock"
        command = [
            *qemu,
            *shlex.split("-nodefaults -no-user-config -display none -no-reboot"),
            *shlex.split("-machine q35,sata=off -cpu Westmere -smp 2 -m 1536"),
            # With a thread for each CPU, QEMU 7.2 can keep running code that the kernel has just
            # patched, and the guest then dies of a stray int3 or hangs.
            *("-accel", "tcg,thread=single"),
            *("-kernel", kernel.image, "-initrd", kernel.build_initramfs(directory)),
            *(
                "-append",
                f"{KERNEL_ARGUMENTS} {kernel_arguments}",
                "-serial",
                "stdio",
                "-D",
                self._trace,
            ),
            *(word for event in TRACED for word in ("-trace", event)),
            # It must come before the devices that it covers.
            *("-device", "intel-iommu,intremap=on,aw-bits=39"),
            *("-qmp", f"unix:{quote(self._monitor)},server=on,wait=off"),
            *_share("root", Path("/")),
            *_share("modules", kernel.modules),
            *("-device", "virtio-rng-pci", "-device", "virtio-serial-pci,max_ports=2"),
            *("-chardev", f"socket,id=agent,fd={far_end.fileno()}"),
            *("-device", "virtserialport,chardev=agent,nr=1"),
            *(word for drive in drives for word in drive.create(directory)),
            *devices,
        ]
        with far_end, self._console.open("w") as console:
            self._qemu = subprocess.Popen(
                # QEMU ends with us, even if we are killed.
                ["setpriv", "--pdeathsig", "KILL", *command],
                stdin=subprocess.DEVNULL,
                stdout=console,
                stderr=console,
                pass_fds=[far_end.fileno()],
            )
        self._channel.settimeout(PATIENCE + 60)
        self._replies = self._channel.makefile()
        try:
            self._receive()
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self._qemu.kill()
        self._qemu.wait()
        self._replies.close()
        self._channel.close()

    def _receive(self) -> dict:
        line = ""
        try:
            with contextlib.suppress(OSError):
                line = self._replies.readline()
        finally:
            if not line:
                # A late reply would be taken for the answer to the next request.
                self._qemu.kill()
        if not line:
            console = self._console.read_text(errors="replace")
            raise AssertionError(f"the guest has ended or hangs\n{console[-4000:]}")
        return json.loads(line)

    def _call(self, method: str, *arguments: object) -> object:
        self._channel.sendall(json.dumps([method, arguments]).encode() + b"\n")
        reply = self._receive()
        if "error" in reply:
            raise AssertionError(f"in the guest: {reply['error']}")
        return reply["result"]

    def start(self, *command: object) -> int:
        """Start a program in the background and return its job number."""
        return self._call("start", [str(word) for word in command])

    def signal(self, job: int, name: str) -> None:
        self._call("signal", job, name)

    def peek(self, job: int, seconds: float = 0) -> subprocess.CompletedProcess:
        """What the job has printed. Its return code is None while it runs."""
        return subprocess.CompletedProcess(**self._call("wait", job, seconds))

    def finish(self, job: int, check: bool = True) -> subprocess.CompletedProcess:
        result = self.peek(job, PATIENCE)
        if result.returncode is None:
            self.signal(job, "SIGKILL")
        if result.returncode is None or (check and result.returncode != 0):
            ending = "it hangs" if result.returncode is None else f"status {result.returncode}"
            output = result.stdout + result.stderr
            raise AssertionError(f"{shlex.join(result.args)}: {ending}\n{output}")
        return result

    def run(self, *command: object, check: bool = True) -> subprocess.CompletedProcess:
        return self.finish(self.start(*command), check)

    def shell(self, script: str) -> str:
        """Run lines of shell, stopping at the first that fails, and return their output."""
        return self.run("sh", "-ec", script).stdout

    @contextlib.contextmanager
    def holding(self, setup: str, undo: str) -> Iterator[None]:
        self.shell(setup)
        try:
            yield
        finally:
            self.shell(undo)

    def glob(self, pattern: str) -> list[str]:
        return self._call("glob", pattern)

    def read(self, path: str) -> str:
        return self._call("read", path)

    def rpc(self, path: str, method: str, /, **params: object) -> object:
        reply = self._call("rpc", path, method, params)
        assert "result" in reply, reply
        return reply["result"]

    def await_disks(self, pattern: str, count: int) -> list[str]:
        """Wait for `count` usable namespaces whose sysfs folders match, and sort them by id."""

        def find() -> list[str]:
            # Under native multipath nvme0c1n2 is a hidden path to nvme0n2.
            paths = self.glob(pattern)
            disks = {"/dev/" + re.sub(r"c\d+", "", Path(path).name): path for path in paths}
            if len(disks) != count or self.run("head", "-c1", *disks, check=False).returncode:
                return []
            # They are scanned at once, so the number in a name need not be the id.
            return sorted(disks, key=lambda disk: int(self.read(f"{disks[disk]}/nsid")))

        return wait_until(find, pattern, PATIENCE)

    def driver(self, drive: Drive) -> str | None:
        found = self.glob(f"/sys/bus/pci/drivers/*/{drive.address}")
        return Path(found[0]).parent.name if found else None

    def read_image(self, drive: Drive, nsid: int, offset: int, size: int) -> bytes:
        """What the drive holds, seen from outside the guest."""
        with drive.image(self.directory, nsid).open("rb") as image:
            image.seek(offset)
            return image.read(size)

    def monitor(self, command: str, **arguments: object) -> None:
        """Run a command of QEMU's monitor."""
        with socket.socket(socket.AF_UNIX) as connection:
            connection.settimeout(PATIENCE)
            connection.connect(str(self._monitor))
            replies = map(json.loads, connection.makefile())
            for name, given in (("qmp_capabilities", {}), (command, arguments)):
                connection.sendall(json.dumps({"execute": name, "arguments": given}).encode())
                reply = next(each for each in replies if "return" in each or "error" in each)
                assert "return" in reply, reply

    def count_events(self, prefix: str) -> int:
        """How often QEMU's devices have logged one of the TRACED events."""
        return self._trace.read_text().count(prefix)
