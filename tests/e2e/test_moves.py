# SPDX-License-Identifier: BSD-3-Clause
"""Moving running queues between cores and paths."""

import os
import random
import re
import select
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from lab import PATIENCE, RpcError, require, require_root, wait_until
from lab.namespace import run
from lab.steering import Load, Steered
from lab.target import KIB, PATHS

MOVES = 1000
OTHER_PATH = {"xdp": "socket", "socket": "xdp"}


def tour(target, queue):
    """Every kind of move in turn, each checked."""
    for kind in ("core", "path", "core", "path", "both", "both"):
        core, path = target.place(queue)
        core = core if kind == "path" else target.other_core(core)
        path = path if kind == "core" else OTHER_PATH[path]
        target.move(target.flow(queue), core=core, path=path)
        assert target.place(queue) == (core, path)


@pytest.mark.optimized
@pytest.mark.parametrize(
    ("loss", "family", "size"), [(0, 6, 16 * KIB), (1, 4, 4 * KIB)], ids=["clean", "lossy"]
)
def test_a_thousand_moves(lab, loss, family, size):
    network = lab.network(queues=2, hop="bridge" if loss else None)
    target = Steered(lab, network=network, family=family)
    if loss:
        network.drop(loss, spare_retries=True)
    load = Load(target, connections=16, depth=64, size=size, digests=True)
    before, choices = target.daemon.counters(), random.Random(1)
    expected = dict.fromkeys(("core_moves", "lifts", "hand_backs"), 0)
    moved_at = dict.fromkeys(load.ids, 0)

    def is_due(flow):
        """A move counts only if the flow has done I/O since its last one."""
        return flow["commands"] > moved_at[flow["id"]]

    def choose(flow):
        elsewhere = {"core": target.other_core(flow["core"]), "path": OTHER_PATH[flow["path"]]}
        return {key: elsewhere[key] for key in choices.choice([["core"], ["path"], elsewhere])}

    moves = 0
    while moves < MOVES:
        flows = load.wait_for(lambda flows: any(map(is_due, flows)), "I/O after the moves")
        plan = [(flow, choose(flow)) for flow in flows if is_due(flow)]
        target.move_together(plan)
        now = {flow["id"]: flow for flow in load.flows()}
        for flow, where in plan:
            moved = now[flow["id"]]
            assert all(moved[key] == (flow | where)[key] for key in ("core", "path")), (flow, where)
            moved_at[flow["id"]] = moved["commands"]
            expected["core_moves"] += "core" in where
            expected["lifts"] += where.get("path") == "xdp"
            expected["hand_backs"] += where.get("path") == "socket"
        moves += len(plan)

    after = target.daemon.counters()
    load.finish()
    assert {name: after[name] - before[name] for name in expected} == expected
    assert min(moved_at.values()) > 0
    if loss:
        assert all(way["packets"] >= 10 for way in network.dropped().values())


def test_rival_moves_of_one_flow(lab):
    target = Steered(lab, network=lab.network(queues=2))
    load = Load(target, connections=1, depth=8, size=128 * KIB)
    places = [{"core": core, "path": path} for core in target.cores for path in PATHS]
    for _ in range(10):
        (flow,) = load.advance()
        target.move_together([(flow, where) for where in places])
    load.finish()


def test_core_moves_without_the_fast_path(lab):
    target = Steered(lab, "socket")
    load = Load(target, size=32 * KIB)
    for core in target.cores * 10:
        target.move_together([(flow, {"core": core}) for flow in load.flows()])
        assert {flow["core"] for flow in load.advance()} == {core}
    load.finish()


def test_core_moves_with_io_at_a_file(lab):
    """A file completes its I/O later, on the worker that began it."""
    target = Steered(lab)
    name = target.rpc("bdev_aio_create", name="file", filename=str(lab.file(4 << 20)))
    nqn = target.controller().nqn
    nsid = target.rpc("nvmf_subsystem_add_ns", nqn=nqn, namespace={"bdev_name": name})
    load = Load(target, nsid=nsid, size=16 * KIB)
    for path in PATHS:
        for core in target.cores * 5:
            target.move_together([(flow, {"core": core, "path": path}) for flow in load.flows()])
            load.advance()
    load.finish()


@pytest.mark.parametrize("host", ["does not read", "is cut off"])
def test_moves_need_nothing_from_the_host(lab, clock, host):
    with clock.installed():
        target = Steered(lab, network=lab.network(hop="bridge"))
    controller = target.controller()
    volume, queue = controller.volume(1), target.io_queue(controller)
    data, more = os.urandom(128 * KIB), os.urandom(128 * KIB)
    queue.run(volume.write(0, data))

    # An R2T that is not answered, more data than the host's window takes, and half a capsule.
    write = queue.submit(volume.write(len(data), more))
    queue.await_r2t(write)
    reads = [queue.submit(volume.read(0, len(data))) for _ in range(100)]
    last = queue.prepare(volume.read(0, len(data)))
    queue.send(last.capsule[:30])
    assert select.select([queue.socket], [], [], PATIENCE)[0]
    with clock.stopped():  # so that no timeout hands the flow back meanwhile
        if host == "is cut off":
            target.network.drop(100)
        tour(target, queue)
        target.network.drop(0)

    queue.send(last.capsule[30:])
    assert all(queue.finish(read) == data for read in [*reads, last])
    queue.finish(write)
    assert queue.run(volume.read(len(data), len(more))) == more


@pytest.mark.parametrize("path", PATHS)
def test_a_move_to_where_the_flow_is(lab, path):
    target = Steered(lab, path)
    queue = target.io_queue(target.controller())
    flow, before = target.flow(queue), target.daemon.counters()
    for keys in (["core"], ["path"], ["core", "path"]):
        target.move(flow, **{key: flow[key] for key in keys})
        assert target.place(queue) == (flow["core"], path)
    after = target.daemon.counters()
    assert all(after[name] == before[name] for name in ("core_moves", "lifts", "hand_backs"))


def test_refused_moves_leave_the_flow_in_place(lab):
    target = Steered(lab, "socket")
    load = Load(target, connections=1)
    (flow,) = load.flows()
    (admin,) = (each for each in target.rpc("nvmfx_get_flows") if each["qid"] == 0)
    elsewhere = target.other_core(flow["core"])

    for request, cause in [
        ({"id": 999, "core": elsewhere}, "no flow 999"),
        ({"id": admin["id"], "core": elsewhere}, "admin queue"),
        ({"id": flow["id"], "core": 4000}, "core 4000"),
        ({"id": flow["id"], "core": elsewhere, "path": "rdma"}, "rdma"),
        ({"id": flow["id"], "path": "xdp"}, "--iface"),
        ({"id": flow["id"], "core": elsewhere, "path": "xdp"}, "--iface"),
        ({"id": flow["id"]}, "core"),
    ]:
        with pytest.raises(RpcError, match=cause):
            target.rpc("nvmfx_move_flow", **request)
        (after,) = load.advance()
        assert all(after[key] == flow[key] for key in ("core", "path", "placed_by")), request
    load.finish()


def test_a_flow_stays_on_the_socket_path(lab):
    target = Steered(lab)
    load = Load(target)
    kept, witness = load.flows()
    target.move(kept, path="socket")
    target.move(kept, core=target.other_core(kept["core"]))
    target.rpc("nvmfx_set_policy", name="round-robin")
    target.rpc("nvmfx_rebalance")
    for core in target.cores:
        target.rpc("nvmfx_pin", match=target.network.host_address(), core=core)

    # The other flow shows when the daemon has lifted all that it means to.
    lifts = target.daemon.counters()["lifts"]
    target.network.target.ip(f"route add {target.network.host_address()} dev target0 mtu 1400")
    wait_until(lambda: target.daemon.counters()["lifts"] > lifts, "the other flow's lift")
    kept, witness = load.advance()
    assert (kept["path"], witness["path"]) == ("socket", "xdp")
    assert "move" in kept["reason"]

    target.move(kept, path="xdp")
    assert [(flow["path"], flow["reason"]) for flow in load.advance()] == [("xdp", None)] * 2
    load.finish()


def test_hosts_leave_during_moves(lab):
    target = Steered(lab)
    controller = target.controller()
    volume, choices = controller.volume(1), random.Random(2)
    with ThreadPoolExecutor(1) as pool:
        for _ in range(40):
            queue = target.io_queue(controller)
            flow = target.flow(queue)
            for _ in range(8):
                queue.submit(volume.read(0, 128 * KIB))
            where = {"core": target.other_core(flow["core"]), "path": choices.choice(PATHS)}
            moving = pool.submit(target.move, flow, **where)
            select.select([], [], [], choices.uniform(0, 0.001))
            queue.abort()
            assert isinstance(moving.exception(PATIENCE), RpcError | None)
    wait_until(lambda: not target.daemon.io_flows(), "the flows to go away")
    target.lab.perf(target.network.host, target.address, seconds=0.05)


def test_benchmark_reports_every_figure(bin_dir):
    require_root()
    require(len(os.sched_getaffinity(0)) > 1, "the benchmark needs two cores")
    tests = Path(__file__).resolve().parent.parent
    command = [sys.executable, "-B", tests / "bench" / "steering.py", f"--build={bin_dir.parent}"]
    environment = os.environ | {"PYTHONPATH": str(tests)}
    output = run(*command, "--moves=2", "--idle-seconds=0.01", env=environment).stdout
    # Four percentiles for each of seven moves, and four policies on two paths.
    assert len(re.findall(r"\| [\d.]+ ", output)) == 36, output


def test_an_idle_flow_takes_its_round_trip_time_to_the_socket(lab):
    """Or the loss of its next answer would cost a second."""
    target = Steered(lab)
    queue = target.io_queue(target.controller())
    target.wait_idle(queue)
    target.move(target.flow(queue), path="socket")
    socket = target.network.target.run("ss", "-tni", f"dport = :{queue.local_port}").stdout
    assert "ESTAB" in socket and " rtt:" in socket
