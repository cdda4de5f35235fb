# SPDX-License-Identifier: BSD-3-Clause
"""Hosts with keys, for a Target."""

import uuid

from .daemon import NQN
from .nvme.dhchap import KeyedController


def add_key(target, key):
    """Returns its name."""
    path = key.save(target.lab.directory())
    target.rpc("keyring_file_add_key", name=path.stem, path=str(path))
    return path.stem


def key_names(target, key, controller_key=None):
    """The parameters for nvmf_subsystem_add_host and nvmf_subsystem_set_keys."""
    keys = {"dhchap_key": key, "dhchap_ctrlr_key": controller_key}
    return {parameter: add_key(target, each) for parameter, each in keys.items() if each}


def keyed_host(target, key, controller_key=None, nqn=NQN):
    """A new host that the target knows by these keys. It has not connected yet."""
    host_nqn = f"nqn.2014-08.org.nvmexpress:uuid:{uuid.uuid4()}"
    names = key_names(target, key, controller_key)
    target.rpc("nvmf_subsystem_add_host", nqn=nqn, host=host_nqn, **names)
    return KeyedController(target.dial, nqn, host_nqn, key, controller_key)


def set_keys(target, host, key, controller_key=None):
    """On the target only."""
    names = key_names(target, key, controller_key)
    target.rpc("nvmf_subsystem_set_keys", nqn=host.nqn, host=host.host_nqn, **names)
