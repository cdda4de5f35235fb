# SPDX-License-Identifier: BSD-3-Clause
"""nvmfxperf with command lines that were written for spdk_nvme_perf."""

import collections
import contextlib
import json
import re

import pytest
from scripted_target import ADDRESS, Script, ScriptedTarget

BLOCKS, WRITE_FAULT = 512, 0x280
LOAD = "-q 4 -o 512 -w read -t 3600"


@pytest.fixture(scope="module")
def namespace(module_lab):
    return module_lab.namespace()


@pytest.fixture
def perf(lab, namespace):
    """Runs the flags against a scripted target, which it finds by discovery. Gives both."""

    def run(flags, keys="", status=0, **script):
        peer = ScriptedTarget(namespace, Script(blocks=BLOCKS, **script))
        lab.enter_context(contextlib.closing(peer))
        where = f"trtype:tcp adrfam:IPv4 traddr:{ADDRESS} trsvcid:{peer.port} {keys}"
        result = lab.run(namespace, "nvmfxperf", *flags.split(), "-r", where)
        assert result.returncode == status, result.stderr
        return peer, result

    return run


def reads_into(seen, what):
    def on_read(queue, command):
        seen.append(what(queue, command))
        queue.advance(command)

    return on_read


def test_options_without_effect_are_named(perf):
    _, result = perf(f"{LOAD} -d 8 -D -L -i 0 -s 512 --iova-mode va --json")
    assert json.loads(result.stdout)["ios"] == 8
    assert re.findall(r"note: (\S+) has no effect: ", result.stderr) == ["-s", "-i", "--iova-mode"]


def test_the_histogram_has_every_io(perf):
    assert "histogram" not in json.loads(perf(f"{LOAD} -d 8 -L --json")[1].stdout)
    report = json.loads(perf(f"{LOAD} -d 50 -LL --json")[1].stdout)
    rows = report["histogram"]
    assert sum(row["ios"] for row in rows) == 50 and rows[-1]["cumulative_percent"] == 100
    assert 1 <= rows[-1]["up_to_us"] / report["latency_us"]["max"] < 1.01
    assert re.search(r"CUMULATIVE %\n *[\d.]+ +1 +100.000\n", perf(f"{LOAD} -d 1 -LL")[1].stdout)


@pytest.mark.parametrize(("limit", "count"), [("3", 3), ("1k", 1024), ("25%", BLOCKS // 4)])
def test_number_of_ios(perf, limit, count):
    peer, _ = perf(f"{LOAD} -d {limit}")
    assert len(peer.commands) == count


@pytest.mark.parametrize("theta", [0.8, 1, 1.5])
def test_zipf(perf, theta):
    blocks, total = [], 2000
    flags = f"{LOAD} -w randread -q 32 -d {total} -F {theta} --seed 1"
    perf(flags, on_read=reads_into(blocks, lambda _, command: command.lba))
    counts = collections.Counter(blocks)
    weights = [rank**-theta for rank in range(1, BLOCKS + 1)]
    for first, end in ((0, 1), (1, 2), (2, 16), (16, BLOCKS)):
        expected = total * sum(weights[first:end]) / sum(weights)
        found = sum(counts[block] for block in range(first, end))
        assert abs(found - expected) < 4 * expected**0.5, (first, end)


def test_queues(perf):
    used = []
    flags = f"{LOAD} -q 32 -d 64 -P 2 -U 3 --io-queue-size 5 -A 64k"
    peer, _ = perf(flags, on_read=reads_into(used, lambda queue, _: (queue.id, queue.size)))
    assert set(used) == {(1, 4), (2, 4)}
    assert {connect.dwords[10] >> 16 for connect in peer.connects} == set(range(6))


def test_hostaddr(perf):
    sources = []
    source_of = reads_into(sources, lambda queue, _: queue.link.socket.getpeername()[0])
    perf(f"{LOAD} -d 1", keys="hostaddr:127.0.0.9", on_read=source_of)
    assert sources == ["127.0.0.9"]


def test_continue_on_error(perf):
    def refuse_odd_blocks(queue, command):
        if command.lba % 2:
            queue.complete(command, status=WRITE_FAULT)
        else:
            queue.advance(command)

    _, result = perf(f"{LOAD} -d 40 -Q 1000 --json", status=1, on_read=refuse_odd_blocks)
    report = json.loads(result.stdout)
    assert (report["ios"], report["errors"]) == (20, 20)


def test_a_path_is_a_kernel_device(lab, namespace):
    image = lab.file(1 << 20)
    flags = ["-q", 4, "-o", 4096, "-w", "read", "-t", 3600, "-d", "100%", "-R", "--json"]
    report = json.loads(lab.run(namespace, "nvmfxperf", *flags, image, check=True).stdout)
    assert (report["ios"], report["namespaces"][0]["target"]) == (256, str(image))
