# SPDX-License-Identifier: BSD-3-Clause
"""A daemon that exports the namespaces of a controller across NVMe/TCP."""

import contextlib
import errno
import json
import os
import struct
import time

import pytest
from scripted_target import ADDRESS, CONNECT, WRITE, Queue, Script, ScriptedTarget

from lab import NQN, RpcError, wait_until
from lab.nvme.commands import Status
from lab.steering import Load
from lab.target import KIB, MIB, Target, cores
from lab.usage import cpu_seconds

BACK_NQN, BACK_PORT = "nqn.2014-08.org.example:back", 4430
FRONT_HOST = "nqn.2014-08.org.example:front"
WHERE = {"trtype": "TCP", "traddr": ADDRESS, "trsvcid": str(BACK_PORT), "subnqn": BACK_NQN}
PATIENT = {"ctrlr_loss_timeout_sec": -1, "reconnect_delay_sec": 1}
FLUSH, FUA, INTERNAL_ERROR, WRITE_FAULT, DO_NOT_RETRY = 0x00, 1 << 30, 0x6, 0x280, 0x4000

INVALID_PARAMETER, AT_QID, AT_CNTLID = 0x182, 42, 1 << 16 | 16


class Chain:
    """A front daemon, and behind it on its loopback another with a file."""

    def __init__(self, lab, path="socket", workers=1):
        self.lab, self.file = lab, lab.file(8 * MIB)
        self.front = Target(lab, path, workers=workers)
        self.rpc, self.namespace = self.front.rpc, self.front.network.target
        self.rpc("nvmf_create_transport", trtype="TCP")
        self.rpc("nvmf_create_subsystem", nqn=NQN, allow_any_host=True)
        self.front.add_listener(NQN)

    def start_back(self, file=None, access=("--allow-any-host",)):
        flags = ["--cores", cores(1), "--listen", f"{ADDRESS}:{BACK_PORT}", "--nqn", BACK_NQN]
        self.back = self.lab.daemon(self.namespace, *flags, "--ns", file or self.file, *access)
        return self

    def export(self, **params):
        assert self.rpc("bdev_nvme_attach_controller", name="Far", **WHERE | params) == ["Farn1"]
        self.rpc("nvmf_subsystem_add_ns", nqn=NQN, namespace={"bdev_name": "Farn1"})
        return self

    def connect(self):
        controller = self.front.controller()
        return self.front.io_queue(controller), controller.volume(1)

    def controller(self):
        return self.rpc("bdev_nvme_get_controllers", name="Far")[0]["ctrlrs"][0]

    def await_state(self, *states):
        wait_until(lambda: self.controller()["state"] in states, f"the state {states}")

    def await_log(self, text):
        wait_until(lambda: text in self.front.daemon.log, f"'{text}' in the log")

    def submit(self, queue, command):
        """Returns once the front daemon has taken the command."""
        before = self.front.flow(queue)["commands"]
        request = queue.submit(command)
        wait_until(lambda: self.front.flow(queue)["commands"] > before, "the command to arrive")
        return request

    def await_sleep(self):
        def is_quiet():
            used = cpu_seconds(self.front.daemon.pid)
            time.sleep(0.1)
            return cpu_seconds(self.front.daemon.pid) - used < 0.005

        wait_until(is_quiet, "the front daemon to sleep")


def test_commands_reach_the_file_behind(lab, path):
    chain = Chain(lab, path).start_back().export()
    queue, volume = chain.connect()
    expected = bytearray(os.urandom(8 * MIB))
    with chain.file.open("r+b") as file:
        file.write(expected)

    expected[512 : 512 + 128 * KIB] = data = os.urandom(128 * KIB)
    queue.run(volume.write(512, data, fua=True))
    expected[MIB : 2 * MIB + 512] = bytes(MIB + 512)
    queue.run(volume.write_zeroes(MIB, MIB + 512))
    expected[3 * MIB : 7 * MIB] = bytes(4 * MIB)
    queue.run(volume.dataset_management([(3 * MIB, MIB), (4 * MIB, 3 * MIB)]))
    queue.run(volume.flush())
    assert chain.file.read_bytes() == expected
    assert queue.run(volume.read(4 * KIB, 128 * KIB)) == expected[4 * KIB : 132 * KIB]

    (ours,), (theirs,) = (
        each.rpc("nvmf_get_subsystems")[-1]["namespaces"] for each in (chain, chain.back)
    )
    assert (ours["uuid"], ours["nguid"]) == (theirs["uuid"], theirs["nguid"])
    chain.await_sleep()


def test_verified_load_across_a_crash(lab, path):
    chain = Chain(lab, path, workers=2).start_back().export(hdgst=True, ddgst=True, **PATIENT)
    load = Load(chain.front, "--working-set", "4M", size=20 * KIB)
    assert len(chain.back.io_flows()) == len(cores(2).split(","))
    chain.back.kill()
    chain.await_state("resetting", "reconnect_is_delayed")
    chain.start_back().await_state("enabled")
    load.finish()


@pytest.fixture
def scripted(lab):
    """Puts a scripted target, which has neither Write Zeroes nor deallocation, behind a daemon."""
    flushes, take_io, execute_fabrics = [], Queue.take_io, Queue.execute_fabrics

    def refuse_to_join_an_old_controller(queue, command):
        back = queue.target
        controllers = sum(not each.dwords[10] >> 16 for each in back.connects)
        if command.nsid != CONNECT or not command.dwords[10] >> 16 or back.shutdowns < controllers:
            return execute_fabrics(queue, command)
        blamed = AT_QID if back.has_old_controller() else AT_CNTLID
        return queue.complete(command, status=INVALID_PARAMETER, result=blamed)

    def take_flush_too(queue, command):
        if command.opcode != FLUSH:
            return take_io(queue, command)
        flushes.append(command.nsid)
        return queue.complete(command)

    def start(**script):
        chain = Chain(lab)
        back = ScriptedTarget(chain.namespace, Script(**script))
        lab.enter_context(contextlib.closing(back))
        lab.callback(chain.front.daemon.stop)
        back.front = chain.front
        back.flushes, back.has_old_controller = flushes, lambda: False
        return back, *chain.export(trsvcid=str(back.port), hdgst=True, ddgst=True).connect()

    monkeypatch = lab.enter_context(pytest.MonkeyPatch.context())  # until the daemon has stopped
    monkeypatch.setattr(Queue, "take_io", take_flush_too)
    monkeypatch.setattr(Queue, "execute_fabrics", refuse_to_join_an_old_controller)
    return start


def test_splitting_fua_flush_and_zeroing_by_writes(scripted):
    flags = []

    def on_write(queue, command):
        flags.append((bool(command.dwords[12] & FUA), queue.link.hdgst, queue.link.ddgst))
        queue.advance(command)

    back, queue, volume = scripted(mdts=1, on_write=on_write)
    data = os.urandom(20 * KIB)
    queue.run(volume.write(0, data, fua=True))
    assert back.disk[: len(data)] == data and flags == [(True, True, True)] * 3
    queue.run(volume.flush())
    assert back.flushes == [1]
    back.disk[:] = b"x" * len(back.disk)
    queue.run(volume.write_zeroes(KIB, 200 * KIB))
    assert back.disk == b"x" * KIB + bytes(200 * KIB) + b"x" * 55 * KIB
    assert flags[-1] == (False, True, True)


def test_failures_are_retried_or_passed_on(scripted):
    answers = []

    def on_write(queue, command):
        if answers:
            queue.complete(command, status=answers.pop(0))
        else:
            queue.advance(command)

    back, queue, volume = scripted(on_write=on_write)
    for script, status, tries in (
        ([WRITE_FAULT], WRITE_FAULT, 1),
        ([Status.TRANSIENT_TRANSPORT_ERROR] * 2, Status.SUCCESS, 3),
        ([Status.TRANSIENT_TRANSPORT_ERROR] * 9, INTERNAL_ERROR, 6),
        ([Status.INVALID_FIELD | DO_NOT_RETRY], INTERNAL_ERROR, 1),
    ):
        answers[:], back.commands[:] = script, []
        assert queue.execute(volume.write(0, bytes(512))).status == status
        assert [opcode for _, opcode, _ in back.commands] == [WRITE] * tries


def test_a_lost_queue_has_its_controller_shut_down_before_a_write_is_sent_again(scripted):
    shutdowns = []

    def on_write(queue, command):
        shutdowns.append(queue.target.shutdowns)
        if len(shutdowns) == 1:
            raise ConnectionAbortedError
        queue.advance(command)

    back, queue, volume = scripted(on_write=on_write)
    queue.run(volume.write(0, b"a" * 512))
    assert shutdowns == [0, 1] and back.disk[:512] == b"a" * 512
    assert len({each.data[512:768].decode() for each in back.connects}) == 1, "one host NQN"
    assert struct.unpack_from("<I", back.connects[0].sqe, 48) == (10000,), "Keep Alive"


def test_a_write_that_outlasts_its_controllers_shutdown_does_not_land_on_a_later_one(scripted):
    late, answers = [], [True, True, False]

    def on_write(queue, command):
        if not queue.target.shutdowns:
            late.append(command.data)
            raise ConnectionAbortedError
        queue.advance(command)

    def end_old_controller():
        if late:
            back.disk[:512] = late.pop()

    def has_old_controller():
        if len(answers) == 1:
            end_old_controller()
        return answers.pop(0)

    back, queue, volume = scripted(on_write=on_write)
    back.has_old_controller = has_old_controller
    queue.run(volume.write(0, b"a" * 512))
    queue.run(volume.write(0, b"b" * 512))
    end_old_controller()
    assert back.disk[:512] == b"b" * 512 and not answers


def test_io_waits_asleep_and_never_goes_to_another_namespace(lab):
    chain = Chain(lab).start_back().export(**PATIENT)
    queue, volume = chain.connect()
    data, other = os.urandom(4 * KIB), lab.file(8 * MIB)
    chain.back.suspend()
    write = chain.submit(queue, volume.write(0, data))
    chain.await_sleep()

    chain.back.kill()
    chain.start_back(other).await_log("namespace 1 has other identifiers")
    chain.await_sleep()
    chain.back.stop()
    chain.start_back()
    queue.finish(write)
    assert chain.file.read_bytes()[: len(data)] == data and other.read_bytes() == bytes(8 * MIB)
    chain.front.daemon.stop()  # while the far target can still sync


def test_a_namespace_that_is_replaced_while_connected_is_not_used(lab):
    chain = Chain(lab).start_back().export()
    queue, volume = chain.connect()
    back = chain.back.rpc
    original = back("bdev_get_bdevs")[0]["name"]

    back("nvmf_subsystem_remove_ns", nqn=BACK_NQN, nsid=1)
    other = back("bdev_malloc_create", num_blocks=32768, block_size=512)
    back("nvmf_subsystem_add_ns", nqn=BACK_NQN, namespace={"bdev_name": other, "nsid": 1})
    chain.await_log("Farn1 is of no use")
    assert queue.execute(volume.read(0, 512)).status == INTERNAL_ERROR

    back("nvmf_subsystem_remove_ns", nqn=BACK_NQN, nsid=1)
    back("nvmf_subsystem_add_ns", nqn=BACK_NQN, namespace={"bdev_name": original, "nsid": 1})
    wait_until(lambda: queue.execute(volume.read(0, 512)).status == Status.SUCCESS, "the original")


def test_each_timeout_fails_io_when_it_should(lab):
    """All at once, each with a controller and a RAM disk of its own."""
    chain = Chain(lab).start_back()
    choices = {
        "Default": {},
        "Fast": PATIENT | {"fast_io_fail_timeout_sec": 1},
        "Loss": PATIENT | {"ctrlr_loss_timeout_sec": 1},
    }
    place = {"trtype": "TCP", "traddr": ADDRESS, "trsvcid": "4431"}

    def for_each_listener(method):
        for name in choices:
            chain.back.rpc(method, nqn=f"{BACK_NQN}:{name}", listen_address=place)

    for name in choices:
        nqn = f"{BACK_NQN}:{name}"
        chain.back.rpc("nvmf_create_subsystem", nqn=nqn, allow_any_host=True)
        disk = chain.back.rpc("bdev_malloc_create", num_blocks=8, block_size=512)
        chain.back.rpc("nvmf_subsystem_add_ns", nqn=nqn, namespace={"bdev_name": disk})
    for_each_listener("nvmf_subsystem_add_listener")
    for name, timeouts in choices.items():
        params = place | timeouts | {"subnqn": f"{BACK_NQN}:{name}"}
        chain.rpc("bdev_nvme_attach_controller", name=name, **params)
        chain.rpc("nvmf_subsystem_add_ns", nqn=NQN, namespace={"bdev_name": f"{name}n1"})
    controller = chain.front.controller()
    queue = chain.front.io_queue(controller)

    def statuses():
        reads = [queue.submit(controller.volume(nsid).read(0, 512)) for nsid in (1, 2, 3)]
        return [queue.wait(read).status for read in reads]

    def states():
        return [each["ctrlrs"][0]["state"] for each in chain.rpc("bdev_nvme_get_controllers")]

    for_each_listener("nvmf_subsystem_remove_listener")
    wait_until(lambda: "enabled" not in states(), "the loss to be noticed")
    assert statuses() == [INTERNAL_ERROR] * 3
    wait_until(lambda: states()[2] == "failed", "the last controller to give up")
    for_each_listener("nvmf_subsystem_add_listener")
    wait_until(lambda: states() == ["enabled", "enabled", "failed"], "the others to be back")
    assert statuses() == [Status.SUCCESS, Status.SUCCESS, INTERNAL_ERROR]


@pytest.mark.parametrize("ending", ["detach", "stop"])
def test_waiting_io_does_not_hold_up(lab, ending):
    chain = Chain(lab).start_back().export(**PATIENT)
    queue, volume = chain.connect()
    chain.back.kill()
    read = chain.submit(queue, volume.read(0, 512))
    if ending == "stop":
        chain.front.daemon.stop()
    else:
        chain.rpc("bdev_nvme_detach_controller", name="Far")
        assert queue.wait(read).status == INTERNAL_ERROR


def test_detaching_flushes_what_was_written(scripted):
    back, queue, volume = scripted()
    queue.run(volume.write(0, bytes(512)))
    assert back.front.rpc("bdev_nvme_detach_controller", name="Far") is True
    assert back.flushes == [1]


@pytest.mark.parametrize("flushed", [False, True])
def test_detaching_a_lost_target_fails_if_it_had_unflushed_writes(lab, flushed):
    chain = Chain(lab).start_back().export()
    queue, volume = chain.connect()
    queue.run(volume.write(0, bytes(512)))
    if flushed:
        queue.run(volume.flush())
    chain.back.kill()
    failure = pytest.raises(RpcError, match="cannot sync Farn1: .* may be lost")
    with contextlib.nullcontext() if flushed else failure:
        chain.rpc("bdev_nvme_detach_controller", name="Far")
    assert chain.rpc("bdev_get_bdevs") == []


def test_spdks_client_attaches_describes_and_detaches(lab):
    chain = Chain(lab).start_back(access=["--allow-host", FRONT_HOST])
    spdk = lab.spdk_rpc(chain.front.daemon)
    where = f"-t tcp -f ipv4 -a {ADDRESS} -s {BACK_PORT} -n {BACK_NQN}"
    spdk(f"bdev_nvme_attach_controller -b Far {where} -q {FRONT_HOST} -i 127.0.0.9 -l 9 -o 2")

    (theirs,) = chain.back.rpc("nvmf_subsystem_get_controllers", nqn=BACK_NQN)
    host = {"nqn": FRONT_HOST, "addr": "127.0.0.9", "svcid": "", "no_shn_notification": False}
    trid = WHERE | {"adrfam": "IPv4"}
    described = {"state": "enabled", "trid": trid, "cntlid": theirs["cntlid"], "host": host}
    assert spdk("bdev_nvme_get_controllers") == [{"name": "Far", "ctrlrs": [described]}]
    assert spdk("bdev_get_bdevs")[0]["driver_specific"]["nvme"][0]["trid"] == trid
    assert chain.back.io_flows()[0]["peer"].startswith("127.0.0.9:")

    with pytest.raises(RpcError, match="no controller"):
        chain.rpc("bdev_nvme_detach_controller", name="Far", trsvcid="1")
    spdk(f"bdev_nvme_detach_controller Far {where}")
    assert spdk("bdev_get_bdevs") == []
    wait_until(lambda: not chain.back.status()["flows"], "the connections to close")


def test_saved_checked_and_loaded(lab):
    params = PATIENT | {"hdgst": True, "hostaddr": "127.0.0.9", "fast_io_fail_timeout_sec": 7}
    chain = Chain(lab).start_back().export(**params)
    before, file = chain.controller(), lab.directory() / "saved.json"

    def save(daemon):
        words = ["--rpc-socket", daemon.rpc_socket, "save", file]
        lab.run(chain.namespace, "steerctl", *words, check=True)
        return json.loads(file.read_text())

    saved = save(chain.front.daemon)
    (call,) = next(each for each in saved["subsystems"] if each["subsystem"] == "bdev")["config"]
    assert (WHERE | params | {"hostnqn": before["host"]["nqn"]}).items() <= call["params"].items()
    chain.front.daemon.stop()
    chain.back.stop()
    lab.run(chain.namespace, "nvmfxd", "check", "--config", file, check=True)

    chain.start_back()
    chain.front.daemon = lab.daemon(chain.namespace, "--cores", cores(1), "--config", file)
    assert save(chain.front.daemon) == saved
    queue, volume = chain.connect()
    queue.run(volume.write(0, b"z" * 512))
    assert chain.file.read_bytes()[:512] == b"z" * 512


def test_mistakes_are_explained_and_leave_nothing(lab):
    chain = Chain(lab).start_back(access=["--allow-host", FRONT_HOST])
    good = WHERE | {"name": "Far", "hostnqn": FRONT_HOST}

    def refusal(**change):
        with pytest.raises(RpcError) as caught:
            chain.rpc("bdev_nvme_attach_controller", **good | change)
        return caught.value

    for change, complaint in (
        ({"trsvcid": "9"}, "check that a target listens"),
        ({"trsvcid": "http"}, "trsvcid"),
        ({"subnqn": ""}, "name the subsystem"),
        ({"subnqn": NQN}, "no such subsystem"),
        ({"hostnqn": NQN}, "does not allow host"),
        ({"adrfam": "IPv6"}, "check traddr and adrfam"),
        ({"hostaddr": "192.0.2.9"}, "an address of this machine"),
        ({"hostsvcid": "5000"}, "hostsvcid"),
        ({"trtype": "RDMA"}, "RDMA device"),
        ({"nvmfx_isolate": True}, "a TCP target reaches no memory"),
        ({"nvmfx_keep_identifiers": True}, "only for a PCIe drive"),
        ({"name": "x" * 511}, "name must be"),
        ({"ctrlr_loss_timeout_sec": -2}, "from -1"),
        ({"ctrlr_loss_timeout_sec": 5}, "reconnect_delay_sec"),
        ({"reconnect_delay_sec": 5}, "need ctrlr_loss_timeout_sec"),
        (PATIENT | {"ctrlr_loss_timeout_sec": 2, "fast_io_fail_timeout_sec": 3}, "fast_io_fail"),
    ):
        assert complaint in refusal(**change).message
    assert chain.rpc("bdev_get_bdevs") == []
    chain.rpc("bdev_nvme_attach_controller", **good)
    assert refusal().code == -errno.EALREADY
    assert "same UUID" in refusal(name="Again").message
    wait_until(lambda: len(chain.back.status()["flows"]) == 2, "the other connections to close")
