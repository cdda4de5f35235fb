# SPDX-License-Identifier: BSD-3-Clause
"""What RPC takes of memory, and what happens when an allocation for it fails."""

import contextlib
import itertools
import json
import mmap
import shutil
import sqlite3
from pathlib import Path

import pytest

from lab import NQN, RpcError, wait_until
from lab.shim import build_shim, preloaded
from lab.target import MIB, Target
from lab.usage import heap_bytes

HOST = "nqn.2014-08.org.example:host"
INVALID_REQUEST = -32600


def request(method, **params):
    return json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}).encode()


@pytest.mark.optimized
def test_a_batch_that_waits_is_kept_as_text(lab, daemon):
    """Parsed, the objects behind its first requests would take 30 MiB."""
    daemon.status()
    before = heap_bytes(daemon.pid)
    waits = request("bdev_get_bdevs", name="never", timeout=600_000)
    marker = b'{"jsonrpc":"2.0","method":"marker"}'
    client = lab.enter_context(daemon.rpc.connect())
    client.sendall(b"[" + marker + b"," + waits + b",{}" * 40_000 + b"]")
    wait_until(lambda: "notification failed" in daemon.stderr, "the batch to start")
    assert heap_bytes(daemon.pid) < before + 4 * MIB


@pytest.mark.optimized
def test_memory_of_a_large_reply_is_given_back(daemon):
    disks = (
        request("bdev_null_create", name=f"n{number}", num_blocks=8, block_size=512)
        for number in range(1000)
    )
    daemon.rpc.exchange(b"[" + b",".join(disks) + b"]")
    before = heap_bytes(daemon.pid)
    assert len(daemon.rpc("bdev_get_bdevs")) == 1000
    wait_until(lambda: heap_bytes(daemon.pid) < before + 2 * MIB, "the heap to shrink")


@pytest.mark.parametrize(("value", "count"), [({}, 1024), (0, 100_000)])
def test_values_of_one_request_are_limited(daemon, value, count):
    def answer(count):
        return daemon.rpc.exchange(request("rpc_get_methods", include_aliases=[value] * count))

    assert "result" in answer(count - 4)
    error = answer(count - 2)["error"]
    assert error["code"] == INVALID_REQUEST and "split it" in error["message"]


class Starved:
    """A daemon in which one of json-c's allocations fails."""

    def __init__(self, lab, monkeypatch):
        counter = lab.file(mmap.PAGESIZE)
        with counter.open("r+b") as file:
            self._countdown = memoryview(mmap.mmap(file.fileno(), 0)).cast("I")
        monkeypatch.setenv("FAILING_JSON", str(counter))
        with preloaded(build_shim(lab, Path(__file__).with_name("failing_json.c"))):
            self.daemon = Target(lab, "socket", "ram:1M").daemon
        self.rpc = self.daemon.rpc

    def replies(self, method, step=1, **params):
        """Makes the call with its first allocation failing, then its second, up to its last."""
        for number in itertools.count(1, step):
            self._countdown[0] = number
            reply = self.rpc.exchange(request(method, **params))
            is_last, self._countdown[0] = self._countdown[0], 0
            if is_last:
                assert number > 10
                return
            assert "result" in reply or "out of memory" in reply["error"]["message"], reply
            yield reply


def shape(value):
    if isinstance(value, dict):
        return {key: shape(each) for key, each in value.items()}
    return list(map(shape, value)) if isinstance(value, list) else value is None


def test_a_reply_is_whole_or_an_error(lab, monkeypatch):
    starved = Starved(lab, monkeypatch)
    starved.rpc("nvmf_subsystem_add_host", nqn=NQN, host=HOST)
    methods = ["spdk_get_version", "bdev_get_bdevs", "bdev_get_iostat", "nvmf_get_subsystems"]
    methods += ["nvmf_get_stats", "framework_get_reactors", "nvmfx_get_status", "nvmfx_get_config"]
    for method in methods:
        whole = shape(starved.rpc(method))
        for reply in starved.replies(method):
            assert "error" in reply or shape(reply["result"]) == whole, method
        assert shape(starved.rpc(method)) == whole


def test_a_stop_succeeds_once_the_state_has_caught_up(lab, monkeypatch, clock):
    """The clock keeps the store from trying again by itself."""
    with clock.installed():
        starved = Starved(lab, monkeypatch)
    with clock.stopped():
        replies = starved.replies("nvmfx_get_config")
        assert {starved.daemon.status()["state_error"] for _ in replies} - {None}
        starved.daemon.process.terminate()
        wait_until(lambda: clock.advance(0.001) or not starved.daemon.running(), "the end")
    assert starved.daemon.process.returncode == 0, starved.daemon.log


def stored_hosts(lab, starved):
    """Those of the subsystem's row, amended by the rows of single hosts."""
    starved.daemon.suspend()
    copy = shutil.copytree(starved.rpc.path.with_name("state"), lab.directory() / "state")
    starved.daemon.resume()
    (path,) = copy.rglob("state.db")
    with contextlib.closing(sqlite3.connect(path)) as database:
        rows = database.execute("SELECT section, name, value FROM records").fetchall()
    (subsystem,) = (json.loads(row[2]) for row in rows if row[:2] == ("subsystems", NQN))
    hosts = subsystem["hosts"]
    hosts |= {row[1]: json.loads(row[2]) for row in rows if row[0] == f"hosts\n{NQN}\n"}
    return {name: host for name, host in hosts.items() if host is not None}


def test_a_change_is_stored_whole_or_not_at_all(lab, monkeypatch):
    starved = Starved(lab, monkeypatch)
    newcomer = {"nqn": NQN, "host": f"{HOST}2"}
    starved.rpc("nvmf_subsystem_allow_any_host", nqn=NQN, allow_any_host=False)
    starved.rpc("nvmf_subsystem_add_host", nqn=NQN, host=HOST)
    before = stored_hosts(lab, starved)
    starved.rpc("nvmf_subsystem_add_host", **newcomer)
    after = stored_hosts(lab, starved)
    assert before != after
    starved.rpc("nvmf_subsystem_remove_host", **newcomer)
    for reply in starved.replies("nvmf_subsystem_add_host", step=7, **newcomer):
        assert stored_hosts(lab, starved) in ([after] if "result" in reply else [before, after])
        with contextlib.suppress(RpcError):
            starved.rpc("nvmf_subsystem_remove_host", **newcomer)


def test_a_removal_that_lacked_memory_is_stored_by_a_second_try(lab, monkeypatch):
    starved, host = Starved(lab, monkeypatch), {"nqn": NQN, "host": HOST}
    starved.rpc("nvmf_subsystem_add_host", **host)
    for reply in starved.replies("nvmf_subsystem_remove_host", step=3, **host):
        if "error" in reply:
            with contextlib.suppress(RpcError):  # the host may be gone
                starved.rpc("nvmf_subsystem_remove_host", **host)
        assert not stored_hosts(lab, starved), reply
        starved.rpc("nvmf_subsystem_add_host", **host)
        assert starved.daemon.status()["state_error"] is None
