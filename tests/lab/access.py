# SPDX-License-Identifier: BSD-3-Clause
"""What the tests of multipath, masking and write protection share."""

import concurrent.futures
import dataclasses
import struct
from enum import IntEnum
from types import SimpleNamespace

import pytest

from .daemon import PORT
from .nvme import commands
from .nvme.commands import Cns, Feature, Log
from .rpc import RpcClient, RpcError

ANA_LOG = 0x0C
GROUPS_ONLY = 1 << 8
ANA_CHANGED = ANA_LOG << 16 | 3 << 8 | 2
NAMESPACES_CHANGED = Log.CHANGED_NAMESPACES << 16 | 2
WRITE_PROTECTED = 0x020
COMPARE, COPY = 0x05, 0x19


class Ana(IntEnum):
    OPTIMIZED = 1
    NON_OPTIMIZED = 2
    INACCESSIBLE = 3
    PERSISTENT_LOSS = 4
    CHANGE = 15


PATH_STATUS = {Ana.PERSISTENT_LOSS: 0x301, Ana.INACCESSIBLE: 0x302, Ana.CHANGE: 0x303}


def listen_address(address, port=PORT):
    return {"trtype": "TCP", "traddr": address, "trsvcid": str(port)}


def ana_log(controller, *, groups_only=False, **options):
    """`change_count`, and by group: `states`, `nsids` and `change_counts`."""
    data = controller.log(ANA_LOG | groups_only * GROUPS_ONLY, 4096, **options)
    change_count, group_count = struct.unpack_from("<QH", data)
    log = SimpleNamespace(change_count=change_count, states={}, nsids={}, change_counts={})
    position = 16
    for _ in range(group_count):
        group, count, changes, state = struct.unpack_from("<IIQB", data, position)
        assert group > max(log.states, default=0)
        log.states[group], log.change_counts[group] = Ana(state), changes
        log.nsids[group] = list(struct.unpack_from(f"<{count}I", data, position + 32))
        position += 32 + 4 * count
    assert not any(data[position:])
    return log


def compare(volume, data):
    return dataclasses.replace(volume.write(0, data), opcode=COMPARE)


def changing_commands(volume):
    """One of each kind."""
    return [
        volume.write(0, b"x" * 4096),
        volume.write(0, b"x" * 65536),
        volume.write_zeroes(0, 4096),
        volume.dataset_management([(0, 4096)]),
        commands.Command(COPY, volume.nsid, (1, 0, 0), bytes(32)),
    ]


def io_commands(volume):
    reading = [volume.read(0, 512), compare(volume, bytes(512)), volume.flush()]
    return reading + changing_commands(volume)


def compare_and_write(queue, volume, old, new):
    """The statuses of the two halves."""
    halves = compare(volume, old), volume.write(0, new)
    requests = [
        queue.submit(dataclasses.replace(half, flags=half.flags | fuse))
        for fuse, half in enumerate(halves, 1)
    ]
    return [queue.wait(request).status for request in requests]


def offers_fused_commands(controller):
    return bool(controller.admin.run(commands.identify(Cns.CONTROLLER))[522])


def enable_events(controller):
    controller.admin.run(
        commands.set_features(Feature.EVENT_CONFIGURATION, controller.identity.oaes)
    )


def events_after(controller, change):
    """The events that a change raises. Two requests wait, and those not answered are aborted."""
    admin = controller.admin
    requests = [admin.submit(commands.event_request()) for _ in range(2)]
    admin.run(commands.keep_alive())
    change()
    for request in requests:
        admin.run(commands.abort(0, request.cid))
    return {request.result for request in requests if admin.wait(request).status == 0}


def call_in_background(lab, daemon, method, **params):
    """Returns a future."""
    pool = lab.enter_context(concurrent.futures.ThreadPoolExecutor(1))
    return pool.submit(RpcClient(daemon.rpc_socket), method, **params)


def refusal(rpc, method, **params):
    with pytest.raises(RpcError) as caught:
        rpc(method, **params)
    return caught.value
