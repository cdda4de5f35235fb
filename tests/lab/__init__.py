# SPDX-License-Identifier: BSD-3-Clause
"""The test bed: namespaces, the daemon, its clients, and an independent NVMe/TCP host.

Tests reach most of it through the `lab` fixture, a `Lab`.
"""

from .bed import Lab
from .daemon import NQN, PORT, Daemon
from .namespace import Namespace
from .network import Network
from .perf import Perf, transport_id
from .requirements import require, require_kernel, require_root
from .rpc import RpcClient, RpcError
from .spdk import SpdkError
from .waiting import PATIENCE, wait_until

__all__ = [
    "NQN",
    "PATIENCE",
    "PORT",
    "Daemon",
    "Lab",
    "Namespace",
    "Network",
    "Perf",
    "RpcClient",
    "RpcError",
    "SpdkError",
    "require",
    "require_kernel",
    "require_root",
    "transport_id",
    "wait_until",
]
