# SPDX-License-Identifier: BSD-3-Clause
"""The methods: SPDK's parameters, replies and error codes, and our own."""

import errno
import json
import os
import re
import uuid
from pathlib import Path

import pytest

from lab import NQN, RpcClient, RpcError
from lab.sandbox import Sandbox
from lab.target import MIB, Target

INVALID_PARAMS, INTERNAL_ERROR = -32602, -32603
DISCOVERY = "nqn.2014-08.org.nvmexpress.discovery"
HOST = "nqn.2014-08.org.example:host"
UUID = "01234567-89ab-cdef-0123-456789abcdef"
DISK = {"name": "new", "num_blocks": 8, "block_size": 512}
ADDRESS = {"trtype": "tcp", "traddr": "127.0.0.1", "trsvcid": "4421"}

# A call to each method that would get past its parameter checks.
VALID = {
    "bdev_malloc_create": DISK,
    "bdev_null_create": DISK,
    "bdev_aio_create": {"name": "new", "filename": "/tmp/missing"},
    "bdev_uring_create": {"name": "new", "filename": "/tmp/missing"},
    "bdev_nvme_attach_controller": {"name": "new", "trtype": "pcie", "traddr": "17:00.0"},
    "bdev_get_bdevs": {},
    "nvmf_create_transport": {"trtype": "tcp"},
    "nvmf_get_transports": {},
    "nvmf_create_subsystem": {"nqn": f"{NQN}2"},
    "nvmf_get_subsystems": {},
    "nvmf_subsystem_add_ns": {"nqn": NQN, "namespace": {"bdev_name": "spare"}},
    "nvmf_subsystem_add_listener": {"nqn": NQN, "listen_address": ADDRESS},
    "nvmf_subsystem_add_host": {"nqn": NQN, "host": HOST},
    "nvmfx_move_flow": {"id": 1, "path": "xdp"},
}

# (method, parameter, value): the error names the parameter, and has the method's usual code.
BAD_PARAMETERS = [
    ("bdev_null_create", "block_size", None),
    ("bdev_null_create", "block_size", "512"),
    ("bdev_null_create", "block_size", 512.5),
    ("bdev_null_create", "block_size", 2**32 + 512),
    ("bdev_null_create", "num_blocks", -1),
    ("bdev_null_create", "num_blocks", 10**30),
    ("bdev_null_create", "name", ""),
    ("bdev_null_create", "name", 5),
    ("bdev_null_create", "name", "two\nlines"),
    ("bdev_null_create", "uuid", UUID[:-1]),
    ("bdev_null_create", "md_size", 8),
    ("bdev_null_create", "dif_type", 1),
    ("bdev_malloc_create", "md_size", 8),
    ("bdev_malloc_create", "dif_type", 1),
    ("bdev_aio_create", "filename", "/tmp/missing\0.img"),
    ("bdev_aio_create", "readonly", "yes"),
    ("bdev_nvme_attach_controller", "prchk_guard", True),
    ("bdev_nvme_attach_controller", "psk", 7),
    ("nvmf_create_transport", "trtype", "FC"),
    ("nvmf_create_transport", "dif_insert_or_strip", True),
    ("nvmf_create_transport", "masked_oncs", ["nvmdsmsv"]),
    ("nvmf_create_subsystem", "nqn", None),
    ("nvmf_create_subsystem", "allow_anyhost", True),
    ("nvmf_create_subsystem", "allow_any_host", "false"),
    ("nvmf_create_subsystem", "min_cntlid", 0),
    ("nvmf_create_subsystem", "max_cntlid", 0xFFF0),
    ("nvmf_create_subsystem", "ana_reporting", "yes"),
    ("nvmf_create_subsystem", "passthrough", True),
    ("nvmf_subsystem_add_ns", "nqn", "unknown"),
    ("nvmf_subsystem_add_ns", "namespace", "spare"),
    ("nvmf_subsystem_add_ns", "namespace.bdev_name", None),
    ("nvmf_subsystem_add_ns", "namespace.nguid", "12" * 15),
    ("nvmf_subsystem_add_ns", "namespace.eui64", "12" * 9),
    ("nvmf_subsystem_add_ns", "namespace.eui64", "0x" * 8),
    ("nvmf_subsystem_add_ns", "namespace.no_auto_visible", 1),
    ("nvmf_subsystem_add_ns", "no_auto_visible", True),
    ("nvmf_subsystem_add_listener", "nqn", "unknown"),
    ("nvmf_subsystem_add_listener", "secure_channel", "yes"),
    ("nvmf_subsystem_add_listener", "nvmfx_tls", "always"),
    ("nvmf_subsystem_add_listener", "ana_state", "asleep"),
    ("nvmf_subsystem_add_listener", "listen_address.trtype", "fc"),
    ("nvmf_subsystem_add_listener", "listen_address.traddr", "localhost"),
    ("nvmf_subsystem_add_listener", "listen_address.trsvcid", "65536"),
    ("nvmf_subsystem_add_listener", "listen_address.adrfam", "IPv6"),
    ("nvmf_subsystem_add_host", "nqn", "unknown"),
    ("nvmf_subsystem_add_host", "host", f"{HOST}\0other"),
    ("nvmf_subsystem_add_host", "psk", ""),
    ("nvmfx_move_flow", "path", "rdma"),
]

# (method, parameter, value, code, words in the message)
FAILURES = [
    ("bdev_null_create", "name", "spare", -errno.EEXIST, "File exists"),
    ("bdev_malloc_create", "name", "spare", -errno.EEXIST, "File exists"),
    ("bdev_malloc_create", "uuid", UUID, -errno.EEXIST, "same UUID"),
    ("bdev_malloc_create", "block_size", 520, -errno.EINVAL, "block size"),
    ("bdev_malloc_create", "name", "n" * 512, -errno.EINVAL, "511"),
    ("bdev_aio_create", "filename", "/tmp/missing", -errno.ENOENT, "/tmp/missing"),
    ("bdev_uring_create", "filename", "/tmp/missing", INTERNAL_ERROR, "/tmp/missing"),
    ("bdev_nvme_attach_controller", "trtype", "fc", -errno.EINVAL, "use PCIe"),
    ("bdev_nvme_attach_controller", "traddr", "nvme0", -errno.EINVAL, "traddr"),
    ("bdev_nvme_attach_controller", "traddr", "17:00.0", -errno.ENODEV, "0000:17:00.0"),
    ("bdev_get_bdevs", "name", "unknown", -errno.ENODEV, "No such device"),
    ("nvmf_create_transport", "trtype", "TCP", INTERNAL_ERROR, "already exists"),
    ("nvmf_get_transports", "trtype", "RDMA", -errno.ENODEV, "RDMA"),
    ("nvmf_create_subsystem", "nqn", NQN, INTERNAL_ERROR, "exists"),
    ("nvmf_create_subsystem", "serial_number", "s" * 21, INVALID_PARAMS, "20"),
    ("nvmf_create_subsystem", "model_number", "m" * 41, INVALID_PARAMS, "40"),
    ("nvmf_create_subsystem", "tgt_name", "other", INTERNAL_ERROR, "tgt_name"),
    ("nvmf_get_subsystems", "nqn", "unknown", -errno.ENODEV, "unknown"),
    ("nvmf_subsystem_add_ns", "namespace.bdev_name", "unknown", INVALID_PARAMS, "unknown"),
    ("nvmf_subsystem_add_ns", "namespace.bdev_name", "Null0", INVALID_PARAMS, "already"),
    ("nvmf_subsystem_add_ns", "namespace.nsid", 1, INVALID_PARAMS, "taken"),
    ("nvmf_subsystem_add_ns", "nqn", DISCOVERY, INVALID_PARAMS, "discovery"),
    ("nvmf_subsystem_add_listener", "listen_address.trsvcid", "4420", INVALID_PARAMS, "already"),
    ("nvmf_subsystem_add_listener", "listen_address.traddr", "10.7.7.7", INVALID_PARAMS, "10.7"),
    ("nvmf_subsystem_add_host", "host", "h" * 224, INTERNAL_ERROR, "223"),
    ("nvmfx_move_flow", "id", 999, -errno.ENOENT, "999"),
]


@pytest.fixture(scope="module")
def shared_rpc(module_lab):
    box = Sandbox(module_lab)
    box.start("--nqn", NQN, "--ns", "null:1M")
    rpc = RpcClient(box.path("/run/nvmfxd/rpc.sock"))
    rpc("bdev_null_create", **DISK | {"name": "spare", "uuid": UUID})
    return rpc


@pytest.fixture
def rpc(lab):
    return lab.daemon(lab.namespace(), "--empty").rpc


def failure_with(rpc, method, parameter, value):
    """Change one parameter of a valid call, which must then fail and change nothing."""

    def state():
        return [
            rpc(each) for each in ("bdev_get_bdevs", "nvmf_get_subsystems", "nvmf_get_transports")
        ]

    before = state()
    params = json.loads(json.dumps(VALID[method]))
    outer, _, name = parameter.rpartition(".")
    (params[outer] if outer else params)[name] = value
    with pytest.raises(RpcError) as failure:
        rpc(method, **params)
    assert state() == before
    return failure.value


def case_name(case):
    return f"{case[0]}-{case[1]}"


@pytest.mark.parametrize("case", BAD_PARAMETERS, ids=case_name)
def test_bad_parameter_is_refused_by_name(shared_rpc, case):
    method, parameter, _value = case
    failure = failure_with(shared_rpc, *case)
    assert failure.code == (INTERNAL_ERROR if method.startswith("bdev_") else INVALID_PARAMS)
    assert parameter.rpartition(".")[2] in failure.message


@pytest.mark.parametrize("case", FAILURES, ids=case_name)
def test_error_codes(shared_rpc, case):
    *call, code, words = case
    failure = failure_with(shared_rpc, *call)
    assert failure.code == code
    assert words in failure.message


def test_manual_lists_every_method(shared_rpc):
    manual = (Path(__file__).parents[2] / "docs/reference/rpc.md").read_text()
    tables = re.findall(r"^\| method \|.*?\n\n", manual, re.MULTILINE | re.DOTALL)
    first_cells = re.findall(r"^\| (`.*?) \|", "".join(tables), re.MULTILINE)
    documented = set(re.findall(r"`(\w+)`", " ".join(first_cells)))
    assert set(shared_rpc("rpc_get_methods", include_aliases=False)) == documented
    assert set(shared_rpc("rpc_get_methods", current=True)) == documented - {"framework_start_init"}


def test_target_built_with_what_spdks_client_sends_serves_io(lab):
    target = Target(lab, "socket")
    rpc = target.rpc

    def unset(names):
        return dict.fromkeys(names.split(), False)

    transport_flags = unset(
        "zcopy no_srq dif_insert_or_strip no_wr_batching disable_mappable_bar0 "
        "disable_adaptive_irq disable_shadow_doorbells disable_command_passthru"
    )
    assert rpc("nvmf_create_transport", trtype="tcp", c2h_success=True, **transport_flags) is True
    disk = {"num_blocks": 256, "block_size": 4096, **unset("md_interleave dif_is_head_of_md")}
    assert rpc("bdev_malloc_create", numa_id=-1, dif_type=0, **disk) == "Malloc0"
    subsystem_flags = unset("allow_any_host ana_reporting passthrough enable_nssr")
    names = {"serial_number": "SN1", "model_number": "Model 1", "max_namespaces": 32}
    assert rpc("nvmf_create_subsystem", nqn=NQN, **names, **subsystem_flags) is True
    namespace = {"bdev_name": "Malloc0", "no_auto_visible": False}
    assert rpc("nvmf_subsystem_add_ns", nqn=NQN, namespace=namespace) == 1
    address = {"trtype": "tcp", "traddr": target.address, "trsvcid": "4420"}
    listener = {"nqn": NQN, "listen_address": address, "secure_channel": False}
    assert rpc("nvmf_subsystem_add_listener", **listener) is True
    assert target.host(host_nqn=HOST).try_connect().status != 0
    assert rpc("nvmf_subsystem_add_host", nqn=NQN, host=HOST, tgt_name="nvmf_tgt") is True

    controller = target.controller(host_nqn=HOST)
    queue, volume, data = target.io_queue(controller), controller.volume(1), os.urandom(8192)
    queue.run(volume.write(4096, data))
    assert queue.run(volume.read(4096, len(data))) == data

    (bdev,) = rpc("bdev_get_bdevs")
    assert (bdev["claimed"], bdev["claim_type"]) == (True, "exclusive_write")
    identifiers = {"uuid": bdev["uuid"], "nguid": uuid.UUID(bdev["uuid"]).hex.upper()}
    discovery, subsystem = rpc("nvmf_get_subsystems")
    assert discovery == {
        "nqn": DISCOVERY,
        "subtype": "Discovery",
        "listen_addresses": [],
        "allow_any_host": True,
        "hosts": [],
    }
    assert subsystem == names | {
        "nqn": NQN,
        "subtype": "NVMe",
        "listen_addresses": [address | {"trtype": "TCP", "adrfam": "IPv4"}],
        "allow_any_host": False,
        "hosts": [{"nqn": HOST}],
        "passthrough": False,
        "min_cntlid": 1,
        "max_cntlid": 65519,
        "dmrsl": 0,
        "wzsl": 0,
        "namespaces": [{"nsid": 1, "bdev_name": "Malloc0", "name": "Malloc0", **identifiers}],
    }
    assert rpc("nvmf_get_subsystems", nqn=NQN) == [subsystem]


def test_transport_options(rpc):
    with pytest.raises(RpcError, match="max_io_size"):
        rpc("nvmf_create_transport", trtype="TCP", max_io_size=100_000)
    assert rpc("nvmf_get_transports") == []
    options = {
        "max_queue_depth": 64,
        "max_aq_depth": 48,
        "max_io_qpairs_per_ctrlr": 7,
        "in_capsule_data_size": 8192,
        "max_io_size": 65536,
        "c2h_success": False,
        "sock_priority": 3,
    }
    rpc("nvmf_create_transport", trtype="Tcp", io_unit_size=8192, num_shared_buffers=511, **options)
    (transport,) = rpc("nvmf_get_transports", trtype="tcp")
    assert {key: transport[key] for key in options} == options
    assert (transport["kas"], transport["min_kato"]) == (1, 100)


@pytest.mark.parametrize(
    ("method", "name", "others", "limit"),
    [
        ("nvmf_create_subsystem", "nqn", {}, 16384),
        ("nvmfx_pin", "match", {"core": min(os.sched_getaffinity(0))}, 4096),
    ],
)
def test_one_more_than_the_limit_is_refused(lab, method, name, others, limit):
    rpc = lab.daemon(lab.namespace(), "--empty", "--cores", min(os.sched_getaffinity(0))).rpc
    calls = [
        {"jsonrpc": "2.0", "id": n, "method": method, "params": {name: f"nqn.{n}", **others}}
        for n in range(limit)
    ]
    for first in range(0, limit, 1024):
        replies = rpc.exchange(json.dumps(calls[first : first + 1024]).encode())
        assert sum("result" in reply for reply in replies) == 1024, replies[-1]
    with pytest.raises(RpcError, match=str(limit)):
        rpc(method, **{name: "nqn.more"}, **others)


def test_listener_needs_the_transport(rpc):
    rpc("nvmf_create_subsystem", nqn=NQN)
    with pytest.raises(RpcError, match="nvmf_create_transport"):
        rpc("nvmf_subsystem_add_listener", nqn=NQN, listen_address=ADDRESS)


def test_identifiers_are_kept_exactly(rpc):
    rpc("nvmf_create_subsystem", nqn=NQN)
    for name in "ab":
        rpc("bdev_null_create", **DISK | {"name": name})
    given = {"nsid": 7, "uuid": UUID, "nguid": "A1" * 16, "eui64": "0123456789ABCDEF"}
    assert rpc("nvmf_subsystem_add_ns", nqn=NQN, namespace={"bdev_name": "a"} | given) == 7
    zero = {"bdev_name": "b", "nguid": str(uuid.UUID(int=0))}
    assert rpc("nvmf_subsystem_add_ns", nqn=NQN, namespace=zero) == 1
    first, second = rpc("nvmf_get_subsystems", nqn=NQN)[0]["namespaces"]
    assert "nguid" not in first
    assert second == given | {"bdev_name": "a", "name": "a"}


def test_unnamed_ram_disks_get_free_names(rpc):
    rpc("bdev_null_create", **DISK | {"name": "Malloc1"})
    names = [rpc("bdev_malloc_create", num_blocks=8, block_size=512) for _ in range(2)]
    assert names == ["Malloc0", "Malloc2"]


@pytest.mark.parametrize(("kind", "product"), [("aio", "AIO disk"), ("uring", "URING bdev")])
def test_files(lab, rpc, kind, product):
    path = str(lab.file(MIB))
    assert rpc(f"bdev_{kind}_create", name="f", filename=path, block_size=4096, uuid=UUID) == "f"
    (bdev,) = rpc("bdev_get_bdevs", name=UUID)
    assert (bdev["name"], bdev["aliases"], bdev["product_name"]) == ("f", [UUID], product)
    assert (bdev["block_size"], bdev["num_blocks"], bdev["claimed"]) == (4096, 256, False)
    assert bdev["driver_specific"] == {kind: {"filename": path}}


def test_waiting_for_a_bdev_times_out(shared_rpc):
    with pytest.raises(RpcError) as failure:
        shared_rpc("bdev_get_bdevs", name="never", timeout=50)
    assert failure.value.code == -errno.ETIMEDOUT


def test_status_follows_a_flow_that_is_moved(lab):
    target = Target(lab, "xdp", "ram:1M")
    controller = target.controller(host_nqn=HOST)
    queue, volume, data = target.io_queue(controller), controller.volume(1), os.urandom(4096)
    queue.run(volume.write(0, data))
    status = target.daemon.status()
    of_the_state = {"state_directory", "state_error", "pending", "failed_bdevs", "stores"}
    of_the_state |= {"mirrors", "progress", "subsystem_moves"}
    assert set(status) - of_the_state == {
        "version",
        "pid",
        "cores",
        "interfaces",
        "counters",
        "drained",
        "flows",
    }
    flow = target.flow(queue)
    assert flow == {
        "id": flow["id"],
        "peer": f"{target.network.host_address()}:{queue.local_port}",
        "local": f"{target.address}:4420",
        "host_nqn": HOST,
        "subsystem_nqn": NQN,
        "cntlid": controller.cntlid,
        "qid": 1,
        "core": status["cores"][0],
        "interface": status["interfaces"][0]["name"],
        "rx_queue": 0,
        "path": "xdp",
        "tls": None,
        "reason": None,
        "path_by": "option",
        "measured": None,
        "placed_by": "policy",
        "commands": 2,
        "iops": flow["iops"],
        "latency_us": flow["latency_us"],
        "rtt_us": flow["rtt_us"],
        "congestion_window": flow["congestion_window"],
        "send_window": flow["send_window"],
        "receive_window": flow["receive_window"],
        "retransmits": flow["retransmits"],
    }
    for path in ("socket", "xdp"):
        assert target.rpc("nvmfx_move_flow", id=flow["id"], path=path) is True
        assert target.flow(queue)["path"] == path
        assert queue.run(volume.read(0, len(data))) == data
    assert target.flow(queue)["commands"] == flow["commands"] + 2


def test_flow_that_cannot_move_says_why(lab):
    target = Target(lab, "socket", "null:1M")
    queue = target.io_queue(target.controller())
    flow = target.flow(queue)
    with pytest.raises(RpcError, match=re.escape(flow["reason"])):
        target.rpc("nvmfx_move_flow", id=flow["id"], path="xdp")
    assert target.flow(queue)["path"] == "socket"
