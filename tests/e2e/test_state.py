# SPDX-License-Identifier: BSD-3-Clause
"""What RPC changes outlasts the daemon, and edits of the flags or the file are merged into it."""

import json
import os
import re
from pathlib import Path

import pytest

from lab import NQN, PORT, wait_until
from lab.access import PATH_STATUS, Ana
from lab.configs import HOST, sample
from lab.nvme.dhchap import Key, KeyedController, RefusedError
from lab.nvme.queue import Queue
from lab.nvme.reservations import CONFLICT, Node, Type
from lab.sandbox import NOBODY, Sandbox, refusal
from lab.state import DISCOVERY, HERE, OTHER, Machine, every_change
from lab.target import cores

THIRD = "nqn.2014-08.org.example:third"
SECOND_NQN = f"{NQN}2"


def allow(*hosts):
    return [word for host in hosts for word in ("--allow-host", host)]


def test_every_change_survives_a_kill(machine):
    machine.boot("--no-default-export", "--cores", cores(1))
    assert machine.rpc("bdev_get_bdevs") == machine.rpc("nvmf_get_transports") == []
    before = machine.configuration()
    for method, params in every_change(machine):
        machine.rpc(method, **params)
        after = machine.configuration()
        assert after != before, method
        machine.restart()
        assert machine.configuration() == after, method
        before = after


def test_revocations_reservations_and_ana_states_outlast_a_kill(machine):
    machine.export(machine.one, flags=allow(HOST, OTHER, THIRD))
    holder = machine.connect()
    node = Node(holder, holder.io_queue(), key=1)
    node.queue.run(node.register(persist=True))
    node.queue.run(node.acquire(Type.WRITE_EXCLUSIVE))
    machine.rpc("nvmf_subsystem_remove_host", nqn=NQN, host=THIRD)

    def write_status(host):
        controller = machine.connect(host_nqn=host)
        return controller.io_queue().execute(node.volume.write(0, bytes(512))).status

    machine.restart()
    assert not machine.admits(THIRD)
    assert write_status(OTHER) == CONFLICT
    closed = {"nqn": NQN, "listen_address": HERE, "ana_state": "inaccessible"}
    machine.rpc("nvmf_subsystem_listener_set_ana_state", **closed)
    machine.restart()
    assert write_status(OTHER) == PATH_STATUS[Ana.INACCESSIBLE]
    # To move the listener reopens nothing.
    machine.boot(*machine.flags, "--listen", f"0.0.0.0:{PORT}")
    assert write_status(OTHER) == PATH_STATUS[Ana.INACCESSIBLE]


def test_a_host_whose_key_was_removed_or_lost_stays_out(machine):
    key = Key.random()
    path = key.save(machine.lab.directory())
    machine.export("ram:1M")
    machine.rpc("keyring_file_add_key", name="key", path=str(path))
    machine.rpc("nvmf_subsystem_set_keys", nqn=NQN, host=HOST, dhchap_key="key")

    def authenticates():
        host = KeyedController(machine.host(NQN, port=PORT).dial, NQN, HOST, key)
        try:
            return bool(host.connect().enable())
        except RefusedError:
            return False

    away = path.rename(path.with_name("away"))
    machine.restart()
    assert list(machine.pending()) == ["key"] and not authenticates()
    away.rename(path)
    wait_until(lambda: not machine.pending(), "the key's return")
    assert authenticates()
    machine.rpc("keyring_file_remove_key", name="key")
    for _ in range(2):
        machine.restart()
        assert not authenticates() and "dhchap_key" in machine.subsystem()["hosts"][0]


def test_an_edit_takes_effect_and_what_rpc_changed_stays(machine):
    machine.export("null:1M", flags=allow(HOST, OTHER))
    machine.rpc("nvmf_subsystem_remove_host", nqn=NQN, host=OTHER)
    machine.add_subsystem(SECOND_NQN)
    machine.add_file("Two", machine.two, SECOND_NQN)
    machine.export("null:1M", machine.one, flags=allow(OTHER, THIRD))
    assert machine.hosts() == {THIRD}
    assert len(machine.uuids()) == 2 and len(machine.uuids(SECOND_NQN)) == 1

    machine.boot(*machine.flags, "--reset")
    machine.boot(*machine.flags[:-1])
    assert machine.hosts() == {OTHER, THIRD}
    assert {each["nqn"] for each in machine.rpc("nvmf_get_subsystems")} == {DISCOVERY, NQN}


def test_where_both_changed_one_setting_the_narrower_holds(machine):
    first, second = (Key.random().save(machine.lab.directory()) for _ in range(2))
    machine.export("ram:1M", flags=[*allow(HOST), "--dhchap-key", first])
    machine.rpc("keyring_file_add_key", name="rotated", path=str(second))
    machine.rpc("nvmf_subsystem_set_keys", nqn=NQN, host=HOST, dhchap_key="rotated")
    log = machine.export("ram:1M").stderr
    assert machine.subsystem()["hosts"] == [{"nqn": HOST, "dhchap_key": "rotated"}]
    assert re.search(f"{HOST}: dhchap_key: both .* narrower", log)


def test_an_edit_of_other_hosts_does_not_bring_back_a_key(machine):
    paths = {host: Key.random().save(machine.lab.directory()) for host in (HOST, OTHER, THIRD)}
    rotated = Key.random().save(machine.lab.directory())

    def export(*hosts):
        keys = [word for host in hosts for word in ("--dhchap-key", paths[host])]
        machine.export("null:1M", flags=[*allow(*hosts), *keys])

    def key_files():
        files = {key["name"]: Path(key["path"]) for key in machine.rpc("keyring_get_keys")}
        return {host["nqn"]: files[host["dhchap_key"]] for host in machine.subsystem()["hosts"]}

    export(HOST, OTHER)
    machine.rpc("keyring_file_add_key", name="key2", path=str(rotated))
    machine.rpc("nvmf_subsystem_set_keys", nqn=NQN, host=OTHER, dhchap_key="key2")
    for hosts in ((OTHER, HOST), (OTHER, HOST, THIRD), (OTHER,)):
        export(*hosts)
        assert key_files() == {host: paths[host] for host in hosts} | {OTHER: rotated}


def test_a_new_address_does_not_reopen_a_subsystem_that_is_inaccessible_on_all(machine):
    machine.export("null:1M", flags=[*allow(HOST), "--listen", f"127.0.0.2:{PORT}"])
    closed = {"listen_address": HERE | {"traddr": "127.0.0.2"}, "ana_state": "inaccessible"}
    machine.rpc("nvmf_subsystem_listener_set_ana_state", nqn=NQN, **closed)
    machine.boot(*machine.flags, "--listen", f"127.0.0.1:{PORT}")
    listeners = machine.rpc("nvmf_subsystem_get_listeners", nqn=NQN)
    assert [each["ana_states"][0]["ana_state"] for each in listeners] == ["inaccessible"] * 2


@pytest.mark.parametrize("wider", [allow(HOST, OTHER), ["--allow-any-host"]], ids=["host", "any"])
def test_an_edit_does_not_open_a_namespace_that_it_does_not_name(machine, wider):
    machine.export("ram:1M")
    machine.add_file("Private", machine.one)
    before, flags = machine.configuration(), machine.flags
    refusal(machine.try_boot("--nqn", NQN, "--ns", "ram:1M", *wider), "bdev Private", "--reset")
    machine.boot(*flags)
    assert machine.configuration() == before
    machine.export("ram:1M", machine.one, flags=wider)
    assert machine.admits(OTHER) and len(machine.uuids()) == 2


def test_a_saved_file_counts_only_for_what_was_edited_since(machine):
    machine.export(machine.one, flags=allow(HOST, OTHER))
    assert machine.save(machine.daemon, machine.file).returncode == 0
    machine.rpc("nvmf_subsystem_remove_host", nqn=NQN, host=OTHER)
    assert machine.save(machine.daemon, machine.folder / "backup.json").returncode == 0
    machine.boot("--config", machine.file)
    assert machine.hosts() == {HOST}

    # A host is added and saved, and then struck from the file by hand.
    machine.rpc("nvmf_subsystem_add_host", nqn=NQN, host=THIRD)
    assert machine.save(machine.daemon, machine.file).returncode == 0
    saved = json.loads(machine.file.read_text())
    calls = saved["subsystems"][-1]["config"]
    calls[:] = [call for call in calls if call["params"].get("host") != THIRD]
    machine.write(saved)
    for _ in range(2):
        machine.restart()
        assert machine.hosts() == {HOST}


def test_many_later_saves_do_not_let_a_file_undo_a_revocation(machine):
    machine.export("null:1M", flags=allow(HOST))
    machine.rpc("nvmf_subsystem_add_host", nqn=NQN, host=OTHER)
    assert machine.save(machine.daemon, machine.file).returncode == 0
    machine.rpc("nvmf_subsystem_remove_host", nqn=NQN, host=OTHER)
    for number in range(40):
        machine.rpc("nvmf_subsystem_add_host", nqn=NQN, host=f"{THIRD}{number}")
        machine.configuration()
    machine.boot("--config", machine.file)
    assert machine.admits(HOST) and not machine.admits(OTHER)


def test_a_save_that_is_forgotten_is_refused_if_it_is_out_of_date(machine):
    machine.export("null:1M", flags=allow(HOST))
    flags, newest = machine.flags, machine.folder / "newest.json"
    machine.rpc("nvmf_subsystem_add_host", nqn=NQN, host=OTHER)
    assert machine.save(machine.daemon, machine.file).returncode == 0
    machine.rpc("nvmf_subsystem_remove_host", nqn=NQN, host=OTHER)
    # Their saves take 10 MB together.
    for number in range(220):
        machine.rpc("nvmf_subsystem_add_host", nqn=NQN, host=f"{THIRD}{number}".ljust(220, "x"))
        machine.rpc("framework_get_config", name="nvmfx")
    refusal(machine.try_boot("--config", machine.file), str(machine.file), "save_id", "save again")
    machine.boot(*flags)
    assert machine.save(machine.daemon, newest).returncode == 0
    machine.boot("--config", newest)
    assert machine.admits(HOST) and not machine.admits(OTHER)


def test_a_backup_does_not_make_an_old_edit_count_again(machine):
    """After the removal, what is running is again what the file said before it was edited."""
    machine.export("null:1M", flags=allow(HOST))
    saved = machine.configuration()
    added = {"method": "nvmf_subsystem_add_host", "params": {"nqn": NQN, "host": OTHER}}
    saved["subsystems"][-1]["config"].append(added)
    machine.boot("--config", machine.write(saved))
    machine.rpc("nvmf_subsystem_remove_host", nqn=NQN, host=OTHER)
    machine.configuration()
    machine.restart()
    assert machine.hosts() == {HOST}


def test_empty_leaves_the_objects_alone_and_keeps_the_records(machine):
    machine.export(machine.one)
    machine.add_file("Two", machine.two)
    before, flags, uuids = machine.configuration(), machine.flags, machine.uuids()
    machine.connect()
    for _ in range(2):
        machine.boot("--empty")
        assert machine.rpc("bdev_get_bdevs") == []
        machine.rpc("nvmf_create_subsystem", nqn=NQN)
        assert machine.add_file("Again", machine.two) == 2
        assert machine.uuids() == {2: uuids[2]}
    machine.boot(*flags)
    assert machine.configuration() == before


def test_what_the_first_release_saved_keeps_its_identifiers_over_restarts(machine):
    machine.boot("--config", machine.write(sample("saved-v1")))
    nqn = "nqn.2014-08.org.example:saved"
    expected = {
        1: "9e61b3d8-4f20-47ac-b1d5-06c7e8f94a32",
        9: "b5f2091e-7a64-4c8d-83e0-92d1c6a7f43b",
    }
    first = machine.subsystem(nqn), machine.configuration()
    machine.restart()
    assert (machine.subsystem(nqn), machine.configuration()) == first
    assert {nsid: seen[2] for nsid, seen in machine.seen_by_host(nqn)[2].items()} == expected
    assert '"core": 1000' in json.dumps(first[1])


def test_keys_from_inside_a_file_are_stored_for_the_owner_alone(machine):
    key = Key.random()
    subsystem = {"nqn": NQN, "allowed_hosts": [HOST], "attr": {"allow_any_host": "0"}}
    hosts = [{"nqn": HOST, "dhchap_key": key.text}]
    machine.write({"hosts": hosts, "ports": [], "subsystems": [subsystem]}).chmod(0o600)
    machine.boot("--config", machine.file, "--listen", f"127.0.0.1:{PORT}")
    assert {path.stat().st_mode & 0o777 for path in machine.state.iterdir()} == {0o600}
    assert machine.state.stat().st_mode & 0o777 == 0o700
    saved = machine.folder / "saved.json"
    assert machine.save(machine.daemon, saved).returncode == 0
    assert not key.is_in(saved.read_text())
    machine.file.unlink()
    machine.boot("--config", saved)
    KeyedController(machine.host(NQN, port=PORT).dial, NQN, HOST, key).connect().enable()


def test_listen_does_not_publish_what_a_file_keeps_on_loopback(machine):
    machine.namespace.ip("address add 192.0.2.1/32 dev lo")
    machine.export(machine.one, flags=["--allow-any-host"])
    machine.save(machine.daemon, machine.file)
    for address in ("192.0.2.1", "0.0.0.0"):
        result = machine.try_boot("--config", machine.file, "--listen", address)
        refusal(result, NQN, "loopback", "list its hosts")
    machine.boot("--config", machine.file, "--listen", "127.0.0.2")
    machine.rpc("nvmf_subsystem_allow_any_host", nqn=NQN, allow_any_host=False)
    machine.save(machine.daemon, machine.file)
    machine.boot("--config", machine.file, "--listen", "192.0.2.1")


def test_an_edit_and_rpc_together_do_not_publish_what_neither_does(machine):
    machine.namespace.ip("address add 192.0.2.1/32 dev lo")
    export = ["--nqn", NQN, "--ns", machine.one]
    machine.boot(*export, *allow(HOST))
    machine.save(machine.daemon, machine.file)
    machine.rpc("nvmf_subsystem_allow_any_host", nqn=NQN, allow_any_host=True)
    result = machine.try_boot("--config", machine.file, "--listen", "192.0.2.1")
    refusal(result, NQN, "any host on the network", "--reset")

    machine.boot(*export, *allow(HOST), "--reset")
    address = HERE | {"traddr": "192.0.2.1"}
    machine.rpc("nvmf_subsystem_add_listener", nqn=NQN, listen_address=address)
    refusal(machine.try_boot(*export, "--allow-any-host"), NQN, "any host on the network")
    machine.boot(*export, "--allow-any-host", "--listen", "192.0.2.1")


def test_a_ram_disk_on_the_network_belongs_to_the_first_address(machine):
    machine.namespace.ip("address add 192.0.2.1/32 dev lo", "address add 192.0.2.2/32 dev lo")

    def admits(source):
        host = machine.host(NQN, None)

        def dial():
            stream = machine.lab.enter_context(machine.namespace.socket())
            stream.bind((source, 0))
            stream.connect(("192.0.2.1", PORT))
            return Queue(stream)

        host.dial = dial
        return host.try_connect().status == 0

    assert "first address" in machine.boot("--nqn", NQN, "--listen", "192.0.2.1").stdout
    assert [admits(f"192.0.2.{n}") for n in (2, 1, 2)] == [True, False, True]
    assert "belongs to 192.0.2.2" in machine.command("status").stdout
    machine.boot(*machine.flags, "--allow-any-host")
    assert admits("192.0.2.1") and admits("192.0.2.2")


def default_nqn(daemon):
    return re.search(r" -n (\S+)", daemon.stdout)[1]


def test_the_default_nqn_is_made_once_for_each_state_directory(lab, machine):
    first = default_nqn(machine.boot())
    assert default_nqn(machine.restart()) == first != default_nqn(Machine(lab).boot())
    # Controller ids go on from where they were.
    earlier = machine.connect(first).cntlid
    machine.restart()
    assert machine.connect(first).cntlid > earlier


def test_a_clone_gets_its_own_nqn_and_identifiers(lab, machine):
    def boot_as(machine_id, *flags):
        (machine.folder / "machine-id").write_text(f"{machine_id * 32}\n")
        mount = f'mount --bind {machine.folder}/machine-id /etc/machine-id && exec "$@"'
        machine.namespace.prefix = [*prefix, "unshare", "--mount", "sh", "-c", mount, "sh"]
        daemon = machine.boot("--ns", machine.one, "--allow-any-host", *flags)
        machine.namespace.prefix = prefix
        return default_nqn(daemon)

    prefix = machine.namespace.prefix
    original = boot_as("a")
    machine.add_file("Two", machine.two, original)
    uuids, serial = machine.uuids(original), machine.subsystem(original)["serial_number"]
    clone = boot_as("b")
    assert clone != original and f"--nqn {original}" in machine.daemon.stderr
    assert machine.subsystem(clone)["serial_number"] != serial
    assert machine.uuids(clone).keys() == uuids.keys()
    assert not {*machine.uuids(clone).values()} & {*uuids.values()}
    assert boot_as("b") == clone

    # To take the old name back, as the log advises, keeps what RPC has changed.
    machine.rpc("nvmf_subsystem_allow_any_host", nqn=clone, allow_any_host=False)
    boot_as("b", "--nqn", original)
    assert not machine.admits(HOST, original) and machine.uuids(original).keys() == uuids.keys()


def test_where_the_state_directory_is(lab):
    box = Sandbox(lab)

    def place(box, *flags):
        daemon = box.start(*flags)
        daemon.process.terminate()
        daemon.wait()
        return re.search("^state: (.*)", daemon.stdout, re.MULTILINE)[1]

    assert place(box) == place(box, "--rpc-socket=/run/nvmfxd/rpc.sock") == "/var/lib/nvmfxd"
    assert place(box, "--rpc-socket=/run/own.sock") == "/var/lib/nvmfxd/sockets/run/own.sock"
    service = box.through("env", "STATE_DIRECTORY=/tmp/service:/tmp/more")
    assert place(service) == "/tmp/service"
    assert place(service, "--state-dir=tmp/given") == "/tmp/given"
    nobody = box.as_nobody()
    assert place(nobody.through("env", "HOME=/tmp/me")) == "/tmp/me/.local/state/nvmfxd"
    assert place(nobody.through("env", "XDG_STATE_HOME=/tmp/xdg")) == "/tmp/xdg/nvmfxd"
    assert box.path("/tmp/xdg/nvmfxd/state.db").exists()

    assert place(nobody).startswith("not kept")
    box.path("/tmp/disk").write_bytes(bytes(4096))
    os.chown(box.path("/tmp/disk"), NOBODY, NOBODY)
    refusal(nobody.run("start", "--ns=/tmp/disk", "--allow-any-host"), "/tmp/disk", "--state-dir")
    refusal(nobody.run("start", "--state-dir=/var/lib/x"), "/var/lib/x", "Permission denied")
    refusal(box.run("start", "--state-dir=/tmp"), "another user may write")


def test_a_second_daemon_is_kept_out(machine):
    machine.boot("--empty")
    result = machine.nvmfxd("start", "--state-dir", machine.state, "--empty")
    refusal(result, str(machine.state), "another daemon", "--state-dir")


def test_every_method_that_changes_something_is_tried_over_a_kill(machine):
    """So that whoever adds one also has it stored."""
    machine.boot("--empty")
    manual = (Path(__file__).parents[2] / "docs/reference/rpc.md").read_text()
    without_effect = manual.split("### Calls that have no effect")[1].split("\n## ")[0]
    methods = {name for name in machine.rpc("rpc_get_methods") if "_get_" not in name}
    methods -= {*re.findall(r"`(\w+)`", without_effect), *dict(every_change(machine))}
    in_other_tests = {"bdev_nvme_attach_controller", "bdev_nvme_detach_controller", "nvmfx_adopt"}
    in_other_tests |= {name for name in methods if name.startswith("bdev_lvol_")}
    in_other_tests |= {name for name in methods if name.startswith("nvmfx_ns_move_")}
    in_other_tests |= {
        name for name in methods if re.match("nvmfx_(export|import|transfer)_", name)
    }
    in_other_tests |= {name for name in methods if re.match("bdev_raid_|nvmfx_mirror_", name)}
    in_other_tests |= {"bdev_examine", "bdev_set_options"}
    in_other_tests |= {"bdev_aio_rescan", "bdev_uring_rescan"}
    in_other_tests |= {"bdev_nvme_send_cmd", "nvmfx_format_drive", "nvmfx_sanitize_drive"}
    # What these change, the drive keeps.
    methods -= {"bdev_nvme_apply_firmware", "bdev_nvme_reset_controller"}
    methods -= {"nvmfx_update_drive_firmware"}
    in_other_tests |= {"nvmfx_drain", "nvmfx_undo_drain", "nvmfx_transaction"}
    in_other_tests |= {name for name in methods if name.startswith("nvmfx_subsystem_move_")}
    assert methods - in_other_tests == {
        "bdev_enable_histogram",
        "bdev_wait_for_examine",
        "framework_start_init",
        "framework_wait_init",
        "log_set_level",
        "log_set_print_level",
        "nvmfx_move_flow",
        "nvmfx_read_feed",
        "nvmfx_rebalance",
        "nvmfx_require_format",
        "nvmfx_set_slow_log",
        "nvmfx_start_capture",
        "nvmfx_upgrade",
        "nvmfx_start_trace",
        "nvmfx_stop",
        "spdk_kill_instance",
    }
