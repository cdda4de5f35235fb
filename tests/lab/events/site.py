# SPDX-License-Identifier: BSD-3-Clause
"""Two daemons on one switch, and four tenants, each with a subsystem, a namespace and a host.

volume     a thin volume, which gets snapshots, in a store that lies on a mirror
mirrored   a mirror with a superblock
namespace  moves between files and volumes of that store
subsystem  moves between the daemons
"""

import contextlib
import json
import threading

from ..target import MIB, endpoint
from ..usage import descriptors
from ..volumes import Pool
from ..waiting import wait_until
from .host import DISK_SIZE, Host
from .model import SECTOR
from .node import Node, ensure

NQN_PREFIX = "nqn.2014-08.org.example:"
SNAPSHOTS_NQN = f"{NQN_PREFIX}snapshots"
POOL_SIZE = 16 * MIB


class Mirror:
    """Hold `lock` to change it. The oldest of `files` comes first."""

    def __init__(self, node, name, member_size, *flags):
        self.node, self.name, self.member_size = node, name, member_size
        self.lock = threading.Lock()
        self.files = [self.open_new_file(), self.open_new_file()]
        node.verb("mirror", "create", name, *(f"bdev:{file.stem}" for file in self.files), *flags)

    def open_new_file(self):
        """Its bdev is named after it."""
        node, file = self.node, self.node.new_file(self.name, self.member_size)
        params = {"name": file.stem, "filename": str(file), "block_size": SECTOR}
        ensure(
            lambda: node.has_bdev(file.stem), lambda: node.rpc("bdev_aio_create", **params), node
        )
        return file

    def members(self):
        """The state of each, by its bdev."""
        (row,) = json.loads(self.node.verb("mirror", "list", self.name, "--json"))
        return {member["bdev"]: member["state"] for member in row["members"]}


class Tenant(Host):
    """`storage` is a SPEC. Hold `lock` for an event that changes what it has."""

    def __init__(self, site, name, storage):
        super().__init__(site.network.host, NQN_PREFIX + name, site.near, site.seed)
        self.lock, self.storage = threading.Lock(), storage
        site.add_subsystem(self.nqn)
        site.near.verb("ns", "add", storage, f"--subsystem={self.nqn}")


class Site:
    def __init__(self, lab, path, seed):
        self.path, self.seed = path, seed
        self.network = network = lab.network(hop="bridge")
        self.link = threading.Lock()
        far_side = network.add_target(lab.namespace("far"), "10.77.1.3")
        self.near = near = Node(lab, path, network, network.target_address())
        self.far = Node(lab, path, far_side, "10.77.1.3")
        self.nodes = self.near, self.far

        self.mirrors = [
            Mirror(near, "Pool", POOL_SIZE),
            Mirror(near, "Labelled", DISK_SIZE + MIB, "--superblock"),
        ]
        self.pool = Pool(near.rpc).make_on("Pool")
        # A volume, three snapshots, and both ends of a move.
        assert self.pool.free() >= 6 * DISK_SIZE
        self.pool.create("tenant", DISK_SIZE // MIB)
        self.snapshots = []  # (name, content), the oldest first
        self.add_subsystem(SNAPSHOTS_NQN)

        self.volume = Tenant(self, "volume", "volume:pool/tenant")
        self.mirrored = Tenant(self, "mirrored", "bdev:Labelled")
        self.namespace = Tenant(self, "namespace", near.new_file("namespace", DISK_SIZE))
        self.subsystem = Tenant(self, "subsystem", near.new_file("subsystem", DISK_SIZE))
        self.tenants = self.volume, self.mirrored, self.namespace, self.subsystem

    def add_subsystem(self, nqn):
        where = ["--listen", endpoint(self.near.address), "--allow-host", f"{nqn}:host"]
        self.near.verb("subsystem", "add", nqn, *where)

    @contextlib.contextmanager
    def hosts_working(self):
        with contextlib.ExitStack() as stack:
            for tenant in self.tenants:
                stack.enter_context(tenant.working())
                tenant.advance()
            yield
        for node in self.nodes:
            wait_until(lambda node=node: not node.daemon.io_flows(), "the hosts to leave")

    def holdings(self):
        """Numbers that events must not raise, once the tenants are back where they began."""
        counts = {"volumes": len(self.pool.volumes())}
        for name, node in zip(("near", "far"), self.nodes, strict=True):
            status = node.daemon.status()
            counts |= {
                f"{name} descriptors": descriptors(node.daemon.pid),
                f"{name} parent's descriptors": descriptors(node.daemon.process.pid),
                f"{name} files in the state directory": len([*node.state.rglob("*")]),
                f"{name} bdevs": len(node.rpc("bdev_get_bdevs")),
                f"{name} subsystems": len(node.rpc("nvmf_get_subsystems")),
                f"{name} flows": len(status["flows"]),
                f"{name} pending": len(status["pending"]),
            }
        return counts
