# SPDX-License-Identifier: BSD-3-Clause
"""The Debian package, installed over this machine's files in a way that only the test sees."""

from pathlib import Path
from types import SimpleNamespace

import pytest

from lab import NQN, Daemon, Perf
from lab.library import SOURCE
from lab.machine import PrivateMachine
from lab.namespace import run
from lab.perf import perf_arguments
from lab.upgrade import daemon_from_before_upgrades


@pytest.fixture(scope="module")
def package(clone, make):
    make("deb")
    (built,) = (clone / "build").glob("nvmfxd_*.deb")
    return built


def test_the_package_installs_serves_io_and_purges(lab, package):
    network = lab.network()
    machine = PrivateMachine(lab, network.target)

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
        "/lib/systemd/system/nvmfxd@.service",
        "/lib/systemd/system/nvmfxd@.service.d",
        "/lib/systemd/system/nvmfxd-bind.socket",
        "/lib/systemd/system/nvmfxd-bind@.service",
        "/usr/bin/nvmfxd",
        "/usr/bin/nvmfxperf",
    }
    assert "drwxr-xr-x root/root" in next(
        line
        for line in run("dpkg-deb", "--contents", package).stdout.splitlines()
        if line.endswith(" ./etc/nvmfxd/")
    )
    assert '\nNVMFXD_OPTIONS="--no-default-export"\n' in inside("cat", "/etc/default/nvmfxd")
    inside("ls", "/usr/share/nvmfxd/alerts.yml", "/usr/share/nvmfxd/grafana-dashboard.json")
    # needrestart evaluates the file, and matches each key against the names of units.
    spared = (
        "do shift; for $unit (@ARGV) { print 0 + grep $unit =~ $_, keys %{$nrconf{override_rc}} }"
    )
    units = ["nvmfxd.service", "nvmfxd@a.service", "other.service"]
    assert inside("perl", "-e", spared, "/etc/needrestart/conf.d/nvmfxd.conf", *units) == "110"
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


def first_release(lab):
    """As much of it as an upgrade meets: its version, and its settings as a conffile."""
    root = lab.directory() / "package"
    control = "Package: nvmfxd\nVersion: 0.1.0\nArchitecture: all\nMaintainer: -\nDescription: -\n"
    for name, text in {
        "DEBIAN/control": control,
        "DEBIAN/conffiles": "/etc/default/nvmfxd\n",
        "etc/default/nvmfxd": 'NVMFXD_OPTIONS="--empty"\n',
    }.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    run("dpkg-deb", "--build", root)
    return root.with_suffix(".deb")


def test_an_upgrade_keeps_the_options_and_the_nqn_and_shows_its_steps(lab, clone, package):
    machine = PrivateMachine(lab, lab.namespace())

    def inside(*command):
        return run(*machine.prefix, *command).stdout

    inside("dpkg", "--purge", "--no-triggers", "nvmfxd")
    inside("rm", "-rf", "/var/lib/nvmfxd")  # in the overlay
    inside("dpkg", "--install", "--no-triggers", first_release(lab))
    shown = inside("dpkg", "--install", "--no-triggers", package)
    steps = (clone / "CHANGELOG.md").read_text().split("\n## ")[1]
    assert steps in shown and "--nqn nqn.2026-12.io.nvmfxd:default" in " ".join(shown.split())
    assert steps not in inside("dpkg", "--install", "--no-triggers", package)
    assert inside("cat", "/etc/default/nvmfxd") == 'NVMFXD_OPTIONS="--empty"\n'

    daemon = Daemon(machine, "/usr/bin/nvmfxd", ["--state-dir=/var/lib/nvmfxd"], lab.directory())
    lab.callback(daemon.stop)
    daemon.wait_ready()
    assert " -n nqn.2026-12.io.nvmfxd:default\n" in daemon.stdout


SYSTEMCTL = """#!/bin/sh
echo "$*" >>/run/systemctl.log
case $* in
list-units*) printf '%s loaded active running -\\n' nvmfxd.service nvmfxd@old.service ;;
show*nvmfxd.service) echo {new} ;;
show*) echo {old} ;;
esac
"""


def test_an_upgrade_replaces_the_daemons_that_can_hand_over(lab, package):
    """A script stands in for systemd, whose own `reload` the guest tests."""
    machine = PrivateMachine(lab, lab.namespace())

    def install():
        result = machine.run("dpkg", "--install", "--no-triggers", package)
        return result.stdout + result.stderr

    install()
    daemon = Daemon(machine, "/usr/bin/nvmfxd", ["--ns", "ram:1M"], lab.directory())
    lab.callback(daemon.stop)
    daemon.wait_ready()
    first, old = daemon.pid, daemon_from_before_upgrades(lab, machine)
    machine.path("/run/systemd/system").mkdir(parents=True)
    systemctl = SYSTEMCTL.format(new=daemon.process.pid, old=old.pid)
    for name, text in {"bin/systemctl": systemctl, "sbin/policy-rc.d": "exit 101"}.items():
        machine.run("install", "/dev/stdin", f"/usr/{name}", input=text)

    assert "nvmfxd.service keeps its old daemon" in install() and daemon.pid == first
    machine.run("rm", "/usr/sbin/policy-rc.d")
    shown = install()
    assert f"pid {daemon.pid}, with a pause" in shown and daemon.pid != first
    assert Path(f"/proc/{daemon.pid}/exe").readlink() == Path("/usr/bin/nvmfxd")
    assert "nvmfxd 0.1.0, is from before live upgrades" in shown and old.running()
    assert not {"restart", "try-restart", "stop"} & set(
        machine.path("/run/systemctl.log").read_text().split()
    )
