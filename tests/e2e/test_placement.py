# SPDX-License-Identifier: BSD-3-Clause
"""Which core a queue gets: policies, pins, rebalancing, the scheduler, and workers that sleep."""

import time

import pytest

from lab import NQN, RpcError, wait_until
from lab.steering import POLICIES, Load, Steered
from lab.target import KIB, PATHS
from lab.usage import cpu_seconds, worker_sleeps

HOST_NQN = "nqn.2014-08.org.example:pinned-host"
OTHER_NQN = "nqn.2014-08.org.example:other"


def connect(target, count, controller=None):
    controller = controller or target.controller()
    return [target.io_queue(controller) for _ in range(count)]


def cores_of(target, queues):
    return [target.flow(queue)["core"] for queue in queues]


def gather(target, queues, core):
    for queue in queues:
        target.move(target.flow(queue), core=core)


def pin(target, match, core):
    return target.rpc("nvmfx_pin", match=match, core=core)["moved"]


def close(target, queues):
    for queue in queues:
        queue.close()
    wait_until(lambda: not any(map(target.flow, queues)), "closed queues to go away")


def without_load(lab, clock, *arguments, **options):
    """A daemon whose clock stands still measures no load, however slow the machine is."""
    with clock.installed():
        target = Steered(lab, *arguments, **options)
    lab.enter_context(clock.stopped())
    return target


def test_locality_follows_the_arrival_queue(lab, clock):
    target = without_load(lab, clock, network=lab.network(queues=2))
    assert target.rpc("nvmfx_get_policy") == {"policy": "locality", "pins": []}
    for arrival, core in enumerate(target.cores):
        target.arrive_on(arrival)
        queues = connect(target, 3)
        assert [target.flow(queue)["rx_queue"] for queue in queues] == [arrival] * 3
        # With two more queues than the other, the local worker counts as overloaded.
        assert cores_of(target, queues) == [core, core, target.other_core(core)]
        assert {target.flow(queue)["placed_by"] for queue in queues} == {"policy"}
        close(target, queues)


@pytest.mark.parametrize(("policy", "path"), [("least-loaded", "xdp"), ("locality", "socket")])
def test_the_emptier_worker_gets_new_queues(lab, clock, policy, path):
    target = without_load(lab, clock, path)
    target.rpc("nvmfx_set_policy", name=policy)
    for crowded in target.cores:
        old = connect(target, 3)
        gather(target, old, crowded)
        new = connect(target, 3)
        assert cores_of(target, new) == [target.other_core(crowded)] * 3
        close(target, old + new)


def test_round_robin_takes_turns_whatever_the_load(lab):
    target = Steered(lab)
    target.rpc("nvmfx_set_policy", name="round-robin")
    gather(target, connect(target, 3), target.cores[0])
    assert cores_of(target, connect(target, 6)) in (target.cores * 3, target.cores[::-1] * 3)


@pytest.mark.parametrize(
    ("match", "family"),
    [
        (f"host={HOST_NQN}", 4),
        (HOST_NQN, 4),
        (f"subsystem={NQN}", 4),
        (NQN, 4),
        ("address=10.77.1.2", 4),
        ("10.77.1.0/25", 4),
        ("address=fd77:1::/113", 6),
        ("fd77:1::2", 6),
    ],
)
def test_a_pin_holds_present_and_future_queues(lab, match, family):
    target = Steered(lab, family=family)
    target.rpc("nvmfx_set_policy", name="round-robin")
    controller = target.controller(host_nqn=HOST_NQN)
    volume, ours = controller.volume(1), connect(target, 2, controller)

    # Another host, at another address, of another subsystem.
    target.rpc("nvmf_create_subsystem", nqn=OTHER_NQN, allow_any_host=True)
    target.add_listener(OTHER_NQN)
    source = {4: "10.77.1.130", 6: "fd77:1::8002"}[family]
    target.network.host.ip(f"address add {source} dev host0 {'nodad' * (family == 6)}")
    route = f"{target.address} dev host0 src"
    target.network.host.ip(f"route add {route} {source}")
    others = connect(target, 2, target.controller(OTHER_NQN))
    target.network.host.ip(f"route replace {route} {target.network.host_address(family)}")
    others_cores = cores_of(target, others)

    first, second = target.cores
    assert pin(target, match, first) == 1
    assert pin(target, match, second) == 2
    ours += connect(target, 2, target.controller(host_nqn=HOST_NQN))
    assert cores_of(target, ours) == [second] * 4
    assert {target.flow(queue)["placed_by"] for queue in ours} == {"pin"}
    assert cores_of(target, others) == others_cores
    assert {target.flow(queue)["placed_by"] for queue in others} == {"policy"}
    assert all(queue.run(volume.read(0, KIB)) == bytes(KIB) for queue in ours)

    (rule,) = target.rpc("nvmfx_get_policy")["pins"]
    assert (rule["core"], rule["flows"]) == (second, 4)
    target.rpc("nvmfx_unpin", match=rule["match"])
    assert target.rpc("nvmfx_get_policy")["pins"] == []
    assert {target.flow(queue)["placed_by"] for queue in ours} == {"policy"}
    assert sorted(cores_of(target, connect(target, 2, controller))) == target.cores


@pytest.mark.parametrize("order", [1, -1], ids=["weakest first", "strongest first"])
def test_the_strongest_pin_wins(lab, order):
    target = Steered(lab)
    weakest_first = ["10.0.0.0/8", "10.77.1.0/24", f"subsystem={NQN}", f"host={HOST_NQN}"]
    rules = list(zip(weakest_first, target.cores * 2, strict=True))
    for match, core in rules[::order]:
        pin(target, match, core)
    controller = target.controller(host_nqn=HOST_NQN)
    for match, core in reversed(rules):
        assert cores_of(target, connect(target, 2, controller)) == [core, core], match
        target.rpc("nvmfx_unpin", match=match)


def test_pins_outrank_every_policy(lab):
    target = Steered(lab)
    for policy in POLICIES:
        target.rpc("nvmfx_set_policy", name=policy)
        assert target.rpc("nvmfx_get_policy")["policy"] == policy
        for core in target.cores:
            pin(target, NQN, core)
            queues = connect(target, 3)
            assert cores_of(target, queues) == [core] * 3
            close(target, queues)


def test_bad_rules_change_nothing(lab):
    target = Steered(lab)
    core = target.cores[0]
    pin(target, NQN, core)
    before = target.rpc("nvmfx_get_policy")
    for method, params, cause in [
        ("nvmfx_pin", {"match": NQN, "core": 4000}, "core 4000"),
        ("nvmfx_pin", {"match": "colour=red", "core": core}, "colour"),
        ("nvmfx_pin", {"match": "10.77.1.0/33", "core": core}, "33"),
        ("nvmfx_pin", {"match": "address=10.77.1", "core": core}, "10.77.1"),
        ("nvmfx_pin", {"match": "host=", "core": core}, ": the NQN is empty"),
        ("nvmfx_unpin", {"match": "10.77.1.2"}, "10.77.1.2"),
        ("nvmfx_set_policy", {"name": "fastest"}, "least-loaded"),
    ]:
        with pytest.raises(RpcError, match=cause):
            target.rpc(method, **params)
        assert target.rpc("nvmfx_get_policy") == before


def test_rebalance_evens_out_idle_queues_and_honours_pins(lab):
    target = Steered(lab)
    crowded, empty = target.cores
    pin(target, f"host={HOST_NQN}", crowded)
    pinned = connect(target, 3, target.controller(host_nqn=HOST_NQN))
    free = connect(target, 3)
    gather(target, free, crowded)
    target.wait_idle(free[0])

    assert target.rpc("nvmfx_rebalance") == {"moved": 3}
    assert (cores_of(target, pinned), cores_of(target, free)) == ([crowded] * 3, [empty] * 3)
    assert target.rpc("nvmfx_rebalance") == {"moved": 0}


def test_rebalance_parts_busy_queues(lab):
    target = Steered(lab)
    load = Load(target, connections=4)
    for flow in load.flows():
        target.move(flow, core=target.cores[0])
    moved = target.rpc("nvmfx_rebalance")["moved"]
    assert target.flows_per_core() == [4 - moved, moved] and 0 < moved < 4
    load.finish()


def test_scheduler_gathers_and_spreads(lab, fake_driver):
    """With slow sends, even a host that gets little of a CPU keeps a worker busy."""
    with fake_driver(SEND_MILLISECONDS=50):
        target = Steered(lab, flags=["--xdp-transmit", "super-frames"])
    target.rpc("nvmfx_set_policy", name="round-robin")
    idle = connect(target, 4)
    assert target.flows_per_core() == [2, 2]
    target.rpc("nvmfx_set_policy", name="dynamic")
    wait_until(lambda: 0 in target.flows_per_core(), "idle queues to be gathered")
    close(target, idle)

    load = Load(target, connections=4, depth=4)
    load.wait_for(lambda flows: len({flow["core"] for flow in flows}) == 2, "queues to be spread")

    # Longer than it takes to gather, which a scheduler that oscillates would now do.
    until = time.monotonic() + 3
    while time.monotonic() < until:
        assert len({flow["core"] for flow in load.advance()}) == 2
    load.finish()


@pytest.mark.parametrize("means", ["pin", "move"])
def test_scheduler_gathers_around_what_a_person_placed(lab, means):
    """Moving that one queue instead would be the shorter way."""
    target = Steered(lab)
    crowded, chosen = target.cores
    free, placed = connect(target, 3), connect(target, 1, target.controller(host_nqn=HOST_NQN))
    gather(target, free, crowded)
    gather(target, placed, chosen)
    if means == "pin":
        pin(target, HOST_NQN, chosen)
    target.rpc("nvmfx_set_policy", name="dynamic")
    if means == "move":
        gather(target, placed, chosen)  # again, since a new policy frees what was moved
    wait_until(lambda: 0 in target.flows_per_core(), "the queues to be gathered")
    assert target.flows_per_core() == [0, 4]


@pytest.mark.parametrize("path", PATHS)
def test_idle_workers_sleep_and_wake(lab, path):
    """Polling would use all that it could get. The benchmark has the real figure."""
    target = Steered(lab, path)
    controller = target.controller()
    volume, queues = controller.volume(1), connect(target, 4, controller)

    def is_quiet():
        used, sleeps = cpu_seconds(target.daemon.pid), worker_sleeps(target.daemon.pid)
        time.sleep(0.2)
        return (
            cpu_seconds(target.daemon.pid) - used < 0.2 * 0.02
            and worker_sleeps(target.daemon.pid) - sleeps < 20
        )

    for policy in POLICIES:
        target.rpc("nvmfx_set_policy", name=policy)
        wait_until(is_quiet, f"an idle daemon under {policy}")
        sleeps = worker_sleeps(target.daemon.pid)
        assert all(queue.run(volume.read(0, KIB)) == bytes(KIB) for queue in queues)
        wait_until(lambda sleeps=sleeps: worker_sleeps(target.daemon.pid) > sleeps, "sleep again")


def test_polling_workers_do_not_sleep(lab):
    target = Steered(lab, flags=["--poll"])
    controller = target.controller()
    volume, queue = controller.volume(1), target.io_queue(controller)
    pid = target.daemon.pid
    used, sleeps = cpu_seconds(pid), worker_sleeps(pid)
    for step in range(1, 21):
        assert queue.run(volume.read(0, KIB)) == bytes(KIB)
        wait_until(lambda step=step: cpu_seconds(pid) > used + step * 0.01, "workers to spin")
    # A worker that slept between commands would have done so twenty times.
    assert worker_sleeps(pid) - sleeps < 10
