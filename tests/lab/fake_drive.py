# SPDX-License-Identifier: BSD-3-Clause
"""A machine whose daemon has the fake drive of tests/e2e/fake_vfio.c."""

import base64
import json
import struct

from .daemon import NQN
from .process import Process
from .state import Machine
from .waiting import wait_until

ADDRESS = "fa4e:0f:00.0"


def raw_command(opcode, *dwords, nsid=0, pointer=0):
    """A `cmdbuf` of bdev_nvme_send_cmd. `dwords` start at dword 10."""
    entry = struct.pack("<B3xI8x3Q6I", opcode, nsid, *[pointer] * 3, *(*dwords, *[0] * 6)[:6])
    return base64.urlsafe_b64encode(entry).decode()


def status_of(reply):
    return struct.unpack("<14xH", base64.urlsafe_b64decode(reply["cpl"]))[0] >> 1 & 0x7FF


class DriveMachine(Machine):
    """The drive is new at each start, but for its identifiers."""

    def __init__(self, lab, monkeypatch):
        programs, self._settings = lab.directory(), lab.directory()
        built = lab.bin_dir.resolve()
        (programs / "nvmfxd").symlink_to(built.parent / "tests/fake_drive/nvmfxd")
        (programs / "nvmfxperf").symlink_to(built / "nvmfxperf")
        lab.bin_dir = programs
        monkeypatch.setenv("FAKE_DRIVE", str(self._settings))
        super().__init__(lab)

    def set(self, **settings):
        for name, value in settings.items():
            (self._settings / "new").write_text(f"{value:d}\n")
            (self._settings / "new").rename(self._settings / name)

    def controls(self):
        """Each value that has been written to CC."""
        return [int(word, 0) for word in (self._settings / "controls").read_text().split()]

    def export_drive(self):
        self.export(f"vfio:{ADDRESS}")

    def unexport(self):
        for nsid in self.uuids():
            self.rpc("nvmf_subsystem_remove_ns", nqn=NQN, nsid=nsid)

    def add_namespace(self, name, **options):
        return self.rpc("nvmf_subsystem_add_ns", nqn=NQN, namespace={"bdev_name": name} | options)

    def bdevs(self):
        return {bdev["name"]: bdev for bdev in self.rpc("bdev_get_bdevs")}

    def drive(self, *words):
        """What `nvmfxd drive` prints."""
        result = self.command("drive", *words)
        assert result.returncode == 0, result.stderr
        return result.stdout

    def drive_json(self, *words):
        return json.loads(self.drive(*words, "--json"))

    def refusal(self, *words):
        result = self.command("drive", *words)
        assert result.returncode > 0 and not result.stdout, result
        return result.stderr

    def start_drive(self, *words):
        command = [self.lab.bin_dir / "nvmfxd", "drive", *words]
        command += ["--rpc-socket", self.daemon.rpc_socket]
        process = Process(self.namespace, command, self.lab.directory())
        self.lab.callback(process.kill)
        return process

    def listed(self):
        (entry,) = (each for each in self.rpc("nvmfx_get_drives") if each["traddr"] == ADDRESS)
        return entry

    def await_erasure(self, activity):
        """Until the new identities are stored."""
        wait_until(lambda: f"the drive is being {activity}" in self.daemon.log, "the erasure")

    def assert_kept_the_rules(self):
        for daemon in self.lab.daemons:
            assert "broke a rule" not in daemon.log
