# SPDX-License-Identifier: BSD-3-Clause
"""Linux's host outlives the daemon with a write waiting, and finds something else or nothing."""

import contextlib

import pytest
from test_reservations import KEY, REGISTER, RESERVE, RIVAL_KEY, connect_rival, ioctls
from vm import PATIENCE, Target
from vm.target import HOST_ID, HOST_NQN

from lab import NQN, PORT, wait_until

ONE, TWO = "/run/one.img", "/run/two.img"
SECTORS = {ONE: 4096, TWO: 8192}
LISTENER = {"trtype": "TCP", "traddr": Target.IPV4, "trsvcid": str(PORT)}
SECOND_LISTENER = LISTENER | {"adrfam": "IPv6", "traddr": Target.IPV6}
GIVEN_UUID = "0d9f6c1e-7b35-4a28-9c40-e5a81b7d2f63"
WRITE_EXCLUSIVE = 1


class Scene:
    def __init__(self, rig):
        self.rig, self.guest = rig, rig.guest
        self.target = self.connection = None

    def start(self, *namespaces):
        words = [f"--ns={each}" for each in namespaces]
        self.target = Target(self.guest, self.rig.program, "--cores", 1, *words, xdp=False)

    def connect(self, namespaces=1):
        self.connection = self.rig.connect("--reconnect-delay", "1", namespaces=namespaces)
        self.folder = f"/sys/class/nvme/{self.connection.controller.removeprefix('/dev/')}"
        return self.connection.disks

    def kill_with_a_write_waiting(self, disk):
        """Returns the job. The disk is open before the kill, so the write goes nowhere else."""
        self.guest.shell("rm -f /run/opened /run/go")
        write = "dd if=/dev/urandom bs=4k count=1 conv=fsync status=none >&3"
        script = (
            f"exec 3<>{disk}; : >/run/opened; until [ -e /run/go ]; do sleep 0.1; done; {write}"
        )
        job = self.guest.start("sh", "-ec", script)
        wait_until(lambda: self.guest.glob("/run/opened"), "the disk to be opened", PATIENCE)
        self.target.kill()
        self.await_state("connecting")
        self.guest.shell(": >/run/go")
        self.await_kernel_log("no usable path - requeuing I/O")
        return job

    def await_state(self, state):
        wait_until(lambda: self.guest.read(f"{self.folder}/state") == state, state, PATIENCE)

    def await_kernel_log(self, words):
        wait_until(lambda: words in self.guest.run("dmesg").stdout, words, PATIENCE)

    def await_disks(self, wanted):
        """`wanted` has the size in sectors of each NSID."""

        def seen():
            script = f"for n in {self.folder}/nvme*n*; do echo $(cat $n/nsid $n/size); done"
            lines = self.guest.run("sh", "-c", script, check=False).stdout.splitlines()
            return sorted(lines) == [f"{nsid} {size}" for nsid, size in wanted.items()]

        wait_until(seen, f"the disks {wanted}", PATIENCE)
        return self.guest.await_disks(f"{self.folder}/nvme*n*", len(wanted))

    def await_paths(self, count):
        def paths():
            return self.guest.glob("/sys/class/nvme-fabrics/ctl/nvme*/nvme*n*")

        wait_until(lambda: len(paths()) == count, f"{count} paths", PATIENCE)

    def fails(self, job):
        result = self.guest.finish(job, check=False)
        return result.returncode != 0 and "dd:" in result.stderr

    def is_blank(self, path):
        return self.guest.shell(f"head -c 4096 {path} | tr -d '\\0' | wc -c").strip() == "0"


@pytest.fixture
def scene(rig, guest):
    images = "; ".join(f"truncate -s {512 * count} {path}" for path, count in SECTORS.items())
    made = Scene(rig)
    with guest.holding(images, f"rm -f {ONE}* {TWO}"), contextlib.ExitStack() as stack:
        stack.callback(lambda: made.target.close())
        yield made
        rig.close_and_forbid(r"WARNING:|BUG:|Duplicate cntlid")


def test_a_write_for_a_disk_that_was_left_out_fails(scene):
    scene.start(ONE, TWO)
    write = scene.kill_with_a_write_waiting(scene.connect(2)[0])
    scene.start(TWO)
    assert scene.fails(write)
    scene.await_disks({2: SECTORS[TWO]})
    assert scene.is_blank(TWO)


def test_a_ram_disk_comes_back_as_a_new_disk(scene):
    scene.start("ram:1M")
    (disk,) = scene.connect()
    old_uuid = scene.guest.shell(f"cat {scene.folder}/nvme*n*/uuid")
    write = scene.kill_with_a_write_waiting(disk)
    scene.start("ram:1M")
    assert scene.fails(write)
    (disk,) = scene.await_disks({1: 2048})
    assert scene.guest.shell(f"cat {scene.folder}/nvme*n*/uuid") != old_uuid
    assert scene.is_blank(disk)


def test_a_ram_disk_with_its_old_uuid_is_not_joined_to_a_slower_path(scene, guest):
    scene.start(ONE)
    rpc = scene.target.rpc
    rpc("nvmf_subsystem_remove_ns", nqn=NQN, nsid=1)
    rpc("bdev_malloc_create", name="Named", num_blocks=2048, block_size=512, uuid=GIVEN_UUID)
    rpc("nvmf_subsystem_add_ns", nqn=NQN, namespace={"bdev_name": "Named"})
    rpc("nvmf_subsystem_add_listener", nqn=NQN, listen_address=SECOND_LISTENER)
    (disk,) = scene.connect()
    where = ["--transport", "tcp", "--traddr", Target.IPV6, "--trsvcid", PORT, "--nqn", NQN]
    who = ["--hostnqn", HOST_NQN, "--hostid", HOST_ID]
    guest.run("nvme", "connect", *where, *who, "--keep-alive-tmo", PATIENCE, "--reconnect-delay", 1)
    scene.await_paths(2)
    rpc("nvmf_subsystem_remove_listener", nqn=NQN, listen_address=SECOND_LISTENER)
    write = scene.kill_with_a_write_waiting(disk)
    scene.start(ONE)
    scene.await_kernel_log("rescanning namespaces")
    scene.target.rpc("nvmf_subsystem_add_listener", nqn=NQN, listen_address=SECOND_LISTENER)
    assert scene.fails(write)
    (disk,) = scene.await_disks({1: 2048})
    scene.await_paths(2)
    assert scene.is_blank(disk)


def test_a_writer_does_not_follow_its_nsid_to_another_disk(scene, guest):
    scene.start(ONE)
    (disk,) = scene.connect()
    rpc = scene.target.rpc
    rpc("bdev_aio_create", name="Two", filename=TWO)
    one_block = "dd if=/dev/urandom bs=4k count=1 oflag=direct status=none >&3"
    writer = guest.start(
        "timeout", PATIENCE, "sh", "-ec", f"exec 3<>{disk}; while :; do {one_block}; done"
    )
    wait_until(lambda: not scene.is_blank(ONE), "the first write", PATIENCE)
    rpc("nvmf_subsystem_remove_ns", nqn=NQN, nsid=1)
    rpc("nvmf_subsystem_add_ns", nqn=NQN, namespace={"bdev_name": "Two", "nsid": 1})
    assert scene.fails(writer)
    (disk,) = scene.await_disks({1: SECTORS[TWO]})
    guest.run("cmp", "-n", 512 * SECTORS[TWO], TWO, "/dev/zero")
    scene.rig.write_random(disk, 0, 4096)
    assert not scene.is_blank(TWO)


def test_a_host_that_is_refused_for_now_keeps_its_disk(scene):
    scene.start(ONE)
    (disk,) = scene.connect()
    rpc = scene.target.rpc
    rpc("nvmf_subsystem_allow_any_host", nqn=NQN, allow_any_host=False)
    scene.await_kernel_log("is not allowed")
    write = scene.guest.start(
        "dd", "if=/dev/urandom", f"of={disk}", "count=8", "conv=fsync,nocreat"
    )
    discovery = "nqn.2014-08.org.nvmexpress.discovery"
    rpc("nvmf_subsystem_add_listener", nqn=discovery, listen_address=LISTENER)
    rpc("nvmf_subsystem_remove_listener", nqn=NQN, listen_address=LISTENER)
    scene.await_kernel_log("Connect Invalid Data Parameter")
    rpc("nvmf_subsystem_add_listener", nqn=NQN, listen_address=LISTENER)
    rpc("nvmf_subsystem_allow_any_host", nqn=NQN, allow_any_host=True)
    scene.guest.finish(write)
    assert not scene.is_blank(ONE)


def test_a_write_waits_for_a_pending_disk_while_its_neighbour_serves(scene, guest):
    scene.start(ONE, TWO)
    first, second = scene.connect(2)
    write = scene.kill_with_a_write_waiting(first)
    guest.run("mv", ONE, f"{ONE}.away")
    scene.start(ONE, TWO)
    scene.rig.write_random(second, 0, 4096)
    assert guest.peek(write).returncode is None
    guest.run("mv", f"{ONE}.away", ONE)
    guest.finish(write)
    assert not scene.is_blank(ONE)


def test_a_fenced_host_stays_out_with_no_set_up(scene, guest):
    scene.start(ONE)
    scene.target.rpc("nvmf_subsystem_add_listener", nqn=NQN, listen_address=SECOND_LISTENER)
    (disk,) = scene.connect()
    ioctls(guest, disk, (REGISTER, 0, KEY), (RESERVE, KEY, WRITE_EXCLUSIVE))
    rival = connect_rival(guest)
    guest.run("nvme", "resv-register", rival, "-n1", f"--nrkey={RIVAL_KEY}")
    takeover = [f"--crkey={RIVAL_KEY}", f"--prkey={KEY}", f"--rtype={WRITE_EXCLUSIVE}"]
    guest.run("nvme", "resv-acquire", rival, "-n1", *takeover, "--racqa=2")
    guest.run("nvme", "disconnect", "--device", rival)
    write = scene.kill_with_a_write_waiting(disk)
    scene.start(ONE)
    assert scene.fails(write)
    scene.await_kernel_log("reservation conflict")
    assert scene.is_blank(ONE)
