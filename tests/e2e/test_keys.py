# SPDX-License-Identifier: BSD-3-Clause
"""Where keys come from (RPC, flags and files), and that they go nowhere else."""

import json
import os
from pathlib import Path

import pytest

from lab import NQN, RpcError
from lab.configs import HOST, PORT, Site, sample
from lab.metrics import METRICS_ADDRESS, fetch
from lab.nvme.commands import DISCOVERY_NQN
from lab.nvme.dhchap import GROUPS, Key, KeyedController, RefusedError, Transaction, Why
from lab.sandbox import NOBODY, refusal
from lab.spdk import SpdkError

OTHER_HOST = "nqn.2014-08.org.example:other"
EXPORT = ["--ns", "ram:1M", "--nqn", NQN, "--listen", f"127.0.0.1:{PORT}"]


@pytest.fixture
def site(lab):
    return Site(lab)


@pytest.fixture
def daemon(site):
    return site.lab.daemon(site.namespace, *EXPORT)


def host_of(site, key, controller_key=None, *, nqn=NQN, host_nqn=HOST):
    return KeyedController(site.host(nqn).dial, nqn, host_nqn, key, controller_key)


def assert_refused(host):
    with pytest.raises(RefusedError) as refused:
        host.connect()
    return refused.value.why


def failure(rpc, method, **params):
    with pytest.raises(RpcError) as failed:
        rpc(method, **params)
    return failed.value


def test_spdks_client(site, daemon):
    spdk, keys = site.lab.spdk_rpc(daemon), [Key.random() for _ in range(3)]
    paths = [key.save(site.folder) for key in keys]
    for number, path in enumerate(paths):
        spdk(f"keyring_file_add_key key{number} {path}")
    spdk(f"nvmf_subsystem_add_host {NQN} {HOST} --dhchap-key key0 --dhchap-ctrlr-key key1")
    listed = {"nqn": HOST, "dhchap_key": "key0", "dhchap_ctrlr_key": "key1"}
    assert spdk(f"nvmf_get_subsystems {NQN}")[0]["hosts"] == [listed]
    first = {"name": "key0", "module": "keyring_file", "removed": False, "probed": False}
    assert spdk("keyring_get_keys")[0] == first | {"refcnt": 2, "path": str(paths[0])}

    spdk("nvmf_set_config --dhchap-digests sha256,sha384 --dhchap-dhgroups ffdhe2048")
    host = host_of(site, keys[0], keys[1])
    assert assert_refused(host) == Why.GROUP_UNUSABLE
    host = host_of(site, keys[0], keys[1])
    host.groups = list(GROUPS)
    host.connect().enable()
    qpair = spdk(f"nvmf_subsystem_get_qpairs {NQN}")[-1]
    assert qpair["auth"] == {"state": "completed", "digest": "sha384", "dhgroup": "ffdhe2048"}

    spdk("nvmf_set_config --dhchap-dhgroups null")
    spdk("keyring_file_remove_key key0")
    assert spdk("keyring_get_keys")[0] == first | {"removed": True, "refcnt": 1}
    assert assert_refused(host_of(site, keys[0])) == Why.FAILED
    assert '"key0" has been removed' in failure(daemon.rpc, "nvmfx_get_config").message
    with pytest.raises(SpdkError) as missing:
        spdk("keyring_file_remove_key key0")
    assert missing.value.code == -126

    spdk(f"nvmf_subsystem_set_keys {NQN} {HOST} --dhchap-key key2")
    assert [key["name"] for key in spdk("keyring_get_keys")] == ["key1", "key2"]
    host_of(site, keys[2]).connect().enable()
    spdk(f"nvmf_subsystem_set_keys {NQN} {HOST}")
    site.host(NQN).connect().enable()


def test_refused_calls_change_nothing(site, daemon):
    key, rpc = Key.random(), daemon.rpc
    good, shared, foreign, garbled = (key.save(site.folder) for _ in range(4))
    shared.chmod(0o640)
    os.chown(foreign, NOBODY, NOBODY)
    garbled.write_text(key.text[:20] + key.text[20:].swapcase())
    os.mkfifo(site.folder / "pipe", 0o600)
    rpc("keyring_file_add_key", name="good", path=str(good))
    rpc("nvmf_subsystem_add_host", nqn=NQN, host=HOST, dhchap_key="good")
    before = rpc("nvmfx_get_config")

    for path, code, words in [
        (shared, -1, "chmod 600"),
        (foreign, -1, "chown 0"),
        (garbled, -22, "CRC"),
        (site.folder / "pipe", -1, "regular file"),
        (site.folder / "missing", -2, "No such file"),
        (good.name, -1, "absolute"),
        (good, -17, "exists already"),
    ]:
        error = failure(rpc, "keyring_file_add_key", name="good", path=str(path))
        assert error.code == code and words in error.message and not key.is_in(error.message)
    for method, params, words in [
        ("add_host", {"host": OTHER_HOST, "dhchap_key": "absent"}, "no key of that name"),
        ("add_host", {"host": OTHER_HOST, "dhchap_ctrlr_key": "good"}, "give dhchap_key too"),
        ("add_host", {"host": HOST}, "nvmf_subsystem_set_keys"),
        ("set_keys", {"host": HOST, "dhchap_ctrlr_key": "good"}, "give dhchap_key too"),
        ("set_keys", {"host": OTHER_HOST, "dhchap_key": "good"}, "nvmf_subsystem_add_host"),
    ]:
        assert words in failure(rpc, f"nvmf_subsystem_{method}", nqn=NQN, **params).message
    for names in ([], ["sha256", "md5"], "sha256"):
        error = failure(rpc, "nvmf_set_config", dhchap_dhgroups=["null"], dhchap_digests=names)
        assert '["sha256","sha384","sha512"]' in error.message
    assert rpc("nvmfx_get_config") == before


def test_discovery_can_ask_for_a_key(site, daemon):
    key = Key.random(32, 1)
    daemon.rpc("keyring_file_add_key", name="key", path=str(key.save(site.folder)))
    daemon.rpc("nvmf_subsystem_add_host", nqn=DISCOVERY_NQN, host=HOST, dhchap_key="key")
    _, entries = host_of(site, key, nqn=DISCOVERY_NQN).connect().enable().discover()
    assert any(NQN.encode() in entry.subnqn for entry in entries)


def test_flags_then_a_save_and_no_key_anywhere(site):
    keys = first, second, controller_key = [Key.random(size, 0) for size in (32, 48, 64)]
    paths = [key.save(site.folder) for key in keys]
    flags = ["--allow-host", HOST, "--dhchap-key", os.path.relpath(paths[0])]
    flags += ["--allow-host", OTHER_HOST, "--dhchap-key", paths[1], "--dhchap-ctrl-key", paths[2]]
    noisy = ["--log-level", "debug", "--metrics", METRICS_ADDRESS]

    def exercise(daemon):
        host_of(site, first, controller_key).connect().enable().io_queue()
        host_of(site, second, controller_key, host_nqn=OTHER_HOST).connect().enable()
        assert assert_refused(host_of(site, second)) == Why.FAILED
        shown = [Path(f"/proc/{daemon.pid}/cmdline").read_text(), fetch(site.namespace).text]
        for method in ("keyring_get_keys", "nvmf_get_subsystems", "nvmfx_get_config"):
            shown.append(json.dumps(daemon.rpc(method)))
        shown.append(
            json.dumps([daemon.status(), daemon.rpc("nvmf_subsystem_get_qpairs", nqn=NQN)])
        )
        for method, params in [
            ("keyring_file_add_key", {"name": first.text, "path": str(paths[0])}),
            ("keyring_file_add_key", {"name": "new", "path": f"/{first.text}"}),
            ("keyring_file_remove_key", {"name": first.text}),
            ("nvmf_subsystem_set_keys", {"nqn": NQN, "host": HOST, "dhchap_key": first.text}),
        ]:
            shown.append(failure(daemon.rpc, method, **params).message)
        site.save(daemon, site.folder / "saved.json", check=True)
        daemon.stop()
        shown += [daemon.log, (site.folder / "saved.json").read_text()]
        assert not [text for text in shown for key in keys if key.is_in(text)]
        return shown[-1]

    daemon = site.lab.daemon(site.namespace, *EXPORT, *flags, *noisy)
    assert "--dhchap-secret" in daemon.stdout and f"with a key, {HOST}" in daemon.stdout
    daemon.rpc("nvmf_set_config", dhchap_digests=["sha384"])
    saved = exercise(daemon)
    assert all(path.name in saved for path in paths) and '"sha512"' not in saved
    assert first.is_in(paths[0].read_text())

    daemon = site.start(saved, *noisy)
    host = host_of(site, first)
    assert Transaction(host, host.unauthenticated()).run().hash == "sha384"
    assert exercise(daemon) == saved
    paths[1].chmod(0o644)
    refusal(site.check(saved), str(paths[1]), "chmod 600")


def test_bad_flags(site):
    key = Key.random()
    good, shared = key.save(site.folder), key.save(site.folder)
    shared.chmod(0o604)
    host = ["--allow-host", HOST]
    for flags, words in [
        (["--dhchap-key", good], "--allow-host"),
        (["--dhchap-key", good, "--allow-any-host"], "--allow-host"),
        ([*host, "--dhchap-ctrl-key", good], "add --dhchap-key"),
        ([*host, "--dhchap-key", good, "--dhchap-key", good], "one for each"),
        ([*host, "--dhchap-key", shared], "chmod 600"),
        ([*host, "--dhchap-key", key.text], "a key itself"),
    ]:
        assert not key.is_in(refusal(site.nvmfxd("start", *EXPORT, *flags), words, status=2))


@pytest.mark.parametrize("nested", [True, False])
def test_keys_inside_nvmetclis_file(site, nested):
    keys = key, controller_key = Key.random(32, 1), Key.random()
    content = json.loads(sample("nvmetcli"))
    values = {"key": key.text + "\n", "ctrl_key": controller_key.text, "hash": "hmac(sha256)"}
    flat = {f"dhchap_{name}": value for name, value in values.items()}
    content["hosts"][0] |= {"dhchap": values} if nested else flat
    nqn = next(each["nqn"] for each in content["subsystems"] if each.get("allowed_hosts"))

    site.write(content).chmod(0o644)
    shown = [refusal(site.check(content), "hosts[0]", "chmod 600")]
    site.file.chmod(0o600)
    cut_short = json.dumps(content).replace(key.text, key.text[:-5] + ":")
    shown.append(refusal(site.check(cut_short), "hosts[0]", "copy all of it"))
    shown.append(site.check(content, "--json").stdout)

    daemon = site.start(content, "--log-level", "debug")
    host_of(site, key, controller_key, nqn=nqn).connect().enable()
    assert assert_refused(host_of(site, controller_key, nqn=nqn)) == Why.FAILED
    refused = site.save(daemon, site.file)
    assert refused.returncode == 1 and "nvmf_subsystem_set_keys" in refused.stderr
    assert key.is_in(site.file.read_text())
    shown += [refused.stderr, json.dumps(daemon.rpc("keyring_get_keys")), daemon.log]

    daemon.rpc("keyring_file_add_key", name="moved", path=str(key.save(site.folder)))
    daemon.rpc("nvmf_subsystem_set_keys", nqn=nqn, host=HOST, dhchap_key="moved")
    site.save(daemon, site.file, check=True)
    shown.append(site.file.read_text())
    assert not [text for text in shown for each in keys if each.is_in(text)]
