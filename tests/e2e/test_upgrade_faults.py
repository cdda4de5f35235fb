# SPDX-License-Identifier: BSD-3-Clause
"""Upgrades that fail: a bad successor, a stuck backend, and the end of a process at every step."""

import itertools
import json
import os
import signal
from pathlib import Path

import pytest

from lab import NQN, wait_until
from lab.clock import Clock
from lab.faulty_file import FaultyFile
from lab.namespace import run
from lab.process import children, is_stopped
from lab.steering import Load
from lab.target import KIB, MIB, Target
from lab.upgrade import SUCCESSOR, SlowUpgrade, StepFault, script, stand_in, start_upgrade
from lab.waiting import PATIENCE

LEAST_STEPS = 8  # of either daemon; fewer would mean that the shim misses some


def assert_unharmed(target, pid, load):
    """The old daemon serves alone: its hosts, on their path, and changes by RPC."""
    assert children(target.daemon.process.pid) == [pid]
    load.advance_lifted() if target.path == "xdp" else load.advance()
    target.rpc("bdev_null_delete", name=target.rpc("bdev_null_create", **NULL_DISK))


NULL_DISK = {"name": "Probe", "num_blocks": 8, "block_size": 512}


def test_a_bad_successor_leaves_the_old_daemon_serving(lab, path):
    target = Target(lab, path, "ram:8M")
    daemon, pid, load = target.daemon, target.daemon.pid, Load(target)

    def greeting(**fields):
        return stand_in(lab, "greet", json.dumps(fields))

    causes = {
        lab.directory() / "missing": "cannot run it: No such file or directory",
        lab.file(KIB): "cannot run it: Permission denied",
        "/bin/true": "status 0, so it is not nvmfxd",
        lab.bin_dir / "steerctl": "status 2, so it is not nvmfxd",
        script(lab, "ulimit -c 0; kill -SEGV $$"): "crashed or was killed: Segmentation fault",
        script(lab, f'{daemon.program} "$@"; exit $?'): "status 1",
        greeting(oldest_state_version=7, newest_state_version=9): "9.9.9 reads versions 7 to 9",
        greeting(newest_state_version=0): "this daemon hands over version 1",
        greeting(newest_database_version=0): "cannot read the state directory",
    }
    for successor, cause in causes.items():
        result = daemon.try_upgrade("--binary", successor)
        assert (result.returncode, result.stdout) == (1, "")
        assert cause in result.stderr and str(successor) in result.stderr
        assert_unharmed(target, pid, load)
    assert "must `exec` it" in daemon.stderr
    daemon.upgrade()
    load.finish()


def test_a_successor_that_never_answers_is_killed(lab):
    clock = Clock(lab)
    with clock.installed():
        daemon = lab.daemon(lab.namespace(), "--ns", "ram:1M")
    pid, upgrade = daemon.pid, SlowUpgrade(lab, daemon)
    wait_until(lambda: clock.advance(5) or not upgrade.command.running(), "the deadline")
    upgrade.command.wait(1)
    assert "did not answer as nvmfxd does within 20 s" in upgrade.command.stderr
    wait_until(lambda: children(daemon.process.pid) == [pid], "the successor's end")
    daemon.upgrade()


def test_a_successor_that_hangs_at_any_step_is_killed(lab, path):
    """Its last step is to hear of the commit, and after that it is the daemon."""
    fault, clock = StepFault(lab), Clock(lab)
    with fault.installed(), clock.installed():
        target = Target(lab, path, "ram:1M")
    daemon, pid, controller = target.daemon, target.daemon.pid, target.controller()
    volume, queue = controller.volume(1), target.io_queue(controller)
    causes = set()
    for step in itertools.count(1):
        data = os.urandom(4 * KIB)
        queue.run(volume.write(0, data))
        fault.arm(SUCCESSOR, step, signal.SIGSTOP)
        command = start_upgrade(lab, daemon, "--max-pause=60000")
        wait_until(fault.has_struck, "the step")
        (successor,) = set(children(daemon.process.pid)) - {pid}
        wait_until(lambda successor=successor: is_stopped(successor), "its stop")

        def is_decided(command=command):
            clock.advance(30)
            return not command.running() or daemon.pid != pid

        wait_until(is_decided, "a deadline or the commit")
        if daemon.pid != pid:
            break
        command.wait(1)
        causes.add(command.stderr.rpartition("has failed: ")[2].partition(" within")[0])
        wait_until(lambda: children(daemon.process.pid) == [pid], "the successor's end")
        assert queue.run(volume.read(0, len(data))) == data
    daemon.resume()
    command.wait()
    assert queue.run(volume.read(0, len(data))) == data
    assert step >= LEAST_STEPS and {"it was not ready", "it did not take the state"} <= causes


def test_a_successor_that_is_killed_before_the_commit_loses_nothing(lab, path):
    fault = StepFault(lab)
    with fault.installed():
        target = Target(lab, path, "ram:8M")
    daemon, pid, load = target.daemon, target.daemon.pid, Load(target, size=64 * KIB)
    for step in itertools.count(1):
        fault.arm(SUCCESSOR, step, signal.SIGKILL)
        result = daemon.try_upgrade("--max-pause=60000")
        assert fault.has_struck() and result.returncode == 1
        if "has ended during the upgrade" in result.stderr:
            break
        assert "it has crashed or was killed: Killed" in result.stderr
        assert_unharmed(target, pid, load)
    # It had been told of the commit, so its end is the daemon's.
    assert step >= LEAST_STEPS and daemon.process.wait(PATIENCE) == -signal.SIGKILL
    daemon.kill()


def processes_in(namespace):
    return run("ip", "netns", "pids", namespace.name).stdout.split()


@pytest.mark.parametrize("victim", ["daemon", "parent"])
def test_a_kill_at_any_step_leaves_one_daemon_or_none(lab, path, victim):
    """Each round starts on what the last has left, so a crash must be an ordinary one."""
    fault, network, disk = StepFault(lab), lab.network(), lab.file(MIB)
    state = ["--state-dir", lab.directory()]
    outcomes, data = [], bytes(4 * KIB)
    for step in itertools.count(1):
        with fault.installed():
            target = Target(lab, path, disk, network=network, flags=state)
        daemon, controller = target.daemon, target.controller()
        volume, queue = controller.volume(1), target.io_queue(controller)
        assert queue.run(volume.read(0, len(data))) == data
        assert len(target.rpc("bdev_get_bdevs")) == step
        queue.run(volume.write(0, data := os.urandom(len(data))))
        target.rpc("bdev_null_create", **NULL_DISK | {"name": f"Round{step}"})

        old = daemon.pid
        fault.arm(old if victim == "daemon" else daemon.process.pid, step, signal.SIGKILL)
        result = daemon.try_upgrade("--max-pause=60000")
        has_struck = fault.has_struck()
        fault.disarm()
        if result.returncode == 0 and (victim == "daemon" or not has_struck):
            assert processes_in(network.target) and children(daemon.process.pid) != [old]
            assert len(children(daemon.process.pid)) == 1
            queue.run(volume.write(0, data := os.urandom(len(data))))
            outcomes.append("successor")
            daemon.stop()
        else:
            assert daemon.process.wait(PATIENCE) == -signal.SIGKILL
            wait_until(lambda: not processes_in(network.target), "the end of both daemons")
            # A process leaves its namespace before its last thread closes its files.
            run("flock", state[1], "true")
            outcomes.append("crash")
            daemon.kill()
        if not has_struck:
            break
    crashes = outcomes.count("crash")
    assert outcomes == ["crash"] * crashes + ["successor"] * (len(outcomes) - crashes)
    # The old daemon's last two steps are to ask for the commit, and to hear of it.
    assert outcomes.count("successor") == (3 if victim == "daemon" else 1)
    assert crashes >= (LEAST_STEPS if victim == "daemon" else 4)


def test_a_backend_that_does_not_drain_fails_the_upgrade_and_loses_nothing(lab, path):
    disk, target = FaultyFile(lab), Target(lab, path, "ram:1M")
    controller, pid, data = target.controller(), target.daemon.pid, os.urandom(4 * KIB)
    queue, volume = target.io_queue(controller), disk.export(target)
    with disk.holding_a_write():
        write = queue.submit(volume.write(0, data))
        disk.await_write()
        result = target.daemon.try_upgrade("--max-pause=600")
        assert result.returncode == 1 and "has failed" in result.stderr
        assert target.daemon.pid == pid
        assert queue.run(controller.volume(1).read(0, 512)) == bytes(512)
    queue.finish(write)
    target.daemon.upgrade()
    assert queue.run(volume.read(0, len(data))) == data


@pytest.mark.parametrize("way", ["command", "parent", "daemon"])
def test_a_stop_ends_an_upgrade_and_both_daemons(lab, way):
    daemon = lab.daemon(lab.namespace(), "--ns", "ram:1M", "--nqn", NQN)
    upgrade = SlowUpgrade(lab, daemon)
    both = children(daemon.process.pid)
    if way == "command":
        daemon.namespace.run(daemon.program, "stop", "--rpc-socket", daemon.rpc_socket)
    else:
        os.kill(daemon.process.pid if way == "parent" else daemon.pid, signal.SIGTERM)
    daemon.wait()
    upgrade.command.wait(1)
    assert "the daemon is stopping" in upgrade.command.stderr
    assert not daemon.rpc_socket.exists()
    assert not any(Path(f"/proc/{pid}").exists() for pid in both)
