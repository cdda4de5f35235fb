# SPDX-License-Identifier: BSD-3-Clause
"""The Debian package, installed over this machine's files in a way that only the test sees."""

import subprocess
from pathlib import Path
from types import SimpleNamespace

from lab import NQN, Daemon, Perf
from lab.library import SOURCE
from lab.namespace import run
from lab.perf import perf_arguments

# With a new /run, the package's scripts cannot reach the machine's systemd.
OVERLAY = """
mount -t tmpfs changes "$0"
for folder in /etc /usr /var /lib; do
    [ ! -L $folder ] || continue
    mkdir "$0$folder" "$0$folder.work"
    mount -t overlay -o "lowerdir=$folder,upperdir=$0$folder,workdir=$0$folder.work" overlay $folder
done
mount -t tmpfs run /run
echo ready
exec cat
"""


def private_machine(lab, namespace):
    """Has the `prefix` of a Namespace, and lasts as long as the lab."""
    command = [*namespace.prefix, "unshare", "--mount", "sh", "-ec", OVERLAY, lab.directory()]
    holder = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
    lab.enter_context(holder)
    assert holder.stdout.readline() == "ready\n"
    return SimpleNamespace(prefix=["nsenter", "--mount", "--net", f"--target={holder.pid}"])


def test_the_package_installs_serves_io_and_purges(lab, clone, make):
    make("deb")
    (package,) = (clone / "build").glob("nvmfxd_*.deb")
    network = lab.network()
    machine = private_machine(lab, network.target)

    def inside(*command, **options):
        return run(*machine.prefix, *command, **options).stdout

    def traces():
        places = ["/etc/default", "/etc/systemd", "/usr/bin", "/lib/systemd"]
        return set(inside("find", *places, "-name", "nvmfx*").split())

    was_installed = Path("/usr/bin/nvmfxd").exists()
    inside("dpkg", "--purge", "--no-triggers", "nvmfxd")
    before = traces()
    inside("dpkg", "--install", "--no-triggers", package)
    assert Path("/usr/bin/nvmfxd").exists() == was_installed
    # No link under /etc/systemd: the service is not enabled.
    assert traces() - before == {
        "/etc/default/nvmfxd",
        "/lib/systemd/system/nvmfxd.service",
        "/usr/bin/nvmfxd",
        "/usr/bin/nvmfxperf",
    }
    version = run("dpkg-deb", "--field", package, "Version").stdout
    assert inside("/usr/bin/nvmfxd", "--version") == f"nvmfxd {version}"
    assert inside("pkg-config", "--modversion", "nvmfx") == version
    flags = inside("pkg-config", "--cflags", "--libs", "nvmfx").split()
    inside("cc", "-o", "/run/library_client", SOURCE, *flags)

    flags = ["--iface", network.target_interface, "--nqn", NQN, "--ns", "ram:16M"]
    daemon = Daemon(machine, "/usr/bin/nvmfxd", flags, lab.directory())
    lab.callback(daemon.stop)
    daemon.wait_ready()
    host = SimpleNamespace(prefix=[*network.host.prefix, *machine.prefix])
    host.prefix.remove("--net")
    load = ["/usr/bin/nvmfxperf", *perf_arguments(network.target_address(4))]
    report = Perf(host, load, lab.directory()).result()
    assert report["verified_blocks"] > 0
    assert daemon.counters()["xdp_commands"] >= report["ios"]
    daemon.stop()

    inside("dpkg", "--purge", "--no-triggers", "nvmfxd")
    assert traces() == before
