# SPDX-License-Identifier: BSD-3-Clause
"""`nvmfxd upgrade`: the command, and what is handed over beside connections and devices."""

import concurrent.futures
import itertools
import json
import re
import socket
import threading

import pytest

from lab import NQN, PORT, RpcError, wait_until
from lab.metrics import fetch
from lab.process import children
from lab.secured import HOST_NQN, give_key, secured_controller
from lab.soak import sized
from lab.steering import Load
from lab.target import KIB, MIB, Target
from lab.upgrade import SlowUpgrade, daemon_from_before_upgrades
from lab.usage import descriptors, resident_bytes

OTHER_NQN = "nqn.2014-08.org.example:other"
NULL_DISK = {"num_blocks": 8, "block_size": 512}


def request(number, method, **params):
    return json.dumps({"jsonrpc": "2.0", "id": number, "method": method, "params": params})


def creation(number):
    return request(number, "bdev_null_create", name=f"N{number}", **NULL_DISK)


def bdev_names(daemon):
    return {bdev["name"] for bdev in daemon.rpc("bdev_get_bdevs")}


@pytest.mark.smoke
def test_it_reports_both_versions_and_the_pause(lab, path):
    target = Target(lab, path, "ram:8M")
    daemon, load = target.daemon, Load(target)
    old, version = daemon.pid, re.escape(daemon.status()["version"])

    result = daemon.try_upgrade("--dry-run")
    would = f"would upgrade from {version} to {version}, at {daemon.program}, and keep 3 TCP"
    assert result.returncode == 0 and re.match(would, result.stdout), result
    assert children(daemon.process.pid) == [old]
    load.advance()

    result = daemon.try_upgrade("--max-pause=60000")
    done = rf"upgraded from {version} to {version}, pid {daemon.pid}, with a pause of \d+\.\d ms\n"
    assert result.returncode == 0 and re.fullmatch(done, result.stdout), result
    assert children(daemon.process.pid) == [daemon.status()["pid"]] != [old]
    assert daemon.stdout.count("\nready") == 1 and not re.search("warning|error", daemon.stderr)
    load.finish()


def test_a_daemon_from_before_upgrades_is_left_running(lab):
    namespace = lab.namespace()
    old = daemon_from_before_upgrades(lab, namespace)
    result = namespace.run(lab.bin_dir / "nvmfxd", "upgrade", "--pid", old.pid, check=False)
    assert result.returncode == 1 and "0.1.0, is from before live upgrades" in result.stderr
    assert old.running()


def configure(target):
    """Sets one of everything. Returns a host's key."""
    rpc, where = target.rpc, {"trtype": "TCP", "traddr": target.address, "trsvcid": "4421"}
    if not rpc("nvmf_get_transports"):
        rpc("nvmf_create_transport", trtype="TCP", max_queue_depth=64)
    rpc("nvmf_create_subsystem", nqn=OTHER_NQN, serial_number="S1", ana_reporting=True)
    nsid = target.add_ram_disk(OTHER_NQN, no_auto_visible=True)
    rpc("nvmf_ns_add_host", nqn=OTHER_NQN, nsid=nsid, host=HOST_NQN)
    key = give_key(target, nqn=OTHER_NQN)
    target.add_listener(OTHER_NQN, port=4421)
    state = {"listen_address": where, "ana_state": "non_optimized"}
    rpc("nvmf_subsystem_listener_set_ana_state", nqn=OTHER_NQN, **state)
    rpc("nvmf_discovery_add_referral", address=where | {"trsvcid": "8010"})
    rpc("nvmf_set_config", discovery_filter="transport")
    rpc("bdev_set_qos_limit", name=rpc("bdev_get_bdevs")[-1]["name"], rw_ios_per_sec=50000)
    rpc("nvmfx_set_policy", name="dynamic")
    rpc("nvmfx_pin", match=HOST_NQN, path="socket")
    rpc("log_set_level", level="NOTICE")
    return key


def settings(target):
    queries = ["nvmfx_get_config", "nvmf_get_subsystems", "keyring_get_keys", "log_get_level"]
    status = target.daemon.status()
    kept = ("cores", "state_directory", "state_error", "pending", "drained")
    return [target.rpc(query) for query in queries] + [status[field] for field in kept]


@pytest.mark.parametrize("namespaces", [(), ("ram:1M",)], ids=["empty", "flags"])
def test_all_that_rpc_has_set_is_kept(lab, namespaces):
    target = Target(lab, "socket", *namespaces)
    key, before = configure(target), settings(target)
    (key_file,) = target.rpc("keyring_get_keys")
    lab.namespace().run("rm", key_file["path"])
    for _ in range(2):
        target.daemon.upgrade()
        assert settings(target) == before
    assert secured_controller(target, key, nqn=OTHER_NQN, port=4421).active_namespaces() == [1]


def test_neither_the_flags_nor_the_file_are_applied_again(lab):
    namespace, file = lab.namespace(), lab.directory() / "config.json"
    first = lab.daemon(namespace, "--ns", "ram:1M", "--nqn", NQN)
    file.write_text(json.dumps(first.rpc("nvmfx_get_config")))
    first.stop()
    for flags in (["--config", file], ["--reset", "--ns", "ram:1M", "--nqn", NQN]):
        daemon = lab.daemon(namespace, *flags)
        daemon.rpc("nvmf_delete_subsystem", nqn=NQN)
        file.write_text("not JSON")
        source = daemon.status().get("config_file")
        daemon.upgrade()
        assert len(daemon.rpc("nvmf_get_subsystems")) == 1
        assert daemon.status().get("config_file") == source
        daemon.stop()


def test_the_successor_has_the_state_directory(lab):
    flags = ["--no-default-export", "--state-dir", lab.directory()]
    daemon = lab.daemon(lab.namespace(), *flags)
    for number in range(3):
        daemon.rpc("bdev_null_create", name=f"N{number}", **NULL_DISK)
        daemon.upgrade()
    with pytest.raises(AssertionError, match="another daemon uses this state directory"):
        lab.daemon(lab.namespace(), *flags)
    daemon.rpc("bdev_null_delete", name="N0")
    daemon.kill()
    assert bdev_names(lab.daemon(lab.namespace(), *flags)) == {"N1", "N2"}


def test_a_database_that_was_deleted_is_made_again_whole(lab):
    state = lab.directory()
    flags = ["--no-default-export", "--state-dir", state]
    daemon = lab.daemon(lab.namespace(), *flags)
    daemon.rpc("bdev_null_create", name="Before", **NULL_DISK)
    for file in state.glob("state.db*"):
        file.unlink()
    daemon.upgrade()
    daemon.rpc("bdev_null_create", name="After", **NULL_DISK)
    daemon.kill()
    assert bdev_names(lab.daemon(lab.namespace(), *flags)) == {"Before", "After"}


def test_new_listeners_still_require_tls_after_ssl_was_made_the_default(lab):
    target = Target(lab, "socket", "ram:1M")
    upgrade = SlowUpgrade(lab, target.daemon)
    target.rpc("sock_set_default_impl", impl_name="ssl")
    upgrade.finish()
    target.daemon.upgrade()
    target.add_listener(NQN, port=4421)
    socket_flag = ["--rpc-socket", target.daemon.rpc_socket]
    listing = lab.namespace().run(target.daemon.program, "listen", "list", "--json", *socket_flag)
    assert [each["tls"] == "required" for each in json.loads(listing.stdout)] == [False, True]


def test_a_drained_daemon_stays_so(lab):
    daemon = lab.daemon(lab.namespace(), "--empty")
    daemon.rpc("nvmfx_drain")
    daemon.upgrade()
    assert daemon.status()["drained"]


def test_a_pending_listener_and_key_are_still_waited_for(lab):
    flags = ["--state-dir", lab.directory()]
    target = Target(lab, "socket", "ram:1M", flags=flags)
    machine, address = target.network.target, "192.0.2.9"
    machine.ip(f"address add {address}/32 dev lo")
    target.add_listener(NQN, address)
    give_key(target)
    key_file = target.rpc("keyring_get_keys")[0]["path"]
    target.daemon.stop()
    machine.ip(f"address del {address}/32 dev lo")
    machine.run("mv", key_file, f"{key_file}.away")

    daemon = Target(lab, "socket", "ram:1M", flags=flags, network=target.network).daemon
    pending = daemon.status()["pending"]
    daemon.upgrade()
    assert daemon.status()["pending"] == pending and len(pending) == 2
    machine.ip(f"address add {address}/32 dev lo")
    machine.run("mv", f"{key_file}.away", key_file)
    wait_until(lambda: not daemon.status()["pending"], "their return")


def test_no_new_host_client_or_scrape_is_refused(lab, path):
    target = Target(lab, path, "ram:1M", flags=["--metrics", "127.0.0.1", "--discovery"])
    is_over = threading.Event()

    def repeat(action):
        for count in itertools.count():
            if is_over.wait(0.002):
                return count
            action(count)

    def dial(count):
        with target.network.host.socket(socket.AF_INET) as stream:
            stream.connect((target.address, (PORT, 8009)[count % 2]))

    def scrape(_):
        assert "nvmfx_" in fetch(target.network.target).text

    def create(count):
        target.rpc("bdev_null_create", name=f"N{count}", **NULL_DISK)

    with concurrent.futures.ThreadPoolExecutor() as pool:
        jobs = [pool.submit(repeat, action) for action in (dial, scrape, create)]
        try:
            for _ in range(5):
                target.daemon.upgrade()
        finally:
            is_over.set()
    counts = [job.result() for job in jobs]
    assert all(counts) and bdev_names(target.daemon) >= {f"N{n}" for n in range(counts[2])}
    assert target.controller().active_namespaces() == [1]


@pytest.mark.parametrize("succeeds", [True, False], ids=["committed", "aborted"])
def test_clients_go_on_from_where_they_were(lab, succeeds):
    daemon = lab.daemon(lab.namespace(), "--no-default-export")
    idle, partial, single, batch, deaf = (lab.enter_context(daemon.rpc.connect()) for _ in range(5))
    long = creation(1).replace("{", "{" + " " * (40 * KIB), 1).encode()
    partial.sendall(long[:-9])
    deaf.sendall("".join(request(number, "rpc_get_methods") for number in range(200)).encode())

    upgrade = SlowUpgrade(lab, daemon, None if succeeds else "exit 3")
    single.sendall((creation(2) + creation(3)).encode())
    calls = [request(4, "spdk_get_version"), creation(5), creation(6)]
    batch.sendall(f"[{','.join(calls)}]{creation(7)}".encode())
    assert batch.recv(1, socket.MSG_PEEK) == b"["
    assert bdev_names(daemon) == set(), "queries are answered, and changes wait"
    second = daemon.try_upgrade()
    assert second.returncode == 1 and "another upgrade is under way" in second.stderr
    upgrade.finish(0 if succeeds else 1)

    def replies(client, count):
        with client.makefile() as lines:
            return [json.loads(lines.readline()) for _ in range(count)]

    partial.sendall(long[-9:])
    idle.sendall(creation(8).encode())
    assert [reply["result"] for reply in replies(partial, 1) + replies(idle, 1)] == ["N1", "N8"]
    assert [reply["result"] for reply in replies(single, 2)] == ["N2", "N3"]
    of_batch, last = replies(batch, 2)
    assert [reply["id"] for reply in [*of_batch, last] if "result" in reply] == [4, 5, 6, 7]
    assert [reply["id"] for reply in replies(deaf, 200)] == list(range(200))
    assert bdev_names(daemon) == {f"N{number}" for number in (1, 2, 3, 5, 6, 7, 8)}


def test_a_trace_ends_and_says_why(lab):
    target = Target(lab, "socket", "ram:1M")
    daemon, flow = target.daemon, target.flow(target.io_queue(target.controller()))
    with daemon.rpc.connect() as client, client.makefile() as lines:
        client.sendall(request(1, "nvmfx_start_trace", id=flow["id"]).encode())
        assert "result" in json.loads(lines.readline())
        daemon.upgrade()
        client.sendall(request(2, "nvmfx_read_feed").encode())
        assert "an upgrade of the daemon has ended it" in lines.readline()


def test_the_control_socket_alone_cannot_start_a_successor(lab):
    daemon = lab.daemon(lab.namespace(), "--empty")
    daemon.upgrade()  # its permit is used up
    with pytest.raises(RpcError, match="run `nvmfxd upgrade`"):
        daemon.rpc("nvmfx_upgrade")
    assert len(children(daemon.process.pid)) == 1


@pytest.mark.soak
@pytest.mark.optimized
def test_many_upgrades_under_load_leave_nothing_behind(lab, path):
    target = Target(lab, path, "ram:16M", lab.file(16 * MIB), workers=2)
    daemon, nsids = target.daemon, itertools.cycle([1, 2])

    def run_upgrades(count):
        """One load lasts for a limited time, so each has at most 50."""
        for first in range(0, count, 50):
            load = Load(target, connections=4, size=16 * KIB, nsid=next(nsids))
            for _ in range(min(50, count - first)):
                daemon.upgrade()
                load.advance()
            load.advance_lifted() if path == "xdp" else load.advance()
            load.finish()
            wait_until(lambda: not daemon.status()["flows"], "the load's end")
        daemon.upgrade()  # so that each reading is of a daemon that has had no host

    def readings(measure):
        return [measure(daemon.process.pid), measure(daemon.pid)]

    run_upgrades(2)
    # A client that has left may not have been closed yet, and the first reading may count it.
    first_descriptors, first_memory = readings(descriptors), readings(resident_bytes)
    run_upgrades(sized(ci=8, soak=1000))
    wait_until(
        lambda: all(map(int.__le__, readings(descriptors), first_descriptors)), "no new descriptor"
    )
    print(f"descriptors {first_descriptors} -> {readings(descriptors)}")
    print(f"resident bytes {first_memory} -> {readings(resident_bytes)}")
    (parent, serving), (first_parent, first_serving) = readings(resident_bytes), first_memory
    assert parent <= first_parent + 256 * KIB and serving <= first_serving + 4 * MIB
