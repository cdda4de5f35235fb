# SPDX-License-Identifier: BSD-3-Clause
"""--metrics, bdev_get_iostat and nvmf_get_stats."""

import contextlib
import http.client
import re
import threading
from pathlib import Path

import pytest

from lab import NQN, RpcError, SpdkError, wait_until
from lab.metrics import METRICS_ADDRESS, METRICS_HOST, METRICS_PORT, Metrics, fetch
from lab.nvme import commands
from lab.target import KIB, Target

MANUAL = Path(__file__).resolve().parents[2] / "docs/guides/monitoring.md"
WATCHED = ("--metrics", METRICS_ADDRESS)
AWKWARD_HOST = 'nqn.2014-08.org.example:"}\\n é'
TIMED = [
    f"{extreme}{kind}_latency_ticks"
    for kind in ("read", "write", "unmap", "copy")
    for extreme in ("", "max_", "min_")
]


@pytest.fixture(scope="module")
def watched(module_lab):
    return Target(module_lab, "xdp", "ram:4M", "ram:4M", "ram:4M", workers=2, flags=WATCHED)


def scrape(target):
    return Metrics.scrape(target.network.target)


def test_each_operation_is_counted_for_its_namespace_and_host(watched):
    controller = watched.controller(host_nqn=AWKWARD_HOST)
    queue, disk = watched.io_queue(controller), controller.volume(1)
    for _ in range(3):
        queue.run(disk.write(0, bytes(4 * KIB)))
    queue.run(disk.read(0, 8 * KIB))
    queue.run(disk.flush())
    queue.run(disk.write_zeroes(0, 16 * KIB))
    queue.run(disk.dataset_management([(0, 4 * KIB), (64 * KIB, 28 * KIB)]))
    assert queue.execute(disk.read(disk.size, 4 * KIB)).status
    expected = {
        "write": (3, 12 * KIB, 0),
        "read": (1, 8 * KIB, 1),
        "flush": (1, 0, 0),
        "write_zeroes": (1, 16 * KIB, 0),
        "deallocate": (1, 32 * KIB, 0),
    }

    metrics = scrape(watched)
    owners = {"namespace": {"subsystem": NQN, "nsid": "1"}, "host": {"host": AWKWARD_HOST}}
    for group, owner in owners.items():
        for operation, counts in expected.items():
            labels = owner | {"operation": operation}
            names = (f"{group}_{name}_total" for name in ("operations", "bytes", "errors"))
            assert tuple(metrics(name, **labels) for name in names) == counts
            latency = f"{group}_latency_seconds"
            buckets = [each.value for each in metrics.series(f"{latency}_bucket", **labels)]
            assert buckets == sorted(buckets)
            assert buckets[-1] == metrics(f"{latency}_count", **labels) == counts[0]
            assert metrics(f"{latency}_sum", **labels) > 0
    assert metrics("namespace_size_bytes", nsid="1") == disk.size

    manual = MANUAL.read_text()
    own_counters = {f"nvmfx_{name}_total" for name in watched.daemon.counters()}
    for name in {sample.name for sample in metrics.samples} - own_counters:
        assert re.sub(r"^nvmfx_(namespace|host)|_(bucket|sum|count)$", "", name) in manual


def test_counters_agree_with_the_load_and_survive_moves_and_reconnects(watched):
    host = "nqn.2014-08.org.example:returning"
    cores = watched.daemon.status()["cores"]
    for visit in (1, 2):
        controller = watched.controller(host_nqn=host)
        queue, disk = watched.io_queue(controller), controller.volume(2)
        for core in cores:
            watched.rpc("nvmfx_move_flow", id=watched.flow(queue)["id"], core=core)
            queue.run(disk.read(0, 4 * KIB))
        assert scrape(watched)("host_io_queues", host=host) == 1
        watched.connections.close()
        wait_until(lambda: not scrape(watched)("host_io_queues"), "the queues to end")
        assert scrape(watched)("host_operations_total", host=host) == visit * len(cores)

    before = scrape(watched)
    report = watched.load(nsid=2, connections=2, verify=False, seconds=0.2)
    after = scrape(watched)
    for name in ("namespace_operations", "host_operations", "worker_commands", "xdp_commands"):
        assert after(f"{name}_total") - before(f"{name}_total") == report["ios"]
    for name in ("worker_busy_seconds", "tcp_segments_in", "xdp_rx_frames"):
        assert after(f"{name}_total") > before(f"{name}_total")


def test_spdks_client_reads_the_statistics(module_lab, watched):
    spdk = module_lab.spdk_rpc(watched.daemon)
    controller = watched.controller()
    queue, disk = watched.io_queue(controller), controller.volume(3)
    before = spdk("nvmf_get_stats")["poll_groups"]
    queue.run(disk.write(0, bytes(8 * KIB)))
    queue.run(disk.read(0, 4 * KIB))
    queue.run(disk.read(0, 4 * KIB))
    watched.io_queue(watched.controller())
    after = spdk("nvmf_get_stats")["poll_groups"]

    def growth(name):
        return sum(group[name] for group in after) - sum(group[name] for group in before)

    for group in after:
        (transport,) = group["transports"]
        assert (transport["trtype"], list(transport)) == ("TCP", ["trtype", "buffer_bytes_in_use"])
    assert growth("completed_nvme_io") == 3
    assert growth("admin_qpairs") == growth("io_qpairs") == 1

    everything = spdk("bdev_get_iostat")
    names = [bdev["name"] for bdev in watched.rpc("bdev_get_bdevs")]
    assert [bdev["name"] for bdev in everything["bdevs"]] == names
    (one,) = spdk(f"bdev_get_iostat --names {names[2]}")["bdevs"]
    assert one == everything["bdevs"][2]
    assert 0 < one["min_read_latency_ticks"] <= one["max_read_latency_ticks"]
    assert (
        one["read_latency_ticks"] == one["min_read_latency_ticks"] + one["max_read_latency_ticks"]
    )
    assert {name: one[name] for name in one.keys() - TIMED} == {
        "name": names[2],
        "bytes_read": 8 * KIB,
        "num_read_ops": 2,
        "bytes_written": 8 * KIB,
        "num_write_ops": 1,
        "bytes_unmapped": 0,
        "num_unmap_ops": 0,
        "bytes_copied": 0,
        "num_copy_ops": 0,
        "io_error": {},
    }
    with pytest.raises(SpdkError) as missing:
        spdk("bdev_get_iostat --names missing")
    assert missing.value.code == -19
    with pytest.raises(RpcError, match="never reset"):
        watched.rpc("bdev_get_iostat", reset_mode="all")
    with pytest.raises(RpcError, match="at most 4096"):
        watched.rpc("bdev_get_iostat", names=[names[0]] * 4097)


def test_stalled_and_rude_clients_hold_up_nobody(watched):
    namespace = watched.network.target
    with contextlib.ExitStack() as clients:
        for sent in (b"", b"GET /metr", b"\0\xff nonsense\r\n\r\n", b"GET /" + b"a" * 50_000):
            client = clients.enter_context(namespace.socket())
            client.connect((METRICS_HOST, METRICS_PORT))
            with contextlib.suppress(ConnectionError):
                client.sendall(sent)
        watched.controller().admin.run(commands.keep_alive())
        assert scrape(watched)("admin_queues") >= 1
    assert fetch(namespace, "/").status == 404
    assert fetch(namespace, method="POST").status == 405


def test_a_bad_or_taken_address_is_refused(module_lab, watched):
    def start(address):
        flags = ["--empty", "--metrics", address, "--rpc-socket", module_lab.directory() / "rpc"]
        return module_lab.run(watched.network.target, "nvmfxd", "start", *flags)

    taken, bad = start(METRICS_ADDRESS), start("localhost:9420")
    assert taken.returncode == 1
    assert f"--metrics {METRICS_ADDRESS}: cannot listen: Address already in use" in taken.stderr
    assert bad.returncode == 2
    assert "--metrics" in bad.stderr and "not a numeric IP address" in bad.stderr


def test_one_client_cannot_take_every_connection(lab):
    namespace = lab.namespace()
    lab.daemon(namespace, "--empty", *WATCHED)

    def connect(source):
        client = lab.enter_context(namespace.socket())
        client.bind((source, 0))
        client.connect((METRICS_HOST, METRICS_PORT))
        return client

    *_, last = (connect("127.0.0.2") for _ in range(100))
    assert Metrics.scrape(namespace)("admin_queues") == 0
    last.settimeout(5)  # less than the idle limit, which would close it too
    assert last.recv(1) == b""


def test_stopping_amid_scrapes(lab):
    target = Target(lab, "socket", "null:1M", flags=WATCHED)
    statuses = []

    def scrape_until_refused():
        with contextlib.suppress(OSError, http.client.HTTPException):
            while True:
                statuses.append(fetch(target.network.target).status)

    scrapers = [threading.Thread(target=scrape_until_refused) for _ in range(3)]
    for scraper in scrapers:
        scraper.start()
    wait_until(lambda: len(statuses) > 10, "some scrapes")
    target.daemon.stop()
    for scraper in scrapers:
        scraper.join()
    assert set(statuses) <= {200, 503}
