# SPDX-License-Identifier: BSD-3-Clause
"""A QEMU guest with an IOMMU, emulated NVMe drives and Linux's own NVMe/TCP host.

It boots Debian's kernel under software emulation and sees this machine's files, read-only beneath
a layer in RAM, so it runs the programs just built and needs no disk image.
"""

from .hardware import MIB, Drive, Volume
from .machine import PATIENCE, Guest
from .target import Connection, Target, discover

__all__ = ["MIB", "PATIENCE", "Connection", "Drive", "Guest", "Target", "Volume", "discover"]
