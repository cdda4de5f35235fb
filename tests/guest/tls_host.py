# SPDX-License-Identifier: BSD-3-Clause
"""What Linux needs for NVMe over TLS, as a host or a target: tlshd, and keys in its keyring.

Debian 12's programs are too old for it. Debian 13's run here with their own libraries.
"""

import contextlib
import subprocess
from collections.abc import Iterator
from pathlib import Path

from vm import PATIENCE, Guest, Target
from vm.packages import Archive, cached, make_launchers
from vm.target import HOST_ID, HOST_NQN

from lab import wait_until

PROGRAMS = "/run/tls-programs"
# The second can use SHA-384, and derives keys as RFC 8446 does. It is Debian's testing.
STABLE, NEWER = "trixie", "forky"


def _unpack(workdir: Path, suite: str) -> Path:
    archive = Archive(workdir, suite)
    libraries = archive.libraries_of("ktls-utils", "libnvme1t64")
    return archive.unpack(workdir / "files", "ktls-utils", "nvme-cli", "keyutils", *libraries)


class LinuxTls:
    def __init__(self, guest: Guest, suite: str = STABLE, preload: Path | None = None) -> None:
        self.guest, self.suite, self._preload = guest, suite, preload
        self._tlshd = 0

    def _install(self) -> None:
        usr = cached(f"tls-{self.suite}", lambda at: _unpack(at, self.suite)) / "usr"
        programs = ("sbin/tlshd", "sbin/nvme", "bin/keyctl")
        lines = [
            "modprobe --all nvme-tcp tls gcm; mkdir -p /etc/nvme",
            make_launchers(PROGRAMS, usr, programs, self._preload),
            f"echo {Target.IPV4} target >>/etc/hosts",  # tlshd looks up each peer
            "printf '[debug]\\nloglevel=1\\n[authenticate]\\nkeyrings=.nvme\\n' >/run/tlshd.conf",
            f"echo {HOST_NQN} >/etc/nvme/hostnqn; echo {HOST_ID} >/etc/nvme/hostid",
        ]
        self.guest.shell("\n".join(lines))

    @contextlib.contextmanager
    def present(self) -> Iterator["LinuxTls"]:
        """tlshd serves the guest's first network namespace."""
        self._install()
        self._tlshd = self.guest.start(f"{PROGRAMS}/tlshd", "--stderr", "--config=/run/tlshd.conf")
        try:
            wait_until(self._is_listening, "tlshd", PATIENCE)
            yield self
        finally:
            self.guest.signal(self._tlshd, "SIGTERM")
            print(self.guest.finish(self._tlshd, check=False).stderr)
            self.forget_keys()

    def _is_listening(self) -> bool:
        """It is the only program in the guest that joins a group of generic netlink."""
        assert self.guest.peek(self._tlshd, 0.1).returncode is None, self.guest.peek(self._tlshd)
        sockets = [line.split() for line in self.guest.read("/proc/net/netlink").splitlines()]
        return any(each[1] == "16" and int(each[3], 16) for each in sockets[1:])

    def run(self, script: str, check: bool = True) -> subprocess.CompletedProcess:
        """Lines of shell, in which nvme and keyctl are the newer programs."""
        return self.guest.run("sh", "-ec", f"PATH={PROGRAMS}:$PATH\n{script}", check=check)

    def make_key(self, path: str, bits: int = 256) -> str:
        """Puts a new key for SHA-256 or SHA-384 in a private file, and returns its text."""
        hmac = {256: 1, 384: 2}[bits]
        return self.run(f"umask 077; nvme gen-tls-key --hmac={hmac} | tee {path}").stdout.strip()

    def insert_key(self, path: str, nqn: str, version: int = 1, host: str = HOST_NQN) -> None:
        """Linux's host and its target both find it then."""
        names = f"--hostnqn={host} --subsysnqn={nqn} --identity={version}"
        self.run(f'nvme check-tls-key {names} --keydata="$(cat {path})" --insert')

    def forget_keys(self) -> None:
        self.run("keyctl clear %:.nvme")
