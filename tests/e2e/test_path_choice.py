# SPDX-License-Identifier: BSD-3-Clause
"""Which path a flow takes: by measurement, by --path, by a pin and by a move."""

import os
from concurrent import futures

import pytest

from lab import NQN, RpcError, require_kernel, wait_until
from lab.clock import Clock
from lab.target import KIB, Target, cores

HOST = "nqn.2014-08.org.example:chosen"
STEP_SECONDS = 0.01
MOST_STEPS = 5000
SIZE = 128 * KIB


class PacedHost:
    """The daemon's clock moves only between batches, so a path is as fast as the test says."""

    def __init__(self, lab, *flags, queues=1):
        self.clock = Clock(lab)
        with self.clock.installed():
            self.target = Target(lab, "xdp", "ram:8M", flags=flags)
        controller = self.target.controller()
        self.volume = controller.volume(1)
        self.queues = [self.target.io_queue(controller) for _ in range(queues)]
        self.data = os.urandom(SIZE)
        self.queues[0].run(self.volume.write(0, self.data))
        self.reader = lab.enter_context(futures.ThreadPoolExecutor(1))
        lab.enter_context(self.clock.stopped())

    def read(self, queue):
        """A lift may lose the host's last ACK, and then only the engine's timers help."""
        reading = self.reader.submit(queue.run, self.volume.read(0, SIZE))
        while not futures.wait([reading], timeout=0.5).done:
            self.clock.advance(STEP_SECONDS)
        assert reading.result() == self.data

    def step(self, **reads_by_path):
        flows = [self.target.flow(queue) for queue in self.queues]
        for queue, flow in zip(self.queues, flows, strict=True):
            for _ in range(reads_by_path[flow["path"]]):
                self.read(queue)
        self.clock.advance(STEP_SECONDS)
        # This wakes the control thread, so its timers have run before the next step looks.
        self.target.rpc("nvmfx_get_policy")
        return flows

    def run_until(self, condition, **reads_by_path):
        for _ in range(MOST_STEPS):
            flows = self.step(**reads_by_path)
            if all(condition(flow) for flow in flows):
                return flows
        raise AssertionError(flows)


def test_flows_go_where_they_do_better_and_say_why(lab):
    host = PacedHost(lab, "--path=auto", queues=2)
    assert [flow["path_by"] for flow in host.step(xdp=0)] == ["default"] * 2

    def is_measured(flow):
        return (flow["reason"] or "").startswith("a socket did better: ")

    for flow in host.run_until(is_measured, xdp=2, socket=4):
        assert (flow["path"], flow["path_by"]) == ("socket", "measured")
        assert flow["measured"]["socket_speed"] > 1

    def is_back(flow):
        return flow["path"] == "xdp" and flow["measured"]["socket_speed"] < 1

    host.clock.advance(8)
    host.run_until(is_back, xdp=4, socket=2)


def test_a_flow_that_does_better_on_xdp_stays(lab):
    host = PacedHost(lab, "--path=auto")
    host.run_until(lambda flow: flow["measured"], xdp=12, socket=3)
    (flow,) = host.run_until(lambda flow: flow["path"] == "xdp", xdp=12, socket=3)
    assert flow["path_by"] == "measured" and flow["measured"]["socket_speed"] < 1


@pytest.mark.parametrize("means", ["option", "pin", "move"])
def test_a_fixed_path_is_not_measured(lab, means):
    host = PacedHost(lab, "--path=xdp" if means == "option" else "--path=auto")
    target = host.target
    if means == "pin":
        assert target.rpc("nvmfx_pin", match=NQN, path="xdp") == {"moved": 0}
    if means == "move":
        target.rpc("nvmfx_move_flow", id=target.flow(host.queues[0])["id"], path="xdp")
    for _ in range(120):
        (flow,) = host.step(xdp=4)
    assert (flow["path_by"], flow["measured"]) == (means, None)
    target.assert_path_carried(480)


@pytest.mark.parametrize("event", ["close", "pin", "stop"])
def test_a_comparison_is_interrupted(lab, event):
    host = PacedHost(lab, "--path=auto", queues=2)
    target = host.target
    host.run_until(lambda flow: flow["reason"] == "both paths are being measured", xdp=2, socket=8)
    if event == "stop":
        target.daemon.process.terminate()
        wait_until(
            lambda: host.clock.advance(STEP_SECONDS) or not target.daemon.running(), "the end"
        )
        return
    if event == "close":
        host.queues.pop().close()
    else:
        target.rpc("nvmfx_pin", match=NQN, path="xdp")
    host.run_until(lambda flow: flow["path"] == "xdp", xdp=1, socket=1)


def where(target, queue):
    flow = target.flow(queue)
    return flow["path"], flow["path_by"]


def test_a_move_outranks_a_pin_which_outranks_the_option(lab):
    target = Target(lab, "xdp", "ram:1M", flags=["--path=socket"])
    controller = target.controller(host_nqn=HOST)
    queue, read = controller.io_queue(), controller.volume(1).read(0, 512)
    assert target.flow(queue)["reason"] == "--path is socket"

    target.rpc("nvmfx_pin", match=f"subsystem={NQN}", path="xdp")
    target.wait_lifted(queue, read)
    assert where(target, target.io_queue(controller)) == ("xdp", "pin")

    # A stronger pin that names no path leaves that to the weaker one.
    target.rpc("nvmfx_pin", match=f"host={HOST}", core=int(cores(1)))
    assert where(target, queue) == ("xdp", "pin")
    assert target.rpc("nvmfx_pin", match=f"host={HOST}", path="socket") == {"moved": 2}
    assert target.flow(queue)["reason"] == "a pin keeps it there"
    assert [pin["flows"] for pin in target.rpc("nvmfx_get_policy")["pins"]] == [0, 2]
    target.rpc("nvmfx_unpin", match=f"host={HOST}")
    target.wait_lifted(queue, read)

    flow = target.flow(queue)["id"]
    target.rpc("nvmfx_move_flow", id=flow, path="socket")
    assert where(target, queue) == ("socket", "move")
    target.rpc("nvmfx_move_flow", id=flow, path="auto")
    target.wait_lifted(queue, read)
    target.rpc("nvmfx_unpin", match=f"subsystem={NQN}")
    wait_until(lambda: where(target, queue) == ("socket", "option"), "the hand-back")
    queue.run(read)


@pytest.mark.parametrize(
    ("params", "words"),
    [({}, "needs a core, a path"), ({"path": "auto"}, "needs a core"), ({"path": "rdma"}, "rdma")],
)
def test_a_pin_that_says_nothing_is_refused(daemon, params, words):
    with pytest.raises(RpcError, match=words):
        daemon.rpc("nvmfx_pin", match=NQN, **params)


def test_pins_with_paths_are_stored_and_saved(lab, machine):
    def steerctl(*words):
        socket = f"--rpc-socket={machine.daemon.rpc_socket}"
        return lab.run(machine.namespace, "steerctl", *words, socket, check=True).stdout

    machine.boot("--cores", cores(1), "--ns", "null:1M")
    assert steerctl("pin", HOST, "--path=xdp") == "pinned to the xdp path; 0 flows moved\n"
    steerctl("pin", "192.0.2.0/24", "--path=socket", "--core", cores(1))
    pins = [
        {"match": HOST, "core": None, "path": "xdp", "flows": 0},
        {"match": "address=192.0.2.0/24", "core": int(cores(1)), "path": "socket", "flows": 0},
    ]
    machine.restart()
    assert sorted(machine.rpc("nvmfx_get_policy")["pins"], key=str) == sorted(pins, key=str)

    steerctl("save", saved := lab.directory() / "saved.json")
    checked = lab.run(machine.namespace, "nvmfxd", "check", "--config", saved, "--cores", cores(1))
    assert checked.returncode == 0 and "no effect" not in checked.stdout + checked.stderr
    other = lab.daemon(lab.namespace(), "--cores", cores(1), "--config", saved)
    assert sorted(other.rpc("nvmfx_get_policy")["pins"], key=str) == sorted(pins, key=str)


def test_generic_xdp_is_taken_off_while_no_flow_needs_it(lab):
    """It would copy each packet of the flows on sockets."""
    require_kernel(6, 6, "generic XDP on veth")
    target = Target(lab, "xdp", "ram:1M", flags=["--xdp-mode=auto"])
    controller, is_attached = target.controller(), target.network.xdp_attached
    queue, read = target.io_queue(controller), controller.volume(1).read(0, 512)

    def leave_xdp():
        for flow in target.daemon.io_flows():
            target.rpc("nvmfx_move_flow", id=flow["id"], path="socket")
        wait_until(lambda: queue.run(read) and not is_attached(), "the program to go")

    leave_xdp()
    target.rpc("nvmfx_move_flow", id=target.flow(queue)["id"], path="xdp")
    assert is_attached() and queue.run(read)
    leave_xdp()
    later = controller.io_queue()
    target.wait_lifted(later, read)
    leave_xdp()
    target.connections.close()
    wait_until(is_attached, "the program's return")


def test_a_program_that_cannot_return_is_reported(lab):
    require_kernel(6, 6, "generic XDP on veth")
    target = Target(lab, "xdp", "ram:1M", flags=["--xdp-mode=auto"])
    controller, network = target.controller(), target.network
    queue, read = target.io_queue(controller), controller.volume(1).read(0, 512)
    flow = target.flow(queue)["id"]
    target.rpc("nvmfx_move_flow", id=flow, path="socket")
    wait_until(lambda: queue.run(read) and not network.xdp_attached(), "the program to go")

    program = lab.directory() / "pass.o"
    source = '__attribute__((section("xdp"))) int pass(void *packet) { return 2; }'
    network.target.run(
        "clang", "-O2", "-target", "bpf", "-xc", "-c", "-o", program, "-", input=source
    )
    network.target.ip(f"link set target0 xdpgeneric object {program} section xdp")
    with pytest.raises(RpcError, match="could not be attached again"):
        target.rpc("nvmfx_move_flow", id=flow, path="xdp")
    wait_until(lambda: "another XDP program" in target.daemon.interface()["reason"], "the reason")
    assert queue.run(read)
    network.target.ip("link set target0 xdpgeneric off")
    target.rpc("nvmfx_move_flow", id=flow, path="auto")
    target.wait_lifted(queue, read)
