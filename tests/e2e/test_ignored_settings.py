# SPDX-License-Identifier: BSD-3-Clause
"""A setting is honoured, refused, or said once to have no effect."""

import json
import re

import pytest

from lab import NQN, RpcError
from lab.configs import Site, sample

TUNING = """accel_set_options bdev_iscsi_set_options bdev_nvme_set_hotplug bdev_nvme_set_options
bdev_raid_set_options bdev_set_options bdev_wait_for_examine dsa_scan_accel_module fsdev_set_opts
iaa_scan_accel_module ioat_scan_accel_module iobuf_set_options iscsi_set_options log_clear_flag
keyring_linux_set_options log_set_flag log_set_level log_set_print_level mlx5_scan_accel_module
nvmf_set_crdt nvmf_set_max_subsystems scheduler_set_options sock_impl_set_options""".split()


@pytest.fixture
def site(lab):
    return Site(lab)


@pytest.fixture
def daemon(site):
    return site.lab.daemon(site.namespace, "--empty")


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
