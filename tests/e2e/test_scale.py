# SPDX-License-Identifier: BSD-3-Clause
"""What is idle or merely numerous costs nothing: counted in wake-ups and in pages, not in time."""

import contextlib
import ctypes
import os
import random
import re
import sqlite3
import subprocess
import sys
from pathlib import Path

import pytest

from lab import NQN, PATIENCE, wait_until
from lab.configs import HOST
from lab.nvme.dhchap import Key
from lab.state import Machine
from lab.target import Target, cores
from lab.usage import threads

PR_SET_THP_DISABLE = 41
GEOMETRY = {"num_blocks": 8, "block_size": 512}
CROWD = 250


def test_idle_lifted_queues_leave_a_worker_no_timer(lab):
    target = Target(lab, "xdp", "null:1M")
    controller = target.controller()
    for _ in range(4):
        target.io_queue(controller).run(controller.volume(1).read(0, 4096))

    def sleeps_for_good():
        calls = threads(target.daemon.pid, "comm", "syscall")
        (call,) = (call.split() for name, call in calls if name.startswith("nvmfx-core"))
        return len(call) > 4 and call[4].endswith("ffffffff")  # epoll_wait's timeout is -1

    wait_until(sleeps_for_good, "the worker to sleep without a timeout")


def kib_touched(pid, work):
    """Only anonymous pages count, since other processes touch those of files too."""
    for which in "14":  # the second flushes the TLB, which would hide a page's next use
        Path(f"/proc/{pid}/clear_refs").write_text(which)
    work()
    mappings = Path(f"/proc/{pid}/smaps").read_text()
    sizes = re.findall(r"Referenced:\s*(\d+) kB\nAnonymous:\s*(\d+) kB", mappings)
    return sum(min(map(int, pair)) for pair in sizes)


@pytest.fixture
def crowded(lab):
    """A daemon without huge pages, with an empty subsystem but for one masked namespace."""
    machine, prctl = Machine(lab), ctypes.CDLL(None).prctl
    prctl(PR_SET_THP_DISABLE, *map(ctypes.c_ulong, (1, 0, 0, 0)))
    lab.callback(prctl, PR_SET_THP_DISABLE, *map(ctypes.c_ulong, (0, 0, 0, 0)))
    machine.boot("--no-default-export", "--cores", cores(1))
    machine.rpc("nvmf_create_subsystem", nqn=NQN)
    add_namespace(machine, "Masked", no_auto_visible=True)
    return machine


def add_namespace(machine, name, **options):
    machine.rpc("bdev_null_create", name=name, **GEOMETRY)
    return machine.rpc("nvmf_subsystem_add_ns", nqn=NQN, namespace={"bdev_name": name} | options)


def referral(number, **spelling):
    address = {"trtype": "TCP", "traddr": "2001:db8::1", "trsvcid": "8009"} | spelling
    return {"address": address, "subnqn": f"{NQN}{number}"}


def test_referrals_outlast_a_kill_however_they_are_spelled(crowded):
    spelling = {"trtype": "tcp", "traddr": "2001:DB8:0::1"}
    for number in range(3):
        crowded.rpc("nvmf_discovery_add_referral", **referral(number, **spelling))
    crowded.rpc("nvmf_discovery_add_referral", address=referral(0)["address"])
    crowded.rpc("nvmf_discovery_remove_referral", **referral(1, **spelling))
    before = crowded.rpc("nvmf_discovery_get_referrals")
    crowded.kill()
    crowded.restart()
    assert len(before) == 3 and crowded.rpc("nvmf_discovery_get_referrals") == before


def test_a_change_is_stored_without_its_many_siblings(lab, crowded):
    key = str(Key.random().save(lab.directory()))
    changes = {
        "pin": lambda n: crowded.rpc("nvmfx_pin", match=f"{HOST}{n}", core=int(cores(1))),
        "key": lambda n: crowded.rpc("keyring_file_add_key", name=f"key{n}", path=key),
        "host": lambda n: crowded.rpc("nvmf_subsystem_add_host", nqn=NQN, host=f"{HOST}{n}"),
        "viewer": lambda n: crowded.rpc("nvmf_ns_add_host", nqn=NQN, nsid=1, host=f"{HOST}{n}"),
        "referral": lambda n: crowded.rpc("nvmf_discovery_add_referral", **referral(n)),
        "namespace": lambda n: add_namespace(crowded, f"Disk{n}"),
        "deletion": lambda n: crowded.rpc("bdev_null_delete", name=f"Disk{n}"),
    }

    def least_cost(change, numbers):
        return min(kib_touched(crowded.daemon.pid, lambda n=n: change(n)) for n in numbers)

    bound = 3 * least_cost(changes["namespace"], range(-3, 0))
    for name, change in changes.items():
        for number in range(3, CROWD if name != "deletion" else 0):
            change(number)
        cost = least_cost(change, range(3))
        print(name, cost, bound)
        assert 0 < cost < bound, name


def test_members_that_come_and_go_outlast_a_kill_and_leave_few_rows(crowded):
    draw, present = random.Random(1), {"host": [], "viewer": [], "namespace": []}

    def change(kind, name, adds):
        verb, where = "add" if adds else "remove", {"nqn": NQN, "host": f"{HOST}{name}"}
        if kind == "host":
            crowded.rpc(f"nvmf_subsystem_{verb}_host", **where)
        elif kind == "viewer":
            crowded.rpc(f"nvmf_ns_{verb}_host", nsid=1, **where)
        elif adds:
            nsid = add_namespace(crowded, name, no_auto_visible=True)
            crowded.rpc("nvmf_ns_add_host", nsid=nsid, **where)
        else:
            crowded.rpc("bdev_null_delete", name=name)

    def churn(kind, steps):
        names = present[kind]
        for _ in range(steps):
            names.append(f"n{draw.getrandbits(32)}")
            change(kind, names[-1], adds=True)
            if len(names) > 3:
                change(kind, names.pop(draw.randrange(len(names))), adds=False)

    for kinds, steps in ((present, 5), (present, 5), (["host"], 100), (["viewer"], 100)):
        for kind in kinds:
            churn(kind, steps)
        before = crowded.configuration()
        crowded.kill()
        with contextlib.closing(sqlite3.connect(crowded.state / "state.db")) as database:
            query = "SELECT count(*) FROM records WHERE instr(section, ?)"
            assert 0 < database.execute(query, [NQN]).fetchone()[0] < 80
        crowded.restart()
        assert crowded.configuration() == before


def test_the_benchmark_prints_every_row(bin_dir):
    tests = Path(__file__).resolve().parents[1]
    command = [sys.executable, "-B", tests / "bench" / "scale.py", f"--build={bin_dir.parent}"]
    command += ["--beside=2", "--seconds=0.1", "--runs=1", "--idle=2", "--idle-seconds=0.01"]
    command += ["--sizes", "2", "3", "--only=discovery"]
    environment = os.environ | {"PYTHONPATH": str(tests)}
    report = subprocess.check_output(command, text=True, env=environment, timeout=10 * PATIENCE)
    assert len(re.findall(r"\d%?  (holds|MISSED)$", report, re.MULTILINE)) == 2 + 6 + 1, report
