# SPDX-License-Identifier: BSD-3-Clause
"""This machine's files as only one test sees them, with a /run of its own.

So its programs reach neither the machine's systemd nor its D-Bus, and change nothing that lasts.
"""

import subprocess
from pathlib import Path

from .namespace import run
from .process import Process
from .requirements import require

# Servers that `scripts/install-deps test` unpacks, since installing would start them.
SERVERS = Path(__file__).resolve().parents[2] / "build" / "servers"
OVERLAY = """
mount -t tmpfs changes "$0"
for folder in /etc /usr /var /lib; do
    [ ! -L $folder ] || continue
    lower=$folder
    [ $folder = /lib ] || [ -z "$1" ] || [ ! -d "$1$folder" ] || lower=$1$folder:$folder
    mkdir "$0$folder" "$0$folder.work"
    mount -t overlay -o "lowerdir=$lower,upperdir=$0$folder,workdir=$0$folder.work" overlay $folder
done
mount -t tmpfs run /run
echo ready
exec cat
"""


class PrivateMachine:
    """Has the `prefix` of a Namespace, whose network it is on, and lasts as long as the lab."""

    def __init__(self, lab, namespace, *, with_servers=False):
        require(not with_servers or SERVERS.is_dir(), "run scripts/install-deps test")
        self.lab = lab
        command = [*namespace.prefix, "unshare", "--mount", "sh", "-ec", OVERLAY, lab.directory()]
        command.append(SERVERS if with_servers else "")
        holder = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        lab.enter_context(holder)
        assert holder.stdout.readline() == "ready\n"
        self.prefix = ["nsenter", "--mount", "--net", f"--target={holder.pid}"]
        self._root = Path(f"/proc/{holder.pid}/root")

    def path(self, inside):
        """Where one of its paths is, seen from outside."""
        return self._root / inside.lstrip("/")

    def run(self, *command, **options):
        return run(*self.prefix, *command, **options)

    def start(self, *command):
        """A program in the background, which is killed with the lab."""
        process = Process(self, command, self.lab.directory())
        self.lab.callback(process.kill)
        return process

    def install(self, *programs):
        """Put programs under test where users have them."""
        self.run("cp", *(self.lab.bin_dir / each for each in programs), "/usr/local/bin")
