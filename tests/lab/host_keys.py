# SPDX-License-Identifier: BSD-3-Clause
"""Key files for our own initiator."""

import secrets

from .daemon import NQN
from .nvme.tls import TlsKey

PERF_FLAGS = {
    "psk": "--psk-path",
    "dhchap_key": "--dhchap-key",
    "dhchap_ctrlr_key": "--dhchap-ctrlr-key",
}


def save_key(key, folder):
    """Returns the path of a new private file, for a key of either kind."""
    if not isinstance(key, TlsKey):
        return key.save(folder)
    key.save(path := folder / f"{secrets.token_hex(4)}.psk")
    return path


def add_key_files(rpc, files):
    """`files` has a path for each parameter. Returns the parameters with the keys' names."""
    for path in files.values():
        rpc("keyring_file_add_key", name=path.stem, path=str(path))
    return {parameter: path.stem for parameter, path in files.items()}


def require_keys(target, host, **keys):
    """Lets in only this host, and only with these keys. Returns their files."""
    files = {parameter: save_key(key, target.lab.directory()) for parameter, key in keys.items()}
    target.rpc("nvmf_subsystem_allow_any_host", nqn=NQN, allow_any_host=False)
    target.rpc("nvmf_subsystem_add_host", nqn=NQN, host=host, **add_key_files(target.rpc, files))
    return files


def perf_flags(files):
    return [word for parameter, path in files.items() for word in (PERF_FLAGS[parameter], path)]
