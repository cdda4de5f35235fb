# SPDX-License-Identifier: BSD-3-Clause
"""Where keys come from (RPC, flags and files), and that they go nowhere else."""

import json
import os
from pathlib import Path

import pytest

from lab import NQN, RpcError
from lab.configs import HOST, PORT, sample
from lab.metrics import METRICS_ADDRESS, fetch
from lab.nvme.commands import DISCOVERY_NQN
from lab.nvme.dhchap import GROUPS, Key, KeyedController, RefusedError, Transaction, Why
from lab.sandbox import NOBODY, refusal
from lab.spdk import SpdkError

OTHER_HOST = "nqn.2014-08.org.example:other"
EXPORT = ["--ns", "ram:1M", "--nqn", NQN, "--listen", f"127.0.0.1:{PORT}"]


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
    shown += [json.dumps(daemon.rpc("keyring_get_keys")), daemon.log]
    site.save(daemon, site.file, check=True)
    shown.append(site.file.read_text())
    assert not [text for text in shown for each in keys if each.is_in(text)]


def test_an_empty_name_does_not_let_a_host_in_without_a_key(site, daemon):
    """As from a script whose variable is not set."""
    key, rpc = Key.random(), daemon.rpc
    rpc("keyring_file_add_key", name="key", path=str(key.save(site.folder)))
    rpc("nvmf_subsystem_add_host", nqn=NQN, host=HOST, dhchap_key="key")
    before = rpc("nvmfx_get_config")
    for method, params in [
        ("add_host", {"host": OTHER_HOST, "dhchap_key": ""}),
        ("set_keys", {"host": HOST, "dhchap_key": ""}),
        ("set_keys", {"host": HOST, "dhchap_key": "key", "dhchap_ctrlr_key": ""}),
    ]:
        assert "is empty" in failure(rpc, f"nvmf_subsystem_{method}", nqn=NQN, **params).message
    assert rpc("nvmfx_get_config") == before


def test_a_key_in_the_wrong_place_is_not_repeated(site, daemon):
    key = Key.random()
    shown = [
        site.nvmfxd("start", *EXPORT, *flags).stderr
        for flags in ([f"--dhchap-secret={key.text}"], [key.text], ["--allow-host", key.text])
    ]
    for method in ("nvmf_subsystem_add_host", "nvmf_subsystem_set_keys"):
        shown.append(failure(daemon.rpc, method, nqn=NQN, host=key.text).message)
    misplaced = sample("nvmetcli").replace(HOST, key.text)
    shown += [refusal(site.check(misplaced)), site.check(misplaced, "--json").stdout]
    stranger = site.host(key.text)
    assert stranger.open().execute(stranger.connect_command(0)).status
    shown.append(daemon.log)
    assert [text for text in shown if key.is_in(text) or "DHHC-1:***" not in text] == []


def test_a_misspelt_host_in_nvmetclis_file_does_not_lose_its_key(site):
    content = json.loads(sample("nvmetcli"))
    content["hosts"][0] = {"nqn": HOST.replace("web", "Web"), "dhchap_key": Key.random().text}
    site.write(content).chmod(0o600)
    refusal(site.check(content), "allowed_hosts", HOST, "without a key")


def test_a_key_file_from_an_editor_on_windows(site, daemon):
    key = Key.random()
    path = key.save(site.folder)
    path.write_text(key.text + "\r\n", encoding="utf-16")
    assert "UTF-8" in failure(daemon.rpc, "keyring_file_add_key", name="k", path=str(path)).message
    path.write_text(key.text + "\r\n", encoding="utf-8-sig")
    daemon.rpc("keyring_file_add_key", name="k", path=str(path))
    daemon.rpc("nvmf_subsystem_add_host", nqn=NQN, host=HOST, dhchap_key="k")
    host_of(site, key).connect().enable()


def test_removing_a_keyed_host_from_an_open_subsystem_warns(site, daemon):
    daemon.rpc("keyring_file_add_key", name="key", path=str(Key.random().save(site.folder)))
    daemon.rpc("nvmf_subsystem_add_host", nqn=NQN, host=HOST, dhchap_key="key")
    daemon.rpc("nvmf_subsystem_remove_host", nqn=NQN, host=HOST)
    site.host(NQN).connect().enable()
    assert f"{HOST} may now connect without a key" in daemon.log
