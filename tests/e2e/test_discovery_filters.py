# SPDX-License-Identifier: BSD-3-Clause
"""What the discovery log lists at each address: SPDK's filters, and the ports of nvmetcli."""

import socket

import pytest

from lab import RpcError
from lab.access import listen_address
from lab.configs import HOST, Site
from lab.nvme.commands import DISCOVERY_NQN
from lab.nvme.controller import Controller
from lab.nvme.queue import Queue
from lab.nvme.structures import text

ONE, TWO = "127.0.0.1", "127.0.0.2"
REFERRAL, SUBSYSTEM = 1, 2
LISTENERS = {
    "here": (ONE, 4421),
    "port": (ONE, 4422),
    "host": (TWO, 4421),
    "any": ("0.0.0.0", 4423),
}


@pytest.fixture
def site(lab):
    return Site(lab)


def host_at(site, address, port, nqn=DISCOVERY_NQN):
    def dial():
        family = socket.AF_INET6 if ":" in address else socket.AF_INET
        stream = site.lab.enter_context(site.namespace.socket(family))
        stream.connect((address, port))
        return Queue(stream)

    return Controller(dial, nqn, HOST).connect().enable()


def listed(site, address, port):
    """The subsystems as (NQN, address, port), and the referrals as (address, port)."""
    _, entries = host_at(site, address, port).discover()
    rows = [(e.subtype, text(e.subnqn), text(e.traddr), int(text(e.trsvcid))) for e in entries]
    assert rows[0][1:] == (DISCOVERY_NQN, address, port)
    return (
        [row[1:] for row in rows if row[0] == SUBSYSTEM],
        [row[2:] for row in rows if row[0] == REFERRAL],
    )


def names_at(site, address, port):
    return " ".join(nqn for nqn, _, _ in listed(site, address, port)[0])


def spdk_file(**settings):
    calls = [("nvmf_set_config", settings), ("nvmf_create_transport", {"trtype": "TCP"})]
    for nqn, where in LISTENERS.items():
        listener = {"nqn": nqn, "listen_address": listen_address(*where)}
        calls.append(("nvmf_create_subsystem", {"nqn": nqn, "allow_any_host": True}))
        calls.append(("nvmf_subsystem_add_listener", listener))
    calls.append(("nvmf_discovery_add_referral", {"address": listen_address("192.0.2.7", 8009)}))
    return {"config": [{"method": method, "params": params} for method, params in calls]}


def linux_address(address, port, trtype="tcp"):
    family = "ipv6" if ":" in address else "ipv4"
    return {"trtype": trtype, "adrfam": family, "traddr": address, "trsvcid": str(port)}


def linux_port(address, port, nqn, *referrals):
    return {
        "addr": linux_address(address, port),
        "subsystems": [nqn],
        "referrals": [{"enable": 1, "addr": linux_address(*where)} for where in referrals],
    }


def linux_file(*ports):
    names = dict.fromkeys(port["subsystems"][0] for port in ports)
    return {
        "ports": ports,
        "subsystems": [{"nqn": nqn, "attr": {"allow_any_host": "1"}} for nqn in names],
    }


def test_spdks_filters(site):
    daemon = site.start(spdk_file(discovery_filter="match_any"))
    watcher = host_at(site, ONE, 4421)
    for settings, expected in (
        ({"discovery_filter": "address"}, "here port any"),
        ({"discovery_filter": "svcid"}, "here host"),
        ({"discovery_filter": "transport"}, "here port host any"),
        ({"discovery_filters": ["svcid", "address"]}, "here"),
        ({"discovery_filters": []}, "here port host any"),
        ({"discovery_filter": "transport,address,svcid"}, "here"),
    ):
        generation = watcher.discover()[0].genctr
        daemon.rpc("nvmf_set_config", **settings)
        assert names_at(site, ONE, 4421) == expected
        assert listed(site, ONE, 4421)[1] == [("192.0.2.7", 8009)]
        assert watcher.discover()[0].genctr > generation
    assert listed(site, TWO, 4423)[0] == [("any", TWO, 4423)]
    for wrong in ("match_any,svcid", "addr", "port"):
        with pytest.raises(RpcError, match="discovery_filter: .* is no filter"):
            daemon.rpc("nvmf_set_config", discovery_filter=wrong)
    with pytest.raises(RpcError, match="discovery_filters: must be an array"):
        daemon.rpc("nvmf_set_config", discovery_filters="svcid")
    daemon.rpc("nvmf_set_config", dhchap_digests=["sha384"])
    assert names_at(site, ONE, 4421) == "here"
    assert "no effect" not in daemon.stderr


def test_a_filter_is_stored_and_merged_apart_from_the_algorithms(site):
    def settings(daemon):
        calls = daemon.rpc("framework_get_config", name="nvmf")
        return [call["params"] for call in calls if call["method"] == "nvmf_set_config"]

    state = ["--state-dir", site.folder / "state"]
    daemon = site.start(spdk_file(dhchap_digests=["sha512"]), *state)
    daemon.rpc("nvmf_set_config", discovery_filter="svcid")
    daemon.kill()
    daemon = site.start(spdk_file(), *state)
    assert settings(daemon) == [{"discovery_filter": "svcid"}]
    assert names_at(site, ONE, 4421) == "here host"


def test_a_port_of_nvmetcli_lists_only_its_own_and_after_a_save_too(site):
    shared, saved = ("192.0.2.7", 8009), site.folder / "saved.json"
    ports = [
        linux_port(ONE, 4421, "a", (ONE, 4422), shared),
        linux_port(ONE, 4422, "b", (ONE, 4421), shared),
        linux_port(TWO, 4421, "a"),
    ]

    def check():
        assert listed(site, ONE, 4421) == ([("a", ONE, 4421)], [(ONE, 4422), shared])
        assert listed(site, ONE, 4422) == ([("b", ONE, 4422)], [shared, (ONE, 4421)])
        assert listed(site, TWO, 4421) == ([("a", TWO, 4421)], [])

    daemon = site.start(linux_file(*ports))
    check()
    assert site.save(daemon, saved).returncode == 0
    daemon.stop()
    site.start(saved.read_text())
    check()


def test_listen_keeps_the_referrals_of_the_ports_that_it_replaces(site):
    site.start(linux_file(linux_port(ONE, 4421, "a", (TWO, 8009))), "--listen", f"{ONE}:4425")
    assert listed(site, ONE, 4425) == ([("a", ONE, 4425)], [(TWO, 8009)])


def test_where_a_referral_is_offered_must_be_addresses(site):
    daemon = site.start(spdk_file())
    for wrong in ([], {}, ["here"], [listen_address("here", 1)], [{"trtype": "TCP"}]):
        with pytest.raises(RpcError, match="nvmfx_listen_addresses: "):
            daemon.rpc(
                "nvmf_discovery_add_referral",
                address=listen_address(TWO, 1),
                nvmfx_listen_addresses=wrong,
            )
    assert len(daemon.rpc("nvmf_discovery_get_referrals")) == 1


def test_a_port_on_the_ipv6_wildcard_takes_ipv4_too(site):
    port = linux_port("::", 4421, "a", ("192.0.2.7", 8009))
    port["ana_groups"] = [{"grpid": 1, "ana": {"state": "inaccessible"}}]
    daemon = site.start(linux_file(port))
    for address in ("::1", ONE):
        assert listed(site, address, 4421) == ([("a", address, 4421)], [("192.0.2.7", 8009)])
        host_at(site, address, 4421, "a")
    listeners = daemon.rpc("nvmf_subsystem_get_listeners", nqn="a")
    assert [each["ana_states"][0]["ana_state"] for each in listeners] == 2 * ["inaccessible"]


@pytest.mark.parametrize("ipv4", ["0.0.0.0", TWO])
def test_but_not_beside_an_ipv4_port_of_the_same_number(site, ipv4):
    daemon = site.start(linux_file(linux_port("::0", 4421, "six"), linux_port(ipv4, 4421, "four")))
    assert (names_at(site, "::1", 4421), names_at(site, TWO, 4421)) == ("six", "four")
    assert len(daemon.rpc("nvmf_get_subsystems", nqn="six")[0]["listen_addresses"]) == 1
