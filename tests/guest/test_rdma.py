# SPDX-License-Identifier: BSD-3-Clause
"""Linux's nvme-rdma host against nvmfxd, on soft RoCE."""

import contextlib
import json
import re
import time

import pytest
from drives import MAIN
from rdma_rig import CONFIG, RdmaTarget, connect, fabrics_options
from roce import ROCE
from vm import MIB, PATIENCE
from vm.target import HOST_NQN

from lab import NQN, PORT, wait_until

LISTEN = f"rdma://{ROCE.address}:{PORT}"
OPEN = ("--nqn", NQN, "--allow-any-host")
KEYED_SGLS, OFFSET_SGLS, TRANSPORT_SGLS = 1 << 2, 1 << 20, 1 << 21


@pytest.fixture(scope="module", autouse=True)
def device(guest):
    with ROCE.present(guest):
        yield


@pytest.fixture
def start(rig, guest):
    def started(*arguments, cores="1"):
        target = RdmaTarget(guest, rig.program, "--cores", cores, *arguments)
        return rig.enter_context(contextlib.closing(target))

    return started


@pytest.mark.parametrize(
    ("no_srq", "max_io_size"), [(False, MIB), (True, MIB // 8)], ids=["shared", "own"]
)
def test_fio_verifies_ram_and_the_drive(rig, guest, start, no_srq, max_io_size):
    rig.bind(MAIN)
    options = {"no_srq": no_srq, "max_io_size": max_io_size}
    target = start(*RdmaTarget.configure(guest, drive=MAIN.address, **options))
    with connect(guest, namespaces=2) as connection:
        ios = sum(rig.fio_verify(disk, "4k", "8k", "36k", "1M") for disk in connection.disks)
        rig.check_reaches_image(connection.disks[1], MAIN)
        status = target.status()
        # One for the worker and one for the control thread.
        assert target.verbs_objects("cq") == 2
        assert target.verbs_objects("srq") == (0 if no_srq else 2)
    paths = {(flow["path"], flow["shared_receives"]) for flow in status["flows"]}
    assert paths == {("rdma", not no_srq)}
    counters = status["counters"]
    assert counters["rdma_commands"] >= ios
    assert counters["rdma_invalidations"] >= ios / 2
    assert counters["rdma_capsule_copies"] == 0
    assert counters["rdma_receive_requests"] >= 16 * counters["rdma_receive_doorbells"] > 0
    assert counters["rdma_send_requests"] > counters["rdma_send_doorbells"] > 0
    work_requests = counters["rdma_send_requests"] + counters["rdma_commands"]
    assert counters["rdma_completions"] < work_requests


def test_one_subsystem_on_tcp_and_rdma(rig, guest, start):
    ipv6 = f"rdma://[{ROCE.ipv6_address}]"
    listeners = ("--listen", ROCE.address, "--listen", "rdma://0.0.0.0", "--listen", ipv6)
    target = start(*OPEN, "--ns=ram:8M", *listeners)
    assert f"nvme connect -t rdma -a {ROCE.address} -s {PORT} -n {NQN}" in target.log
    assert f"listens on {ipv6}:{PORT}" in target.log
    for transport in ("tcp", "rdma"):
        where = ("-t", transport, "-a", ROCE.address, "-s", PORT)
        log = json.loads(guest.run("nvme", "discover", *where, "-o", "json").stdout)
        entries = [entry for entry in log["records"] if entry["subnqn"] == NQN]
        assert [(entry["trtype"], entry["traddr"]) for entry in entries] == [
            ("tcp", ROCE.address),
            ("rdma", ROCE.address),
            ("rdma", ROCE.ipv6_address),
        ]
        assert (entries[1]["rdma_qptype"], entries[1]["rdma_cms"]) == ("connected", "rdma-cm")

    def capsules(connection):
        identity = connection.query("id-ctrl", connection.controller)
        kinds = identity["sgls"] & (KEYED_SGLS | OFFSET_SGLS | TRANSPORT_SGLS)
        return kinds, identity["msdbd"], identity["icdoff"], identity["ioccsz"] * 16 - 64

    with connect(guest, "--transport=tcp") as over_tcp:
        assert capsules(over_tcp) == (TRANSPORT_SGLS | OFFSET_SGLS, 1, 0, 8192)
        written = rig.write_random(over_tcp.disk, 4096, MIB)
        assert {flow["path"] for flow in target.io_flows()} == {"socket"}
    with connect(guest, address=ROCE.ipv6_address) as over_rdma:
        assert capsules(over_rdma) == (KEYED_SGLS | OFFSET_SGLS, 16, 0, 4096)
        assert rig.read_digest(over_rdma.disk, 4096, MIB) == written
        queues = target.rpc("nvmf_subsystem_get_qpairs", nqn=NQN)
        assert {queue["peer_address"]["trtype"] for queue in queues} == {"RDMA"}
        guest.run("blkdiscard", "--force", "--length", 2 * MIB, over_rdma.disk)
        assert rig.read_digest(over_rdma.disk, 4096, MIB) != written


def test_every_queue_authenticates(rig, guest, start):
    key = guest.shell(f"umask 077; nvme gen-dhchap-key -n {HOST_NQN} | tee /run/rdma.key").strip()
    guarded = ("--nqn", NQN, "--allow-host", HOST_NQN, "--dhchap-key=/run/rdma.key")
    target = start(*guarded, "--ns=ram:8M", "--listen", LISTEN)
    connection = rig.enter_context(connect(guest, f"--dhchap-secret={key}"))
    queues = target.rpc("nvmf_subsystem_get_qpairs", nqn=NQN)
    assert [queue["auth"]["state"] for queue in queues] == ["completed"] * 3
    assert rig.write_random(connection.disk, 0, 8192) == rig.read_digest(connection.disk, 0, 8192)


def test_io_survives_a_reset_and_a_restart(rig, guest):
    guest.run("truncate", "--size=8M", "/run/rdma.img")
    rig.callback(guest.run, "rm", "/run/rdma.img")
    flags = ("--cores=1", *OPEN, "--ns=/run/rdma.img", "--listen", LISTEN)
    targets = [RdmaTarget(guest, rig.program, *flags)]
    rig.callback(lambda: targets[-1].close())
    connection = rig.enter_context(connect(guest, "--reconnect-delay=1"))
    written = rig.write_random(connection.disk, 0, MIB)
    guest.run("nvme", "reset", connection.controller)
    assert rig.read_digest(connection.disk, 0, MIB) == written

    job = "--name=load --direct=1 --ioengine=libaio --iodepth=8 --rw=randwrite --bs=16k --thread"
    job += " --offset=4M --size=1M --verify=crc32c --verify_fatal=1 --verify_state_save=0"
    commands = targets[0].status()["counters"]["rdma_commands"]
    load = guest.start("fio", *job.split(), "--rate_iops=32", f"--filename={connection.disk}")
    wait_until(lambda: targets[0].status()["counters"]["rdma_commands"] > commands, "I/O", PATIENCE)
    guest.run("rm", "-f", CONFIG)  # an earlier test's, which a save would not replace
    targets[0].steerctl("save", CONFIG)
    targets[0].close()
    targets.append(RdmaTarget(guest, rig.program, "--cores=1", "--config", CONFIG))
    guest.finish(load)
    assert rig.read_digest(connection.disk, 0, MIB) == written
    assert "Successfully reconnected" in guest.run("dmesg", "--read-clear").stdout


def test_a_hundred_connects_leave_nothing_behind(rig, guest, start):
    # A huge page that the kernel made of the heap would look like a leak.
    switch = "/sys/kernel/mm/transparent_hugepage/enabled"
    rig.enter_context(guest.holding(f"echo never >{switch}", f"echo always >{switch}"))
    target = start(*OPEN, "--ns=null:1M", "--listen", LISTEN)
    at_rest = target.holdings()

    def cycle(count):
        guest.shell(f"""
            for round in $(seq {count}); do
                echo {fabrics_options(ROCE.address)},nr_io_queues=1,queue_size=16 >/dev/nvme-fabrics
                echo 1 >$(echo /sys/class/nvme-fabrics/ctl/nvme*/delete_controller)
            done
        """)
        target.await_holdings(at_rest)

    cycle(10)
    time.sleep(1.5)  # Freed memory goes back a second later, and a leak could hide in it.
    warm = target.kibibytes("RssAnon")
    cycle(90)
    # One connection's structures alone are some 2 KiB.
    wait_until(lambda: target.kibibytes("RssAnon") - warm < 128, "the heap to shrink", PATIENCE)
    assert target.rpc("nvmf_get_stats")["poll_groups"][0]["io_qpairs"] == 100
    # The kernel may still have been scanning a controller that was deleted.
    guest.run("dmesg", "--clear")


def test_queues_are_spread_and_pinned_but_never_moved(rig, guest, start):
    flags = (*OPEN, "--ns=ram:8M", "--listen", LISTEN, "--metrics=127.0.0.1:9420")
    target = start(*flags, cores="0,1")
    connection = rig.enter_context(connect(guest))
    first, second = target.io_flows()
    assert {first["core"], second["core"]} == {0, 1}
    assert first["interface"] == ROCE.name
    assert re.search(rf"\n *{first['id']} .* rdma ", target.steerctl("flows").stdout)
    for change in (("--core", second["core"]), ("--path", "socket")):
        refusal = target.steerctl("move", first["id"], *change, check=False)
        assert refusal.returncode and "tied to its core's completion queue" in refusal.stderr

    assert target.rpc("nvmfx_pin", match=HOST_NQN, core=1) == {"moved": 0}
    placements = {(flow["core"], flow["placed_by"]) for flow in target.io_flows()}
    assert placements == {(0, "policy"), (1, "pin")}
    guest.run("nvme", "reset", connection.controller)
    assert [(flow["core"], flow["placed_by"]) for flow in target.io_flows()] == [(1, "pin")] * 2
    target.rpc("nvmfx_unpin", match=HOST_NQN)
    assert target.rpc("nvmfx_rebalance") == {"moved": 0}

    request = r"exec 3<>/dev/tcp/127.0.0.1/9420; printf 'GET /metrics HTTP/1.0\r\n\r\n' >&3"
    metrics = guest.run("bash", "-c", f"{request}; cat <&3").stdout
    assert 'io_queues{path="rdma"} 2\n' in metrics
    assert re.search(r"rdma_send_doorbells_total [1-9]", metrics)

    def polls():
        (device,) = target.rpc("nvmf_get_stats")["poll_groups"][1]["transports"][1]["devices"]
        return device["polls"]

    wait_until(lambda: polls() == polls(), "the worker to sleep", PATIENCE)
    asleep = polls()
    assert rig.write_random(connection.disk, 0, 8192) == rig.read_digest(connection.disk, 0, 8192)
    assert polls() > asleep
