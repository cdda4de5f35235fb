# SPDX-License-Identifier: BSD-3-Clause
"""RDMA's options and files, and a machine without a device. tests/guest has the rest."""

import json
from pathlib import Path

import pytest

from lab import NQN, RpcError
from lab.configs import PORT, Site, sample
from lab.shim import build_shim, preloaded

NO_DEVICE = "this machine has no RDMA device"
ADDRESS = {"trtype": "rdma", "traddr": "127.0.0.1", "trsvcid": str(PORT)}
EXPORT = ("--nqn", NQN, "--ns", "ram:1M")


@pytest.fixture(scope="module")
def no_devices(module_lab):
    return build_shim(module_lab, Path(__file__).with_name("no_rdma_devices.c"))


@pytest.fixture
def site(lab, no_devices):
    with preloaded(no_devices):
        yield Site(lab)


def transport_options(daemon):
    (transport,) = daemon.rpc("nvmf_get_transports", trtype="rdma")
    return transport


def test_spdks_client_sets_the_options_and_a_save_keeps_them(lab, site):
    daemon = lab.daemon(site.namespace, *EXPORT)
    lab.spdk_rpc(daemon)("nvmf_create_transport -t RDMA --max-srq-depth 512 --no-srq -q 64")
    transport = transport_options(daemon)
    wanted = {"max_srq_depth": 512, "no_srq": True, "max_queue_depth": 64}
    assert transport == transport | wanted | {"trtype": "RDMA", "in_capsule_data_size": 4096}
    with pytest.raises(RpcError, match="already exists"):
        daemon.rpc("nvmf_create_transport", trtype="rdma")
    transports = daemon.rpc("nvmf_get_transports")
    assert [each["trtype"] for each in transports] == ["TCP", "RDMA"]
    site.save(daemon, site.file, check=True)
    daemon.stop()
    assert site.start(site.file.read_text()).rpc("nvmf_get_transports") == transports


def test_options_are_checked_and_raised_to_what_works(lab, site):
    daemon = lab.daemon(site.namespace, "--empty")
    with pytest.raises(RpcError, match="power of two"):
        daemon.rpc("nvmf_create_transport", trtype="RDMA", max_io_size=100_000)
    daemon.rpc("nvmf_create_transport", trtype="RDMA", max_srq_depth=0, in_capsule_data_size=0)
    transport = transport_options(daemon)
    assert (transport["max_srq_depth"], transport["in_capsule_data_size"]) == (16, 256)
    assert "RDMA transport: max_srq_depth cannot be 0" in daemon.stderr


def test_a_listener_is_refused_and_tcp_goes_on(lab, site):
    daemon = lab.daemon(site.namespace, *EXPORT, "--listen", f"127.0.0.1:{PORT}")
    with pytest.raises(RpcError, match="no RDMA transport"):
        daemon.rpc("nvmf_subsystem_add_listener", nqn=NQN, listen_address=ADDRESS)
    daemon.rpc("nvmf_create_transport", trtype="RDMA")
    with pytest.raises(RpcError, match=f"rdma://127.0.0.1:{PORT}: cannot listen: {NO_DEVICE}"):
        daemon.rpc("nvmf_subsystem_add_listener", nqn=NQN, listen_address=ADDRESS)
    assert len(daemon.rpc("nvmf_subsystem_get_listeners", nqn=NQN)) == 1
    assert list(site.seen_by_host(NQN)[2]) == [1]


def test_a_start_fails_only_if_no_listener_is_left(lab, site):
    rdma = ("--listen", f"rdma://127.0.0.1:{PORT}")
    alone = site.nvmfxd("start", *EXPORT, *rdma, "--rpc-socket", site.folder / "rpc.sock")
    assert alone.returncode == 1 and NO_DEVICE in alone.stderr
    daemon = lab.daemon(site.namespace, *EXPORT, *rdma, "--listen", f"127.0.0.1:{PORT}")
    assert NO_DEVICE in daemon.stderr
    assert "-t tcp" in daemon.stdout and "-t rdma" not in daemon.stdout
    assert [each["name"] for each in daemon.status()["pending"]] == [rdma[1]]
    assert json.dumps(daemon.rpc("nvmfx_get_config")).count('"trtype": "RDMA", "adrfam"') == 1
    assert list(site.seen_by_host(NQN)[2]) == [1]


def test_nvmetclis_rdma_ports(site):
    content = json.loads(sample("nvmetcli"))
    (port,) = content["ports"]
    address = port["addr"] | {"trtype": "rdma", "tsas": "connected"}
    content["ports"].append(port | {"addr": address, "param": {"inline_data_size": "-1"}})
    assert f"listens on rdma://127.0.0.1:{PORT}" in site.check(content).stdout
    daemon = site.start(content)
    assert NO_DEVICE in daemon.stderr
    transports = daemon.rpc("nvmf_get_transports")
    sizes = {each["trtype"]: each["in_capsule_data_size"] for each in transports}
    assert sizes == {"TCP": 12288, "RDMA": 4096}
    assert site.seen_by_host("archive")[2]


def test_spdks_rdma_file_and_listen_flags_over_a_tcp_file(site):
    options = '"RDMA", "max_srq_depth": 4096, "no_srq": false, "acceptor_backlog": 100, "max_q'
    content = sample("spdk").replace('"TCP", "max_q', options).replace('"TCP"', '"RDMA"')
    assert f"listens on rdma://127.0.0.1:{PORT}" in site.check(content).stdout
    daemon = site.start(sample("spdk"), "--listen", "rdma://127.0.0.1", "--listen", "127.0.0.1")
    assert transport_options(daemon)["max_srq_depth"] == 1024
