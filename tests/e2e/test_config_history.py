# SPDX-License-Identifier: BSD-3-Clause
"""What any release of SPDK or nvmetcli has saved is honoured, refused by name, or reported."""

import json

import pytest

from lab.access import listen_address
from lab.configs import PORT, Site, sample
from lab.metrics import METRICS_ADDRESS, Metrics
from lab.nvme.commands import DISCOVERY_NQN
from lab.sandbox import refusal

NQN = "nqn.2014-08.org.example:old"

# From SPDK 18.04 to 26.05, beside the methods that are honoured and those that tests/configs has.
WITHOUT_EFFECT = """
    accel_assign_opc accel_error_inject_error accel_set_driver accel_set_module
    ae4dma_scan_accel_module bdev_enable_histogram bdev_iscsi_set_options
    bdev_nvme_cuse_register bdev_nvme_set_multipath_policy
    compressdev_scan_accel_module cuda_scan_accel_module dpdk_cryptodev_scan_accel_module
    dpdk_cryptodev_set_driver dsa_scan_accel_engine dsa_scan_accel_module fsdev_set_opts
    iaa_scan_accel_engine iaa_scan_accel_module idxd_scan_accel_engine ioat_scan_accel_module
    keyring_linux_set_options mlx5_scan_accel_module nvmf_set_crdt set_nvmf_target_options
    virtio_blk_create_transport
"""
RENAMED = {
    "set_bdev_nvme_hotplug": "bdev_nvme_set_hotplug",
    "set_bdev_nvme_options": "bdev_nvme_set_options",
    "set_iscsi_options": "iscsi_set_options",
    "set_nvmf_target_max_subsystems": "nvmf_set_max_subsystems",
}
REFUSED = {
    "encryption": "accel_crypto_key_create construct_crypto_bdev",
    "this type of bdev": """
        bdev_compress_create bdev_daos_create bdev_delay_create bdev_error_create bdev_ftl_create
        bdev_iscsi_create bdev_ocf_create bdev_ocssd_create bdev_passthru_create bdev_pmem_create
        bdev_rbd_create bdev_xnvme_create bdev_zone_block_create
        construct_compress_bdev construct_error_bdev construct_ftl_bdev construct_iscsi_bdev
        construct_ocf_bdev construct_passthru_bdev construct_pmem_bdev construct_raid_bdev
        construct_rbd_bdev construct_split_vbdev
    """,
    "attaching what": "bdev_nvme_start_discovery bdev_nvme_start_mdns_discovery",
    "virtio devices": "bdev_virtio_attach_controller construct_virtio_dev",
    "iSCSI": """
        add_initiator_group add_iscsi_auth_group add_portal_group construct_target_node
        iscsi_create_auth_group iscsi_create_initiator_group iscsi_create_portal_group
        iscsi_create_target_node iscsi_enable_histogram
    """,
    "vhost": """
        add_vhost_nvme_ns add_vhost_scsi_lun construct_vhost_blk_controller
        construct_vhost_nvme_controller construct_vhost_scsi_controller
        set_vhost_controller_coalescing vhost_controller_set_coalescing vhost_create_blk_controller
        vhost_create_nvme_controller vhost_create_scsi_controller vhost_nvme_controller_add_ns
        vhost_scsi_controller_add_target vhost_start_scsi_controller
    """,
    "NBD": "nbd_start_disk start_nbd_disk",
    "ublk": "ublk_create_target ublk_start_disk",
    "file system devices": "fsdev_aio_create",
    "drives behind": "enable_vmd vmd_enable",
    "SPDK 18.07's form": "construct_nvmf_subsystem",
}


@pytest.fixture
def site(lab):
    return Site(lab)


def spdk_file(*calls):
    config = [{"method": method, "params": params} for method, params in calls]
    return {"subsystems": [{"subsystem": "nvmf", "config": config}]}


def exporting(*names, create="nvmf_create_subsystem"):
    yield create, {"nqn": NQN, "allow_any_host": True}
    for name in names:
        yield "nvmf_subsystem_add_ns", {"nqn": NQN, "namespace": {"bdev_name": name}}
    address = listen_address("127.0.0.1", PORT)
    yield "nvmf_subsystem_add_listener", {"nqn": NQN, "listen_address": address}


def test_the_old_tuning_of_bdevs_is_reported(site):
    daemon = site.start(spdk_file(("set_bdev_options", {"small_buf_pool_size": 8191})))
    assert "bdev_set_options: no effect in nvmfxd: small_buf_pool_size" in daemon.stderr


def test_each_method_without_effect_is_reported(site):
    methods = {name: name for name in WITHOUT_EFFECT.split()} | RENAMED
    daemon = site.start(spdk_file(*((name, {"name": "Ram"}) for name in methods)))
    assert [
        name for name in methods.values() if f" {name} has no effect" not in daemon.stderr
    ] == []


@pytest.mark.parametrize("feature", REFUSED)
def test_each_method_for_a_missing_feature_is_refused_with_its_name(site, feature):
    for method in REFUSED[feature].split():
        refusal(site.check(spdk_file((method, {}))), f"{method}: nvmfxd does not support {feature}")


def test_a_file_with_the_names_of_spdk_19(site):
    size = {"num_blocks": 64, "block_size": 512}
    calls = [
        ("construct_malloc_bdev", {"name": "Ram", **size}),
        ("construct_null_bdev", {"name": "Null", **size}),
        ("construct_aio_bdev", {"name": "Disk", "filename": "one.img", "block_size": 4096}),
        ("set_bdev_qos_limit", {"name": "Ram", "rw_ios_per_sec": 20000}),
        ("set_nvmf_target_config", {"acceptor_poll_rate": 10000, "conn_sched": "roundrobin"}),
        ("nvmf_create_transport", {"trtype": "TCP", "max_qpairs_per_ctrlr": 16}),
        *exporting("Ram", "Null", "Disk", create="nvmf_subsystem_create"),
    ]
    drive = ("construct_nvme_bdev", {"name": "Nvme0", "trtype": "PCIe", "traddr": "nowhere"})
    refusal(site.check(spdk_file(drive)), "nowhere", "PCI address")
    daemon = site.start(spdk_file(*calls))
    assert [fields[0] for fields in site.seen_by_host(NQN)[2].values()] == [512, 512, 4096]
    assert daemon.rpc("nvmf_get_transports")[0]["max_io_qpairs_per_ctrlr"] == 15
    (ram,) = daemon.rpc("bdev_get_bdevs", name="Ram")
    assert ram["assigned_rate_limits"]["rw_ios_per_sec"] == 20000
    assert "no effect in nvmfxd: acceptor_poll_rate, conn_sched" in daemon.stderr


def test_the_two_forms_of_the_queue_limit_are_refused_together(site):
    both = {"trtype": "TCP", "max_qpairs_per_ctrlr": 16, "max_io_qpairs_per_ctrlr": 4}
    refusal(site.check(spdk_file(("nvmf_create_transport", both))), "older form")


def test_an_ini_file_is_named_as_one(site):
    ini = "# NVMf Target Configuration File\n\n  # [Global]\n[Nvmf]\n  AcceptorPollRate 10000\n"
    refusal(site.check(ini), f"{site.file}: is an INI file", "save_config")


@pytest.mark.parametrize("trtype", [None, "RDMA"])
def test_listen_adds_the_tcp_transport_that_a_file_lacks(site, trtype):
    calls = [("nvmf_create_subsystem", {"nqn": NQN, "allow_any_host": True})]
    if trtype:
        calls.append(("nvmf_create_transport", {"trtype": trtype}))
    site.start(spdk_file(*calls), "--listen", f"127.0.0.1:{PORT}")
    assert site.host(NQN).connect().enable().active_namespaces() == []


@pytest.mark.parametrize("discovery", [{}, {"nqn": DISCOVERY_NQN}, {"nqn": NQN}])
def test_nvmetclis_discovery_key(site, discovery):
    daemon = site.start(json.loads(sample("nvmetcli")) | {"discovery": discovery})
    assert len(site.host(DISCOVERY_NQN).connect().enable().discover()[1]) == 2
    assert (f"discovery NQN {NQN} has no effect" in daemon.stderr) == (discovery == {"nqn": NQN})
    assert f"NQN {DISCOVERY_NQN} has" not in daemon.stderr


def test_nvmetclis_eui64_reaches_the_host(site):
    site.start(sample("nvmetcli").replace('"one.img",', '"one.img", "eui64": "02005e10000000a1",'))
    namespaces = site.seen_by_host("archive")[2]
    assert (namespaces[3][4], namespaces[2000][4]) == ("02005e10000000a1", 16 * "0")


def test_a_member_outside_its_object_is_told_where_it_belongs(site):
    for method, member, place in (
        ("nvmf_subsystem_add_ns", "bdev_name", "namespace"),
        ("nvmf_subsystem_add_listener", "traddr", "listen_address"),
    ):
        result = site.check(spdk_file((method, {"nqn": NQN, member: "x"})))
        refusal(result, f'{member}: belongs inside "{place}"')


@pytest.mark.parametrize("enable", "01")
def test_turning_reservations_off_is_reported(site, enable):
    content = sample("nvmetcli").replace('{"enable": "0"}', f'{{"enable": "{enable}"}}')
    assert ("turning resv off" in site.check(content, check=True).stdout) == (enable == "0")


def test_the_longest_bdev_names_are_kept_whole(site):
    """TrueNAS names a bdev after its dataset, and two such names may differ only at their ends."""
    names = [("ZVOL:zvol/tank/" + 100 * "deep/")[:510] + end for end in "12"]
    state = ["--state-dir", site.folder / "state"]
    daemon = site.start(spdk_file(), *state)
    for name, file in zip(names, ("one.img", "two.img"), strict=True):
        daemon.rpc("bdev_aio_create", name=name, filename=f"{site.folder}/{file}")
    for method, params in [("nvmf_create_transport", {"trtype": "TCP"}), *exporting(*names)]:
        daemon.rpc(method, **params)
    seen = site.seen_by_host(NQN)
    daemon.kill()
    daemon = site.start(spdk_file(), *state, "--metrics", METRICS_ADDRESS)
    assert site.seen_by_host(NQN) == seen
    assert [bdev["name"] for bdev in daemon.rpc("bdev_get_bdevs")] == names
    metrics = Metrics.scrape(site.namespace)
    assert {each.labels["bdev"] for each in metrics.samples if "bdev" in each.labels} == set(names)
