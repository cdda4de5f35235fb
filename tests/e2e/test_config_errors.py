# SPDX-License-Identifier: BSD-3-Clause
"""A file that cannot be honoured gets one message with the file, the place and the cause."""

import json

import pytest

from lab.configs import Site, sample
from lab.sandbox import refusal

EMPTY_KEYRING = '"keyring", "config": []'


def calling(method):
    return EMPTY_KEYRING, f'"keyring", "config": [{{"method": "{method}", "params": {{}}}}]'


# What to replace in the sample, with what, and words of the message.
SPDK = [
    ('"dif_type": 0', '"dif_type": "1"', ":20: subsystems[4].config[1]:", "dif_type", "DIF"),
    ('"secure_channel": false', '"secure_channel": true, "sock_impl": "posix"', "needs", "ssl"),
    ('"tls_version": 0', '"psk_key": "secret"', "psk_key", "TLS"),
    ('"identify_ctrlr": false', '"sanitize": true', "admin_cmd_passthru: sanitize"),
    ('"readonly": false', '"readonly": "maybe"', "readonly", "true or false"),
    ('"TCP", "max_queue', '"FC", "max_queue', "subsystems[5].config[1]:", '"FC"'),
    (*calling("keyring_file_add_key"), ":7: subsystems[1].config[0]:", "name"),
    (*calling("bdev_rbd_create"), "bdev_rbd_create", "type of bdev"),
    (*calling("iscsi_create_target_node"), "iSCSI"),
    (*calling("vhost_create_blk_controller"), "support vhost"),
    (*calling("nvmfx_stop"), "nvmfx_stop", "makes nothing"),
    (*calling("nvmf_create_sub"), "nvmf_create_sub", "no such method"),
    ('"allow_any_host"', '"allow_any_hosts"', "allow_any_hosts", "spelling"),
    ('"allow_any_host": false', '"allow_any_host": "maybe"', "true or false"),
    ('"num_blocks": 512', '"num_blocks": "1,024"', "num_blocks", "whole number"),
    ('"num_blocks": 512', '"num_blocks": 1.5', "num_blocks", "whole number"),
    ('"block_size": 1024', '"block_size": 1000', "block size 1000"),
    ('"nsid": 5', '"nsid": 1', "subsystems[5].config[5][1]:", "NSID 1 is taken"),
    ('"bdev_name": "Disk"', '"bdev_name": "Diskp1"', "Diskp1", "GPT partitions"),
    ('"bdev_name": "Disk"', '"bdev_name": "Ram"', "a namespace already"),
    ("c41f7d02-6be9-4a38-8d57-e09b32a6f1c4", "5a3c9e17-08d4-4b6f-92e1-7fd0c4b8a265", "same UUID"),
    ("one.img", "missing.img", "missing.img", "No such file"),
    ('"IPv4"', '"IPv6"', "adrfam"),
    ('"BUILDS0042",', '"BUILDS0042"', ":52:13: expected a comma or }"),
]
NVMETCLI = [
    ('"trtype": "tcp"', '"trtype": "loop"', ":8: ports[0]:", '"loop"'),
    ("not required", "required", "treq", "TLS"),
    ("not required", "optional", "treq", "not known"),
    ('"tsas": "none"', '"tsas": "tls1.2"', "tsas", "not known", "tls1.3"),
    ('web"\n', 'web", "dhchap": {"key": "DHHC-1:00:secret:"}\n', "hosts[0]", "DH-HMAC-CHAP"),
    ('web"\n', 'web", "dhchap_key": "DHHC-1:00:secret:"\n', "DH-HMAC-CHAP key"),
    ('"pi_enable": "0"}', '"pi_enable": "1"}', "ports[0]: param: pi_enable"),
    ('"pi_enable": "0",', '"pi_enable": 1,', "subsystems[0]: attr: pi_enable"),
    ('"enable": 0}', '"enable": 1}', "subsystems[0].passthru[0]", "passthru"),
    ('"optimized"}, "grpid": 2', '"idle"}, "grpid": 2', "ana_groups[1]", "no ANA state"),
    ('"ana_grpid": 2', '"ana_grpid": 129', "no ANA group 129", "1 to 128"),
    ('"allow_any_host": "0"', '"allow_any_host": "1"', "allowed_hosts", "keep one"),
    ('["archive"]', '["archives"]', 'no subsystem "archives"'),
    ('"nsid": 2000', '"nsid": 3', "namespaces[1]", "NSID 3 is taken"),
    ('"nsid": 2000', '"nsid": 4000000000', "nsid", "65536"),
    ("two.img", "./one.img", "namespaces[1]", "used twice"),
    ('"path": "two.img",', "", "namespaces[1]", "path"),
    ('"12288"', '"lots"', "inline_data_size"),
    ('"qid_max"', '"write_protect"', "write_protect"),
]
SAVED = [
    ('{"version": 1}},', '{"version": 3, "new": 1}}, {"method": "new"},', "format 3", "upgrade"),
    ("192.0.2.0/24", "192.0.2.0/99", "prefix"),
]


@pytest.fixture(scope="module")
def site(module_lab):
    return Site(module_lab)


@pytest.mark.parametrize(
    ("name", "case"),
    [
        pytest.param(name, case, id=f"{name}-{case[-1]}")
        for name, cases in (("spdk", SPDK), ("nvmetcli", NVMETCLI), ("saved-v1", SAVED))
        for case in cases
    ],
)
def test_refused(site, name, case):
    old, new, *words = case
    assert sample(name).count(old) == 1
    message = refusal(site.check(sample(name).replace(old, new)), f"{site.file}:", *words)
    assert "secret" not in message


@pytest.mark.parametrize("content", ["{}", '{"subsystems": [{"name": 1}]}', '{"targets": []}'])
def test_other_json_is_neither_format(site, content):
    refusal(site.check(content), "neither SPDK's format", "nvmetcli")


def test_start_refuses_as_check_does_and_before_it_takes_anything(site):
    expected = site.check(sample("spdk").replace('"nsid": 5', '"nsid": 1'))
    rpc_socket = site.folder / "run" / "rpc.sock"
    result = site.nvmfxd("start", "--config", site.file, "--rpc-socket", rpc_socket)
    assert refusal(result) == refusal(expected)
    assert not rpc_socket.parent.exists()


def test_json_report_of_a_bad_file(site):
    result = site.check("[", "--json")
    report = json.loads(result.stdout)
    assert (result.returncode, report["can_start"]) == (1, False)
    assert f"{site.file}:1:1:" in json.dumps(report["findings"][-1])
