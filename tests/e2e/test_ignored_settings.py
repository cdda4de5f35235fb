# SPDX-License-Identifier: BSD-3-Clause
"""A setting is honoured, refused, or said once to have no effect."""

import json
import re

import pytest

from lab import NQN, RpcError
from lab.configs import HOST, sample
from lab.nvme import commands
from lab.nvme.commands import Feature
from lab.nvme.dhchap import Key, KeyedController, Transaction

BUILDS = "nqn.2014-08.org.example:builds"
TUNING = """accel_set_options bdev_iscsi_set_options bdev_nvme_set_hotplug bdev_nvme_set_options
dsa_scan_accel_module fsdev_set_opts
iaa_scan_accel_module ioat_scan_accel_module iobuf_set_options iscsi_set_options log_clear_flag
keyring_linux_set_options log_set_flag mlx5_scan_accel_module
nvmf_set_crdt nvmf_set_max_subsystems scheduler_set_options sock_impl_set_options""".split()


def ignored(text):
    lists = re.findall(r"no effect in nvmfxd: (.*)", text)
    return sorted(name for each in lists for name in each.split(", "))


def test_each_parameter_is_logged_once(daemon):
    rpc = daemon.rpc
    rpc("nvmf_create_transport", trtype="TCP", num_shared_buffers=511, zcopy=True, no_srq=True)
    for number in range(3):
        more = {"numa_id": 0} if number else {}
        disk = rpc(
            "bdev_malloc_create", num_blocks=8, block_size=512, optimal_io_boundary=8, **more
        )
        rpc("nvmf_create_subsystem", nqn=f"{NQN}{number}", wzsl=4)
        namespace = {"bdev_name": disk, "hide_metadata": True}
        rpc("nvmf_subsystem_add_ns", nqn=f"{NQN}{number}", namespace=namespace)
    assert ignored(daemon.stderr) == sorted(
        "num_shared_buffers zcopy no_srq numa_id optimal_io_boundary wzsl hide_metadata".split()
    )


def test_no_line_is_lost_to_the_logs_rate_limit(daemon):
    for method in 2 * TUNING:
        daemon.rpc(method)
    assert re.findall(r"(\w+) has no effect", daemon.stderr) == TUNING


def test_a_misspelt_parameter_is_refused(daemon):
    with pytest.raises(RpcError, match="min_kat0: no such parameter"):
        daemon.rpc("nvmf_create_transport", trtype="TCP", min_kat0=5000)


def test_nvmetclis_keys_are_named_once_by_check_and_start(site):
    content = json.loads(sample("nvmetcli"))
    for subsystem in content["subsystems"]:
        subsystem["attr"] |= {"qid_max": "4", "firmware": "1.0"}
    names = ignored(site.check(content).stdout)
    assert {"qid_max", "firmware", "portid"} <= set(names) and len(set(names)) == len(names)
    assert ignored(site.start(content).stderr) == names


def test_a_saved_file_has_nothing_without_effect(site):
    first = site.start(sample("spdk"))
    assert ignored(first.stderr)
    saved = first.rpc("nvmfx_get_config")
    first.stop()
    assert "no effect" not in site.start(saved).stderr


def test_min_kato_is_honoured_and_saved(site):
    content = json.loads(sample("spdk"))
    calls = [call for section in content["subsystems"] for call in section["config"] or []]
    (transport,) = (each for each in flatten(calls) if each["method"] == "nvmf_create_transport")
    transport["params"]["min_kato"] = 7000
    for _ in range(2):
        daemon = site.start(content)
        controller = site.host(BUILDS).connect(kato=1000).enable()
        timeout = controller.admin.result(commands.get_features(Feature.KEEP_ALIVE_TIMER))
        assert timeout == daemon.rpc("nvmf_get_transports")[0]["min_kato"] == 7000
        content = daemon.rpc("nvmfx_get_config")
        daemon.stop()


def flatten(calls):
    return [call for each in calls for call in (each if isinstance(each, list) else [each])]


def with_host(site, key, members):
    content = json.loads(sample("nvmetcli"))
    content["hosts"][0] |= {"dhchap_key": key.text} | members
    site.write(content).chmod(0o600)
    return content


@pytest.mark.parametrize(
    ("members", "chosen"),
    [
        ({"dhchap": {"hash": "hmac(sha384)", "dhgroup": "ffdhe3072"}}, ("sha384", "ffdhe3072")),
        ({"dhchap_hash": "HMAC(SHA256)\n", "dhchap_dhgroup": "null\n"}, ("sha256", "null")),
        ({"dhchap_hash": "none", "dhchap_dhgroup": ""}, ("sha512", "ffdhe4096")),
    ],
)
def test_a_hosts_hash_and_group_in_nvmetclis_file(site, members, chosen):
    key = Key.random()
    content = with_host(site, key, members)
    nqn = next(each["nqn"] for each in content["subsystems"] if each.get("allowed_hosts"))
    site.start(content)
    host = KeyedController(site.host(nqn).dial, nqn, HOST, key)
    host.groups = ["null", "ffdhe3072", "ffdhe4096"]
    transaction = Transaction(host, host.unauthenticated()).start()
    assert (transaction.hash, transaction.group) == chosen


@pytest.mark.parametrize(
    ("members", "complaint"),
    [
        ({"dhchap_hash": "hmac(md5)"}, "dhchap_hash: must be hmac(sha256)"),
        ({"dhchap": {"dhgroup": "ffdhe1024"}}, "dhgroup: must be"),
        ({"dhchap": {"hash": "sha256"}, "dhchap_hash": "sha512"}, "another one too"),
    ],
)
def test_an_unknown_hash_or_group_is_refused(site, members, complaint):
    result = site.check(with_host(site, Key.random(), members))
    assert result.returncode == 1 and complaint in result.stderr
