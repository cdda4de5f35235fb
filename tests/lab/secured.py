# SPDX-License-Identifier: BSD-3-Clause
"""Hosts that reach a Target through TLS."""

from .daemon import NQN, PORT
from .nvme.controller import Controller
from .nvme.queue import Queue
from .nvme.tls import TlsKey, TlsSocket

HOST_NQN = "nqn.2014-08.org.example:secured"


def give_key(target, key=None, *, nqn=NQN, host_nqn=HOST_NQN, **add_host):
    """Admits the host with a TLS key, which is returned."""
    key = key or TlsKey.generate()
    name = f"tls-{len(target.rpc('keyring_get_keys'))}"
    path = key.save(target.lab.directory() / "tls.key")
    target.rpc("keyring_file_add_key", name=name, path=path)
    target.rpc("nvmf_subsystem_add_host", nqn=nqn, host=host_nqn, psk=name, **add_host)
    return key


def secured_host(
    target, key, nqn=NQN, *, host_nqn=HOST_NQN, version=1, compat=False, port=PORT, **options
):
    """A Controller that has not connected yet. Each of its queues' `socket` is a TlsSocket."""
    identity, psk = key.psk(host_nqn, nqn, version, compat)

    def dial():
        return Queue(TlsSocket(target.dial(port=port).socket, identity, psk, **options).handshake())

    return Controller(dial, nqn, host_nqn)


def secured_controller(target, key=None, **options):
    """An enabled controller. Without `key`, its host is first given one."""
    return secured_host(target, key or give_key(target), **options).connect().enable()
