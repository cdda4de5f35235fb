# SPDX-License-Identifier: BSD-3-Clause
"""Emulated NVMe drives, and the QEMU arguments that make them."""

from dataclasses import dataclass
from pathlib import Path

MIB = 1 << 20


def quote(path: Path) -> str:
    """A path as the value of a QEMU option."""
    return str(path).replace(",", ",,")


@dataclass(frozen=True)
class Volume:
    """One namespace. `options` are those of QEMU's nvme-ns device."""

    size: int = 32 * MIB
    block_size: int = 512
    options: tuple[str, ...] = ()
    unreadable_sector: int | None = None

    def source(self, image: Path) -> str:
        if self.unreadable_sector is None:
            return f"file={quote(image)}"
        rule = {"event": "read_aio", "iotype": "read", "sector": self.unreadable_sector}
        options = ["file.driver=blkdebug", f"file.image.filename={quote(image)}"]
        return ",".join(options + [f"file.inject-error.0.{key}={rule[key]}" for key in rule])


@dataclass(frozen=True)
class Drive:
    """`options` are those of QEMU's nvme device. Functions of one slot share an IOMMU group."""

    name: str
    slot: int
    function: int = 0
    volumes: tuple[Volume, ...] = (Volume(),)
    options: tuple[str, ...] = ()
    multipath: bool = False
    behind_iommu: bool = True
    in_slot: bool = False  # whose power the guest can cut; there may be one such drive

    @property
    def address(self) -> str:
        if self.in_slot:
            return "0000:01:00.0"
        if not self.behind_iommu:
            return f"0000:{self._bus_number + 1:02x}:00.0"
        return f"0000:00:{self.slot:02x}.{self.function}"

    @property
    def _bus_number(self) -> int:
        return 8 * self.slot

    def image(self, directory: Path, nsid: int) -> Path:
        return directory / f"{self.name}-{nsid}.img"

    def create(self, directory: Path) -> list[str]:
        """Make the images and return the arguments."""
        name, devices, arguments = self.name, [], []
        options = [f"id={name}", f"serial={name}", *self.options]
        if self.in_slot:
            place = f"bus=pcie.0,addr={self.slot:x},chassis={self.slot}"
            devices.append(f"pcie-root-port,id={name}-port,{place}")
            options.append(f"bus={name}-port")
        elif self.behind_iommu:
            options += ["bus=pcie.0", f"addr={self.slot:x}.{self.function}", "multifunction=on"]
        else:
            place = f"bus=pcie.0,addr={self.slot:x},bus_nr={self._bus_number}"
            devices.append(f"pxb-pcie,id={name}-root,{place},bypass_iommu=on")
            devices.append(f"pcie-root-port,id={name}-port,bus={name}-root,chassis={self.slot}")
            options.append(f"bus={name}-port")
        if self.multipath:
            devices.append(f"nvme-subsys,id={name}-subsystem")
            options.append(f"subsys={name}-subsystem")
        devices.append(",".join(["nvme", *options]))
        for nsid, volume in enumerate(self.volumes, 1):
            image = self.image(directory, nsid)
            with image.open("wb") as file:
                file.truncate(volume.size)
            backend = f"if=none,id={name}-{nsid},format=raw,discard=unmap,{volume.source(image)}"
            arguments += ["-drive", backend]
            sizes = [f"{kind}_block_size={volume.block_size}" for kind in ("logical", "physical")]
            identity = [f"drive={name}-{nsid}", f"bus={name}", f"nsid={nsid}"]
            devices.append(",".join(["nvme-ns", *identity, *sizes, *volume.options]))
        return arguments + [word for device in devices for word in ("-device", device)]
