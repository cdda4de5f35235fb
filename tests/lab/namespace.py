# SPDX-License-Identifier: BSD-3-Clause
"""A network namespace of our own."""

import contextlib
import ctypes
import os
import secrets
import socket
import subprocess
from pathlib import Path

from .requirements import require_root
from .waiting import PATIENCE

CLONE_NEWNET = 0x40000000
# A daemon with no --ns would export what this machine's own configuration names.
CONFIG_FOLDER = Path("/etc/nvmfxd")
HIDE_CONFIG = ["sh", "-c", f'mount --no-mtab -t tmpfs empty {CONFIG_FOLDER} && exec "$@"', "sh"]
DEFAULT_CONGESTION_CONTROL = Path("/proc/sys/net/ipv4/tcp_congestion_control")
_libc = ctypes.CDLL(None, use_errno=True)


def run(*command, check=True, timeout=PATIENCE, **options):
    """Run a command to its end, capturing text. A failure shows what it printed."""
    words = [str(word) for word in command]
    result = subprocess.run(
        words, capture_output=True, text=True, timeout=timeout, check=False, **options
    )
    if check and result.returncode != 0:
        raise AssertionError(
            f"{' '.join(words)}: exit status {result.returncode}\n{result.stdout}{result.stderr}"
        )
    return result


def _set_namespace(file):
    if _libc.setns(file.fileno(), CLONE_NEWNET) != 0:
        raise OSError(ctypes.get_errno(), f"setns {file.name}")


class Namespace:
    """Has a unique name and its loopback up. Its programs find /etc/nvmfxd empty."""

    def __init__(self, role):
        require_root()
        self.name = f"nvmfx-{role}-{secrets.token_hex(4)}"
        self.prefix = ["ip", "netns", "exec", self.name]
        if CONFIG_FOLDER.is_dir():
            self.prefix += HIDE_CONFIG  # ip has given the program its own mounts
        run("ip", "netns", "add", self.name)
        try:
            self.ip("link set lo up")
            # Tests must not depend on an unusual default. A namespace may always choose Reno.
            if DEFAULT_CONGESTION_CONTROL.read_text().strip() not in ("cubic", "reno"):
                self.sysctl("net.ipv4.tcp_congestion_control", "reno")
        except BaseException:
            self.close()
            raise

    def close(self):
        run("ip", "netns", "delete", self.name)

    def run(self, *command, **options):
        return run(*self.prefix, *command, **options)

    def ip(self, *commands):
        """Run lines of ip(8), such as "link set lo up", and return their output."""
        return run("ip", "-netns", self.name, "-batch", "-", input="\n".join(commands)).stdout

    @contextlib.contextmanager
    def entered(self):
        """Put the calling thread inside for the length of a `with` block."""
        with open("/proc/thread-self/ns/net") as home, open(f"/run/netns/{self.name}") as inside:
            _set_namespace(inside)
            try:
                yield
            finally:
                _set_namespace(home)

    def socket(self, family=socket.AF_INET, kind=socket.SOCK_STREAM):
        with self.entered():
            made = socket.socket(family, kind)
        made.settimeout(PATIENCE)
        return made

    def sysctl(self, name, value):
        """Set a net.* value, which belongs to this namespace alone."""
        assert name.startswith("net.")
        with self.entered():
            Path("/proc/sys", *name.split(".")).write_text(f"{value}{os.linesep}")

    def tcp_counter(self, name):
        """One of the kernel's TCP counters, such as "RetransSegs"."""
        lines = self.run("cat", "/proc/net/snmp").stdout.splitlines()
        names, values = (line.split() for line in lines if line.startswith("Tcp:"))
        return int(values[names.index(name)])
