# SPDX-License-Identifier: BSD-3-Clause
"""The log's level at run time, its line for each change, and thread_get_stats."""

import json
import os
import re
import signal
import subprocess

import pytest

from lab import NQN, PATIENCE, RpcError
from lab.configs import HOST
from lab.spdk import SpdkError
from lab.steering import Load, Steered

SECRET = "c2VjcmV0/c2VjcmV0/c2VjcmV0"


def changes(daemon):
    """(uid, pid, the rest) of each line."""
    lines = re.findall(r"nvmfxd: uid (\d+), pid (\d+): (.*)", daemon.stderr)
    return [(int(uid), int(pid), rest) for uid, pid, rest in lines]


def add_disk(daemon, name):
    daemon.rpc("bdev_null_create", name=name, num_blocks=8, block_size=512)


def test_the_level_changes_at_run_time(lab, daemon):
    spdk = lab.spdk_rpc(daemon)
    assert spdk("log_get_level") == spdk("log_get_print_level") == "NOTICE"
    for number, (setter, level, has_changes, has_debug) in enumerate(
        [
            ("log_set_level", "DEBUG", True, True),
            ("log_set_print_level", "ERROR", False, False),
            ("log_set_print_level", "DEBUG", True, True),
            ("log_set_level", "WARNING", False, False),
            ("log_set_level", "INFO", True, False),
            ("log_set_print_level", "NOTICE", True, False),
        ]
    ):
        spdk(f"{setter} {level}")
        assert changes(daemon)[-1][2] == f'{setter} {{"level":"{level}"}}'
        assert spdk("log_get_level") == spdk("log_get_print_level") == level
        before = len(daemon.stderr)
        add_disk(daemon, f"disk{number}")
        logged = daemon.stderr[before:]
        assert (f"disk{number}" in logged, "debug: call to" in logged) == (has_changes, has_debug)

    with pytest.raises(RpcError, match='"loud" is none of ERROR, WARNING') as refusal:
        daemon.rpc("log_set_level", level="loud")
    assert refusal.value.code == -32603 and daemon.rpc("log_get_level") == "NOTICE"
    with pytest.raises(SpdkError):
        spdk("log_set_level loud")
    assert daemon.rpc("log_set_level", level="debug") and daemon.rpc("log_get_level") == "DEBUG"


def test_the_flag_decides_the_level_at_the_start(site):
    calls = [{"method": "log_set_print_level", "params": {"level": "DEBUG"}}]
    content = {"subsystems": [{"subsystem": "log", "config": calls}]}
    daemon = site.start(content)
    assert "log_set_print_level has no effect" in daemon.stderr
    assert daemon.rpc("log_get_print_level") == "NOTICE" and not changes(daemon)
    daemon.stop()
    assert site.start(content, "--log-level=warning").rpc("log_get_level") == "WARNING"


def test_each_change_names_its_caller(daemon, bin_dir):
    names = [f"disk{number}" for number in range(30)]  # more than the log's rate limit
    for name in names:
        add_disk(daemon, name)
    for query in (
        "bdev_get_bdevs",
        "nvmfx_get_config",
        "framework_wait_init",
        "bdev_wait_for_examine",
    ):
        daemon.rpc(query)
    line = 'bdev_null_create {{"name":"{0}","num_blocks":8,"block_size":512}} = "{0}"'
    assert changes(daemon) == [(os.getuid(), os.getpid(), line.format(name)) for name in names]

    # Root's capabilities open the socket to it, under a uid that is not the daemon's.
    command = ["setpriv", "--reuid=4321", "--inh-caps=+dac_override"]
    command += ["--ambient-caps=+dac_override", bin_dir / "steerctl", "policy", "dynamic"]
    with subprocess.Popen([*command, "--rpc-socket", daemon.rpc_socket]) as other:
        assert other.wait(PATIENCE) == 0
    assert changes(daemon)[-1] == (4321, other.pid, 'nvmfx_set_policy {"name":"dynamic"}')

    with pytest.raises(RpcError):
        add_disk(daemon, names[0])
    assert changes(daemon)[-1][2].startswith("bdev_null_create failed: ")

    with daemon.rpc.connect() as connection:
        last = {"jsonrpc": "2.0", "method": "spdk_kill_instance", "params": {"sig_name": "KILL"}}
        connection.sendall(json.dumps(last).encode())
        assert daemon.process.wait(PATIENCE) == -signal.SIGKILL
    daemon.kill()
    assert changes(daemon)[-1][2] == 'spdk_kill_instance {"sig_name":"KILL"}'


def test_no_key_is_logged_and_text_stays_text(daemon):
    model = 'a"b%n%s\\'
    daemon.rpc("nvmf_create_subsystem", nqn=NQN, model_number=model)
    assert json.loads(changes(daemon)[-1][2].partition(" ")[2])["model_number"] == model

    # A parameter that has no effect is taken unchecked.
    odd = f"x\nnvmfxd: uid 7, pid 7: forged \033[2J\x9b DHHC-1:00:{SECRET}:"
    unchecked = {"mappings": odd, "period": {"psk": SECRET}}
    daemon.rpc("framework_set_scheduler", name="static", **unchecked)
    assert r"x\nnvmfxd: uid 7, pid 7: forged \u001b[2J\xc2\x9b DHHC-1:***" in daemon.stderr

    for params in ({"psk": SECRET}, {"dhchap_key": f"DHHC-1:00:{SECRET}:"}, {"kye": SECRET}):
        with pytest.raises(RpcError):
            daemon.rpc("nvmf_subsystem_add_host", nqn=NQN, host=HOST, **params)
    assert [uid for uid, *_ in changes(daemon)] == 5 * [os.getuid()]
    assert SECRET[:8] not in daemon.stderr


def test_thread_stats(lab):
    steered = Steered(lab)
    spdk = lab.spdk_rpc(steered.daemon)
    steered.rpc("nvmfx_pin", match=NQN, core=steered.cores[1])
    before = spdk("thread_get_stats")
    Load(steered).finish()
    after = spdk("thread_get_stats")

    assert after.keys() == {"tick_rate", "threads"} and after["tick_rate"] == 10**9
    counts = {f"{kind}_pollers_count" for kind in ("active", "timed", "paused")}
    fields = {"name", "id", "cpumask", "busy", "idle"} | counts
    assert all(thread.keys() == fields for thread in after["threads"])
    control, *workers = after["threads"]
    assert control["name"] == "app_thread" and len({each["id"] for each in after["threads"]}) == 3
    assert int(control["cpumask"], 16) == sum(
        1 << core for core in os.sched_getaffinity(steered.daemon.pid)
    )
    reactors = spdk("framework_get_reactors")["reactors"]
    for worker, reactor, core in zip(workers, reactors, steered.cores, strict=True):
        assert worker["cpumask"] == f"{1 << core:x}"
        assert all(worker[key] == reactor["lw_threads"][0][key] for key in ("name", "id"))
    assert workers[1]["busy"] > before["threads"][2]["busy"]
    assert workers[0]["idle"] > before["threads"][1]["idle"]
