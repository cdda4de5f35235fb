# SPDX-License-Identifier: BSD-3-Clause
"""`nvmfxd check` and `nvmfxd start --tune`, on a veth."""

import json
import shutil
from pathlib import Path

import pytest

from lab import require_kernel
from lab.shim import build_shim, preloaded
from lab.target import Target, cores

SETTINGS = [
    f"/sys/class/net/target0/{name}" for name in ("napi_defer_hard_irqs", "gro_flush_timeout")
]
ORIGINAL, TUNED = ["0", "1234"], ["2", "200000"]
BRIDGE = "link add br0 up type bridge"
MACHINE = {"privileges", "locked-memory", "iommu", "irqbalance", "receive-buffer", "send-buffer"}
INTERFACE = {
    *("xdp-program", "xdp-mode", "zero-copy", "multi-buffer", "flows"),
    *("ntuple", "queues", "irq-affinity", "numa"),
}


@pytest.fixture(scope="module")
def old_kernel_shim(module_lab):
    return build_shim(module_lab, Path(__file__).with_name("old_kernel.c"))


@pytest.fixture
def old_kernel(old_kernel_shim):
    """A new kernel says that a veth cannot be busy-polled, which leaves nothing to tune."""
    with preloaded(old_kernel_shim):
        yield


@pytest.fixture
def network(lab):
    made = lab.network(queues=2)
    made.target.run("tee", SETTINGS[1], input=ORIGINAL[1])
    return made


def settings(network):
    return network.target.run("cat", *SETTINGS).stdout.split()


def start(lab, network, *flags):
    return Target(lab, "xdp", "ram:8M", network=network, flags=flags)


def findings(result):
    report = json.loads(result.stdout)
    verdicts = {each["verdict"] for each in report["findings"]}
    assert result.returncode == (1 if verdicts & {"blocked", "off"} else 0)
    assert report["can_start"] == ("blocked" not in verdicts)
    return {each["item"]: each for each in report["findings"]}


def check(lab, namespace, interface="target0"):
    flags = ["--json", "--iface", interface, "--cores", cores(1)]
    return findings(lab.run(namespace, "nvmfxd", "check", *flags))


@pytest.mark.usefixtures("old_kernel")
def test_tuning_lasts_as_long_as_the_daemon(lab, network):
    target = start(lab, network, "--tune")
    assert settings(network) == TUNED
    assert "target0: set gro_flush_timeout to 200000 (was 1234)" in target.daemon.stdout
    assert "target0: could not set ntuple to on" in target.daemon.stdout
    assert "target0: could not set IRQ affinity" in target.daemon.stdout
    target.load(seconds=0.3)
    target.daemon.stop()
    assert settings(network) == ORIGINAL
    assert "target0: restored gro_flush_timeout to 1234" in target.daemon.stdout


@pytest.mark.usefixtures("old_kernel")
def test_a_failed_start_restores(lab, network):
    flags = ["--iface", "target0", "--tune", "--listen", "192.0.2.1:4420"]
    socket = lab.directory() / "rpc.sock"
    result = lab.run(network.target, "nvmfxd", "start", *flags, "--rpc-socket", socket)
    assert result.returncode == 1
    assert "set napi_defer_hard_irqs to 2" in result.stdout
    assert settings(network) == ORIGINAL


@pytest.mark.usefixtures("old_kernel")
@pytest.mark.parametrize(("flags", "running"), [(["--tune"], TUNED), ([], ORIGINAL)])
def test_the_next_start_knows_a_killed_daemons_originals(lab, network, flags, running):
    start(lab, network, "--tune").daemon.kill()
    assert settings(network) == TUNED
    target = start(lab, network, *flags)
    assert settings(network) == running
    target.daemon.stop()
    assert settings(network) == ORIGINAL


def test_interrupts_are_not_deferred_where_nothing_can_poll(lab, network):
    require_kernel(6, 8, "asking about a queue")
    target = start(lab, network, "--tune")
    assert "target0: could not set busy polling" in target.daemon.stdout
    assert settings(network) == ORIGINAL


def test_tuning_needs_an_interface(lab):
    result = lab.run(lab.namespace(), "nvmfxd", "start", "--tune")
    assert result.returncode == 2
    assert "add --iface" in result.stderr


def test_check_predicts_what_start_gets_and_leaves_it_running(lab):
    require_kernel(6, 6, "the driver's XDP features")
    network = lab.network(queues=2, mtu=9000)
    found = check(lab, network.target)
    assert set(found) == MACHINE | INTERFACE
    assert not network.xdp_attached()
    assert found["xdp-mode"]["detail"].startswith("generic, ")
    assert found["zero-copy"]["verdict"] == "limited"
    assert found["multi-buffer"]["verdict"] == "ok"

    target = start(lab, network, "--xdp-mode=auto")
    (got,) = target.daemon.status()["interfaces"]
    assert (got["xdp_mode"], got["zero_copy"], got["multi_buffer"]) == ("generic", False, True)
    controller = target.controller()
    queue = target.io_queue(controller)
    result = lab.run(network.target, "nvmfxd", "check", "--iface", "target0", check=True)
    assert "\n  xdp-program     ok       nvmfxd is running here" in result.stdout
    queue.run(controller.volume(1).read(0, 512))
    target.assert_path_carried(1)


@pytest.mark.usefixtures("old_kernel")
def test_check_does_not_guess_on_an_old_kernel(lab, network):
    found = check(lab, network.target)
    assert found["xdp-mode"]["verdict"] == found["zero-copy"]["verdict"] == "unknown"


def test_the_advised_commands_work(lab, network):
    name = "it's;odd"
    network.target.ip("link set target0 down", f'link set target0 name "{name}"')
    network.target.sysctl("net.ipv4.tcp_rmem", "4096 65536 131072")
    down = check(lab, network.target, name)["xdp-mode"]
    assert (down["verdict"], down["detail"]) == ("off", "none: it is down")
    network.target.run("sh", "-c", down["command"].removeprefix("sudo "))
    before = check(lab, network.target, name)
    items = ("queues", "receive-buffer")
    for item in items:
        assert before[item]["verdict"] == "limited"
        network.target.run("sh", "-c", before[item]["command"].removeprefix("sudo "))
    after = check(lab, network.target, name)
    assert [after[item]["verdict"] for item in items] == ["ok", "ok"]


@pytest.mark.parametrize(("name", "item"), [("absent0", "interface"), ("lo", "xdp-mode")])
def test_check_fails_where_start_would(lab, name, item):
    assert check(lab, lab.namespace(), name)[item]["verdict"] == "blocked"


@pytest.mark.parametrize(
    ("steps", "name", "item", "detail"),
    [
        ([BRIDGE], "br0", "xdp-mode", "no NIC among its ports"),
        (
            [BRIDGE, "link set target0 master br0", "address flush dev target0"],
            "target0",
            "flows",
            "has an address",
        ),
        (["link add link target0 name mac0 up type macvlan"], "mac0", "xdp-mode", "a macvlan"),
        (["address flush dev target0 scope global"], "target0", "flows", "has an address"),
    ],
    ids=["bridge", "port", "macvlan", "no-address"],
)
def test_check_fails_where_no_flow_would_be_lifted(lab, network, steps, name, item, detail):
    network.target.ip(*steps)
    finding = check(lab, network.target, name)[item]
    assert finding["verdict"] == "off" and detail in finding["detail"]
    assert (
        "keep flows on sockets"
        in lab.run(network.target, "nvmfxd", "check", "--iface", name).stdout
    )


def test_check_without_privileges_says_what_it_cannot_see(lab, network):
    require_kernel(6, 3, "the driver's XDP features")
    folder = lab.directory()
    folder.chmod(0o755)
    nobody = ["prlimit", "--memlock=65536", "setpriv", "--reuid=65534"]
    command = [*nobody, shutil.copy(lab.bin_dir / "nvmfxd", folder), "check", "--json"]
    assert set(findings(network.target.run(*command))) == MACHINE

    start(lab, network)
    found = findings(network.target.run(*command, "--iface", "target0", check=False))
    verdicts = {item: each["verdict"] for item, each in found.items()}
    assert verdicts["privileges"] == verdicts["locked-memory"] == "blocked"
    assert (verdicts["xdp-mode"], verdicts["xdp-program"]) == ("ok", "unknown")
