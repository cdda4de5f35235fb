# SPDX-License-Identifier: BSD-3-Clause
"""SPDK's own client creates, lists and deletes everything."""

import errno
import os
import uuid

import pytest

from lab import NQN, PORT, SpdkError
from lab.nvme.commands import DISCOVERY_NQN
from lab.target import MIB, Target

HOST = "nqn.2014-08.org.example:host"
INVALID_PARAMS, INTERNAL_ERROR = -32602, -32603


@pytest.fixture
def target(lab):
    return Target(lab, "socket")


@pytest.fixture
def spdk(lab, target):
    return lab.spdk_rpc(target.daemon)


def code_of(spdk, command):
    with pytest.raises(SpdkError) as caught:
        spdk(command)
    return caught.value.code


def address(host, port, trtype="TCP"):
    return {"trtype": trtype, "adrfam": "IPv4", "traddr": host, "trsvcid": str(port)}


def test_subsystem_from_creation_to_deletion(target, spdk):
    listener = f"{NQN} -t tcp -a {target.address} -s {PORT}"
    spdk("nvmf_create_transport -t tcp -q 256 -m 8 -c 4096 -i 65536 -a 64 -y 3 -x 7")
    wanted = {"max_queue_depth": 256, "max_io_qpairs_per_ctrlr": 8, "in_capsule_data_size": 4096}
    wanted |= {"max_io_size": 65536, "max_aq_depth": 64, "sock_priority": 3, "abort_timeout_sec": 7}
    assert wanted.items() <= spdk("nvmf_get_transports")[0].items()
    spdk("bdev_malloc_create -b Disk 1 512")
    spdk(f"nvmf_create_subsystem {NQN} -s SERIAL")
    spdk(f"nvmf_subsystem_add_ns {NQN} Disk -n 5")
    spdk(f"nvmf_subsystem_add_host {NQN} {HOST}")
    spdk(f"nvmf_subsystem_add_listener {listener}")
    spdk(f"nvmf_subsystem_allow_any_host {NQN} --allow-any-host")
    assert spdk(f"nvmf_get_subsystems {NQN}")[0]["allow_any_host"]

    controller = target.controller(host_nqn=HOST)
    queue, here = target.io_queue(controller), address(target.address, PORT)
    target.controller(DISCOVERY_NQN)
    who = {"cntlid": controller.cntlid, "hostnqn": HOST}
    host_id = str(uuid.UUID(bytes=controller.host_id))
    assert spdk(f"nvmf_subsystem_get_listeners {NQN}") == [{"address": here}]
    assert spdk(f"nvmf_subsystem_get_controllers {NQN}") == [
        who | {"cntrltype": "io", "hostid": host_id, "num_io_qpairs": 2}
    ]
    assert spdk(f"nvmf_subsystem_get_qpairs {NQN}") == [
        who
        | {"qid": each.qid, "state": "enabled", "thread": thread, "listen_address": here}
        | {"peer_address": address(target.network.host_address(), each.local_port)}
        for each, thread in ((controller.admin, "app_thread"), (queue, "nvmf_tgt_poll_group_000"))
    ]

    spdk(f"nvmf_subsystem_allow_any_host {NQN} --no-allow-any-host")
    for command, code_when_repeated in [
        (f"nvmf_subsystem_remove_ns {NQN} 5", INVALID_PARAMS),
        (f"nvmf_subsystem_remove_host {NQN} {HOST}", INTERNAL_ERROR),
        (f"nvmf_subsystem_remove_listener {listener}", INVALID_PARAMS),
    ]:
        spdk(command)
        assert code_of(spdk, command) == code_when_repeated
    (left,) = spdk(f"nvmf_get_subsystems {NQN}")
    assert not any(
        left[key] for key in ("namespaces", "hosts", "listen_addresses", "allow_any_host")
    )
    assert spdk(f"nvmf_subsystem_get_controllers {NQN}") == []
    assert spdk(f"nvmf_subsystem_get_qpairs {NQN}") == []

    spdk(f"nvmf_delete_subsystem {NQN}")
    for nqn in (NQN, DISCOVERY_NQN):
        assert code_of(spdk, f"nvmf_delete_subsystem {nqn}") == INVALID_PARAMS
    assert code_of(spdk, f"nvmf_subsystem_get_qpairs {NQN}") == INVALID_PARAMS
    assert [each["nqn"] for each in spdk("nvmf_get_subsystems")] == [DISCOVERY_NQN]


def test_referrals(target, spdk):
    plain = f"-t tcp -a {target.address} -s 8009"
    named = f"-t rdma -a {target.address} -s 4420 -n {NQN}"
    for arguments in (plain, plain, f"{named} --secure-channel"):
        spdk(f"nvmf_discovery_add_referral {arguments}")
    assert spdk("nvmf_discovery_get_referrals") == [
        {
            "address": address(target.address, 8009),
            "secure_channel": False,
            "subnqn": DISCOVERY_NQN,
        },
        {"address": address(target.address, 4420, "RDMA"), "secure_channel": True, "subnqn": NQN},
    ]
    for arguments in (plain, named):
        spdk(f"nvmf_discovery_remove_referral {arguments}")
    assert code_of(spdk, f"nvmf_discovery_remove_referral {plain}") == INTERNAL_ERROR
    assert spdk("nvmf_discovery_get_referrals") == []


def test_bdevs(lab, spdk):
    def size(name):
        (bdev,) = spdk(f"bdev_get_bdevs -b {name}")
        return bdev["num_blocks"] * bdev["block_size"]

    spdk("bdev_malloc_create -b malloc 1 512")
    spdk("bdev_null_create null 4 512")
    spdk("bdev_null_resize null 8")
    assert size("null") == 8 * MIB
    assert code_of(spdk, "bdev_null_resize null 7") == -errno.EINVAL
    assert code_of(spdk, "bdev_null_resize malloc 9") == -errno.EINVAL
    assert code_of(spdk, "bdev_malloc_delete null") == -errno.ENODEV
    for kind in ("aio", "uring"):
        image = lab.file(MIB)
        spdk(f"bdev_{kind}_create {image} {kind} 512")
        os.truncate(image, 2 * MIB)
        spdk(f"bdev_{kind}_rescan {kind}")
        assert size(kind) == 2 * MIB
    for kind in ("malloc", "null", "aio", "uring"):
        spdk(f"bdev_{kind}_delete {kind}")
        assert code_of(spdk, f"bdev_{kind}_delete {kind}") == -errno.ENODEV
    assert spdk("bdev_get_bdevs") == []
    assert spdk(f"bdev_aio_create {image} again") == "again"

    assert spdk("bdev_nvme_get_controllers") == []
    assert code_of(spdk, "bdev_nvme_get_controllers -n Nvme0") == -errno.EINVAL
    assert code_of(spdk, "bdev_nvme_detach_controller Nvme0") == -errno.ENODEV
