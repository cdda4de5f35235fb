# SPDX-License-Identifier: BSD-3-Clause
"""Linux's host with two paths, and with namespaces that are masked or read-only."""

import contextlib
import json
import re

import pytest
from two_paths import FIRST, SECOND, Controller, Daemon, call, listener, second_link
from vm import PATIENCE
from vm.target import HOST_NQN

from lab import NQN, wait_until
from lab.soak import repeat

IMAGE = "/run/multipath.img"
SET_STATE = "nvmf_subsystem_listener_set_ana_state"
TROUBLE = re.compile(r"I/O error|Duplicate|IDs don't match|ANA log|WARNING:|BUG:")


@pytest.fixture
def site(rig, guest):
    rig.enter_context(second_link(guest))
    rig.enter_context(guest.holding(f"truncate -s 1G {IMAGE}", f"rm {IMAGE}"))
    return rig


@pytest.fixture
def lossy_site(site):
    """The kernel may complain of a lost path, but of nothing worse."""
    yield site
    site.close_and_forbid(TROUBLE)


def start(site, name, listeners, fast_links, *, shared=False, **subsystem):
    calls = [
        call("bdev_aio_create", name="File", filename=IMAGE, block_size=4096, nvmfx_shared=shared),
        call(
            "nvmf_create_subsystem", nqn=NQN, allow_any_host=True, ana_reporting=True, **subsystem
        ),
        call("nvmf_subsystem_add_ns", nqn=NQN, namespace={"bdev_name": "File"}),
        *(call("nvmf_subsystem_add_listener", **each) for each in listeners),
    ]
    daemon = Daemon(site.guest, site.program, name, calls, fast_links)
    return site.enter_context(contextlib.closing(daemon))


def connect(site, link):
    return site.enter_context(contextlib.closing(Controller(site.guest, link)))


@contextlib.contextmanager
def verified_load(guest, disk):
    """No block is written twice, so a write that is lost leaves zeros, which fio refuses."""
    load = "--direct=1 --ioengine=libaio --iodepth=16 --rw=randwrite --bs=4k --thread"
    checks = "--verify=crc32c --verify_backlog=64 --verify_fatal=1 --verify_state_save=0"
    flags = [*load.split(), *checks.split(), "--clocksource=clock_gettime", "--output-format=json"]
    job = guest.start("fio", "--name=failover", f"--filename={disk}", *flags)
    try:
        yield
        assert guest.peek(job).returncode is None, guest.peek(job)
    finally:
        guest.signal(job, "SIGINT")
    output = guest.finish(job, check=False).stdout
    (report,) = json.loads(output[output.index("{") :])["jobs"]
    assert report["error"] == 0 and report["read"]["total_ios"] > 0


@pytest.mark.parametrize("path", ["xdp", repeat("socket")])
def test_io_follows_ana_states_and_outlives_a_link(lossy_site, guest, path):
    listeners = [listener(FIRST), listener(SECOND, "inaccessible")]
    daemon = start(lossy_site, "only", listeners, [FIRST, SECOND] if path == "xdp" else [])
    first, second = connect(lossy_site, FIRST), connect(lossy_site, SECOND)
    second.await_state("inaccessible")
    with verified_load(guest, first.disks(1)[0]):
        first.await_traffic()
        # For a while there is no path at all, and the host must hold its I/O.
        daemon.rpc(SET_STATE, **listener(FIRST, "inaccessible"))
        first.await_state("inaccessible")
        daemon.rpc(SET_STATE, **listener(SECOND), anagrpid=1)
        second.await_traffic()
        daemon.rpc(SET_STATE, **listener(FIRST, "non_optimized"))
        first.await_state("non-optimized")
        assert daemon.io_paths() == {path}

        # The host notices a dead link by a timeout, which a command gets when it starts.
        guest.shell(f"echo 1000 >{second.attribute('queue/io_timeout')}")
        second.await_traffic()
        guest.run("ip", "link", "set", SECOND.host_interface, "down")
        first.await_traffic()


@pytest.mark.parametrize("path", ["socket", repeat("xdp")])
def test_io_outlives_one_of_two_daemons(lossy_site, guest, path):
    def share(name, link, state, **cntlids):
        fast_links = [link] if path == "xdp" else []
        return start(lossy_site, name, [listener(link, state)], fast_links, shared=True, **cntlids)

    spare = share("spare", FIRST, "non_optimized", max_cntlid=99)
    victim = share("victim", SECOND, "optimized", min_cntlid=100)
    first, second = connect(lossy_site, FIRST), connect(lossy_site, SECOND)
    second.await_state("optimized")
    assert first.disks(1) == second.disks(1)
    with verified_load(guest, first.disks(1)[0]):
        second.await_traffic()
        assert spare.io_paths() == victim.io_paths() == {path}
        victim.kill()
        first.await_traffic()


def test_host_follows_new_masked_and_read_only_namespaces(site, guest):
    daemon = start(site, "only", [listener(FIRST)], [FIRST])
    controller = connect(site, FIRST)
    controller.disks(1)

    def add(name, **options):
        daemon.rpc("bdev_malloc_create", name=name, num_blocks=2048, block_size=512)
        return daemon.rpc("nvmf_subsystem_add_ns", nqn=NQN, namespace={"bdev_name": name} | options)

    def query(command):
        return json.loads(guest.run("nvme", command, controller.device, "-o", "json").stdout)

    who = {"nqn": NQN, "nsid": add("Masked", no_auto_visible=True), "host": HOST_NQN}
    add("Protected", nvmfx_read_only=True, anagrpid=1)
    writable, protected = controller.disks(2)
    assert [each["nsid"] for each in query("list-ns")["nsid_list"]] == [1, 3]
    assert guest.run("blockdev", "--getro", writable, protected).stdout.split() == ["0", "1"]
    site.refusal("dd", "if=/dev/zero", f"of={protected}", "count=1", "oflag=direct")
    write = ["nvme", "write", protected, "--data=/dev/zero", "--data-size=512", "--force"]
    assert "write protected" in site.refusal(*write).lower()

    daemon.rpc("nvmf_ns_add_host", **who)
    unmasked = controller.disks(3)[1]
    assert site.write_random(unmasked, 0, 8192) == site.read_digest(unmasked, 0, 8192)
    groups = query("ana-log")["ANA DESC LIST "]
    assert [(each["grpid"], each["nnsids"]) for each in groups] == [(1, 2), (2, 1)]
    daemon.rpc("nvmf_ns_remove_host", **who)
    wait_until(lambda: not guest.glob(unmasked), f"{unmasked} to go", PATIENCE)
