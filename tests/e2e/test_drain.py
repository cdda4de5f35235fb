# SPDX-License-Identifier: BSD-3-Clause
"""`nvmfxd drain`, and what `stop` says of the hosts that it cuts off."""

import json
import os

import pytest

from lab import NQN, PORT, wait_until
from lab.access import ANA_CHANGED, PATH_STATUS, Ana, ana_log, enable_events, events_after
from lab.configs import HOST
from lab.held_device import HeldDevice
from lab.metrics import METRICS_ADDRESS, Metrics
from lab.state import OTHER
from lab.verbs import Console, cells

INACCESSIBLE = PATH_STATUS[Ana.INACCESSIBLE]


@pytest.fixture
def console(lab):
    return Console(lab)


def connect(console, host=HOST):
    """A host that knows the ANA states, and has an I/O queue."""
    controller = console.connect(host_nqn=host)
    ana_log(controller)
    controller.queue = controller.io_queue()
    return controller


def read_status(controller):
    return controller.queue.execute(controller.volumes[1].read(0, 4096)).status


def await_drained(console, is_drained=True):
    wait_until(lambda: console.rpc("nvmfx_get_exports")["drained"] == is_drained, "the change")


def test_a_drain_outlasts_a_restart_and_is_undone_to_the_states_before(console):
    console.exporting("one.img", "two.img --ana-group 2")
    console.do("listen set 127.0.0.1 --ana-state non-optimized --ana-group 2")
    console.do(f"listen add 127.0.0.1:{PORT + 1} --ana-state inaccessible")
    listeners, saved = console.rpc("nvmf_subsystem_get_listeners", nqn=NQN), console.configuration()
    controller = connect(console)
    enable_events(controller)
    assert events_after(controller, lambda: console.do("drain --wait 0")) == {ANA_CHANGED}
    assert set(ana_log(controller).states.values()) == {Ana.INACCESSIBLE}
    assert read_status(controller) == INACCESSIBLE
    *report, note = console.table("drain")
    assert report[2:] == [[HOST, "127.0.0.1", "lab", "has left this path"]]
    assert "namespace 1" in note[0] and "not shared" in note[0]
    assert "drained" in console.do("status") and console.configuration() == saved
    assert console.table("listen list")[2][-2] == "drained, then inaccessible"
    first, _ = console.rpc("nvmf_subsystem_get_listeners", nqn=NQN)
    assert {each["ana_state"] for each in first["ana_states"]} == {"inaccessible"}

    assert "drained" in console.restart().stdout
    assert "drain --undo" in console.do(
        f"subsystem add {OTHER} --listen 127.0.0.1 --allow-any-host"
    )
    console.do("ns add ram:1M -s other")
    assert ana_log(console.connect(OTHER)).states == {1: Ana.INACCESSIBLE}
    undoing = console.begin("drain --undo")
    await_drained(console, False)
    controller = connect(console)
    undoing.wait()
    assert cells(undoing.stdout)[2:] == [[HOST, "127.0.0.1", "lab", "is back"]]
    assert ana_log(controller).states == {1: Ana.OPTIMIZED, 2: Ana.NON_OPTIMIZED}
    assert read_status(controller) == 0
    console.restart()
    assert console.rpc("nvmf_subsystem_get_listeners", nqn=NQN) == listeners
    assert console.do("drain --undo") == "the daemon was not drained\n"


def test_hosts_that_do_not_leave_are_named(console):
    console.exporting("one.img --shared")
    console.do("host add --any")
    _asleep, busy = connect(console, "asleep"), connect(console, "busy")
    unaware = console.connect(host_nqn="unaware")
    unaware.io_queue()

    def states(output):
        return {each["host_nqn"]: each["state"] for each in json.loads(output)["hosts"]}

    # In vain if this machine pauses the busy host for the whole second.
    def drain_beside_io():
        draining = console.begin("drain --wait 1 --json")

        def read_until_it_ends():
            read_status(busy)
            return not draining.running()

        wait_until(read_until_it_ends, "the drain's end")
        assert draining.process.returncode == 1 and "stays drained" in draining.stderr
        return states(draining.stdout)["busy"] == "still sends I/O" and states(draining.stdout)

    found = wait_until(drain_beside_io, "the busy host to be named")
    assert (found["asleep"], found["unaware"]) == ("has not noticed", "ignores ANA")


def test_undoing_names_a_host_that_has_not_come_back(console):
    console.exporting("one.img --shared")
    console.do("host add --any")
    _lost, gone = connect(console, "lost"), connect(console, "gone")
    console.do("drain --wait 0")
    gone.shut_down()
    console.daemon.stop()
    console.restart()
    result = console.attempt("drain --undo --wait 1")
    assert result.returncode == 1 and "host lost has not reconnected" in result.stderr
    assert cells(result.stdout)[2:] == [["lost", "-", "lab", "has not reconnected"]]
    assert read_status(connect(console)) == 0


def test_a_subsystem_without_ana_is_refused_or_left_serving(console):
    console.exporting("one.img")
    console.add_subsystem(OTHER)
    console.add_file("Plain", console.two, OTHER)
    controller, plain = connect(console), console.connect(OTHER)
    plain.queue = plain.io_queue()
    console.refuses("drain", OTHER, "does not report ANA")
    assert read_status(controller) == 0
    assert f"{OTHER} has no ANA" in console.do("drain --force --wait 0")
    assert (read_status(controller), read_status(plain)) == (INACCESSIBLE, 0)


def test_empty_starts_undrained_and_reset_ends_the_drain(console):
    console.boot("--ns", "ram:1M", "--metrics", METRICS_ADDRESS)
    assert Metrics.scrape(console.namespace)("paths_drained") == 0
    console.do("drain")
    assert Metrics.scrape(console.namespace)("paths_drained") == 1
    for flags, is_drained in ([["--empty"], False], [[], True], [["--reset"], False], [[], False]):
        assert console.boot(*flags).status()["drained"] == is_drained


def test_a_drain_waits_for_a_write_that_is_in_the_device(lab, console):
    device = HeldDevice(lab)
    console.exporting(device.path)
    controller, data = connect(console), os.urandom(4096)
    with device.held():
        controller.queue.submit(controller.volumes[1].write(0, data))
        device.await_write()
        draining = console.begin("drain --wait 0")
        await_drained(console)
        console.do("ns list")
        assert draining.running() and not draining.stdout
    draining.wait()
    assert device.file.read_bytes()[:4096] == data


@pytest.mark.parametrize(
    ("namespace", "is_drained", "effect"),
    [
        ("one.img", True, "loses its only path"),
        ("one.img --shared", False, "needs its path to the other daemon"),
        ("one.img --shared", True, "none, as this path is drained"),
    ],
)
def test_stop_names_the_hosts_that_it_cuts_off(console, namespace, is_drained, effect):
    console.exporting(namespace)
    controller = connect(console)
    if is_drained:
        console.do("drain --wait 0")
    assert console.table("stop") == [
        ["cut off:"],
        ["HOST", "FROM", "SUBSYSTEM", "EFFECT"],
        [HOST, "127.0.0.1", NQN, effect],
    ]
    controller.admin.expect_closed()
    assert f"stopping, which cuts off host {HOST}" in console.daemon.stderr
