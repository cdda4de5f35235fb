# SPDX-License-Identifier: BSD-3-Clause
"""Who gets in, who is put out, and who is told to try again."""

import pytest

from lab import NQN
from lab.access import call_in_background, refusal
from lab.held_device import HeldDevice
from lab.keyed import key_names
from lab.nvme.commands import Status
from lab.nvme.dhchap import GROUPS, Key, KeyedController, RefusedError, Why
from lab.target import Target

LISTED = "nqn.2014-08.org.example:listed"
LATE = "nqn.2014-08.org.example:late"
BLOCK = bytes(4096)


def outcome(request):
    return request.status, request.do_not_retry


def test_a_connect_that_comes_too_early_or_too_late_may_be_retried(lab):
    target = Target(lab, "socket", "ram:1M")
    host = target.host(LATE)
    assert outcome(host.try_connect()) == (Status.CONNECT_INVALID_PARAMETERS, False)
    target.rpc("nvmf_create_subsystem", nqn=LATE)
    assert outcome(host.try_connect()) == (Status.CONNECT_INVALID_PARAMETERS, False)
    target.add_listener(LATE)
    assert outcome(host.try_connect()) == (Status.CONNECT_INVALID_HOST, False)
    target.rpc("nvmf_subsystem_add_host", nqn=LATE, host=host.host_nqn)
    host.connect().enable()
    gone = host.try_connect(1, cntlid=host.cntlid + 1)
    assert outcome(gone) == (Status.CONNECT_INVALID_PARAMETERS, False)
    assert outcome(host.try_connect(1, size=1)) == (Status.CONNECT_INVALID_PARAMETERS, True)


def test_closing_a_subsystem_puts_strangers_out_and_waits_for_their_writes(lab, path):
    device = HeldDevice(lab)
    target = Target(lab, path, device.path)
    target.rpc("nvmf_subsystem_add_host", nqn=NQN, host=LISTED)
    member, stranger = target.controller(host_nqn=LISTED), target.controller()
    kept, lost = target.io_queue(member), target.io_queue(stranger)
    volume = stranger.volume(1)
    with device.held():
        lost.submit(volume.write(0, BLOCK))
        device.await_write()
        closing = call_in_background(
            lab, target.daemon, "nvmf_subsystem_allow_any_host", nqn=NQN, allow_any_host=False
        )
        stranger.admin.expect_closed()
        assert not target.rpc("nvmf_get_subsystems", nqn=NQN)[0]["allow_any_host"]
        assert not closing.done()
    assert closing.result() is True
    lost.expect_closed()
    kept.run(volume.write(0, BLOCK))


def test_a_host_is_held_to_its_own_hash_and_group(lab):
    target, key = Target(lab, "socket", "ram:1M"), Key.random()
    own = {"nvmfx_dhchap_digest": "sha384", "nvmfx_dhchap_dhgroup": "ffdhe2048"}
    who = {"nqn": NQN, "host": LISTED}
    target.rpc("nvmf_subsystem_add_host", **who, **key_names(target, Key.random()), **own)
    target.rpc("nvmf_subsystem_set_keys", **who, **key_names(target, key))
    assert target.rpc("nvmf_get_subsystems", nqn=NQN)[0]["hosts"][0].items() >= own.items()

    host = KeyedController(target.dial, NQN, LISTED, key)
    host.groups = list(GROUPS)
    host.connect()
    auth = target.rpc("nvmf_subsystem_get_qpairs", nqn=NQN)[0]["auth"]
    assert (auth["digest"], auth["dhgroup"]) == ("sha384", "ffdhe2048")
    weak = KeyedController(target.dial, NQN, LISTED, key)
    weak.groups = ["null"]
    with pytest.raises(RefusedError) as refused:
        weak.connect()
    assert refused.value.why == Why.GROUP_UNUSABLE
    bad = refusal(target.rpc, "nvmf_subsystem_set_keys", **who, nvmfx_dhchap_digest="md5")
    assert "sha256" in bad.message


def test_set_config_refuses_what_it_would_drop(lab):
    rpc = Target(lab, "socket").rpc
    assert "dhchap_digest" in refusal(rpc, "nvmf_set_config", dhchap_digest=["sha512"]).message
    policy = refusal(rpc, "nvmf_set_config", dup_host_policy="restrict_per_listener")
    assert "dup_host_policy" in policy.message
    assert rpc("nvmf_set_config", dup_host_policy="allow", discovery_filter="match_any")
