# SPDX-License-Identifier: BSD-3-Clause
"""What nvmf_create_transport sets is what hosts get."""

import os

import pytest

from lab import NQN, RpcError
from lab.nvme import commands
from lab.nvme.commands import Feature, Property, Status
from lab.nvme.pdu import Fatal
from lab.target import KIB, MIB, Target


def serve(lab, path, **options):
    target = Target(lab, path)
    target.rpc("nvmf_create_transport", trtype="TCP", **options)
    target.rpc("nvmf_create_subsystem", nqn=NQN, allow_any_host=True)
    target.add_ram_disk(NQN)
    target.add_listener(NQN)
    return target


def test_queue_sizes_and_count(lab, path):
    target = serve(lab, path, max_queue_depth=16, max_aq_depth=40, max_io_qpairs_per_ctrlr=2)
    refused = Status.CONNECT_INVALID_PARAMETERS
    assert target.host().try_connect(size=41).status == refused
    assert target.host().try_connect(size=40).status == Status.SUCCESS

    controller = target.controller()
    assert controller.admin.result(commands.property_get(Property.CAP)) & 0xFFFF == 15
    assert controller.admin.result(commands.get_features(Feature.NUMBER_OF_QUEUES)) == 1 << 16 | 1
    assert controller.try_connect(1, size=17).status == refused
    assert controller.try_connect(3, size=16).status == refused
    queue, ram = target.io_queue(controller, 2, size=16), controller.volume(1)
    for request in [queue.submit(ram.read(0, 512)) for _ in range(15)]:
        queue.finish(request)


def test_data_sizes(lab, path):
    target = serve(lab, path, max_io_size=16 * KIB, in_capsule_data_size=KIB)
    controller = target.controller()
    queue, ram, data = target.io_queue(controller), controller.volume(1), os.urandom(16 * KIB)
    assert controller.max_transfer == queue.maxh2cdata == 16 * KIB
    assert queue.in_capsule_limit == KIB
    queue.run(ram.write(0, data))
    queue.run(ram.write(0, data[:KIB]), in_capsule=True)
    assert queue.run(ram.read(0, len(data))) == data
    assert queue.execute(ram.read(0, len(data) + 512)).status == Status.INVALID_FIELD
    queue.submit(ram.write(0, data[: KIB + 512]), in_capsule=True)
    assert queue.expect_termination().status == Fatal.LIMIT_EXCEEDED


@pytest.mark.parametrize("wanted", [True, False])
def test_c2h_success(lab, path, wanted):
    target = serve(lab, path, c2h_success=wanted)
    controller = target.controller()
    queue = target.io_queue(controller, flow_control=False)
    assert queue.execute(controller.volume(1).read(0, 512)).by_success_flag == wanted


def test_sock_priority(lab, path):
    target = serve(lab, path, sock_priority=5)
    queue = target.io_queue(target.controller())
    target.rpc("nvmfx_move_flow", id=target.flow(queue)["id"], path="socket")
    sockets = target.network.target.run("ss", "-Htn", "--tos", "state", "established").stdout
    assert sockets.count("class_id:0x5") == 2, sockets


@pytest.mark.parametrize(
    ("given", "used"),
    [
        (
            {"max_queue_depth": 1, "max_aq_depth": 8, "in_capsule_data_size": 5000},
            {"max_queue_depth": 128, "max_aq_depth": 32, "in_capsule_data_size": 4992},
        ),
        (
            {"max_queue_depth": 65535, "max_aq_depth": 5000, "max_io_size": 4 * MIB},
            {"max_queue_depth": 4096, "max_aq_depth": 128, "max_io_size": 2 * MIB},
        ),
        ({"in_capsule_data_size": 2 * MIB}, {"in_capsule_data_size": MIB}),
    ],
)
def test_values_out_of_range_are_replaced_and_logged(lab, given, used):
    target = serve(lab, "socket", **given)
    (transport,) = target.rpc("nvmf_get_transports")
    for name, value in used.items():
        assert transport[name] == value
        assert f"{name} cannot be {given[name]}; using {value}" in target.daemon.stderr
    controller = target.controller()
    target.io_queue(controller).run(controller.volume(1).write(0, bytes(128 * KIB)))


def test_values_that_cannot_be_meant_are_refused(lab):
    rpc = Target(lab, "socket").rpc
    for name, value in (("max_io_size", 100_000), ("max_io_size", 4096), ("sock_priority", 17)):
        with pytest.raises(RpcError, match=f"{name} is {value}"):
            rpc("nvmf_create_transport", trtype="TCP", **{name: value})
    assert rpc("nvmf_get_transports") == []
