# SPDX-License-Identifier: BSD-3-Clause
"""The events. Each takes the site and its own random numbers, and runs beside any others."""

import collections
import contextlib
import itertools
import time

from ..nvme.commands import Volume
from ..rpc import RpcError
from ..target import endpoint
from ..waiting import PATIENCE, wait_until
from .host import DISK_SIZE, Path
from .model import SECTOR, differences
from .node import ensure, persist
from .site import SNAPSHOTS_NQN

_numbers = itertools.count()


def pick_node(site, chance):
    return site.near if chance.random() < 0.7 else site.far


def advance_hosts(site):
    for tenant in site.tenants:
        tenant.advance()


def kill(site, chance):
    node = pick_node(site, chance)
    with node.process:
        time.sleep(chance.uniform(0, 0.03))
        node.kill_and_start()
        # The link of a subsystem's move may have to wait for the other daemon.
        pending = {each["name"]: each["cause"] for each in node.pending()}
        assert all(name in node.lost or name.startswith("Move-") for name in pending), pending
    advance_hosts(site)


def upgrade(site, chance):
    node = pick_node(site, chance)

    def is_upgraded():
        """It is refused while the link of a subsystem's move recovers from a fault."""
        result = node.daemon.try_upgrade("--max-pause=60000")
        assert result.returncode == 0 or "bdev Move-" in result.stderr, result.stderr
        return result.returncode == 0

    with node.process:
        before = node.daemon.pid
        wait_until(is_upgraded, "the move's link to allow an upgrade", 2 * PATIENCE, 0.2)
        assert node.daemon.pid != before
    advance_hosts(site)


def flow_move(site, chance):
    """To the other worker, and on the XDP path to a socket and back."""
    tenant = chance.choice(site.tenants)

    def flows_at(node):
        flows = node.ask("nvmfx_get_status")["flows"]
        return [flow for flow in flows if flow.get("qid") and flow["subsystem_nqn"] == tenant.nqn]

    def has_moved():
        node = tenant.nodes[0]
        if not (flows := [flow for flow in flows_at(node) if flow["core"] is not None]):
            return False
        flow, cores = chance.choice(flows), node.ask("nvmfx_get_status")["cores"]
        places = [{"core": cores[1 - cores.index(flow["core"])]}]
        if site.path == "xdp":
            places += [{"path": "socket"}, {"path": "auto"}]
        for place in places:
            try:
                node.ask("nvmfx_move_flow", id=flow["id"], **place)
            except RpcError:
                # After a kill another flow may have its id, but not its port.
                if flow["peer"] in [each["peer"] for each in flows_at(node)]:
                    raise
                return False
        return True

    tenant.wait_for(has_moved, "a move of a flow")
    tenant.advance()


def read_snapshot(site, name):
    near = site.near

    def find_nsid():
        uuid = site.pool.volumes()[name]["uuid"]
        (subsystem,) = near.rpc("nvmf_get_subsystems", nqn=SNAPSHOTS_NQN)
        return next((ns["nsid"] for ns in subsystem["namespaces"] if ns["uuid"] == uuid), None)

    def connect():
        with contextlib.suppress(ConnectionError):
            return Path(near, site.network.host, SNAPSHOTS_NQN)

    def read():
        with contextlib.closing(wait_until(connect, "a connection")) as path:
            return path.read_all(Volume(find_nsid(), SECTOR, DISK_SIZE))

    ensure(find_nsid, lambda: site.pool.export(name, SNAPSHOTS_NQN), near)
    return persist(read, near)


def delete_volume(site, name):
    pool = site.pool
    ensure(lambda: name not in pool.volumes(), lambda: pool.call("delete", name), site.near)


def delete_snapshot(site, index):
    name, content = site.snapshots.pop(index)
    changed = differences(read_snapshot(site, name), content)
    assert not changed, f"snapshot {name} has changed"
    delete_volume(site, name)


def snapshot(site, chance):
    """It must hold the volume as it was at one moment of the call, until it is deleted."""
    name, pool = f"snapshot{next(_numbers)}", site.pool
    with site.volume.lock:
        with site.volume.model.recording() as history:
            ensure(lambda: name in pool.volumes(), lambda: pool.snapshot("tenant", name), site.near)
        site.volume.advance()
        content = read_snapshot(site, name)
        is_allowed = history.allows(content)
        assert is_allowed, f"the volume never held what {name} does"
        site.snapshots.append((name, content))
        if len(site.snapshots) > 2:
            delete_snapshot(site, chance.randrange(len(site.snapshots)))


def rebuild(site, chance):
    """The oldest member is replaced, so all data soon comes from copies. It may fail first."""
    mirror, node = chance.choice(site.mirrors), site.near

    def replace():
        node.verb("mirror", "replace", mirror.name, old.stem, f"bdev:{new.stem}")

    def close_old():
        with contextlib.suppress(RpcError):  # a lost file cannot be synced, but is closed
            node.rpc("bdev_aio_delete", name=old.stem)

    with mirror.lock:
        old, new = mirror.files.pop(0), mirror.open_new_file()
        mirror.files.append(new)
        if chance.random() < 0.5:
            node.lost.add(old.stem)
            old.unlink()
            wait_until(lambda: persist(mirror.members, node)[old.stem] != "current", "the loss")
        ensure(lambda: old.stem not in mirror.members(), replace, node)
        persist(lambda: node.verb("mirror", "wait", mirror.name), node)
        ensure(lambda: not node.has_bdev(old.stem), close_old, node)
        old.unlink(missing_ok=True)
        if chance.random() < 0.5:
            report = persist(lambda: node.verb("mirror", "scrub", mirror.name), node)
            assert "the members are equal" in report, report
        assert persist(mirror.members, node) == {file.stem: "current" for file in mirror.files}


def move_namespace(site, destination, max_rate=0):
    tenant, near = site.namespace, site.near
    move = ["ns", "move", "1", f"--subsystem={tenant.nqn}"]

    def has_arrived():
        subsystems = {each["nqn"]: each for each in near.rpc("nvmfx_get_exports")["subsystems"]}
        (namespace,) = subsystems[tenant.nqn]["namespaces"]
        return namespace["backend"].endswith(str(destination).removeprefix("volume:"))

    def is_under_way():
        states = {each["state"] for each in near.rpc("nvmfx_get_ns_moves")}
        return bool(states - {"done", "cancelled", "failed"})

    def start_or_wait():
        if is_under_way():
            near.verb(*move)
        elif not has_arrived():
            near.verb(*move, "--to", destination, f"--max-rate={max_rate}")

    persist(start_or_wait, near)
    assert persist(has_arrived, near)
    source, tenant.storage = tenant.storage, destination
    if isinstance(source, str):
        delete_volume(site, source.removeprefix("volume:pool/"))
    else:
        source.unlink()


def namespace_move(site, chance):
    with site.namespace.lock:
        if chance.random() < 0.5:
            destination = f"volume:pool/moved{next(_numbers)}"
        else:
            destination = site.near.new_file("namespace", DISK_SIZE)
        move_namespace(site, destination, chance.choice((0, 10 * DISK_SIZE)))
    site.namespace.advance()


def subsystem_move(site, chance):
    tenant = site.subsystem

    def try_to_move(*words):
        """A link fault or an upgrade can close the copy's connection while it is being made."""
        try:
            source.verb(*words)
        except AssertionError as failure:
            if "it must reach the destination" not in str(failure):
                raise
            return False
        return True

    def move(*options):
        words = ["subsystem", "move", tenant.nqn, "--to", destination.rpc_socket, *options]
        wait_until(
            lambda: persist(lambda: try_to_move(*words), *site.nodes),
            "the copy's link",
            4 * PATIENCE,
        )

    def has_left():
        return tenant.nqn not in [each["nqn"] for each in source.rpc("nvmf_get_subsystems")]

    def close_old_storage():
        """A kill can end `subsystem remove` between the subsystem and its device."""
        for bdev in source.rpc("bdev_get_bdevs"):
            if str(tenant.storage) in str(bdev["driver_specific"]):
                source.rpc("bdev_aio_delete", name=bdev["name"])

    with tenant.lock:
        (source,) = tenant.nodes
        (destination,) = {*site.nodes} - {source}
        file, rate = (
            destination.new_file("subsystem", DISK_SIZE),
            chance.choice((0, 10 * DISK_SIZE)),
        )
        where = ["--listen", endpoint(destination.address), "--storage", file]
        move(*where, f"--max-rate={rate}", "--no-switch")
        tenant.nodes = source, destination
        move()
        tenant.advance()
        tenant.nodes = (destination,)
        tenant.advance()
        ensure(has_left, lambda: source.verb("subsystem", "remove", tenant.nqn, "--force"), source)
        persist(close_old_storage, source)
        tenant.storage.unlink()
        tenant.storage = file


def link_fault(site, chance):
    network, seconds = site.network, chance.uniform(0.01, 0.1)
    with site.link:
        match chance.choice(["loss", "partition", "reset", "between the daemons"]):
            case "reset":
                tenant = chance.choice(site.tenants)
                tenant.resets_next = True
                tenant.wait_for(lambda: not tenant.resets_next, "a reset")
            case "between the daemons":
                network.isolate_targets(True)
                time.sleep(seconds)
                network.isolate_targets(False)
            case fault:
                directions = chance.choice([["to_host"], ["to_target"], ["to_host", "to_target"]])
                network.drop(10 if fault == "loss" else 100, directions)
                time.sleep(seconds)
                network.heal()
    advance_hosts(site)


def go_back(site, chance):
    """Leaves each tenant with the kind of storage, and at the daemon, that it began with."""
    while site.snapshots:
        delete_snapshot(site, 0)
    if isinstance(site.namespace.storage, str):
        move_namespace(site, site.near.new_file("namespace", DISK_SIZE))
    if site.subsystem.nodes != (site.near,):
        subsystem_move(site, chance)


# How many of each there are in every round of events.
SHARES = collections.Counter(
    {
        kill: 3,
        upgrade: 3,
        flow_move: 4,
        namespace_move: 2,
        subsystem_move: 1,
        snapshot: 3,
        rebuild: 2,
        link_fault: 2,
    }
)
