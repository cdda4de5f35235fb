# SPDX-License-Identifier: BSD-3-Clause
"""One daemon with every feature that a file can hold, saved and started again."""

import json

import pytest

from lab.access import WRITE_PROTECTED, Ana, ana_log, listen_address
from lab.configs import HOST, PORT, Site, sample
from lab.nvme.commands import DISCOVERY_NQN
from lab.nvme.dhchap import Key, KeyedController
from lab.nvme.reservations import Node, Type

CLUSTER, BACK = "nqn.2014-08.org.example:cluster", "nqn.2014-08.org.example:back"
GUEST, FRONT = "nqn.2014-08.org.example:guest", "nqn.2014-08.org.example:front"
KEYS = {"web": Key(bytes(range(32)), 1), "target": Key(bytes(range(48)), 0)}
BACK_PORT, SECOND_PORT = 4430, PORT + 1
REMOTE = listen_address("127.0.0.1", BACK_PORT) | {"subnqn": BACK}
QUORUM_UUID = "5b0c2f6e-8a41-4d37-9e52-c7a1d3f08b64"
QUERIES = [
    ("nvmf_get_subsystems", {}),
    ("nvmf_get_transports", {}),
    ("nvmf_subsystem_get_listeners", {"nqn": CLUSTER}),
    ("keyring_get_keys", {}),
    ("bdev_get_bdevs", {}),
]


@pytest.fixture
def site(lab):
    """With the key files and the remote controller that the sample names."""
    site = Site(lab)
    for name, key in KEYS.items():
        key.save(site.folder).rename(site.folder / f"{name}.key")
    flags = ["--listen", f"127.0.0.1:{BACK_PORT}", "--nqn", BACK, "--ns", "ram:1M"]
    lab.daemon(site.namespace, *flags)
    return site


def configure(rpc, folder):
    def change(method, **params):
        rpc(method, nqn=CLUSTER, **params)

    for name in KEYS:
        rpc("keyring_file_add_key", name=name, path=f"{folder}/{name}.key")
    rpc("nvmf_set_config", dhchap_digests=["sha384"], dhchap_dhgroups=["null", "ffdhe3072"])
    rpc("nvmf_create_transport", trtype="TCP")
    rpc("nvmf_create_transport", trtype="RDMA", max_srq_depth=512, max_queue_depth=64)
    rpc("bdev_malloc_create", name="Quorum", num_blocks=8, block_size=512, uuid=QUORUM_UUID)
    rpc("bdev_aio_create", name="Image", filename=f"{folder}/one.img", readonly=True)
    shared = {"block_size": 4096, "nvmfx_shared": True}
    rpc("bdev_uring_create", name="Shared", filename=f"{folder}/two.img", **shared)
    patience = {"ctrlr_loss_timeout_sec": -1, "reconnect_delay_sec": 2}
    rpc("bdev_nvme_attach_controller", name="Far", hostnqn=FRONT, ddgst=True, **REMOTE | patience)
    rpc("bdev_set_qos_limit", name="Shared", rw_ios_per_sec=20000, w_mbytes_per_sec=50)
    rpc("bdev_set_qos_limit", name="Farn1", r_mbytes_per_sec=100)

    limits = {"max_namespaces": 8, "min_cntlid": 100, "max_cntlid": 199}
    change("nvmf_create_subsystem", ana_reporting=True, **limits)
    change("nvmf_subsystem_add_host", host=HOST, dhchap_key="web", dhchap_ctrlr_key="target")
    change("nvmf_subsystem_add_host", host=GUEST)
    rpc("nvmf_subsystem_add_host", nqn=DISCOVERY_NQN, host=HOST, dhchap_key="web")
    for namespace in [
        {"bdev_name": "Quorum", "no_auto_visible": True, "ptpl_file": f"{folder}/quorum.json"},
        {"bdev_name": "Image", "anagrpid": 1},
        {"bdev_name": "Shared"},
        {"bdev_name": "Farn1", "nvmfx_read_only": True},
    ]:
        change("nvmf_subsystem_add_ns", namespace=namespace)
    change("nvmf_ns_add_host", nsid=1, host=HOST)
    change("nvmf_subsystem_set_ns_ana_group", nsid=4, anagrpid=7)
    first, second = (listen_address("127.0.0.1", port) for port in (PORT, SECOND_PORT))
    change("nvmf_subsystem_add_listener", listen_address=first)
    change("nvmf_subsystem_add_listener", listen_address=second, ana_state="inaccessible")
    for address, group, state in [(first, 3, "non_optimized"), (second, 7, "persistent_loss")]:
        states = {"anagrpid": group, "ana_state": state}
        change("nvmf_subsystem_listener_set_ana_state", listen_address=address, **states)


def keyed(site, nqn=CLUSTER, port=PORT):
    controller_key = KEYS["target"] if nqn == CLUSTER else None
    dial = site.host(nqn, port=port).dial
    return KeyedController(dial, nqn, HOST, KEYS["web"], controller_key).connect().enable()


def quorum_node(site):
    host = keyed(site)
    return Node(host, host.io_queue(), key=0xA1)


def assert_hosts_see_the_features(site, daemon):
    host, guest = keyed(site), site.host(CLUSTER, GUEST).connect().enable()
    assert 100 <= host.cntlid < guest.cntlid <= 199
    assert (host.active_namespaces(), guest.active_namespaces()) == ([1, 2, 3, 4], [2, 3, 4])
    assert ana_log(host).nsids == {1: [1, 2], 3: [3], 7: [4]}
    assert ana_log(host).states == {1: Ana.OPTIMIZED, 3: Ana.NON_OPTIMIZED, 7: Ana.OPTIMIZED}
    standby = {1: Ana.INACCESSIBLE, 3: Ana.INACCESSIBLE, 7: Ana.PERSISTENT_LOSS}
    assert ana_log(keyed(site, port=SECOND_PORT)).states == standby
    keyed(site, DISCOVERY_NQN)

    queue = host.io_queue()
    writes = [queue.execute(host.volume(nsid).write(0, bytes(4096))) for nsid in (1, 2, 3, 4)]
    assert [each.status for each in writes] == [0, WRITE_PROTECTED, 0, WRITE_PROTECTED]
    assert daemon.rpc("nvmf_subsystem_get_qpairs", nqn=CLUSTER)[0]["auth"]["digest"] == "sha384"


def test_a_restart_from_a_save_keeps_every_feature(site):
    first = site.lab.daemon(site.namespace, "--empty")
    configure(first.rpc, site.folder)
    assert_hosts_see_the_features(site, first)
    node = quorum_node(site)
    node.queue.run(node.register(persist=True))
    node.queue.run(node.acquire(Type.WRITE_EXCLUSIVE))
    reserved = node.report()
    state = [first.rpc(method, **params) for method, params in QUERIES]
    site.save(first, site.file, check=True)
    first.stop()

    saved = site.file.read_text()
    second = site.start(saved)
    assert [second.rpc(method, **params) for method, params in QUERIES] == state
    assert quorum_node(site).report() == reserved
    site.save(second, site.file, check=True)
    assert site.file.read_text() == saved


def as_version_1(daemon):
    saved = daemon.rpc("nvmfx_get_config")
    saved["subsystems"][0]["config"][0]["params"] = {"version": 1}
    return saved


def test_version_1_file_with_every_feature_keeps_its_meaning(site):
    daemon = site.start(sample("saved-v1-features"))
    assert_hosts_see_the_features(site, daemon)
    assert as_version_1(daemon) == json.loads(site.file.read_text())


@pytest.mark.parametrize("spelling", ['"-1"', "-1.0"])
def test_a_timeout_may_be_spelt_as_other_numbers_are(site, spelling):
    saved = sample("saved-v1-features")
    assert saved.count(": -1,") == 1
    daemon = site.start(saved.replace(": -1,", f": {spelling},"))
    assert as_version_1(daemon) == json.loads(site.write(saved).read_text())
