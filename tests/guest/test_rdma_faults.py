# SPDX-License-Identifier: BSD-3-Clause
"""What Linux's host never does, and what goes wrong. Each test ends with nothing leaked."""

import contextlib
import functools
import json
import re

import pytest
from rdma_rig import RdmaTarget, ScriptedHost, listen_address
from roce import ROCE, Device
from vm import MIB, PATIENCE

from lab import NQN, wait_until

CONNECTED = r"accepted .* status=0"
QUEUES = (("connect", CONNECTED), ("connect qid=1", CONNECTED))
BAD_KEY = "the host refused a key, address or length"
SPARE = Device(2)
RELAXED_ORDERING = 1 << 20


@pytest.fixture(scope="module", autouse=True)
def device(guest):
    with ROCE.present(guest):
        yield


@contextlib.contextmanager
def running(guest, bin_dir, *addresses, preload="", **transport):
    flags = RdmaTarget.configure(guest, *addresses, **transport)
    with contextlib.closing(
        RdmaTarget(guest, bin_dir / "nvmfxd", "--cores=1", *flags, preload=preload)
    ) as target:
        yield target


def check(host, script):
    """A script is pairs of a step and a pattern for the line that it prints."""
    for (step, pattern), line in zip(script, host.lines(), strict=True):
        assert re.fullmatch(pattern, line), f"{step}: {line}"


@pytest.fixture
def begin(guest, bin_dir):
    def begun(script, **where):
        return ScriptedHost(guest, bin_dir, *(step for step, _ in script), **where)

    return begun


@pytest.fixture
def play(begin):
    return lambda *script, **where: check(begin(script, **where), script)


@pytest.mark.parametrize("no_srq", [False, True], ids=["shared", "own"], scope="class")
class TestEachWayOfReceiving:
    @pytest.fixture(scope="class")
    def shared_target(self, guest, bin_dir, no_srq):
        with running(guest, bin_dir, no_srq=no_srq, max_srq_depth=64, max_io_size=2 * MIB) as made:
            yield made, made.holdings()

    @pytest.fixture
    def target(self, shared_target):
        made, at_rest = shared_target
        yield made
        made.await_holdings(at_rest)

    def test_requests_to_connect(self, target, play):
        play(
            ("dial format=1", "rejected reason=2"),
            ("dial qid=128", "rejected reason=3"),
            ("dial hsqsize=0", "rejected reason=4"),
            ("dial qid=1 hsqsize=129", "rejected reason=4"),
            ("dial hrqsize=0", "rejected reason=5"),
            ("dial inbound=0", "rejected reason=7"),
            ("dial hsqsize=128", "accepted format=0 crqsize=128 .*"),
            ("connect outbound=8 inbound=3", "accepted .*crqsize=32 inbound=3 outbound=0 status=0"),
            ("connect qid=1 connect_qid=2", "accepted .* status=0x4182"),
            ("connect qid=1 connect_qid=0", "accepted .* status=0x4182"),
            ("connect qid=0 connect_qid=1", "accepted .* status=0x4182"),
            ("dial qid=1", "accepted .*"),
            ("write", "status=0x400c"),
            ("connect qid=1 outbound=8", CONNECTED),
            ("write length=65536", "ok"),
        )

    def test_every_form_of_sgl(self, target, play):
        forms = ["in_capsule=1", "in_capsule=1 offset=48 length=2048", "length=512"]
        forms += ["pieces=2", "pieces=16 length=65536 offset=32"]
        script = [("connect", CONNECTED), ("connect qid=1 inbound=3", CONNECTED)]
        for seed, form in enumerate(forms, 1):
            length = re.findall(r"length=\d+", form)
            script.append((f"write {form} seed={seed}", "ok"))
            script.append((" ".join(["read", *length, f"seed={seed}"]), "ok"))
        play(
            *script,
            ("read pieces=16 length=65536 seed=5", "ok"),
            ("read seed=6", "wrong data"),
            # More work requests than the send queue holds, and more Reads than the depth.
            ("write pieces=16 count=31 seed=7", "ok"),
            ("read pieces=16 count=31 seed=7", "ok"),
            # A key works until a descriptor of kind 0x4f has it invalidated.
            ("write new_window=1 by_window=1 seed=8", "ok"),
            ("read by_window=1 kind=0x4f seed=8", "ok"),
            ("read by_window=1 seed=8", "closed"),
        )

    def test_a_host_leaves_commands_that_wait_for_a_limit_or_a_half(self, target, play):
        target.rpc("bdev_set_qos_limit", name="Ram", rw_mbytes_per_sec=1)
        play(
            *QUEUES,
            (f"write deaf=1 length={MIB} count=8", "ok"),
            ("write deaf=1 in_capsule=1 count=8", "ok"),
            ("write deaf=1 fused=1", "ok"),
        )
        target.rpc("bdev_set_qos_limit", name="Ram", rw_mbytes_per_sec=0)

    def test_a_bad_sgl_fails_its_command_alone(self, target, play):
        play(
            *QUEUES,
            ("write seed=1", "ok"),
            ("write claim=512", "status=0x400f"),
            ("read claim=0xffffff", "status=0x400f"),
            ("write in_capsule=1 capsule=1024", "status=0x400f"),
            ("write in_capsule=1 offset=2048 length=512 capsule=1024", "status=0x4016"),
            ("read in_capsule=1", "status=0x4011"),
            ("write kind=0x5a", "status=0x4011"),
            ("write pieces=2 kind=0x31", "status=0x4011"),
            ("write pieces=32", "status=0x400e"),
            ("write pieces=4 capsule=96", "status=0x400f"),
            ("read seed=1", "ok"),
        )

    def test_a_bad_key_or_length_ends_its_queue_alone(self, target, play):
        faults = ["write key_error=1", "read key_error=1", f"write shift={2 * MIB - 2048}"]
        faults += ["write capsule=63", "write in_capsule=1 length=8192"]
        script = [*QUEUES, ("write seed=1", "ok")]
        for qid, fault in enumerate(faults, 2):
            script += [(f"connect qid={qid}", CONNECTED), (fault, "closed")]
            script += [("await_close", "closed"), ("read on=1 seed=1", "ok")]
        play(*script, ("connect qid=2", CONNECTED), ("read seed=1", "ok"))
        assert BAD_KEY in target.log
        assert "shorter than a command" in target.log

    def test_a_host_that_vanishes_mid_transfer(self, target, play, begin):
        play(
            *QUEUES,
            ("write seed=1", "ok"),
            ("connect qid=2 retries=2", CONNECTED),
            # The first response cannot be delivered, so the Reads and Writes stay behind it.
            ("flush deaf=1", "ok"),
            ("read on=1 seed=1", "ok"),
            ("read deaf=1 length=65536 count=4", "ok"),
            ("write deaf=1 length=65536 count=4", "ok"),
            ("vanish", "vanished"),
            ("await_close", "closed"),
            ("read on=1 seed=1", "ok"),
        )
        assert "the host does not answer" in target.log
        host = begin([*QUEUES, ("read deaf=1 length=65536 count=8", ""), ("pause", "")])
        host.await_pause()
        host.kill()

    def test_a_host_that_overruns_its_queue(self, target, play):
        play(
            *QUEUES,
            ("connect qid=2 hsqsize=3", CONNECTED),
            ("flush deaf=1 count=13", "ok|closed"),
            ("await_close", "closed"),
            ("flush on=1", "ok"),
        )
        assert "more commands than its queue holds" in target.log


def test_stalled_hosts_give_up_what_others_need(guest, bin_dir, play):
    with running(guest, bin_dir, max_io_size=2 * MIB) as target:
        at_rest = target.holdings()
        script = [*QUEUES, ("connect qid=2 hsqsize=3", CONNECTED), ("flush deaf=1 count=10", "ok")]
        for qid in range(3, 7):
            script += [(f"connect qid={qid}", CONNECTED), ("flush deaf=1", "ok")]
            script += [("flush on=1", "ok"), (f"write deaf=1 length={2 * MIB}", "ok")]
        play(*script, (f"write on=1 length={2 * MIB}", "ok"), ("await_close on=2", "closed"))
        assert "holds buffers that others need" in target.log
        assert "holds receives that others need" in target.log
        target.await_holdings(at_rest)


def test_more_queues_than_the_pool_has_receives_for(guest, bin_dir, play):
    with running(guest, bin_dir, no_srq=True) as target:
        at_rest = target.holdings()
        queues = [(f"connect qid={qid} hsqsize=127", CONNECTED) for qid in range(1, 18)]
        play(QUEUES[0], *queues, ("write in_capsule=1 seed=3", "ok"), ("read on=1 seed=3", "ok"))
        assert target.status()["counters"]["rdma_capsule_copies"] == 1
        target.await_holdings(at_rest)


def test_iwarp_is_refused_unless_its_hosts_are_trusted(guest, bin_dir):
    shim = bin_dir.parent / "tests/odd_device.so"
    flags = ["--cores", 1, "--empty"]
    with contextlib.closing(RdmaTarget(guest, bin_dir / "nvmfxd", *flags, preload=shim)) as target:
        target.rpc("nvmf_create_transport", trtype="RDMA")
        target.rpc("nvmf_create_subsystem", nqn=NQN, allow_any_host=True)
        where = listen_address(ROCE.address)
        with pytest.raises(AssertionError, match="nvmfx_trust_iwarp_hosts"):
            target.rpc("nvmf_subsystem_add_listener", nqn=NQN, listen_address=where)
        assert "bytes with access" not in target.log


def test_a_device_that_claims_iwarp_and_has_limits(guest, bin_dir, begin):
    options = {"max_srq_depth": 256, "max_queue_depth": 512, "nvmfx_trust_iwarp_hosts": True}
    shim = bin_dir.parent / "tests/odd_device.so"
    with running(guest, bin_dir, preload=shim, **options) as target:
        local_and_remote_write = 0x3
        access = local_and_remote_write | RELAXED_ORDERING
        pools, for_stacked_bdevs = (32 + 8) * MIB, (6 + 8) * MIB
        assert f"{pools + for_stacked_bdevs} bytes with access {access:#x}" in target.log
        at_rest = target.holdings()
        script = [QUEUES[0], ("dial qid=99", "rejected reason=1")]
        script += [("dial qid=1 hsqsize=511", "rejected reason=6")]
        for qid in range(1, 6):
            script += [(f"connect qid={qid} hsqsize=127", CONNECTED)]
            script += [(f"write seed={qid}", "ok"), (f"read on=1 seed={qid}", "ok")]
        script += [("pause", "paused")]
        host = begin(script)
        host.await_pause()
        # A shared queue of 256 covers one such queue, and a completion queue holds four.
        sharing = [flow["shared_receives"] for flow in target.io_flows()]
        completion_queues = target.verbs_objects("cq")
        host.resume()
        check(host, script)
        assert (sharing, completion_queues) == ([True, False, False, False, True], 3)
        target.await_holdings(at_rest)


def test_a_provider_that_refuses_send_with_invalidate(guest, bin_dir, play):
    shim = bin_dir.parent / "tests/odd_device.so"
    with running(guest, bin_dir, preload=shim, nvmfx_trust_iwarp_hosts=True) as target:
        # The key outlasts the reads that ask to have it invalidated.
        reads = [("read by_window=1 kind=0x4f count=8 seed=8", "ok")] * 2
        play(*QUEUES, ("write new_window=1 by_window=1 count=8 seed=8", "ok"), *reads)
        assert target.log.count("refusing a work request") == 1
        assert target.log.count("refuses Send with Invalidate") == 1
        assert target.status()["counters"]["rdma_invalidations"] == 0


def test_each_further_completion_queue_is_larger(guest, bin_dir, begin):
    with running(guest, bin_dir, max_queue_depth=1024) as target:
        at_rest = target.holdings()
        script = [QUEUES[0]]
        script += [(f"connect qid={qid} hsqsize=1023", CONNECTED) for qid in range(1, 16)]
        script += [("write seed=1", "ok"), ("read on=1 seed=1", "ok"), ("pause", "paused")]
        host = begin(script)
        host.await_pause()
        completion_queues = target.verbs_objects("cq")
        host.resume()
        check(host, script)
        # The control thread has one. The worker's first holds seven such queues.
        assert completion_queues == 3
        target.await_holdings(at_rest)


def test_a_device_or_an_address_goes_and_comes_back(guest, bin_dir, begin, play):
    address = f"{SPARE.address}/24 dev {SPARE.interface}"
    outages = [
        (f"ip address delete {address}", f"ip address add {address}"),
        (f"rdma link delete {SPARE.name}", SPARE.add_command),
    ]
    with (
        SPARE.present(guest),
        running(guest, bin_dir, ROCE.address, SPARE.address) as target,
        contextlib.ExitStack() as hosts,
    ):
        at_rest = target.holdings()
        script = [*QUEUES, ("write seed=1", "ok"), ("pause", "paused"), ("read seed=1", "ok")]
        bystander = begin(script)
        hosts.callback(bystander.kill)
        bystander.await_pause()
        for count, (cut, mend) in enumerate(outages, 1):
            victim = begin(
                [*QUEUES, ("read deaf=1 count=4", ""), ("pause", "")], address=SPARE.address
            )
            hosts.callback(victim.kill)
            victim.await_pause()
            cutting = guest.start("sh", "-c", cut)
            target.await_log("not listening for now", count)
            wait_until(lambda: len(target.rpc("nvmfx_get_flows")) == 2, "two flows", PATIENCE)
            # The kernel removes a soft device only when all its users have closed it.
            victim.kill()
            if count == len(outages):
                bystander.resume()
                check(bystander, script)
            guest.finish(cutting)
            guest.shell(mend)
            target.await_log("listening again", count)
            play(*QUEUES, ("read seed=1", "ok"), address=SPARE.address)
        target.await_holdings(at_rest)


def test_listeners_are_refused_with_the_cause_and_can_be_removed(guest, bin_dir, begin):
    with running(guest, bin_dir) as target:

        def call(method, address):
            params = {"nqn": NQN, "listen_address": listen_address(address)}
            return target.steerctl("rpc", method, json.dumps(params), check=False).stderr

        add = functools.partial(call, "nvmf_subsystem_add_listener")
        assert "no RDMA device has this address" in add("127.0.0.1")
        assert "no RDMA device has this address" in add("10.77.1.2")
        assert "no such address" in add("10.78.9.1")
        assert "the port is in use" in add("0.0.0.0")
        script = [*QUEUES, ("pause", "paused"), ("await_close", "closed"), ("dial", "rejected .*")]
        host = begin(script)
        host.await_pause()
        assert call("nvmf_subsystem_remove_listener", ROCE.address) == ""
        host.resume()
        check(host, script)
