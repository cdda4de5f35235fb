# SPDX-License-Identifier: BSD-3-Clause
"""A machine on which one daemon follows another with the same state directory."""

import contextlib
import ctypes
import mmap
import os
import shutil
from pathlib import Path

import pytest

from . import xts
from .access import listen_address
from .configs import HOST, Site
from .daemon import NQN, PORT
from .nvme.dhchap import Key
from .nvme.tls import TlsKey
from .shim import build_shim, preloaded
from .target import MIB, cores

OTHER = "nqn.2014-08.org.example:other"
DISCOVERY = "nqn.2014-08.org.nvmexpress.discovery"
HERE = listen_address("127.0.0.1")


class Machine(Site):
    def __init__(self, lab, state=None):
        super().__init__(lab)
        self.state = state or self.folder / "state"
        self.one, self.two = self.folder / "one.img", self.folder / "two.img"
        self.daemon = None
        self.flags = ()

    def boot(self, *flags):
        """Kill the daemon, if there is one, and start another."""
        self.kill()
        self.flags = flags
        self.daemon = self.lab.daemon(self.namespace, "--state-dir", self.state, *flags)
        return self.daemon

    def export(self, *namespaces, flags=("--allow-host", HOST)):
        specs = [word for each in namespaces for word in ("--ns", each)]
        return self.boot("--nqn", NQN, *specs, *flags)

    def restart(self):
        return self.boot(*self.flags)

    def kill(self):
        if self.daemon and self.daemon.running():
            self.daemon.kill()

    def try_boot(self, *flags):
        """For a start that is to fail."""
        self.kill()
        return self.nvmfxd("start", "--state-dir", self.state, *flags)

    def command(self, *words):
        return self.nvmfxd(*words, "--rpc-socket", self.daemon.rpc_socket)

    def rpc(self, method, /, **params):
        return self.daemon.rpc(method, **params)

    def configuration(self):
        return self.rpc("nvmfx_get_config")

    def subsystem(self, nqn=NQN):
        return self.rpc("nvmf_get_subsystems", nqn=nqn)[0]

    def hosts(self, nqn=NQN):
        return {host["nqn"] for host in self.subsystem(nqn)["hosts"]}

    def uuids(self, nqn=NQN):
        return {each["nsid"]: each["uuid"] for each in self.subsystem(nqn)["namespaces"]}

    def pending(self):
        return {each["name"]: each["cause"] for each in self.daemon.status()["pending"]}

    def add_file(self, name, path, nqn=NQN, **namespace):
        self.rpc("bdev_aio_create", name=name, filename=str(path))
        return self.rpc("nvmf_subsystem_add_ns", nqn=nqn, namespace={"bdev_name": name} | namespace)

    def add_subsystem(self, nqn, address="127.0.0.1", **options):
        self.rpc("nvmf_create_subsystem", nqn=nqn, **{"allow_any_host": True} | options)
        self.rpc("nvmf_subsystem_add_listener", nqn=nqn, listen_address=listen_address(address))

    def connect(self, nqn=NQN, host_nqn=HOST):
        """A host that has seen every namespace, and does not shut its controller down."""
        controller = self.host(nqn, host_nqn, PORT).connect().enable()
        controller.volumes = {n: controller.volume(n) for n in controller.active_namespaces()}
        return controller

    def admits(self, host_nqn, nqn=NQN):
        return self.host(nqn, host_nqn, PORT).try_connect().status == 0


def every_change(machine):
    """Calls that, in this order, each change a daemon that starts with nothing."""
    key = str(Key.random().save(machine.lab.directory()))
    subsystem, host = {"nqn": NQN}, {"nqn": NQN, "host": HOST}
    listener, geometry = subsystem | {"listen_address": HERE}, {"num_blocks": 8, "block_size": 512}
    masked = {"bdev_name": "One", "nsid": 7, "no_auto_visible": True, "eui64": "0102030405060708"}
    yield "nvmf_create_transport", {"trtype": "TCP", "max_queue_depth": 32}
    yield "nvmfx_set_policy", {"name": "round-robin"}
    yield "framework_set_scheduler", {"name": "dynamic"}
    yield "nvmfx_pin", {"match": HOST, "core": int(cores(1))}
    yield "nvmfx_pin", {"match": OTHER, "core": 1000, "optional": True}
    yield "nvmf_set_config", {"dhchap_digests": ["sha384"]}
    yield "nvmf_discovery_add_referral", {"address": listen_address("127.0.0.9")}
    yield "keyring_file_add_key", {"name": "key", "path": key}
    yield "bdev_malloc_create", {"name": "Malloc0"} | geometry
    yield "bdev_null_create", {"name": "Null"} | geometry
    yield (
        "keyring_file_add_key",
        {"name": "xts", "path": str(xts.save_key(machine.lab.directory()))},
    )
    yield "bdev_null_create", {"name": "Base"} | geometry
    yield "bdev_split_create", {"base_bdev": "Base", "split_count": 2}
    members = {"base_bdevs": ["Basep0", "Basep1"], "strip_size_kb": 1}
    yield "bdev_raid_create", {"name": "Raid", "raid_level": "concat"} | members
    yield "bdev_crypto_create", {"name": "Safe", "base_bdev_name": "Raid", "key_name": "xts"}
    yield "bdev_null_resize", {"name": "Null", "new_size": 2}
    yield "bdev_aio_create", {"name": "One", "filename": str(machine.one), "fallocate": False}
    yield "bdev_uring_create", {"name": "Two", "filename": str(machine.two), "block_size": 4096}
    yield "bdev_set_qos_limit", {"name": "One", "rw_ios_per_sec": 5000}
    yield "nvmf_create_subsystem", subsystem | {"ana_reporting": True, "max_namespaces": 8}
    yield "nvmf_subsystem_add_ns", subsystem | {"namespace": masked}
    yield "nvmf_subsystem_add_ns", subsystem | {"namespace": {"bdev_name": "Two"}}
    yield "nvmf_subsystem_add_ns", subsystem | {"namespace": {"bdev_name": "Malloc0"}}
    yield "nvmf_subsystem_add_host", host
    yield "nvmf_subsystem_set_keys", host | {"dhchap_key": "key"}
    yield (
        "keyring_file_add_key",
        {"name": "tls", "path": TlsKey.generate().save(machine.folder / "tls.key")},
    )
    yield "nvmfx_set_tls_key", host | {"psk": "tls"}
    yield "nvmf_ns_add_host", host | {"nsid": 7}
    yield "nvmf_subsystem_set_ns_ana_group", subsystem | {"nsid": 7, "anagrpid": 3}
    yield "nvmf_subsystem_add_listener", listener
    yield "nvmfx_set_listener_tls", listener | {"tls": "optional"}
    yield "nvmfx_set_listener_tls", listener | {"tls": "required"}
    inaccessible = listener | {"ana_state": "inaccessible", "anagrpid": 3}
    yield "nvmf_subsystem_listener_set_ana_state", inaccessible
    yield "nvmf_subsystem_allow_any_host", subsystem | {"allow_any_host": True}
    yield "nvmf_subsystem_allow_any_host", {"nqn": DISCOVERY, "allow_any_host": False}
    yield "nvmf_ns_remove_host", host | {"nsid": 7}
    yield "nvmf_subsystem_remove_host", host
    yield "nvmf_subsystem_remove_listener", listener
    yield "nvmf_subsystem_remove_ns", subsystem | {"nsid": 1}
    yield "bdev_aio_delete", {"name": "One"}
    yield "bdev_uring_delete", {"name": "Two"}
    yield "bdev_null_delete", {"name": "Null"}
    yield "bdev_crypto_delete", {"name": "Safe"}
    yield "bdev_raid_delete", {"name": "Raid"}
    yield "bdev_split_delete", {"base_bdev": "Base"}
    yield "bdev_null_delete", {"name": "Base"}
    yield "keyring_file_remove_key", {"name": "xts"}
    yield "nvmf_delete_subsystem", subsystem
    yield "bdev_malloc_delete", {"name": "Malloc0"}
    yield "keyring_file_remove_key", {"name": "key"}
    yield "nvmf_discovery_remove_referral", {"address": listen_address("127.0.0.9")}
    yield "nvmfx_unpin", {"match": HOST}
    yield "nvmfx_unpin", {"match": OTHER}


def replace_by_copy(path):
    shutil.copyfile(path, f"{path}.copy")
    os.replace(f"{path}.copy", path)


def replace_by_stranger(path):
    """Returns what it holds."""
    content = os.urandom(MIB)
    Path(f"{path}.new").write_bytes(content)
    os.replace(f"{path}.new", path)
    return content


class DiskFaults(ctypes.Structure):
    """What disk_faults.c shares. It sees the files whose path has "/state" in it."""

    _numbers = ("steps", "syncs", "unsynced_writes", "fatal_step", "syncs_fail", "syncs_wait")
    _fields_ = (*((name, ctypes.c_uint32) for name in _numbers), ("only", ctypes.c_char * 16))

    @classmethod
    def create(cls, lab):
        path = lab.directory() / "faults"
        path.write_bytes(bytes(ctypes.sizeof(cls)))
        with path.open("r+b") as file:
            faults = cls.from_buffer(mmap.mmap(file.fileno(), 0))
        faults.path = path
        faults.library = build_shim(lab, Path(__file__).with_name("disk_faults.c"))
        return faults

    @contextlib.contextmanager
    def watching(self):
        """For the daemons that start within the block."""
        with pytest.MonkeyPatch.context() as patch, preloaded(self.library):
            patch.setenv("DISK_FAULTS", str(self.path))
            yield
