# SPDX-License-Identifier: BSD-3-Clause
"""The commands in the guides to remote control and to containers, with a real sshd and Podman."""

import os
import re

from lab import NQN, wait_until
from lab.guides import examples
from lab.machine import PrivateMachine
from lab.spdk import PROGRAM as SPDK_CLIENT

SSH_SETUP = """
mkdir -p /run/sshd /run/home /etc/ssh
echo sshd:x:65534:65534::/:/bin/false >>/etc/passwd
echo 'root:*:1::::::' >/etc/shadow
sed -i 's|^root:.*|root:x:0:0::/run/home:/bin/sh|' /etc/passwd
"""
SSHD = "-D -e -f /dev/null -o StrictModes=no -o PidFile=none"
# Without cgroups, the container leaves nothing outside the test's namespaces. Podman's own
# resource limits may be higher than this machine grants.
PODMAN_SETUP = """
mount -t cgroup2 -o ro cgroup2 /sys/fs/cgroup
for folder in /srv /dev/shm /var/lib /var/tmp; do mount -t tmpfs empty $folder; done
mkdir -p /etc/containers
cat >/etc/containers/containers.conf <<END
[containers]
cgroups = "disabled"
default_ulimits = ["nofile=1024:1024", "nproc=4096:4096"]
[engine]
cgroup_manager = "cgroupfs"
END
cat >/etc/containers/storage.conf <<END
[storage]
driver = "vfs"
runroot = "/run/podman"
graphroot = "/var/lib/podman"
END
echo 5f0b3a528c1e4d7b9a602f4c1e7d3b90 >/etc/machine-id
truncate -s 16M /srv/disk.img
"""


def start_daemon(machine):
    """One with the default socket, as the service has."""
    machine.install("nvmfxd", "steerctl")
    daemon = machine.start("nvmfxd", "start", "--nqn", NQN)
    wait_until(lambda: "\nready" in daemon.stdout, "the ready line")
    return daemon


def test_remote_control_over_ssh(lab):
    network, keys = lab.network(), lab.directory()
    server = PrivateMachine(lab, network.target, with_servers=True)
    client = PrivateMachine(lab, network.host)
    daemon = start_daemon(server)
    client.install("nvmfxd", "steerctl")
    client.run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", keys / "key")
    for machine in (server, client):
        machine.run("sh", "-ec", SSH_SETUP)
    options = ["-h", keys / "key", "-o", f"AuthorizedKeysFile={keys}/key.pub"]
    sshd = server.start("/usr/sbin/sshd", *SSHD.split(), *options)
    wait_until(lambda: "Server listening on 0.0.0.0" in sshd.stderr, "sshd")
    client.path("/etc/ssh/ssh_config").write_text(
        f"Host storage1\nHostName {network.target_address(4)}\nIdentityFile {keys}/key\n"
        "BatchMode yes\nStrictHostKeyChecking accept-new\n"
    )
    lab.callback(
        client.run, "ssh", "-S", "/run/home/storage1.ssh", "-Oexit", "storage1", check=False
    )

    def run(script):
        path = f"/usr/local/bin:{os.environ['PATH']}:{SPDK_CLIENT.parent}"
        # Through a file, since an ssh that stays in the background would hold a pipe open.
        shell = client.start("env", "-i", "HOME=/run/home", f"PATH={path}", "sh", "-ec", script)
        shell.wait()
        return shell.stdout

    assert f"pid {daemon.pid}," in run(*examples("remote-control.md", "Commands over ssh"))
    (session,) = examples("remote-control.md", "The socket over ssh")
    *calls, hang_up = session.splitlines()
    output = run("\n".join([*calls, "nvmfxd stop --rpc-socket ~/storage1.sock", hang_up]))
    daemon.wait()
    assert f"pid {daemon.pid}," in output and '"name": "Malloc0"' in output


def test_a_container_serves_a_file_and_keeps_its_identity(lab):
    network = lab.network()
    machine = PrivateMachine(lab, network.target, with_servers=True)
    machine.install("nvmfxd", "steerctl")
    (image,) = examples("containers.md", "An image")
    start, stop = examples("containers.md", "Running it")
    start = start.replace("eth3", f"{network.target_interface} --path xdp")

    def run(script):
        return machine.run("env", "-i", f"PATH={os.environ['PATH']}", "sh", "-ec", script).stdout

    def serve():
        run(start)
        log = wait_until(lambda: re.search(r"-n (\S+)\nready", run("podman logs nvmfxd")), "nvmfxd")
        run("install /usr/local/bin/nvmfxd /srv")
        run("podman exec nvmfxd nvmfxd upgrade --max-pause=60000 --binary /srv/nvmfxd")
        report = lab.perf(network.host, network.target_address(4), nqn=log[1], verify=True)
        assert report["verified_blocks"] > 0
        assert re.search(r'"xdp_commands": [1-9]', run("podman exec nvmfxd nvmfxd status --json"))
        assert "/srv/disk.img" in run(stop.replace("podman rm", "podman wait"))
        assert run("podman inspect --format={{.State.ExitCode}} nvmfxd") == "0\n"
        run(stop.splitlines()[-1])
        return log[1]

    run(PODMAN_SETUP + image)
    lab.callback(run, "podman rm --all --force --time=0")
    assert serve() == serve()
    assert any(machine.path("/srv/disk.img").read_bytes())
    assert not network.xdp_attached()
