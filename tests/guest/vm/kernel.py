# SPDX-License-Identifier: BSD-3-Clause
"""The guest's kernel, unpacked once into the user's cache, and its initramfs."""

import lzma
import re
import shutil
from pathlib import Path

from lab.namespace import run

from .packages import DOWNLOAD_PATIENCE, Archive, cached

# What the initramfs needs to mount the root and reach the tests.
BOOT_MODULES = ("virtio_pci", "virtio_console", "virtio_rng", "9pnet_virtio", "9p", "overlay")
USEFUL_DRIVERS = re.compile(
    r"block|char|dca|i2c|infiniband|iommu|md|net|nvme|pci|pps|ptp|uio|vfio|virt.*|scsi"
)
DEBIAN_12_SERIES = "6.12"


def _unpack(workdir: Path, series: str) -> Path:
    is_own = series == DEBIAN_12_SERIES
    archive = Archive(workdir, "bookworm-security" if is_own else "trixie-backports")
    image = archive.newest(rf"linux-image-{re.escape(series)}\.\d+\+deb\d+-amd64")
    # In later series the image's package is empty, and depends on these.
    parts = archive.matching(re.escape(image).replace("image", "(base|binary|modules)"))
    files, kept = archive.unpack(workdir / "files", image, *parts), workdir / "kept"
    modules = next(files.glob("**/lib/modules/*"))
    drivers = modules / "kernel" / "drivers"
    unused = [each for each in drivers.iterdir() if not USEFUL_DRIVERS.fullmatch(each.name)]
    unused += [each for each in (drivers / "net/ethernet").iterdir() if each.name != "intel"]
    for directory in (*unused, modules / "kernel/sound", drivers / "net/wireless"):
        shutil.rmtree(directory, ignore_errors=True)
    (kept / "lib/modules").mkdir(parents=True)
    for name in ("vmlinuz", "config"):
        next(files.glob(f"boot/{name}-*"), modules / name).rename(kept / name)
    modules.rename(kept / "lib/modules" / modules.name)
    run("depmod", "--basedir", kept, modules.name, timeout=DOWNLOAD_PATIENCE)
    return kept


class Kernel:
    def __init__(self, series: str = DEBIAN_12_SERIES) -> None:
        self.directory = cached(f"linux-image-{series}-amd64", lambda at: _unpack(at, series))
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
