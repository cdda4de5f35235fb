# SPDX-License-Identifier: BSD-3-Clause
"""The capabilities that a running daemon keeps, and that they are enough."""

import os
import re

import pytest

from lab import NQN
from lab.metrics import METRICS_ADDRESS
from lab.sandbox import NOBODY, Sandbox
from lab.target import MIB, PATHS, Target
from lab.usage import threads

CHOWN, DAC_OVERRIDE, DAC_READ_SEARCH, FOWNER = 0, 1, 2, 3
NET_BIND_SERVICE, NET_ADMIN, NET_RAW, IPC_LOCK, SYS_ADMIN, BPF = 10, 12, 13, 14, 21, 39
ALWAYS = {CHOWN, DAC_OVERRIDE, DAC_READ_SEARCH, FOWNER, NET_BIND_SERVICE, IPC_LOCK}


def assert_keeps(pid, capabilities):
    """On every thread, and for good."""
    mask = sum(1 << each for each in capabilities)
    statuses = threads(pid, "status")
    assert len(statuses) > 1
    for (status,) in statuses:
        sets = {name: int(bits, 16) for name, bits in re.findall(r"Cap(\w+):\t(\w+)", status)}
        assert sets == {"Inh": 0, "Prm": mask, "Eff": mask, "Bnd": mask, "Amb": 0}, status
        assert "NoNewPrivs:\t1" in status


def test_a_target_on_sockets_keeps_nothing_for_the_network(lab):
    assert_keeps(lab.daemon(lab.namespace(), "--ns", "ram:1M").pid, ALWAYS)


@pytest.mark.parametrize("path", PATHS)
def test_what_is_kept_serves_later_calls(lab, path):
    target = Target(lab, path, flags=["--metrics", METRICS_ADDRESS])
    assert_keeps(
        target.daemon.pid, ALWAYS | {NET_RAW} | ({NET_ADMIN, BPF} if path == "xdp" else set())
    )

    foreign = lab.file(MIB)
    os.chown(foreign, NOBODY, NOBODY)
    foreign.chmod(0o600)
    target.network.target.sysctl("net.ipv4.ip_unprivileged_port_start", 1024)
    target.rpc("nvmf_create_transport", trtype="TCP", sock_priority=9)
    target.rpc("bdev_aio_create", name="Foreign", filename=str(foreign))
    target.rpc("nvmf_create_subsystem", nqn=NQN, allow_any_host=True)
    target.rpc("nvmf_subsystem_add_ns", nqn=NQN, namespace={"bdev_name": "Foreign"})
    target.add_listener(NQN, port=420)

    controller = target.controller(port=420)
    target.io_queue(controller).run(controller.volume(1).write(0, b"x" * 4096))
    assert foreign.read_bytes()[:4096] == b"x" * 4096
    assert "class_id:0x9" in target.network.target.run("ss", "--tcp", "--tos").stdout


def test_sys_admin_stays_only_in_place_of_bpf(lab):
    network = lab.network()
    box = Sandbox(lab, network.target).through("setpriv", "--bounding-set=-bpf")
    daemon = box.start("--iface", network.target_interface, "--ns", "ram:1M")
    assert_keeps(daemon.pid, ALWAYS | {NET_ADMIN, NET_RAW, SYS_ADMIN})
