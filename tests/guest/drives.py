# SPDX-License-Identifier: BSD-3-Clause
"""The guest's drives."""

from vm import MIB, Drive, Volume

MAIN_UUID = "0c6f1b9e-52d4-4a83-b7e0-91a2c3d4e5f6"
MAIN_EUI64 = "525400a1b2c3d4e5"

MAIN = Drive(
    "main",
    0x10,
    volumes=(Volume(64 * MIB, options=(f"uuid={MAIN_UUID}", f"eui64=0x{MAIN_EUI64}")),),
)
# At most 16 KiB a command, and a third namespace that nvmfxd cannot serve.
MIXED = Drive(
    "mixed",
    0x11,
    volumes=(Volume(), Volume(block_size=4096), Volume(options=("ms=8",))),
    options=("mdts=2",),
)
TWINS = (Drive("left", 0x12, 0), Drive("right", 0x12, 1))
MULTIPATH = Drive("multipath", 0x13, multipath=True)
ONE_QUEUE = Drive("one-queue", 0x14, options=("max_ioqpairs=1",))
NO_IOMMU = Drive("no-iommu", 0x15, behind_iommu=False)
WORN_WARNING = 0x04
WORN = Drive("worn", 0x17, options=(f"smart_critical_warning={WORN_WARNING}",))
BAD_SECTOR = 16384
FAULTY = Drive("faulty", 0x18, volumes=(Volume(unreadable_sector=BAD_SECTOR),), in_slot=True)

ALL = (MAIN, WORN, FAULTY, MIXED, *TWINS, MULTIPATH, ONE_QUEUE, NO_IOMMU)
