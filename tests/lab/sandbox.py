# SPDX-License-Identifier: BSD-3-Clause
"""Runs nvmfxd with a /run, a /tmp, a /var/lib and a PCI bus of its own, as root or as nobody.

So tests can try the default paths and the commands for drives, and touch nothing real.
"""

import copy
import shutil
from pathlib import Path

from .daemon import fixed_path
from .namespace import run
from .process import SANITIZER_REPORT, Process
from .waiting import wait_until

NOBODY = 65534
PROGRAM = "/run/bin/nvmfxd"
# /tmp comes last, because the others may lie in it.
MOUNTS = """
set -e
for place in sys/bus/pci var/lib run tmp; do mount --no-mtab --bind "$0/$place" "/$place"; done
cd /
exec "$@"
"""


def refusal(result, *words, status=1):
    """Check that a run failed with one message, which has all the words, and return it."""
    assert (result.returncode, result.stdout) == (status, ""), result
    assert result.stderr.startswith("nvmfxd: error: "), result.stderr
    assert result.stderr.count("\n") == 1, result.stderr
    assert all(word in result.stderr for word in words), result.stderr
    return result.stderr


class Sandbox:
    def __init__(self, lab, namespace=None):
        self.lab = lab
        self.namespace = namespace or lab.namespace()
        self.root = lab.directory()
        for place, mode in (("run", 0o755), ("run/bin", 0o755), ("tmp", 0o1777)):
            self.path(place).mkdir()
            self.path(place).chmod(mode)
        self.path("sys/bus/pci/devices").mkdir(parents=True)
        self.path("var/lib").mkdir(parents=True)
        shutil.copyfile(lab.bin_dir / "nvmfxd", self.path(PROGRAM))
        self.path(PROGRAM).chmod(0o755)
        self.prefix = [*self.namespace.prefix, "unshare", "--mount", "sh", "-c", MOUNTS]
        self.prefix += [str(self.root), "env", "--unset=XDG_RUNTIME_DIR", "--unset=XDG_STATE_HOME"]
        self.prefix += ["--unset=STATE_DIRECTORY", "HOME=/nonexistent"]

    def path(self, inside):
        """Where a path of the sandbox is, seen from outside."""
        return self.root / inside.lstrip("/")

    def files(self):
        """What is in /run and /tmp, beside the program."""
        found = (path for place in ("run", "tmp") for path in self.path(place).rglob("*"))
        names = {f"/{path.relative_to(self.root)}" for path in found}
        return names - {PROGRAM, str(Path(PROGRAM).parent)}

    def through(self, *wrapper):
        """The same sandbox, with a command such as taskset in front of nvmfxd."""
        wrapped = copy.copy(self)
        wrapped.prefix = [*self.prefix, *map(str, wrapper)]
        return wrapped

    def as_nobody(self):
        return self.through("setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups")

    def add_pci_device(self, address, *, device_class="0x010802", iommu=False, driver=None):
        device = self.path(f"sys/bus/pci/devices/{address}")
        device.mkdir()
        (device / "class").write_text(f"{device_class}\n")
        if iommu:
            (device / "iommu_group").symlink_to("../../groups/4095")
        if driver:
            (device / "driver").symlink_to(f"../../drivers/{driver}")

    def run(self, *arguments):
        result = run(*self.prefix, PROGRAM, *arguments, check=False, errors="replace")
        assert not SANITIZER_REPORT.search(result.stderr), result.stderr
        return result

    def output(self, *arguments):
        """What a run that must succeed prints."""
        result = self.run(*arguments)
        assert (result.returncode, result.stderr) == (0, ""), result
        return result.stdout

    def launch(self, *flags):
        """Run `nvmfxd start` in the background. Unless the test ends it, its end must be clean."""
        daemon = Process(self, [PROGRAM, "start", *flags, *fixed_path(flags)], self.lab.directory())

        def end():
            if daemon.process.returncode is None:
                daemon.process.terminate()
                daemon.wait()

        self.lab.callback(end)
        return daemon

    def start(self, *flags):
        """The same, and wait until it is ready."""
        daemon = self.launch(*flags)
        wait_until(lambda: "\nready" in daemon.stdout or not daemon.running(), "the ready line")
        assert daemon.running(), daemon.log
        return daemon
