# SPDX-License-Identifier: BSD-3-Clause
"""Which hosts are admitted, disconnected, or told to try again."""

import socket

import pytest

from lab import NQN, PORT
from lab.access import call_in_background, refusal
from lab.held_device import HeldDevice
from lab.keyed import key_names
from lab.nvme import commands
from lab.nvme.commands import DISCOVERY_NQN, Feature, Status
from lab.nvme.controller import Controller
from lab.nvme.dhchap import GROUPS, Key, KeyedController, RefusedError, Why
from lab.nvme.queue import Queue
from lab.nvme.structures import text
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


def test_closing_a_subsystem_disconnects_unlisted_hosts_and_waits_for_their_writes(lab, path):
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


def host_at(target, address, nqn=NQN, host_nqn=None):
    def dial():
        stream = target.connections.enter_context(target.network.host.socket(socket.AF_INET))
        stream.bind((address, 0))
        stream.connect((target.address, PORT))
        return Queue(stream)

    return Controller(dial, nqn, host_nqn)


def test_a_subsystem_can_belong_to_the_first_address(lab):
    target = Target(lab, "socket")
    first = target.network.host_address()
    second = first.rpartition(".")[0] + ".77"
    target.network.host.ip(f"address add {second}/24 dev {target.network.host_interface}")
    target.rpc("nvmf_create_transport", trtype="TCP")
    target.rpc("nvmf_create_subsystem", nqn=NQN, nvmfx_first_address=True)
    target.add_listener(NQN)

    def discovers(address):
        _, entries = host_at(target, address, DISCOVERY_NQN).connect().enable().discover()
        return NQN in [text(entry.subnqn) for entry in entries]

    assert discovers(second) and discovers(first)
    owner = host_at(target, first).connect().enable()
    assert discovers(first) and not discovers(second)
    assert host_at(target, second).try_connect().status == Status.CONNECT_INVALID_HOST
    assert f"it belongs to {first}" in target.daemon.log
    twin = host_at(target, second, host_nqn=owner.host_nqn)
    twin.host_id, twin.cntlid = owner.host_id, owner.cntlid
    assert twin.try_connect(1).status == Status.CONNECT_INVALID_HOST

    owner.shut_down()
    assert host_at(target, second).try_connect().status == Status.CONNECT_INVALID_HOST
    again = host_at(target, first).connect().enable()
    target.rpc("nvmf_subsystem_add_host", nqn=NQN, host=LISTED)
    listed = host_at(target, second, host_nqn=LISTED).connect().enable()
    target.rpc("nvmf_subsystem_allow_any_host", nqn=NQN, allow_any_host=False)
    again.admin.expect_closed()
    assert listed.active_namespaces() == []


def test_min_kato_raises_a_shorter_timeout(lab):
    target = Target(lab, "socket")
    target.rpc("nvmf_create_transport", trtype="TCP", min_kato=90_000)
    target.rpc("nvmf_create_subsystem", nqn=NQN, allow_any_host=True)
    target.add_listener(NQN)
    get = commands.get_features(Feature.KEEP_ALIVE_TIMER)
    for asked, granted in {0: 0, 100: 90_000, 95_000: 95_000}.items():
        admin = target.host().connect(kato=asked).enable().admin
        assert admin.result(get) == granted
        admin.run(commands.set_features(Feature.KEEP_ALIVE_TIMER, 200))
        assert admin.result(get) == 90_000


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
