# SPDX-License-Identifier: BSD-3-Clause
"""Each mistake gets one message with the cause and the way out, and leaves nothing behind."""

import json
import os

import pytest

from lab.sandbox import NOBODY, Sandbox, refusal
from lab.target import MIB

USAGE = 2
CORE = min(os.sched_getaffinity(0))
DRIVE = "0000:17:00.0"

WRONG_COMMAND_LINES = [
    ("", "command is missing", "--help"),
    ("begin", '"begin"', "--help"),
    ("start --fast", "unrecognized option '--fast'", "nvmfxd start --help"),
    ("start --a\033\nb", "unrecognized option '--a\\x1b\\x0ab'"),
    ("start --allow", "'--allow' is ambiguous", "'--allow-host'", "'--allow-any-host'"),
    ("start --log loud", '--log-level: "loud"'),
    ("start eth0", 'unexpected argument "eth0"'),
    ("start --ns", "'--ns' requires an argument", "nvmfxd start --help"),
    ("start --nqn --empty", "--nqn needs a value", "--nqn NQN"),
    ("start --nqn=", "--nqn needs a value"),
    ("start --nqn a --nqn b", "--nqn is given twice"),
    ("start --allow-any-host=no", "'--allow-any-host' doesn't allow an argument"),
    ("start --config target.json --empty", "--config", "--empty"),
    ("start --config target.json --ns ram:1M", "target.json", "--ns", "--config"),
    ("start --config target.json --allow-any-host", "target.json", "--allow-any-host"),
    ("start --listen fc://127.0.0.1:4420", "rdma://", "tcp://"),
    ("start --listen udp://127.0.0.1:4420", "unknown transport", "tcp://"),
    ("start --listen localhost:4420", '"localhost"', "ADDR:PORT"),
    ("start --listen 127.1:4420", '"127.1"', "ADDR:PORT"),
    ("start --listen ::1:4420", "[2001:db8::1]:4420"),
    ("start --listen [::1", "ADDR:PORT"),
    ("start --listen :4420", "ADDR:PORT"),
    ("start --listen 127.0.0.1:0", "port", "1 to 65535"),
    ("start --listen 127.0.0.1:65536", "port", "1 to 65535"),
    ("start --ns ram:lots", '"lots" is not a size', "256M"),
    ("start --ns ram:-1", "not a size"),
    ("start --ns ram:1.5G", "not a size"),
    ("start --ns ram:0", "not 0"),
    ("start --ns null:1000", "multiple of 512"),
    ("start --ns null:16E", "too large"),
    ("start --ns disk:1G", "No such file", "ram:SIZE"),
    ("start --ns vfio:nvme0 --allow-any-host", "not a PCI address", DRIVE),
    (f"start --ns vfio:{DRIVE}", "--allow-host NQN or --allow-any-host"),
    ("start --ns ram:1M --ns /run/bin/nvmfxd", "--allow-host NQN or --allow-any-host"),
    ("start --allow-any-host --allow-host a", "leave one of them out"),
    (f"start --nqn {'n' * 224}", "--nqn", "223"),
    ("start --nqn nqn.2014-08.org.nvmexpress.discovery", "discovery", "choose another"),
    ("start --allow-host a\nb", "--allow-host", "a\\x0ab", "control character"),
    ("start --empty --ns ram:1M", "--empty", "--ns"),
    ("start --empty --listen 127.0.0.1", "--empty", "--listen"),
    ("start --cores all", "not a list of cores", "0,2,4-7"),
    ("start --cores 3-1", "not a list of cores"),
    (f"start --cores {CORE},", "not a list of cores"),
    (f"start --cores {CORE},{CORE}", "listed twice"),
    ("start --cores 4294967296", "affinity mask", "choose from"),
    ("start --xdp-mode fast", "auto, native, generic"),
    ("start --xdp-mode native", "--xdp-mode", "add --iface"),
    ("start --xdp-transmit ring", "--xdp-transmit", "add --iface"),
    ("start --log-level loud", "error, warning, info, debug"),
    ("start --iface eth9", "eth9: no such interface", "ip link"),
    ("start --iface lo --iface lo", "given twice"),
    ("start" + " --iface lo" * 9, "limit is 8"),
    ("status --empty", "nvmfxd status --help"),
    ("bind", "PCI-ADDR is missing"),
    ("unbind nvme0n1", "not a PCI address"),
    (f"bind {DRIVE} {DRIVE}", "unexpected argument"),
]


@pytest.fixture(scope="module")
def shared_box(module_lab):
    return Sandbox(module_lab)


@pytest.fixture
def box(lab):
    return Sandbox(lab)


@pytest.fixture
def network(lab):
    return lab.network()


@pytest.fixture
def wired_box(lab, network):
    """Whatever the test does, it must leave no XDP program and no control socket."""
    box = Sandbox(lab, network.target)
    yield box
    assert not network.xdp_attached()
    assert not any("nvmfxd" in name for name in box.files())


@pytest.mark.parametrize("case", WRONG_COMMAND_LINES, ids=lambda case: case[0][:50])
def test_wrong_command_line(shared_box, case):
    line, *words = case
    refusal(shared_box.run(*filter(None, line.split(" "))), *words, status=USAGE)
    assert shared_box.files() == set()


def test_core_outside_the_affinity_mask(box):
    result = box.through("taskset", "-c", CORE).run("start", "--cores", f"{CORE}-{CORE + 1}")
    refusal(result, f"core {CORE + 1} ", f"choose from {CORE}\n", status=USAGE)


def test_busy_port(network, wired_box):
    address = network.target_address()
    with network.target.socket() as squatter:
        squatter.bind((address, 4420))
        squatter.listen()
        refusal(wired_box.run("start", "--iface", "target0"), f"{address}:4420", "in use", ";")


def test_address_of_no_interface(wired_box):
    result = wired_box.run("start", "--iface", "target0", "--listen", "10.77.1.99")
    refusal(result, "10.77.1.99:4420", ";")


def test_interface_without_an_address(network, wired_box):
    network.target.ip("address flush dev target0 scope global")
    result = wired_box.run("start", "--iface", "target0")
    refusal(result, "target0 has no address", "--listen", status=USAGE)


def test_interface_that_cannot_do_xdp(network, wired_box):
    network.target.ip("link add bridge0 up type bridge")
    flags = ["--iface", "target0", "--iface", "bridge0", "--xdp-mode", "native", "--empty"]
    refusal(wired_box.run("start", *flags), "bridge0: ", "XDP", ";")


def test_interface_that_another_daemon_has(lab, network):
    first = lab.daemon(network.target, "--iface", "target0")
    box = Sandbox(lab, network.target)
    refusal(box.run("start", "--iface", "target0", "--empty"), "target0: ", ";")
    assert network.xdp_attached() and first.running()
    assert box.files() == set()


def test_fast_path_without_privileges(wired_box):
    refusal(wired_box.as_nobody().run("start", "--iface", "target0"), "root", "--iface")


def test_privileged_port(wired_box):
    wired_box.namespace.sysctl("net.ipv4.ip_unprivileged_port_start", 1024)
    result = wired_box.as_nobody().run("start", "--listen", "127.0.0.1:442")
    refusal(result, "127.0.0.1:442", "Permission denied", ";")


def test_file_that_the_user_may_not_write(wired_box):
    wired_box.path("/tmp/disk").write_bytes(bytes(MIB))
    wired_box.path("/tmp/disk").chmod(0o644)
    flags = ["--ns", "/tmp/disk", "--allow-any-host", "--state-dir", "/tmp/state"]
    result = wired_box.as_nobody().run("start", *flags)
    refusal(result, "/tmp/disk", "Permission denied", "read and write")


def test_file_given_twice_keeps_its_data(wired_box):
    data = os.urandom(MIB)
    wired_box.path("/tmp/disk").write_bytes(data)
    flags = ["--iface", "target0", "--ns", "/tmp/disk", "--ns", "/tmp/disk", "--allow-any-host"]
    refusal(wired_box.run("start", *flags), "/tmp/disk", "in use")
    assert wired_box.path("/tmp/disk").read_bytes() == data


def test_ram_disk_larger_than_memory(wired_box):
    refusal(wired_box.run("start", "--iface", "target0", "--ns", "ram:1P"), "ram:1P", "smaller")


@pytest.mark.parametrize("command", ["start", "bind"])
@pytest.mark.parametrize(
    ("device", "words"),
    [
        (None, ["no such PCI device", "lspci"]),
        ({"device_class": "0x020000"}, ["not an NVMe drive", "lspci"]),
        ({"driver": "nvme"}, ["no IOMMU", "intel_iommu=on"]),
    ],
    ids=["missing", "not-a-drive", "no-iommu"],
)
def test_unusable_drive(wired_box, command, device, words):
    if device:
        wired_box.add_pci_device(DRIVE, **device)
    start_flags = ["--iface", "target0", "--ns", f"vfio:{DRIVE}", "--allow-any-host"]
    result = wired_box.run(command, *(start_flags if command == "start" else [DRIVE]))
    refusal(result, f"error: {DRIVE}: ", *words)


def test_drive_that_the_kernel_still_has(wired_box):
    wired_box.add_pci_device(DRIVE, iommu=True, driver="nvme")
    result = wired_box.run("start", "--ns", f"vfio:{DRIVE}", "--allow-any-host")
    refusal(result, f"nvmfxd bind {DRIVE}")


@pytest.mark.parametrize("command", ["status", "stop"])
def test_no_daemon(box, command):
    refusal(box.run(command), "/run/nvmfxd/rpc.sock", "no daemon", "nvmfxd start")
    refusal(box.as_nobody().run(command), "no daemon", "sudo")


def test_another_user_cannot_stop_the_daemon(box):
    daemon = box.through("sh", "-c", 'umask 0; exec "$@"', "sh").start("--rpc-socket=/tmp/rpc")
    refusal(box.as_nobody().run("stop", "--rpc-socket=/tmp/rpc"), "Permission denied", "sudo")
    assert daemon.running()


def test_second_daemon_leaves_the_first_its_socket(box):
    first = box.start("--empty")
    refusal(box.run("start", "--empty"), "already running", "nvmfxd stop", "--rpc-socket")
    assert json.loads(box.output("status", "--json"))["pid"] == first.pid


def test_exit_spares_a_socket_that_is_no_longer_its_own(box):
    first = box.start("--empty")
    box.path("/run/nvmfxd/rpc.sock").unlink()
    second = box.start("--empty", "--state-dir=/tmp/second")
    first.process.terminate()
    first.wait()
    assert json.loads(box.output("status", "--json"))["pid"] == second.pid


@pytest.mark.parametrize("path", ["/tmp/notes", "/tmp/link", "/tmp/folder"])
def test_path_that_is_not_a_socket_is_never_removed(box, path):
    box.path("/tmp/notes").write_text("precious")
    box.path("/tmp/link").symlink_to("nowhere")
    box.path("/tmp/folder").mkdir()
    refusal(box.run("start", "--rpc-socket", path), path, "not a socket", "--rpc-socket")
    assert box.files() == {"/tmp/notes", "/tmp/link", "/tmp/folder"}
    assert box.path("/tmp/notes").read_text() == "precious"


@pytest.mark.parametrize(
    ("path", "cause"),
    [
        ("/tmp/" + "x" * 103, "at most 107 bytes"),
        ("/tmp/a/b/rpc.sock", "No such file"),
        ("/run/rpc.sock", "Permission denied"),
    ],
    ids=["long", "no-directory", "forbidden"],
)
def test_unusable_socket_path(box, path, cause):
    refusal(box.as_nobody().run("start", "--rpc-socket", path), cause, "--rpc-socket")
    assert box.files() == set()


@pytest.mark.parametrize("command", ["start", "stop"])
def test_default_directory_that_someone_else_made(box, command):
    directory = f"/tmp/nvmfxd-{NOBODY}"
    box.path(directory).mkdir()
    box.path(directory).chmod(0o777)
    refusal(box.as_nobody().run(command), directory, "another user", "--rpc-socket")
    assert box.files() == {directory}
