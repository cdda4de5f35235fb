# SPDX-License-Identifier: BSD-3-Clause
"""`nvmfxd subsystem`, `ns`, `host` and `listen`, and the transactions that they make."""

import os
import re
from pathlib import Path

import pytest

from lab import NQN, PORT, wait_until
from lab.access import WRITE_PROTECTED, Ana, ana_log, refusal
from lab.configs import HOST
from lab.lease import LeasedFile
from lab.nvme.dhchap import Key, KeyedController
from lab.state import DISCOVERY, OTHER, DiskFaults
from lab.target import MIB
from lab.verbs import Console

GUEST = "nqn.2014-08.org.example:guest"
UUID = "3e6a1f0c-52d7-4b89-9c14-7a0d8e2b65f3"
CONNECT = f"nvme connect -t tcp -a 127.0.0.1 -s {PORT} -n {NQN}"


@pytest.fixture
def console(lab):
    return Console(lab)


def await_no_controller(console):
    wait_until(lambda: not console.rpc("nvmf_subsystem_get_controllers", nqn=NQN), "no controller")


def test_from_nothing_to_a_host_and_back(console):
    console.boot("--no-default-export")
    assert console.do("subsystem list") == "no subsystems\n"
    console.refuses("ns add ram:1M", "nvmfxd subsystem add")
    hints = console.do(f"subsystem add {NQN} --cntlids 100-199 --serial S1 --model M1")
    assert re.findall(r"next: .*`nvmfxd (\w+) add", hints) == ["ns", "host", "listen"]
    console.do(f"host add {HOST}")
    assert CONNECT in console.do("listen add 127.0.0.1")
    options = f"--block-size 4K --nsid 5 --uuid {UUID} --eui64 0102030405060708 --max-iops 5000"
    assert console.do(f"ns add one.img {options}").splitlines() == [
        f"added namespace 5 to {NQN}: {console.one}, 1 MiB in blocks of 4096 bytes",
        "connect with:",
        f"  {CONNECT}",
    ]
    (added,) = console.json("ns add two.img --read-only --nguid " + "ab" * 16)
    assert (added["nsid"], added["nguid"], added["connect"]) == (1, "AB" * 16, [CONNECT])
    console.do("ns add ram:4M --block-size 4096 --max-read-bandwidth 1G")

    console.restart()
    controller = console.connect()
    assert 100 <= controller.cntlid <= 199 and not console.admits(GUEST)
    assert (controller.identity.sn.strip(), controller.identity.mn.strip()) == (b"S1", b"M1")
    assert ana_log(controller).states == {1: Ana.OPTIMIZED}
    fields, queue, data = controller.namespace(5), controller.io_queue(), os.urandom(4096)
    assert (fields.nguid.hex(), fields.eui64.hex()) == (UUID.replace("-", ""), "0102030405060708")
    assert console.uuids()[5] == UUID
    queue.run(controller.volumes[5].write(0, data))
    assert console.one.read_bytes()[:4096] == data
    assert queue.execute(controller.volumes[1].write(0, data)).status == WRITE_PROTECTED

    assert console.table("subsystem list")[1] == [NQN, "3", "1", "1", "1", "100-199", "yes"]
    assert console.table("ns list") == [
        ["NSID", "BDEV", "SIZE", "BLOCK", "HOSTS", "BACKEND", "NOTES"],
        ["1", "File1", "2 MiB", "512", "1", str(console.two), "read-only"],
        ["2", "Malloc0", "4 MiB", "4096", "1", "ram", "1024 MiB/s read"],
        ["5", "File0", "1 MiB", "4096", "1", str(console.one), "5000 IOPS"],
    ]
    assert console.table("host list")[1:] == [[HOST, "yes", "-", "1 path, from 127.0.0.1"]]
    assert console.table("listen list")[1:] == [
        [f"127.0.0.1:{PORT}", "listening", "1", "optimized", "per-host"]
    ]

    controller.shut_down()
    controller.admin.close()
    await_no_controller(console)
    assert [each["nsid"] for each in console.json("ns remove one.img")] == [5]
    console.do("listen remove 127.0.0.1:4420")
    console.do(f"host remove {HOST}")
    assert console.do("subsystem remove lab") == f"removed subsystem {NQN}, with 2 namespaces\n"
    console.restart()
    assert console.rpc("bdev_get_bdevs") == [] == console.json("subsystem list")
    assert console.one.read_bytes()[:4096] == data


def test_removing_what_a_host_uses_needs_force(console):
    console.exporting("one.img", f"two.img --show-to {GUEST}", f"ram:1M --show-to {HOST}")
    console.do(f"listen add 127.0.0.1:{PORT + 1}")
    console.do(f"host add {GUEST}")
    controller = console.connect()
    assert controller.active_namespaces() == [1, 3]
    in_use = ["ns remove 1", f"ns set 3 --hide-from {HOST}", f"host remove {HOST}"]
    for line in [*in_use, "listen remove 127.0.0.1", f"subsystem remove {NQN}"]:
        console.refuses(line, f"in use by host {HOST}", "--force")
    for line in ("ns remove 2", f"listen remove 127.0.0.1:{PORT + 1}", f"host remove {GUEST}"):
        console.do(line)
    console.do(f"ns set Malloc0 --hide-from {HOST} --force")
    assert controller.active_namespaces() == [1]

    console.restart()
    assert console.table("host list")[1] == [HOST, "yes", "-", "connection lost"]
    for line in ("ns remove 1", "subsystem remove lab"):
        console.refuses(line, f"host {HOST} has lost its connection", "--force")
    console.do("ns add two.img")
    console.do("ns remove two.img")
    controller = console.connect()
    console.do("ns remove 1 --force")
    assert controller.active_namespaces() == []
    console.do(f"host remove {HOST} --force")
    controller.admin.expect_closed()


@pytest.mark.parametrize("flag", ["--no-default-export", "--empty"])
def test_a_verb_that_fails_halfway_leaves_nothing(console, flag):
    console.boot(flag)
    nowhere = f"subsystem add {NQN} --allow-host {HOST} --listen 127.0.0.1 --listen 192.0.2.1"
    console.refuses(nowhere, "192.0.2.1")
    assert not console.namespace.run("ss", "--no-header", "--listening", "--tcp").stdout
    console.boot("--no-default-export")
    assert console.rpc("nvmf_get_transports") == [] == console.json("subsystem list")

    console.exporting("one.img", flags=[flag])
    before = console.configuration()
    console.refuses("ns add two.img --nsid 1 --max-iops 9", "NSID 1")
    steps = [
        "bdev_aio_create",
        "bdev_set_qos_limit",
        "nvmf_subsystem_add_ns",
        "bdev_set_qos_limit",
        "bdev_aio_delete",
    ]
    assert re.findall(r"uid 0, pid \d+: (\w+)", console.daemon.stderr)[-5:] == steps
    console.refuses("ns add ram:1M --shared", "cannot be shared")
    console.refuses("ns set 1 --max-iops 9 --ana-group 999", "ANA group 999")
    key = Key.random().save(console.lab.directory())
    console.refuses(f"host add {GUEST} --dhchap-key {key} --dhchap-ctrl-key none.key", "none.key")
    console.boot("--no-default-export")
    if flag == "--empty":
        assert console.json("subsystem list") == []
    else:
        assert console.configuration() == before


@pytest.mark.parametrize(("nsid", "bdevs"), [(2, ["File0", "File1"]), (1, ["File0"])])
def test_the_daemon_finishes_or_undoes_the_verb_of_a_killed_client(lab, console, nsid, bdevs):
    console.exporting("one.img")
    slow = LeasedFile(lab, console.two)
    client = console.begin(f"ns add {console.two} --nsid {nsid}")
    slow.wait_for_opener()
    client.kill()
    slow.release()
    console.daemon.stop()  # which waits for the calls in progress
    console.restart()
    assert [(each["bdev"], bool(each["nsid"])) for each in console.json("ns list")] == [
        (name, True) for name in bdevs
    ]


def test_a_verb_whose_name_is_taken_meanwhile_chooses_another(lab, console):
    console.exporting()
    slow = LeasedFile(lab, console.one)
    client = console.begin(f"ns add {console.one}")
    slow.wait_for_opener()
    console.do("ns add two.img")
    slow.release()
    client.wait()
    backends = {each["bdev"]: each["backend"] for each in console.json("ns list")}
    assert backends == {"File0": str(console.two), "File1": str(console.one)}


def test_a_verb_that_cannot_be_stored_is_undone(lab, console):
    faults = DiskFaults.create(lab)
    with faults.watching():
        console.exporting("one.img")
    faults.syncs_fail = 1
    assert "undone" in console.attempt("ns add two.img").stderr
    assert "in force" in console.attempt("subsystem remove lab").stderr
    assert console.rpc("bdev_get_bdevs") == []
    faults.syncs_fail = 0
    wait_until(lambda: not console.daemon.status()["state_error"], "the state to be stored")


def test_changing_namespaces_and_listeners(console):
    console.exporting("one.img --max-iops 7", f"ram:1M --show-to {GUEST}")
    controller = console.connect()
    changed = console.table("ns set one.img --max-bandwidth 2G --max-write-bandwidth 5M")
    assert changed[1][-1] == "7 IOPS, 2048 MiB/s, 5 MiB/s written"
    console.do("ns set 1 --max-iops 0")
    limits = console.rpc("bdev_get_bdevs", name="File0")[0]["assigned_rate_limits"]
    assert list(limits.values()) == [0, 2048, 0, 5]

    os.truncate(console.one, 3 * MIB)
    assert console.table("ns rescan 1")[1][2] == "3 MiB"
    assert controller.namespace(1).nsze == 3 * MIB // 512
    console.do(f"ns set 2 --show-to {HOST} --ana-group 2")
    console.do("listen set 127.0.0.1 --ana-state non-optimized --ana-group 2")
    assert ana_log(controller).states == {1: Ana.OPTIMIZED, 2: Ana.NON_OPTIMIZED}
    console.do("listen add [::1]:4421 --ana-state inaccessible")
    states = {each["address"]: each["ana_state"] for each in console.json("listen list")}
    assert states == {f"127.0.0.1:{PORT}": "mixed", "[::1]:4421": "inaccessible"}


def test_storage_that_is_missing_is_listed_and_can_be_removed(console):
    console.exporting("one.img")
    console.one.unlink()
    console.restart()
    assert console.table("ns list")[1][-2:] == [str(console.one), "pending"]
    console.do("ns remove one.img")
    assert console.pending() == {} and console.do("ns list") == "no namespaces\n"


def test_a_ram_disk_moves_to_another_subsystem(console):
    console.exporting("ram:1M", "one.img")
    controller, data = console.connect(), os.urandom(512)
    controller.io_queue().run(controller.volumes[1].write(0, data))
    console.do(f"subsystem add {OTHER} --listen 127.0.0.1 --allow-any-host")
    console.refuses("ns remove 1", "2 subsystems", "--subsystem lab")
    console.refuses("ns add one.img -s other", f"exported already, as namespace 2 of {NQN}")
    assert "bdev:Malloc0" in console.do("ns remove 1 -s lab --keep-open --force")
    console.do("ns remove File0 --keep-open --force")
    assert console.table("ns list")[1] == [
        "-",
        "-",
        "Malloc0",
        "1 MiB",
        "512",
        "0",
        "ram",
        "not exported",
    ]
    console.refuses("ns add one.img -s other", "bdev:File0")
    console.do("ns remove one.img")
    console.do("ns add bdev:Malloc0 -s other")
    controller = console.connect(OTHER)
    assert controller.io_queue().run(controller.volumes[1].read(0, 512)) == data
    assert [row[:3] for row in console.table("ns list")[1:]] == [["other", "1", "Malloc0"]]

    console.do("subsystem add nqn.2014-08.com.example:other")
    console.refuses("host list -s other", "several", "whole NQN")
    assert console.json("ns list")[0]["subsystem"] == OTHER


def test_a_drive_stays_attached_until_its_last_namespace_goes(lab, console):
    """A remote controller has the same methods."""
    far = lab.daemon(
        console.namespace, "--nqn", OTHER, "--listen", "127.0.0.2", "--ns=ram:1M", "--ns=ram:2M"
    )
    console.exporting()
    address = {"trtype": "TCP", "traddr": "127.0.0.2", "trsvcid": str(PORT), "subnqn": OTHER}
    attach = {"method": "bdev_nvme_attach_controller", "params": {"name": "Far"} | address}

    def export(**options):
        namespace = {"bdev_name": {"result_of": 0}} | options
        params = {"nqn": NQN, "namespace": namespace}
        return [attach, {"method": "nvmf_subsystem_add_ns", "params": params}]

    assert "NSID 7" in refusal(console.rpc, "nvmfx_transaction", calls=export(nsid=7)).message
    assert console.rpc("bdev_get_bdevs") == []
    assert console.rpc("nvmfx_transaction", calls=export()) == [["Farn1", "Farn2"], [7, 1]]
    console.do("ns remove 7")
    assert [each["nsid"] for each in console.json("ns list")] == [1, None]
    console.refuses("ns remove Farn1", "other namespaces")
    console.do("ns remove 1")
    assert console.rpc("bdev_get_bdevs") == []
    wait_until(lambda: not far.status()["flows"], "the controller to be detached")


def test_keys_come_and_go_with_their_host(lab, console):
    def admits(*keys):
        host = KeyedController(console.host(NQN, port=PORT).dial, NQN, GUEST, *keys)
        return host.connect().enable().active_namespaces() == [1]

    console.exporting("ram:1M")
    old, new, own = Key.random(), Key.random(), Key.random()
    path, own_path = old.save(lab.directory()), own.save(lab.directory())
    assert "--dhchap-secret" in console.do(f"host add {GUEST} --dhchap-key {path}")
    assert admits(old)
    os.replace(new.save(lab.directory()), path)
    console.do(f"host set {GUEST} --dhchap-key {path} --dhchap-ctrl-key {own_path}")
    assert admits(new, own) and len(console.rpc("keyring_get_keys")) == 2
    assert console.table("host list")[2][:3] == [GUEST, "yes", "both"]

    controller = console.connect()
    console.refuses(f"host set {HOST} --dhchap-key {path}", "first key", "--force")
    console.do(f"host set {HOST} --dhchap-key {path} --force")
    controller.admin.expect_closed()
    console.do(f"host set {HOST} --no-key")
    assert console.connect().active_namespaces() == [1]
    console.do(f"host add {HOST} -s discovery --dhchap-key {path}")
    console.do(f"host remove {HOST} -s {DISCOVERY}")
    console.do("subsystem remove lab --force")
    assert console.rpc("keyring_get_keys") == []


def test_what_is_open_only_by_default_gets_no_file_and_no_network(console):
    console.boot("--nqn", NQN, "--ns", "ram:1M")
    console.refuses("ns add one.img", "no list of hosts", "--force")
    console.refuses(f"listen add 0.0.0.0:{PORT + 1}", "open its data", "--force")
    assert "any host" in console.do("ns add ram:1M")
    stranger = console.connect(host_nqn=GUEST)
    assert [row[0] for row in console.table("host list")] == ["HOST", GUEST, "any host"]
    console.refuses(f"host remove {GUEST}", "does not list", "--any")
    console.do(f"host add {HOST}")
    console.refuses("host remove --any", GUEST, "--force")
    console.do("host remove --any --force")
    stranger.admin.expect_closed()
    console.do("ns add one.img")
    assert console.admits(HOST) and not console.admits(GUEST)
    console.do("host add --any")
    assert console.admits(GUEST)


@pytest.mark.parametrize("address", ["127.0.0.1", "0.0.0.0"], ids=["any host", "first address"])
def test_removing_a_host_does_not_open_its_masked_disk_to_its_bare_nqn(lab, console, address):
    console.boot("--nqn", NQN, "--ns", "ram:1M", "--listen", address)
    add = f"host add {GUEST} --dhchap-key {Key.random().save(lab.directory())}"
    assert "note: any host" in console.do(add)
    assert "can still connect" in console.do(f"host remove {GUEST}")
    console.do(add)
    console.do(f"ns add one.img --show-to {GUEST}")
    console.refuses(f"host remove {GUEST}", "namespace 2 without a key", "--hide-from", "--force")
    console.do(f"host remove {GUEST} --force")
    assert console.connect(host_nqn=GUEST).active_namespaces() == [1, 2]
    console.do(f"{add} --force")
    await_no_controller(console)
    console.do("host remove --any")
    assert "note" not in console.do(f"host remove {GUEST}")
    assert not console.admits(GUEST)


def test_two_daemons_share_a_file_as_the_first_one_says(lab, console):
    console.exporting(subsystem=["--cntlids=1-99"])
    advice = console.do("ns add one.img --shared --block-size 4K")
    serial, namespace = re.findall(r"^  \w+ add (.*)", advice, re.MULTILINE)
    second = Console(lab).exporting(subsystem=["--cntlids=100-199", *serial.split()])
    second.refuses(f"ns add {console.one}", str(console.one))
    assert "--cntlids" not in second.do(f"ns add {console.one} {namespace}")
    hosts = [each.connect() for each in (console, second)]
    assert [each.cntlid for each in hosts] == [1, 100]
    assert hosts[0].identifiers(1) == hosts[1].identifiers(1)
    data = os.urandom(4096)
    hosts[0].io_queue().run(hosts[0].volumes[1].write(0, data))
    assert hosts[1].io_queue().run(hosts[1].volumes[1].read(0, 4096)) == data


WRONG_WORDS = [
    ("ns", "command is missing", "nvmfxd ns --help"),
    ("ns create", '"create"', "nvmfxd ns --help"),
    ("ns add", "SPEC is missing", "nvmfxd ns add --help"),
    ("ns add ''", "empty"),
    ("ns add ram:1M --block-size 1000", "--block-size", "power of two"),
    ("ns add ram:1M --uuid 7", "--uuid"),
    ("ns add ram:1M --eui64 01", "--eui64", "16 hexadecimal"),
    ("ns set 1 --max-bandwidth 100", "--max-bandwidth", "200M"),
    ("ns set 1", "nothing to set"),
    ("subsystem add a --cntlids 9-1", "--cntlids", "1-9999"),
    ("subsystem add a --allow-any-host --allow-host b", "leave one"),
    ("host add", "NQN", "--any"),
    ("host add '*'", "--any"),
    ("host add a --dhchap-key DHHC-1:00:c2VjcmV0:", "key itself"),
    ("host add a --dhchap-ctrl-key k", "add --dhchap-key"),
    ("listen add example.org", "example.org"),
    ("listen set 127.0.0.1 --ana-state best", "no ANA state"),
]
IMPOSSIBLE = [
    (f"subsystem add {NQN}", "exists already"),
    ("subsystem remove none", 'no subsystem "none"', "nvmfxd subsystem list"),
    ("subsystem remove discovery", "cannot be removed"),
    ("ns add none.img", "none.img", "No such file"),
    ("ns add ram:5K --block-size 4K", "multiple of 4096"),
    ("ns add vfio:ffff:ff:1f.7 --block-size 4K", "its format"),
    ("ns add bdev:None", "no such bdev"),
    ("ns remove 9", "no namespace 9", "nvmfxd ns list"),
    ("ns rescan 1", "not a file"),
    (f"ns set 1 --show-to {HOST}", "not masked"),
    (f"host add {HOST}", "already", "nvmfxd host set"),
    ("host add 192.0.2.1", "does not look like an NQN", "/etc/nvme/hostnqn"),
    (f"host add '{GUEST} '", "does not look like an NQN", "--force"),
    ("listen add 127.0.0.1", "already", "nvmfxd listen set"),
    ("listen remove 127.0.0.9", "does not listen", "nvmfxd listen list"),
]


def test_mistakes_are_refused_with_the_way_out(console):
    console.exporting("ram:1M")
    for line, *words in WRONG_WORDS:
        console.refuses(line, *words, status=2)
    for line, *words in IMPOSSIBLE:
        console.refuses(line, *words)


def test_a_transaction_is_checked_before_any_of_it_is_made(console):
    console.boot("--empty")
    first = {"method": "nvmf_create_subsystem", "params": {"nqn": NQN}}
    for call, words in [
        (7, "must be an object"),
        ({"params": {}}, "method"),
        ({"method": "nvmfx_stop"}, "call it alone"),
        ({"method": "nvmfx_transaction", "params": {"calls": []}}, "call it alone"),
        (first | {"params": {"nqn": {"result_of": 1}}}, "earlier call"),
        (first | {"params": {"nqn": {"result_of": -1}}}, "earlier call"),
        (first | {"params": {"nqn": {"each_of": "a"}}}, "array"),
    ]:
        message = refusal(console.rpc, "nvmfx_transaction", calls=[first, call]).message
        assert "element 1" in message and words in message
    assert "array" in refusal(console.rpc, "nvmfx_transaction", calls={}).message
    assert console.json("subsystem list") == []


def test_the_manual_has_every_option_of_every_verb(console):
    manual = (Path(__file__).parents[2] / "docs/reference/verbs.md").read_text()

    def help_of(*words):
        return console.nvmfxd(*words, "--help", check=True).stdout

    for noun in ("subsystem", "ns", "host", "listen"):
        verbs = re.findall(r"^  ([a-z]+)  +[A-Z]", help_of(noun), re.MULTILINE)
        assert {"add", "remove", "list"} <= set(verbs)
        for verb in verbs:
            text = help_of(noun, verb)
            assert f"`{noun} {verb}" in manual and max(map(len, text.splitlines())) <= 80
            flags = set(re.findall(r"--[a-z0-9-]+", text)) - {"--help", "--version"}
            assert [flag for flag in flags if flag not in manual] == []
