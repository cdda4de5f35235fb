# SPDX-License-Identifier: BSD-3-Clause
"""The guest's kernel, unpacked once into the user's cache, and its initramfs."""

import fcntl
import lzma
import os
import re
import shutil
import tempfile
from pathlib import Path

from lab.namespace import run

PACKAGE = "linux-image-6.12-amd64"
DOWNLOAD_PATIENCE = 900
# What the initramfs needs to mount the root and reach the tests.
BOOT_MODULES = ("virtio_pci", "virtio_console", "virtio_rng", "9pnet_virtio", "9p", "overlay")
USEFUL_DRIVERS = re.compile(r"block|char|infiniband|iommu|md|net|nvme|pci|uio|vfio|virt.*|scsi")


def _current_image_package() -> str:
    for attempt in range(2):
        if attempt:
            run("apt-get", "update", check=False, timeout=DOWNLOAD_PATIENCE)
        depends = run("apt-cache", "depends", PACKAGE, check=False).stdout
        if found := re.search(r"linux-image-\d+\.\d+\.\S+", depends):
            return found[0]
    raise AssertionError(f"apt has no {PACKAGE}; add Debian 12's security archive to its sources")


def _download(directory: Path) -> Path:
    def attempt(check: bool) -> bool:
        command = ["apt-get", "download", _current_image_package()]
        return run(*command, cwd=directory, check=check, timeout=DOWNLOAD_PATIENCE).returncode == 0

    if not attempt(check=False):
        # The archive drops superseded kernels, so old lists name a file that is gone.
        run("apt-get", "update", check=False, timeout=DOWNLOAD_PATIENCE)
        attempt(check=True)
    return next(directory.glob("*.deb"))


def _unpack(destination: Path) -> None:
    with tempfile.TemporaryDirectory(dir=destination.parent) as name:
        scratch = Path(name)
        files, kept = scratch / "files", scratch / "kept"
        run("dpkg-deb", "--extract", _download(scratch), files, timeout=DOWNLOAD_PATIENCE)
        modules = next(files.glob("**/lib/modules/*"))
        drivers = modules / "kernel" / "drivers"
        unused = [each for each in drivers.iterdir() if not USEFUL_DRIVERS.fullmatch(each.name)]
        unused += [modules / "kernel/sound", drivers / "net/wireless", drivers / "net/ethernet"]
        for directory in unused:
            shutil.rmtree(directory, ignore_errors=True)
        (kept / "lib/modules").mkdir(parents=True)
        modules.rename(kept / "lib/modules" / modules.name)
        next(files.glob("boot/vmlinuz-*")).rename(kept / "vmlinuz")
        next(files.glob("boot/config-*")).rename(kept / "config")
        run("depmod", "--basedir", kept, modules.name, timeout=DOWNLOAD_PATIENCE)
        kept.rename(destination)


class Kernel:
    def __init__(self) -> None:
        cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "nvmfxd"
        cache.mkdir(parents=True, exist_ok=True)
        self.directory = cache / PACKAGE
        with (cache / "lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not self.directory.exists():
                _unpack(self.directory)
        self.image = self.directory / "vmlinuz"
        self.config = self.directory / "config"
        self.modules = self.directory / "lib/modules"
        self.release = next(self.modules.iterdir()).name

    def _boot_modules(self) -> list[Path]:
        """In the order in which they must be loaded."""
        where = ["--dirname", self.directory, "--set-version", self.release]
        plan = run("modprobe", *where, "--show-depends", "--all", *BOOT_MODULES).stdout
        return [Path(path) for path in dict.fromkeys(re.findall(r"^insmod (\S+)", plan, re.M))]

    def build_initramfs(self, directory: Path) -> Path:
        tree, archive = directory / "initramfs", directory / "initramfs.cpio"
        (tree / "modules").mkdir(parents=True)
        shutil.copy(shutil.which("busybox"), tree)
        for name in ("init", "agent.py"):
            shutil.copy(Path(__file__).with_name(name), tree)
        (tree / "init").chmod(0o755)
        for position, module in enumerate(self._boot_modules()):
            content = module.read_bytes()
            unpacked = lzma.decompress(content) if module.suffix == ".xz" else content
            (tree / "modules" / f"{position:02}.ko").write_bytes(unpacked)
        listing = "\n".join(str(path.relative_to(tree)) for path in sorted(tree.rglob("*")))
        run("cpio", "--create", "--format=newc", "--file", archive, input=listing, cwd=tree)
        return archive
