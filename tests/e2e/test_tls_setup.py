# SPDX-License-Identifier: BSD-3-Clause
"""Setting TLS up by RPC, flags, files and verbs: who gets in, what discovery says, what lasts."""

import json
import re

import pytest

from lab import NQN, PORT
from lab.access import listen_address
from lab.configs import HOST, sample
from lab.guides import examples
from lab.nvme.commands import Status
from lab.nvme.controller import Controller
from lab.nvme.dhchap import Key
from lab.nvme.queue import Queue
from lab.nvme.structures import text
from lab.nvme.tls import TlsKey, TlsSocket
from lab.rpc import RpcError
from lab.sandbox import refusal
from lab.state import DISCOVERY, HERE, OTHER
from lab.verbs import Console

STRANGER = "nqn.2014-08.org.example:stranger"
FILE_NQN, FILE_PORT = "archive", 4421
BOTH, TLS, PLAIN, NEITHER = {"tls", "plain"}, {"tls"}, {"plain"}, set()
# In the discovery log: the low bits of TREQ, and SECTYPE.
UNSAID, REQUIRED, NOT_REQUIRED = (0, 0), (1, 2), (2, 2)


class Bench(Console):
    """`key` is in the file `key_file`."""

    def __init__(self, lab):
        super().__init__(lab)
        self.key, self.key_file = self.new_key("first")

    def new_key(self, name, size=32):
        key = TlsKey.generate(size)
        return key, key.save(self.folder / f"{name}.tls")

    def start_keyed(self, *flags):
        return self.export(
            "ram:1M", flags=["--allow-host", HOST, "--tls-key", self.key_file, *flags]
        )

    def start_by_rpc(self, **listener):
        """HOST has the key, and STRANGER is allowed without one."""
        self.boot("--no-default-export")
        self.rpc("nvmf_create_transport", trtype="TCP")
        self.rpc("nvmf_create_subsystem", nqn=NQN)
        self.rpc("keyring_file_add_key", name="tls", path=self.key_file)
        self.rpc("nvmf_subsystem_add_host", nqn=NQN, host=HOST, psk="tls")
        self.rpc("nvmf_subsystem_add_host", nqn=NQN, host=STRANGER)
        self.rpc("nvmf_subsystem_add_listener", nqn=NQN, listen_address=HERE, **listener)

    def plain(self, nqn=NQN, host_nqn=HOST, port=PORT):
        return self.host(nqn, host_nqn, port)

    def secured(self, nqn=NQN, host_nqn=HOST, port=PORT, key=None):
        psk = (key or self.key).psk(host_nqn, nqn)
        dial = self.plain(port=port).dial
        return Controller(lambda: Queue(TlsSocket(dial().socket, *psk).handshake()), nqn, host_nqn)

    def ways_in(self, nqn=NQN, host_nqn=HOST, port=PORT, key=None):
        hosts = {
            "tls": self.secured(nqn, host_nqn, port, key),
            "plain": self.plain(nqn, host_nqn, port),
        }
        return {way for way, host in hosts.items() if gets_in(host)}

    def key_names(self):
        return {key["name"] for key in self.rpc("keyring_get_keys")}


def gets_in(host):
    try:
        queue = host.open()
    except (ConnectionError, EOFError):
        return False
    status = queue.execute(host.connect_command()).status
    queue.close()
    assert status in (Status.SUCCESS, Status.CONNECT_INVALID_HOST)
    return status == Status.SUCCESS


def security_in_log(host):
    _, entries = host.connect().enable().discover()
    return {text(each.subnqn): (each.treq & 3, each.sectype) for each in entries}


def nvmetcli_file(treq="required", **changes):
    content = json.loads(sample("nvmetcli"))
    content["ports"][0]["addr"] |= {"tsas": "tls1.3", "treq": treq}
    content["subsystems"][0] |= changes
    return content


@pytest.fixture
def bench(lab):
    return Bench(lab)


@pytest.mark.parametrize(
    ("listener", "keyed", "keyless"),
    [
        ({}, TLS, PLAIN),
        ({"secure_channel": True}, TLS, NEITHER),
        ({"sock_impl": "ssl", "secure_channel": False}, TLS, NEITHER),
        ({"nvmfx_tls": "optional"}, BOTH, PLAIN),
    ],
)
def test_a_listeners_rule_outlasts_an_upgrade_a_restart_and_a_save(bench, listener, keyed, keyless):
    def check():
        assert (bench.ways_in(), bench.ways_in(host_nqn=STRANGER)) == (keyed, keyless)

    bench.start_by_rpc(**listener)
    check()
    bench.do("upgrade")
    check()
    bench.restart()
    check()
    assert bench.save(bench.daemon, bench.file).returncode == 0
    bench.state = bench.folder / "other-state"
    bench.boot("--config", bench.file)
    check()


def test_a_key_guards_its_nqn_where_any_host_is_allowed(bench):
    bench.start_by_rpc()
    bench.rpc("nvmf_subsystem_allow_any_host", nqn=NQN, allow_any_host=True)
    assert (bench.ways_in(), bench.ways_in(host_nqn="nqn.any")) == (TLS, PLAIN)
    assert "it has a TLS key, and so must use TLS; connect with --tls" in bench.daemon.log
    bench.do("listen set 127.0.0.1 --tls required --force")
    assert (bench.ways_in(), bench.ways_in(host_nqn="nqn.any")) == (TLS, NEITHER)


def test_subsystems_on_one_port_keep_their_own_rules_and_keys(bench):
    bench.start_by_rpc(secure_channel=True)
    assert bench.ways_in(DISCOVERY) == NEITHER
    bench.add_subsystem(OTHER)
    assert (bench.ways_in(), bench.ways_in(OTHER)) == (TLS, PLAIN)
    assert bench.ways_in(host_nqn=STRANGER) == NEITHER
    assert "the listener requires TLS" in bench.daemon.log
    for change in ({"nqn": OTHER}, {"host_nqn": STRANGER}, {"nqn": DISCOVERY}):
        assert bench.secured().try_connect(**change).status == Status.CONNECT_INVALID_HOST

    log = security_in_log(bench.plain(DISCOVERY))
    assert log == {DISCOVERY: UNSAID, NQN: REQUIRED, OTHER: UNSAID}
    bench.rpc("nvmf_delete_subsystem", nqn=OTHER)
    assert bench.ways_in(DISCOVERY) == NEITHER


def test_discovery_tells_each_host_what_applies_to_it(bench):
    def said():
        return [security_in_log(bench.plain(DISCOVERY, host))[NQN] for host in (HOST, STRANGER)]

    bench.start_by_rpc()
    assert said() == [REQUIRED, UNSAID]
    watcher = bench.plain(DISCOVERY).connect().enable()
    generations = [watcher.discover()[0].genctr]
    bench.do("listen set 127.0.0.1 --tls optional")
    assert said() == [NOT_REQUIRED, UNSAID]
    generations.append(watcher.discover()[0].genctr)
    bench.rpc("nvmfx_set_tls_key", nqn=NQN, host=STRANGER, psk="tls")
    assert said() == [NOT_REQUIRED, NOT_REQUIRED]
    assert generations[0] < generations[1] < watcher.discover()[0].genctr

    referral = {"address": listen_address("127.0.0.9"), "subnqn": OTHER}
    bench.rpc("nvmf_discovery_add_referral", secure_channel=True, **referral)
    assert security_in_log(bench.plain(DISCOVERY))[OTHER] == REQUIRED


def test_the_flag_secures_the_listeners_and_discovery(bench):
    printed = bench.start_keyed("--discovery").stdout
    assert "listens on 127.0.0.1:4420, TLS required\n" in printed
    assert f"allows, with a TLS key, {HOST}\n" in printed
    commands = examples("tls.md", "On a Linux host")[1].replace("192.0.2.1", "127.0.0.1")
    commands = commands.replace("nqn.2014-08.org.example:db", NQN)
    assert re.findall("^  (nvme .*)", printed, re.MULTILINE) == commands.splitlines()

    assert (bench.ways_in(), bench.ways_in(DISCOVERY)) == (TLS, TLS)
    assert security_in_log(bench.secured(DISCOVERY)) == {DISCOVERY: REQUIRED, NQN: REQUIRED}
    assert bench.ways_in(DISCOVERY, port=8009) == BOTH
    assert security_in_log(bench.plain(DISCOVERY, port=8009)) == {
        DISCOVERY: NOT_REQUIRED,
        NQN: REQUIRED,
    }
    bench.do("host remove --any -s discovery --force")
    assert bench.ways_in(DISCOVERY, port=8009) == TLS

    bench.do(f"host add {STRANGER}")
    bench.do("listen add 127.0.0.1:4430")
    assert [bench.ways_in(host_nqn=STRANGER, port=port) for port in (PORT, 4430)] == [NEITHER] * 2


def test_each_host_gets_the_key_in_its_place(bench):
    second, path = bench.new_key("second", 48)
    bench.start_keyed("--allow-host", STRANGER, "--tls-key", path)
    ways = [
        bench.ways_in(NQN, host, key=key)
        for host in (HOST, STRANGER)
        for key in (bench.key, second)
    ]
    assert ways == [TLS, NEITHER, NEITHER, TLS]


def test_a_new_key_leaves_connections_alone_and_outlasts_the_flag(bench):
    bench.start_keyed()
    controller = bench.secured().connect().enable()
    queue, volume = controller.io_queue(), controller.volume(1)
    queue.run(volume.write(0, b"kept" * 1024))
    for name in ("second", "third"):
        new, path = bench.new_key(name)
        assert "--tls" in bench.do(f"host set {HOST} --tls-key {path}")
    assert queue.run(volume.read(0, 4096)) == b"kept" * 1024
    assert bench.key_names() == {"tls-key0", "host-key1"}
    for _ in range(2):
        for nqn in (NQN, DISCOVERY):
            assert (bench.ways_in(nqn), bench.ways_in(nqn, key=new)) == (NEITHER, TLS)
        bench.restart()

    bench.do(f"host remove {HOST} --force")
    assert (bench.hosts(DISCOVERY), bench.key_names()) == (set(), {"tls-key0"})


def test_moving_a_connected_host_to_tls_and_back(bench):
    bench.exporting("ram:1M")
    plain = bench.connect()
    bench.refuses(f"host set {HOST} --tls-key {bench.key_file}", "a first key", "--force")
    bench.do("listen set 127.0.0.1 --tls optional")
    bench.do(f"host set {HOST} --tls-key {bench.key_file}")
    secured = bench.secured().connect().enable()
    assert plain.active_namespaces() == [1]
    assert bench.table("listen list")[1][-1] == "optional"
    assert bench.table("host list -s lab")[1][:3] == [HOST, "yes", "TLS"]
    qpairs = bench.rpc("nvmf_subsystem_get_qpairs", nqn=NQN)
    assert [each.get("tls") for each in qpairs] == [None, "TLS_AES_128_GCM_SHA256"]

    bench.refuses("listen set 127.0.0.1 --tls per-host", "plain TCP", HOST, "--force")
    bench.do("listen set 127.0.0.1 --tls per-host --force")
    plain.admin.expect_closed()
    assert secured.active_namespaces() == [1]

    bench.refuses(f"host set {HOST} --no-tls-key", "disconnects", "--force")
    bench.do(f"host set {HOST} --no-tls-key --force")
    secured.admin.expect_closed()
    assert (bench.ways_in(), bench.key_names(), bench.hosts(DISCOVERY)) == (PLAIN, set(), set())


def test_discovery_keeps_a_key_until_the_last_subsystem_gives_it_up(bench):
    bench.exporting()
    bench.do(f"subsystem add {OTHER} --listen 127.0.0.1")
    printed = bench.do(f"host add {STRANGER} -s other --tls-key {bench.key_file}")
    assert f"-n {OTHER} --tls\n" in printed and "tlshd" in printed
    bench.rpc("nvmf_subsystem_add_host", nqn=NQN, host=STRANGER, psk="host-key0")
    bench.do("subsystem remove other")
    assert bench.ways_in(DISCOVERY, STRANGER) == BOTH
    bench.do("subsystem remove lab --force")
    assert (bench.key_names(), bench.hosts(DISCOVERY)) == (set(), set())


@pytest.mark.parametrize("change", ["a first key", "a closer listener", "a wildcard"])
def test_a_change_cuts_off_the_plain_queues_that_it_forbids(bench, change):
    bench.export("ram:1M", flags=["--allow-host", HOST, "--listen", "0.0.0.0"])
    wildcard = {"nqn": NQN, "listen_address": listen_address("0.0.0.0")}
    if change == "a wildcard":
        bench.rpc("nvmf_subsystem_add_listener", nqn=NQN, listen_address=HERE)
    controller = bench.connect()
    queue = controller.io_queue()
    if change == "a first key":
        bench.do(f"host set {HOST} --tls-key {bench.key_file} --force")
    elif change == "a closer listener":
        bench.rpc("nvmf_subsystem_add_listener", nqn=NQN, listen_address=HERE, secure_channel=True)
    else:
        bench.rpc("nvmfx_set_listener_tls", tls="required", **wildcard)
        assert controller.active_namespaces() == [1]
        bench.rpc("nvmf_subsystem_remove_listener", nqn=NQN, listen_address=HERE)
    controller.admin.expect_closed()
    queue.expect_closed()


def test_a_host_whose_key_is_removed_or_missing_stays_out(bench):
    bench.start_by_rpc()
    hidden = (bench.folder / "first.tls").rename(bench.folder / "hidden")
    bench.restart()
    assert (list(bench.pending()), bench.ways_in()) == (["tls"], NEITHER)
    bench.daemon.upgrade()
    assert (list(bench.pending()), bench.ways_in()) == (["tls"], NEITHER)
    hidden.rename(bench.key_file)
    bench.restart()
    assert bench.ways_in() == TLS

    bench.rpc("keyring_file_remove_key", name="tls")
    assert "nvmfx_set_tls_key" in bench.save(bench.daemon, bench.file, check=False).stderr
    assert bench.ways_in() == NEITHER
    for replace_daemon in (bench.daemon.upgrade, bench.restart):
        replace_daemon()
        assert bench.ways_in() == NEITHER


def test_a_failed_transaction_gives_back_the_key_and_the_rule(bench):
    bench.start_by_rpc(secure_channel=True)
    before = bench.configuration()
    calls = [
        ("nvmfx_set_listener_tls", {"nqn": NQN, "listen_address": HERE, "tls": "optional"}),
        ("nvmfx_set_tls_key", {"nqn": NQN, "host": HOST}),
        ("nvmfx_set_tls_key", {"nqn": NQN, "host": HOST, "psk": "missing"}),
    ]
    with pytest.raises(RpcError, match="no key of that name"):
        bench.rpc("nvmfx_transaction", calls=[{"method": m, "params": p} for m, p in calls])
    assert (bench.configuration(), bench.ways_in()) == (before, TLS)


def test_an_edit_does_not_undo_what_rpc_has_secured(bench):
    bench.export("ram:1M")
    bench.do(f"host set {HOST} --tls-key {bench.key_file}")
    bench.do("listen set 127.0.0.1 --tls required")
    bench.export("ram:1M", flags=["--allow-host", HOST, "--listen", "127.0.0.1:4430"])
    assert "stricter rule for TLS" in bench.daemon.log
    assert [each["tls"] for each in bench.json("listen list")] == ["required"]
    assert bench.ways_in(port=4430) == TLS


def test_an_edit_may_not_bare_a_namespace_that_it_does_not_name(bench):
    bench.start_keyed()
    bench.add_file("One", bench.one)
    result = bench.try_boot("--nqn", NQN, "--ns", "ram:1M", "--allow-host", HOST)
    refusal(result, "would open bdev One")


@pytest.mark.parametrize(
    ("treq", "ways"), [("required", TLS), ("not specified", TLS), ("not required", BOTH)]
)
def test_nvmetclis_port_with_a_key_from_the_flag(bench, treq, ways):
    flags = ["--config", bench.write(nvmetcli_file(treq)), "--tls-key", bench.key_file]
    assert f"with a TLS key, {HOST}" in bench.nvmfxd("check", *flags).stdout
    bench.boot(*flags)
    assert bench.ways_in(FILE_NQN, port=FILE_PORT) == ways
    bench.boot(*flags, "--listen", "127.0.0.1:4430")
    assert bench.ways_in(FILE_NQN, port=4430) == ways

    assert bench.save(bench.daemon, bench.folder / "saved.json").returncode == 0
    bench.boot("--config", bench.folder / "saved.json", "--tls-key", bench.key_file)
    assert "--tls-key has no effect" in bench.daemon.log
    assert bench.ways_in(FILE_NQN, port=4430) == ways


def test_nvmetclis_port_with_a_key_that_comes_later(bench):
    assert "no host has a TLS key" in bench.boot("--config", bench.write(nvmetcli_file())).stdout
    assert bench.ways_in(FILE_NQN, port=FILE_PORT) == NEITHER
    bench.do(f"host set {HOST} --tls-key {bench.key_file}")
    bench.restart()
    assert bench.ways_in(FILE_NQN, port=FILE_PORT) == TLS


def test_a_key_for_a_host_of_an_open_subsystem(bench):
    content = nvmetcli_file(allowed_hosts=[], attr={"allow_any_host": "1"})
    flags = ["--config", bench.write(content), "--tls-key", bench.key_file]
    refusal(bench.try_boot(*flags), "name the key's host with --allow-host")
    bench.boot(*flags, "--allow-host", STRANGER)
    assert [bench.ways_in(FILE_NQN, host, FILE_PORT) for host in (STRANGER, HOST)] == [TLS, NEITHER]


def test_spdks_ssl_sockets_as_the_default(bench):
    bench.boot("--config", bench.write(sample("spdk").replace('"uring"', '"ssl"')))
    assert {each["tls"] for each in bench.json("listen list")} == {"required"}
    assert "TLS required" in bench.nvmfxd("check", "--config", bench.file).stdout
    bench.boot("--empty")
    bench.rpc("sock_set_default_impl", impl_name="ssl")
    bench.do(f"subsystem add {NQN} --listen 127.0.0.1 --allow-any-host")
    assert bench.ways_in() == NEITHER


def test_the_guides_calls_with_spdks_client(lab, bench):
    bench.boot("--empty")
    spdk = lab.spdk_rpc(bench.daemon)
    spdk("nvmf_create_transport -t tcp")
    spdk(f"nvmf_create_subsystem {NQN}")
    (block,) = examples("tls.md", "With SPDK's calls and files")
    names = {"$rpc ": "", "/etc/nvmfxd/db1.tls": bench.key_file, "192.0.2.1": "127.0.0.1"}
    names |= {"nqn.2014-08.org.example:db1": HOST, "nqn.2014-08.org.example:db": NQN}
    for old, new in names.items():
        block = block.replace(old, new)
    for line in block.splitlines():
        spdk(line)
    assert bench.ways_in() == TLS


def test_calls_that_are_refused(bench):
    bench.start_by_rpc()
    bench.rpc("keyring_file_add_key", name="chap", path=str(Key.random().save(bench.folder)))
    host, new = {"nqn": NQN, "host": HOST}, {"nqn": NQN, "host": "nqn.new"}
    listener = {"nqn": NQN, "listen_address": listen_address("127.0.0.2")}
    rdma = listener | {"listen_address": HERE | {"trtype": "RDMA"}}
    before = bench.configuration()
    for method, params, code, words in [
        ("nvmf_subsystem_add_host", new | {"psk": "missing"}, -32603, "no key of that name"),
        ("nvmf_subsystem_add_host", new | {"psk": "chap"}, -32603, "gen-tls-key"),
        ("nvmf_subsystem_add_host", new | {"dhchap_key": "tls"}, -32602, "gen-dhchap-key"),
        ("nvmf_subsystem_add_host", new | {"psk": str(bench.key)}, -32602, "a key itself"),
        ("nvmf_subsystem_add_host", host, -32603, "nvmfx_set_tls_key"),
        ("nvmf_subsystem_set_keys", host | {"psk": "tls"}, -32602, "nvmfx_set_tls_key"),
        ("nvmfx_set_tls_key", host | {"psk": ""}, -32602, "is empty"),
        ("nvmfx_set_tls_key", new | {"psk": "tls"}, -22, "does not list"),
        ("nvmfx_set_listener_tls", listener | {"tls": "required"}, -32602, "does not listen"),
        ("nvmf_subsystem_add_listener", rdma | {"secure_channel": True}, -32602, "RDMA has no TLS"),
        (
            "nvmf_subsystem_add_listener",
            listener | {"secure_channel": True, "nvmfx_tls": "optional"},
            -32602,
            "nvmfx_tls",
        ),
    ]:
        with pytest.raises(RpcError, match=words) as failure:
            bench.rpc(method, **params)
        assert (failure.value.code, bench.configuration()) == (code, before), params
    assert str(bench.key).split(":")[2] not in bench.daemon.log

    bench.rpc("nvmf_subsystem_set_keys", **host)
    assert bench.ways_in() == TLS


def test_flags_and_files_that_are_refused(bench):
    chap = Key.random().save(bench.folder)
    _, public = bench.new_key("public")
    (bench.folder / "public.tls").chmod(0o644)
    keyed, host = ["--tls-key", bench.key_file], ["--ns=ram:1M", "--allow-host", HOST]
    plain_file = bench.folder / "plain.json"
    bench.write(sample("nvmetcli")).rename(plain_file)
    secure = ["--config", bench.write(nvmetcli_file())]
    for flags, status, words in [
        (["--ns=ram:1M", *keyed], 2, "--allow-host"),
        (["--empty", *keyed], 2, "no effect"),
        ([*host, *keyed, *keyed], 2, "2 files do not match 1"),
        ([*host, "--tls-key", str(bench.key)], 2, "a key itself"),
        ([*host, "--tls-key", chap], 2, "gen-tls-key"),
        ([*host, "--tls-key", public], 2, "chmod 600"),
        ([*host, "--dhchap-key", bench.key_file], 2, "a key for TLS"),
        ([*host, *keyed, "--listen=rdma://127.0.0.1"], 1, "RDMA has no TLS"),
        (["--config", plain_file, *keyed], 1, "no listener is for TLS"),
        ([*secure, *keyed, "--allow-host", STRANGER], 1, f"allows host {STRANGER}"),
        (
            [*secure, *keyed, "--allow-host", HOST, "--dhchap-key", chap],
            2,
            "--dhchap-key does not go",
        ),
    ]:
        message = refusal(bench.try_boot(*flags), words, status=status)
        assert str(bench.key).split(":")[2] not in message
    refusal(bench.nvmfxd("check", "--tls-key", public), "chmod 600")

    bench.start_keyed()
    bench.refuses(f"host set {HOST} --tls-key {chap}", "gen-tls-key")
    bench.refuses(f"host set {HOST} --tls-key {bench.key_file} --no-key", "two commands", status=2)


def test_a_key_file_as_editors_save_it(bench):
    bench.start_by_rpc()
    for number, form in enumerate(["{}", "{}\r\n", "\ufeff{}\r\n", "\n  {}  \n\n"]):
        key, path = bench.new_key(number)
        (bench.folder / f"{number}.tls").write_bytes(form.format(key).encode())
        bench.do(f"host set {HOST} --tls-key {path}")
        assert bench.ways_in(key=key) == TLS


def test_no_key_in_what_the_daemon_says_or_stores(bench):
    bench.start_keyed("--log-level=debug")
    second, path = bench.new_key("second")
    said = [bench.do(f"host add {STRANGER} --tls-key {path}", "--json")]
    bench.secured().connect().enable()
    assert bench.ways_in(key=second) == NEITHER
    bench.save(bench.daemon, bench.file)
    said += [bench.do(line) for line in ("status", "status --json", "host list --json")]
    for method in (
        "keyring_get_keys",
        "nvmf_get_subsystems",
        "nvmfx_get_exports",
        "nvmfx_get_config",
    ):
        said.append(json.dumps(bench.rpc(method)))
    assert "keyring_file_add_key" in bench.daemon.log, "the log of changes"
    files = [bench.file, *bench.state.glob("state.db*")]
    everything = "".join([*said, bench.daemon.log]).encode() + b"".join(
        file.read_bytes() for file in files
    )
    assert path.encode() in everything
    for key, host in ((bench.key, HOST), (second, STRANGER)):
        secrets = [key.secret, key.retained(host), key.psk(host, NQN)[1]]
        forms = [
            str(key).split(":")[2][:16].encode(),
            *secrets,
            *(each.hex().encode() for each in secrets),
        ]
        assert [form for form in forms if form in everything] == []
