# SPDX-License-Identifier: BSD-3-Clause
"""The XDP program, the AF_XDP queues and --tune across a live upgrade."""

import itertools
import json
import os
import re
from pathlib import Path

import pytest
from test_maps import FOLDER, FOLDERS, bpftool, listing, stats
from test_maps import network as bpffs_network  # noqa: F401 (a fixture)
from test_tuning import ORIGINAL, SETTINGS, TUNED, settings

from lab import PORT, require_kernel, wait_until
from lab.dying_successor import upgrade_after_deaths
from lab.shim import build_shim, preloaded
from lab.soak import repeat
from lab.steering import Load, Steered
from lab.target import KIB, Target
from lab.upgrade import start_upgrade

REBINDS = "binding its queues again"


def held(daemon, pattern):
    """What the pattern finds in the kernel's notes on the daemon's descriptors."""
    notes = Path(f"/proc/{daemon.pid}/fdinfo")
    return {found for each in notes.iterdir() for found in re.findall(pattern, read(each), re.M)}


def read(path):
    try:
        return path.read_text()
    except FileNotFoundError:
        return ""


def links(daemon):
    return held(daemon, r"^link_id:\s*(\d+)")


def attached_program(network):
    (link,) = json.loads(network.target.run("ip", "-json", "link", "show", "target0").stdout)
    return link["xdp"]["prog"]["id"]


def xdp_sockets(daemon):
    """The inodes of the queues' own sockets."""
    files = Path(f"/proc/{daemon.pid}/fd").iterdir()
    sockets = [each for each in files if "socket:" in os.path.realpath(each)]
    return {each.stat().st_ino for each in sockets if protocol(each) == b"XDP\0"}


def protocol(socket):
    try:
        return os.getxattr(socket, "system.sockprotoname")
    except FileNotFoundError:
        return None


@pytest.mark.parametrize(
    "flags",
    [["--xdp-transmit=ring"], repeat(["--xdp-transmit=super-frames"]), ["--xdp-mode=generic"]],
    ids=lambda flags: flags[0].partition("=")[2],
)
def test_the_link_and_the_queues_stay_and_the_program_is_replaced(lab, flags):
    require_kernel(6, 6, "generic XDP on veth")
    target = Steered(lab, network=lab.network(queues=2), flags=flags)
    daemon = target.daemon
    before = links(daemon), daemon.interface()
    sockets, program = xdp_sockets(daemon), attached_program(target.network)
    assert len(before[0]) == 1 and len(sockets) >= 2
    load = Load(target, size=16 * KIB)
    for _ in range(3):
        load.advance_lifted()
        counted = daemon.counters()
        daemon.upgrade()
        counters = daemon.counters()
        assert all(counters[name] >= counted[name] for name in counted if name.startswith("bpf_"))
        assert attached_program(target.network) not in (None, program)
        program = attached_program(target.network)
    load.advance_lifted()
    load.finish()
    assert links(daemon) == before[0] and sockets <= xdp_sockets(daemon)
    assert daemon.interface() | {"sockets": 0} == before[1] | {"sockets": 0}
    assert REBINDS not in daemon.log and daemon.counters()["xsk_tx_invalid_descs"] == 0
    daemon.stop()
    assert not target.network.xdp_attached()


def test_an_abandoned_upgrade_leaves_the_old_daemon_free_to_set_up_again(lab):
    target = Steered(lab)
    load, mtus = Load(target), itertools.cycle([3000, 1500])

    def set_up_again():
        load.advance_lifted()
        mtu = next(mtus)
        target.network.target.ip(f"link set target0 mtu {mtu}")
        target.daemon.wait_for_interface(mtu=mtu, xdp_mode="native")
        load.advance_lifted()

    upgrade_after_deaths(lab, target.daemon, set_up_again)
    load.finish()


def test_queues_that_sent_from_the_old_buffers_are_bound_again_under_the_program(lab, fake_driver):
    require_kernel(6, 11, "AF_XDP's transmit metadata")
    network = lab.network(queues=2)
    network.target.run("ethtool", "-K", "target0", "tx", "off")
    nic = build_shim(lab, Path(__file__).with_name("sending_nic.c"))
    with fake_driver(ZERO_COPY_ANSWERS="", PACKET_DESCRIPTORS=8), preloaded(nic):
        target = Steered(lab, network=network)
    load, link = Load(target, size=64 * KIB), links(target.daemon)
    target.daemon.upgrade()
    load.advance_lifted()
    load.finish()
    assert target.daemon.interface()["sends_from_buffers"] and links(target.daemon) == link
    assert f"{REBINDS}: they sent from the old daemon's buffers" in target.daemon.log


def start_tuned(lab):
    network = lab.network(queues=2)
    network.target.run("tee", SETTINGS[1], input=ORIGINAL[1])
    with preloaded(build_shim(lab, Path(__file__).with_name("old_kernel.c"))):
        return Target(lab, "xdp", "ram:1M", network=network, flags=["--tune"])


def test_a_stop_while_the_old_daemon_is_still_exiting_undoes_all(lab, monkeypatch):
    lingering = lab.directory() / "lingering"
    monkeypatch.setenv("LINGERS_WHILE", str(lingering))
    with preloaded(build_shim(lab, Path(__file__).with_name("lingering_exit.c"))):
        target = start_tuned(lab)
    daemon, controller = target.daemon, target.controller()
    queue, read = target.io_queue(controller), controller.volume(1).read(0, 512)
    lingering.touch()
    start_upgrade(lab, daemon)
    wait_until(lambda: "upgraded from" in daemon.log, "the successor")
    queue.run(read)
    daemon.process.terminate()
    lingering.unlink()
    daemon.wait()
    assert settings(target.network) == ORIGINAL and not target.network.xdp_attached()


def test_only_the_last_daemon_undoes_the_tuning(lab):
    target = start_tuned(lab)
    daemon, network = target.daemon, target.network
    for _ in range(2):
        daemon.upgrade()
        assert settings(network) == TUNED and daemon.interface()["busy_poll"]
    assert "restored" not in daemon.stdout and daemon.stdout.count("set gro_flush_timeout") == 1
    daemon.stop()
    assert settings(network) == ORIGINAL


def test_dedicated_queues_get_their_flows_rules_again(lab, fake_driver):
    with fake_driver(NTUPLE_SLOTS=8):
        target = Steered(lab, network=lab.network(queues=4), flags=["--tune"])
    target.arrive_on(0)
    load = Load(target, connections=1)
    port = load.flows()[0]["peer"].rpartition(":")[2]
    rule = f"rule for port {port} to queue"
    wait_until(lambda: rule in target.daemon.stderr, "the flow's rule")
    count, sockets = target.daemon.stderr.count(rule), xdp_sockets(target.daemon)
    target.daemon.upgrade()
    wait_until(lambda: target.daemon.stderr.count(rule) > count, "the successor's rule")
    assert target.daemon.interface()["dedicated_queues"] == 2
    assert xdp_sockets(target.daemon) == sockets
    load.finish()


def test_a_mode_that_failed_is_not_tried_again(lab, fake_driver):
    trigger = lab.directory() / "broken"
    with fake_driver(ZERO_COPY_ANSWERS="", LOSES_WHILE=trigger):
        target = Steered(lab, flags=["--xdp-transmit", "super-frames"])
    load = Load(target, depth=4)
    trigger.touch()
    off = target.daemon.wait_for_interface(xdp_mode="off", reason="in copy mode most flows stalled")
    target.daemon.upgrade()
    assert target.daemon.interface() == off and not target.network.xdp_attached()
    load.finish()


def test_an_interface_that_is_down_is_still_waited_for(lab):
    target = Target(lab, "xdp", "ram:1M")
    target.network.target.ip("link set target0 down")
    down = target.daemon.wait_for_interface(xdp_mode="off", reason="it is down")
    target.daemon.upgrade()
    assert target.daemon.interface() == down
    target.network.target.ip("link set target0 up")
    target.daemon.wait_for_interface(xdp_mode="native")
    target.load()


def test_a_suspended_program_stays_off_until_a_flow_needs_it(lab):
    require_kernel(6, 6, "generic XDP on veth")
    target = Target(lab, "xdp", "ram:1M", flags=["--xdp-mode=auto"])
    controller, is_attached = target.controller(), target.network.xdp_attached
    queue, read = target.io_queue(controller), controller.volume(1).read(0, 512)
    target.rpc("nvmfx_move_flow", id=target.flow(queue)["id"], path="socket")
    wait_until(lambda: queue.run(read) and not is_attached(), "the program to go")
    target.daemon.upgrade()
    assert queue.run(read) and not is_attached()
    target.wait_lifted(controller.io_queue(), read)


def test_the_pinned_maps_and_the_listeners_filter_are_the_successors(lab, bpffs_network):  # noqa: F811
    network = bpffs_network
    target = Target(lab, "xdp", "ram:1M", network=network)
    controller = target.controller()
    queue, read = target.io_queue(controller), controller.volume(1).read(0, 512)
    queue.run(read)
    counted, maps = stats(network), listing(network, FOLDER)
    socket_map, flow_map = (bpftool(network, "show", f"nvmfx_{n}")["id"] for n in ("xsks", "flows"))
    target.daemon.upgrade()
    assert listing(network, FOLDERS) == {FOLDER.name} and listing(network, FOLDER) == maps
    assert stats(network)["redirected"] >= counted["redirected"] > 0
    assert bpftool(network, "show", "nvmfx_xsks")["id"] == socket_map
    target.wait_lifted(queue, read)
    (flow,) = bpftool(network, "dump", "nvmfx_flows")
    assert flow["key"]["local_port"] == PORT

    # A listener that still had the old filter would keep this map.
    def has_gone():
        return network.target.run("bpftool", "map", "show", "id", flow_map, check=False).returncode

    wait_until(has_gone, "the old program's maps to be freed")
    target.daemon.stop()
    assert not listing(network, FOLDERS)


def test_pins_and_the_policy_stay(lab):
    target = Steered(lab)
    target.rpc("nvmfx_set_policy", name="round-robin")
    target.rpc("nvmfx_pin", match=target.network.host_address(4), core=target.cores[1])
    load = Load(target)
    load.wait_for_all(path="xdp", core=target.cores[1])
    before = target.rpc("nvmfx_get_policy")
    assert before["pins"]
    target.daemon.upgrade()
    load.wait_for_all(path="xdp", core=target.cores[1])
    assert target.rpc("nvmfx_get_policy") == before
    load.finish()
