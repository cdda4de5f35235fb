# SPDX-License-Identifier: BSD-3-Clause
"""Linux's host and nvme-cli's keys against DH-HMAC-CHAP."""

import contextlib
import json
import re

import pytest
import rdma_rig
from roce import ROCE
from vm import PATIENCE, Target
from vm.target import HOST_ID, HOST_NQN

from lab import NQN, PORT, wait_until

FIO = """--output-format=json --thread --clocksource=clock_gettime --direct=1 --ioengine=libaio
    --iodepth=8 --rw=randwrite --bs=16k --size=2M --rate_iops=40 --time_based --runtime=600
    --verify=crc32c --verify_backlog=16 --verify_fatal=1 --verify_state_save=0 --name=load"""


def give_keys(target):
    """It goes on allowing any host, and knows this one by the keys `host` and `controller`."""
    shapes = {"host": "-m 1", "controller": "-m 0 -l 48", "next": "-m 3"}
    made = target.guest.shell(
        "umask 077\n"
        + "".join(
            f"nvme gen-dhchap-key {shape} -n {HOST_NQN} | tee /run/{name}.key\n"
            for name, shape in shapes.items()
        )
    )
    target.keys = dict(zip(shapes, made.split(), strict=True))
    for name in shapes:
        target.rpc("keyring_file_add_key", name=name, path=f"/run/{name}.key")
    names = {"dhchap_key": "host", "dhchap_ctrlr_key": "controller"}
    target.rpc("nvmf_subsystem_add_host", nqn=NQN, host=HOST_NQN, **names)


@pytest.fixture
def target(rig):
    target = rig.start("--ns=ram:16M")
    give_keys(target)
    yield target
    assert not [key for key in target.keys.values() if key.split(":")[2] in target.log]


def secrets(target, host=None, controller=None):
    flags = {"--dhchap-secret": host, "--dhchap-ctrl-secret": controller}
    return [f"{flag}={target.keys[name]}" for flag, name in flags.items() if name]


def authentications(target):
    return [qpair.get("auth") for qpair in target.rpc("nvmf_subsystem_get_qpairs", nqn=NQN)]


def await_authentications(target, digest, group):
    done = {"state": "completed", "digest": digest, "dhgroup": group}
    wait_until(lambda: authentications(target) == [done] * 2, digest, PATIENCE)


def change_host_key(target, connection):
    names = {"dhchap_key": "next", "dhchap_ctrlr_key": "controller"}
    target.rpc("nvmf_subsystem_set_keys", nqn=NQN, host=HOST_NQN, **names)
    target.rpc("nvmf_set_config", dhchap_digests=["sha384"])  # so that the change shows
    folder = connection.controller.replace("/dev", "/sys/class/nvme")
    target.guest.shell(f"printf %s {target.keys['next']} >{folder}/dhchap_secret")


def test_wrong_and_missing_keys_then_the_right_one(rig, guest, target):
    target.rpc("nvmf_set_config", dhchap_digests=["sha256"], dhchap_dhgroups=["null"])
    connect = ["nvme", "connect", "-t", "tcp", "-a", Target.IPV4, "-s", PORT, "-n", NQN]
    connect += ["--hostnqn", HOST_NQN, "--hostid", HOST_ID, "--keep-alive-tmo", PATIENCE]
    for keys, cause in [
        ((), "give it its key"),
        (("next",), "its key is wrong"),
        (("host", "next"), "it rejects the controller's key"),
    ]:
        rig.refusal(*connect, *secrets(target, *keys))
        wait_until(lambda cause=cause: cause in target.log, cause, PATIENCE)
    assert target.status()["counters"]["lifts"] == 0
    guest.run("dmesg", "--clear")

    disk = rig.connect("--nr-io-queues=2", *secrets(target, "host")).disk
    done = {"state": "completed", "digest": "sha256", "dhgroup": "null"}
    assert authentications(target) == [done] * 3
    assert rig.write_random(disk, 0, 65536) == rig.read_digest(disk, 0, 65536)


def test_a_new_key_under_io_and_a_reconnect(rig, guest, target):
    def io_flow():
        return next((flow for flow in target.status()["flows"] if flow.get("qid")), {})

    def await_io():
        flow = wait_until(io_flow, "the I/O queue", PATIENCE)
        wait_until(lambda: io_flow()["commands"] > flow["commands"] + 16, "I/O", PATIENCE)
        assert flow["path"] == "xdp"
        return flow["id"]

    target.rpc("nvmf_set_config", dhchap_dhgroups=["ffdhe2048"])
    options = ["--nr-io-queues=1", "--reconnect-delay=1", "--data-digest"]
    connection = rig.connect(*options, *secrets(target, "host", "controller"))
    await_authentications(target, "sha512", "ffdhe2048")
    assert "controller authenticated" in guest.run("dmesg").stdout

    fio = guest.start("fio", f"--filename={connection.disk}", *FIO.split())
    try:
        first = await_io()
        change_host_key(target, connection)
        await_authentications(target, "sha384", "ffdhe2048")
        assert await_io() == first
        assert not re.search("fail|error", guest.run("dmesg").stdout)

        target.rpc("nvmf_set_config", dhchap_digests=["sha256"])
        guest.shell("ip netns exec target ss --kill --tcp state established")
        await_authentications(target, "sha256", "ffdhe2048")
        assert await_io() != first
    finally:
        guest.signal(fio, "SIGINT")
        output = guest.finish(fio, check=False).stdout
    (job,) = json.loads(output[output.index("{") :])["jobs"]
    assert job["error"] == 0 and job["read"]["io_bytes"] > 0
    assert "Successfully reconnected" in guest.run("dmesg", "--read-clear").stdout
    assert "fails to authenticate" not in target.log


def test_over_rdma(rig, guest):
    rig.enter_context(ROCE.present(guest))
    target = rdma_rig.RdmaTarget(guest, rig.program, *rdma_rig.RdmaTarget.configure(guest))
    give_keys(rig.enter_context(contextlib.closing(target)))
    target.rpc("nvmf_set_config", dhchap_dhgroups=["null"])
    keys = secrets(target, "host", "controller")
    with rdma_rig.connect(guest, "--nr-io-queues=1", *keys) as connection:
        await_authentications(target, "sha512", "null")
        written = rig.write_random(connection.disk, 0, 65536)
        change_host_key(target, connection)
        await_authentications(target, "sha384", "null")
        assert rig.read_digest(connection.disk, 0, 65536) == written
