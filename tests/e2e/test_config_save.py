# SPDX-License-Identifier: BSD-3-Clause
"""`steerctl save`, and SPDK's save_config, load_config and framework calls."""

import json
import os

import pytest

from lab import NQN, RpcError
from lab.configs import HOST, PORT, sample
from lab.spdk import SpdkError
from lab.target import MIB

CORE = min(os.sched_getaffinity(0))
DEFAULT_FILE = "/etc/nvmfxd/config.json"
DISCOVERY = "nqn.2014-08.org.nvmexpress.discovery"
SAVED = "nqn.2014-08.org.example:saved"
BUILDS = "nqn.2014-08.org.example:builds"


@pytest.fixture
def empty(site):
    return site.lab.daemon(site.namespace, "--empty", "--cores", CORE)


def test_version_1_file_keeps_its_meaning(site):
    daemon = site.start(sample("saved-v1"))
    ram, file = "9e61b3d8-4f20-47ac-b1d5-06c7e8f94a32", "b5f2091e-7a64-4c8d-83e0-92d1c6a7f43b"
    assert site.seen_by_host(SAVED) == (
        "8f02c6d1e95b7a340c1d",
        "nvmfxd",
        {
            1: (4096, MIB, ram, ram.replace("-", ""), "0" * 16),
            9: (512, MIB, file, "0" * 32, "a0b1c2d3e4f50617"),
        },
    )
    assert daemon.rpc("nvmfx_get_policy") == {"policy": "round-robin", "pins": []}
    assert "address=192.0.2.0/24 has no effect, as no worker runs on core 1000" in daemon.stderr
    assert daemon.rpc("nvmfx_get_config")["subsystems"][0]["config"][-1]["params"]["core"] == 1000


def test_restart_from_a_save_changes_nothing_for_hosts(site):
    flags = ["--ns", "null:1M", "--ns", os.path.relpath(site.folder / "one.img"), "--ns", "null:1G"]
    flags += ["--nqn", NQN, "--allow-host", HOST, "--listen", f"127.0.0.1:{PORT}"]
    first = site.lab.daemon(site.namespace, *flags, "--cores", CORE)
    first.rpc("bdev_uring_create", name="Two", filename=f"{site.folder}/two.img", block_size=4096)
    namespace = {"bdev_name": "Two", "nsid": 77, "nguid": "0" * 32, "eui64": "1" * 16}
    first.rpc("nvmf_subsystem_add_ns", nqn=NQN, namespace=namespace)
    first.rpc("nvmfx_pin", match=f"host={HOST}", core=CORE)
    first.rpc("nvmfx_set_policy", name="least-loaded")
    address = {"trtype": "tcp", "traddr": "127.0.0.1", "trsvcid": "8009"}
    first.rpc("nvmf_subsystem_add_listener", nqn=DISCOVERY, listen_address=address)
    first.rpc("nvmf_subsystem_allow_any_host", nqn=DISCOVERY, allow_any_host=False)
    first.rpc("nvmf_subsystem_add_host", nqn=DISCOVERY, host=HOST)
    first.rpc("nvmf_discovery_add_referral", address=address | {"traddr": "192.0.2.7"})
    first.rpc("bdev_null_resize", name="Null1", new_size=2048)
    first.rpc("bdev_malloc_create", num_blocks=8, block_size=512)
    queries = ["nvmf_get_subsystems", "nvmf_get_transports", "nvmf_discovery_get_referrals"]
    queries += ["nvmfx_get_policy"]
    state, seen = [first.rpc(query) for query in queries], site.seen_by_host(NQN)
    assert "RAM disk's data is not saved" in site.save(first, site.file, check=True).stdout
    first.stop()

    saved = site.file.read_text()
    assert saved.count('"filename": "/') == 2
    second = site.start(saved, "--cores", CORE)
    assert [second.rpc(query) for query in queries] == state
    assert site.seen_by_host(NQN) == seen
    site.save(second, site.file, check=True)
    assert site.file.read_text() == saved


def test_save_makes_the_default_files_folder(site, empty):
    script = 'mount --no-mtab --bind "$0" /etc && exec "$@"'
    save = [site.lab.bin_dir / "steerctl", "--rpc-socket", empty.rpc_socket, "save"]
    site.namespace.run("unshare", "--mount", "sh", "-c", script, site.folder, *save, DEFAULT_FILE)
    saved = json.loads((site.folder / "nvmfxd" / "config.json").read_text())
    assert saved == empty.rpc("nvmfx_get_config")


def test_failed_save_keeps_the_old_file(site):
    daemon = site.start(sample("spdk"))
    before = sorted(site.folder.iterdir()), site.file.read_text()
    command = [site.lab.bin_dir / "steerctl", "--rpc-socket", daemon.rpc_socket, "save", site.file]
    limited = site.namespace.run("prlimit", "--fsize=100", *command, check=False)
    assert limited.returncode == 1 and "nothing was changed" in limited.stderr
    daemon.stop()
    assert site.save(daemon, site.file).returncode == 1
    assert (sorted(site.folder.iterdir()), site.file.read_text()) == before


def test_spdks_client_loads_and_saves(site, empty):
    spdk = site.lab.spdk_rpc(empty)
    content = json.loads(sample("spdk").replace("one.img", f"{site.folder}/one.img"))
    with pytest.raises(SpdkError, match="Unknown method"):
        spdk.run("load_config", stdin=json.dumps(content).replace("bdev_aio", "bdev_rbd"))
    assert empty.rpc("bdev_get_bdevs") == []

    spdk.run("load_config", stdin=json.dumps(content))
    seen, saved = site.seen_by_host(BUILDS), spdk("save_config")
    assert seen[0] == "BUILDS0042" and saved == empty.rpc("nvmfx_get_config")
    assert spdk("spdk_kill_instance SIGTERM") == ""
    empty.wait()

    stray_pin = json.loads(sample("saved-v1"))["subsystems"][0]["config"][-1]
    with_pin = json.loads(json.dumps(saved))
    with_pin["subsystems"][0]["config"].append(stray_pin)
    second = site.lab.daemon(site.namespace, "--empty")
    site.lab.spdk_rpc(second).run("load_config", stdin=json.dumps(with_pin))
    again = second.rpc("nvmfx_get_config")
    with_pin["subsystems"][0]["config"][0] = again["subsystems"][0]["config"][0]  # another save_id
    assert (site.seen_by_host(BUILDS), again) == (seen, with_pin)
    assert "address=192.0.2.0/24 is kept, and has no effect" in second.stderr


def test_spdks_client_sees_the_process(site, empty):
    spdk = site.lab.spdk_rpc(empty)
    version = spdk("spdk_get_version")
    assert (version["fields"]["major"], version["fields"]["minor"]) == (26, 5)
    assert f"nvmfxd {empty.status()['version']}" in version["version"]

    reactors = spdk("framework_get_reactors")
    (reactor,) = reactors["reactors"]
    assert (reactors["pid"], reactor["lcore"]) == (empty.status()["pid"], CORE)
    assert int(reactor["lw_threads"][0]["cpumask"], 16) == 1 << CORE
    assert reactor["idle"] > 0

    for name, policy in [
        ("round-robin", "round-robin"),
        ("static", "round-robin"),
        ("dynamic -p 1000", "dynamic"),
        ("static", "locality"),
    ]:
        spdk(f"framework_set_scheduler {name}")
        assert empty.rpc("nvmfx_get_policy")["policy"] == policy
        shown = spdk("framework_get_scheduler")["scheduler_name"]
        assert shown == ("dynamic" if policy == "dynamic" else "static")

    spdk("framework_start_init")
    for command in [
        "iobuf_set_options --small-pool-count 16384",
        "log_set_flag nvmf",
        "log_clear_flag nvmf",
    ]:
        spdk(command)
        assert f"{command.split()[0]} has no effect" in empty.stderr


def test_what_cannot_be_honoured_is_refused(empty):
    for method, params, words in [
        ("framework_set_scheduler", {"name": "fastest"}, "static"),
        ("framework_get_config", {"name": "iscsi"}, "'iscsi' not found"),
        ("nvmfx_require_format", {"version": 3}, "upgrade"),
        ("sock_impl_set_options", {"impl_name": "ssl", "psk_key": "00"}, "one TLS key for all"),
        ("spdk_kill_instance", {"sig_name": "SIGSTOP"}, "SIGTERM"),
    ]:
        with pytest.raises(RpcError, match=words):
            empty.rpc(method, **params)
