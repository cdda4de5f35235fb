# SPDX-License-Identifier: BSD-3-Clause
"""The steps that the guest tests share, undone when a test ends."""

import contextlib
import hashlib
import json
import re
from pathlib import Path

from vm import MIB, Connection, Drive, Guest, Target


class Rig(contextlib.ExitStack):
    def __init__(self, guest: Guest, program: Path) -> None:
        super().__init__()
        self.guest = guest
        self.program = program

    def bind(self, *drives: Drive) -> None:
        for drive in drives:
            if self.guest.driver(drive) != "vfio-pci":
                self.kernel_disks(drive)
                self.guest.run(self.program, "bind", drive.address)

    def kernel_disks(self, drive: Drive) -> list[str]:
        """Give the drive to the kernel, and wait for its block devices."""
        if self.guest.driver(drive) != "nvme":
            self.guest.run(self.program, "unbind", drive.address)
        namespaces = f"/sys/bus/pci/devices/{drive.address}/nvme/*/nvme*n*"
        return self.guest.await_disks(namespaces, len(drive.volumes))

    def start(self, *arguments: object, cores: str = "1") -> Target:
        target = Target(self.guest, self.program, "--cores", cores, *arguments)
        return self.enter_context(contextlib.closing(target))

    def export(self, *drives: Drive, cores: str = "1") -> Target:
        self.bind(*drives)
        return self.start(*(f"--ns=vfio:{drive.address}" for drive in drives), cores=cores)

    def connect(self, *options: str, address: str = Target.IPV4, namespaces: int = 1) -> Connection:
        connection = Connection(self.guest, address, *options, namespaces=namespaces)
        return self.enter_context(contextlib.closing(connection))

    def close_and_forbid(self, trouble: str | re.Pattern) -> None:
        """End a test in which the kernel may complain of anything but `trouble`."""
        self.close()
        kernel_log = self.guest.run("dmesg", "--read-clear").stdout
        print(kernel_log)
        assert not re.search(trouble, kernel_log)

    def refusal(self, *command: object) -> str:
        """Run what must fail, and return its message."""
        result = self.guest.run(*command, check=False)
        assert result.returncode > 0, result
        return result.stderr

    def start_refusal(self, *arguments: object) -> str:
        return self.refusal(
            *Target.command(self.program, "--listen", Target.IPV4 + ":4420", *arguments)
        )

    def fio_verify(self, disk: str, *sizes: str) -> int:
        """Write and verify a stretch of `disk` for each block size. Returns the number of I/Os."""
        common = f"--filename={disk} --direct=1 --ioengine=libaio --iodepth=16 --rw=randwrite"
        checked = "--verify=crc32c --verify_fatal=1 --verify_state_save=0 --randrepeat=0"
        jobs = []
        for position, size in enumerate(sizes):
            stretch = "1M" if size in ("512", "4k", "8k") else "4M"
            jobs += [f"--name={size}", f"--bs={size}", f"--offset={4 * position}M"]
            jobs.append(f"--size={stretch}")
        options = [*common.split(), *checked.split(), "--thread", "--clocksource=clock_gettime"]
        output = self.guest.run("fio", "--output-format=json", *options, *jobs).stdout
        reports = json.loads(output[output.index("{") :])["jobs"]
        for report in reports:
            assert report["error"] == 0
            assert report["read"]["io_bytes"] == report["write"]["io_bytes"] > 0
        return sum(report[kind]["total_ios"] for report in reports for kind in ("read", "write"))

    def write_random(self, disk: str, offset: int, size: int) -> str:
        """Returns the digest of what it wrote. The bytes stay in /run/random."""
        return self.guest.shell(f"""
            head -c {size} /dev/urandom >/run/random
            dd if=/run/random of={disk} bs=1M seek={offset} oflag=direct,seek_bytes status=none
            sha256sum </run/random
        """).split()[0]

    def read_digest(self, disk: str, offset: int, size: int) -> str:
        where = f"skip={offset} count={size} iflag=direct,skip_bytes,count_bytes"
        return self.guest.shell(f"dd if={disk} bs=1M {where} status=none | sha256sum").split()[0]

    def image_digest(self, drive: Drive, nsid: int, offset: int, size: int) -> str:
        return hashlib.sha256(self.guest.read_image(drive, nsid, offset, size)).hexdigest()

    def check_reaches_image(self, disk: str, drive: Drive, nsid: int = 1) -> None:
        offset, size = 5 * MIB + 4096, 2 * MIB + 4096
        written = self.write_random(disk, offset, size)
        assert self.image_digest(drive, nsid, offset, size) == written
        assert self.read_digest(disk, offset, size) == written
