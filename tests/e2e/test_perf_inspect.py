# SPDX-License-Identifier: BSD-3-Clause
"""nvmfxperf's discover and identify commands."""

import contextlib
import json
import re

import pytest
from scripted_target import ADDRESS, Script, ScriptedTarget

from lab import NQN
from lab.target import MIB, Target, cores

OTHER = f"{NQN}-other"
UUID = "0c5f2e1a-7b3d-4e8f-9a61-2d4c6e8f0a1b"


@pytest.fixture(scope="module")
def target(module_lab):
    served = Target(module_lab, "socket", "ram:1M")
    identity = {"serial_number": "S123", "model_number": "A model"}
    served.rpc("nvmf_create_subsystem", nqn=OTHER, allow_any_host=True, **identity)
    served.add_ram_disk(OTHER)
    served.add_ram_disk(OTHER, size=2 * MIB, block_size=4096, nsid=5, uuid=UUID)
    served.add_listener(OTHER, port=4421)
    return served


def ask(target, command, *flags, more="", check=True):
    where = f"trtype:TCP traddr:{target.address} {more}"
    host = target.network.host
    return target.lab.run(host, "nvmfxperf", command, "-r", where, *flags, check=check)


def test_discover(target):
    found = json.loads(ask(target, "discover", "--json").stdout)["subsystems"]
    common = {"trtype": "TCP", "adrfam": "IPv4", "traddr": target.address}
    assert found == [
        common | {"trsvcid": "4420", "subnqn": NQN},
        common | {"trsvcid": "4421", "subnqn": OTHER},
    ]
    _heading, *rows = ask(target, "discover", more=f"subnqn:{NQN}").stdout.splitlines()
    assert [row.split() for row in rows] == [list(each.values()) for each in found]


def test_discover_lists_referrals_and_every_transport(lab):
    namespace = lab.namespace()
    log = [(3, 3, ADDRESS, "nqn.self"), (2, 1, "0.0.0.0", "nqn.rdma"), (2, 2, "nn-1", "nqn.fc")]
    log += [(1, 1, "192.0.2.9", "nqn.elsewhere"), (2, 3, ADDRESS, NQN), (2, 77, "x", "nqn.new")]
    with contextlib.closing(ScriptedTarget(namespace, Script(discovery=log))) as service:
        arguments = ["discover", "-r", f"trtype:TCP traddr:{ADDRESS} trsvcid:{service.port}"]
        text = lab.run(namespace, "nvmfxperf", *arguments, check=True).stdout
        found = json.loads(lab.run(namespace, "nvmfxperf", *arguments, "--json").stdout)
    assert {
        kind: [(each["trtype"], each["traddr"], each["subnqn"]) for each in entries]
        for kind, entries in found.items()
    } == {
        "subsystems": [
            ("RDMA", ADDRESS, "nqn.rdma"),
            ("FC", "nn-1", "nqn.fc"),
            ("TCP", ADDRESS, NQN),
            ("unknown", "x", "nqn.new"),
        ],
        "referrals": [("RDMA", "192.0.2.9", "nqn.elsewhere")],
    }
    assert re.search(r"nqn.new\n\nReferrals.*\n.*\nRDMA .* 192.0.2.9 .* nqn.elsewhere\n$", text)


def test_a_discovered_link_local_address_is_on_the_link_of_the_service(lab):
    network = lab.network()
    network.target.ip(f"address add fe80::77/64 dev {network.target_interface} nodad")
    network.host.ip(f"address add fe80::78/64 dev {network.host_interface} nodad")
    lab.daemon(network.target, "--listen", "[::]:4420", "--cores", cores(1))
    where = f"trtype:TCP traddr:fe80::77%{network.host_interface}"
    result = lab.run(network.host, "nvmfxperf", "identify", "-r", where, "--json", check=True)
    assert json.loads(result.stdout)["controllers"][0]["namespaces"]


def test_rdma_without_a_device(lab):
    where = f"trtype:RDMA traddr:{ADDRESS}"
    result = lab.run(lab.namespace(), "nvmfxperf", "identify", "-r", where, check=False)
    assert result.returncode == 1 and re.search("RDMA device.*or use TCP", result.stderr)


def test_identify(target):
    first, second = json.loads(ask(target, "identify", "--json").stdout)["controllers"]
    assert (first["subnqn"], second["subnqn"]) == (NQN, OTHER)
    assert (second["serial"], second["model"]) == ("S123", "A model")
    assert [each["nsid"] for each in second["namespaces"]] == [1, 5]
    size = {"bytes": 2 * MIB, "blocks": 512, "block_size": 4096, "metadata_size": 0}
    assert second["namespaces"][1] == {"nsid": 5, "uuid": UUID} | size
    text = ask(target, "identify", more=f"trsvcid:4421 subnqn:{OTHER} ns:5").stdout
    assert re.search(r"^model +A model$", text, re.MULTILINE)
    assert re.search(rf"UUID\n +5 +2 MiB +512 +4096 +0 +{UUID}\n$", text)


@pytest.mark.parametrize(
    ("command", "more", "complaint"),
    [("discover", "trsvcid:9", "Connection refused"), ("identify", "ns:9", "namespace 9")],
)
def test_a_failure_prints_no_result(target, command, more, complaint):
    result = ask(target, command, "--json", more=more, check=False)
    assert (result.returncode, result.stdout) == (1, "")
    assert complaint in result.stderr


@pytest.mark.parametrize("command", ["discover", "identify"])
def test_a_targets_text_is_escaped(lab, command):
    namespace = lab.namespace()
    script = Script(discovery=[(2, 3, ADDRESS, "nqn.\x1b[2J\n")])
    with contextlib.closing(ScriptedTarget(namespace, script)) as odd:
        arguments = [command, "-r", f"trtype:TCP traddr:{ADDRESS} trsvcid:{odd.port}"]
        text = lab.run(namespace, "nvmfxperf", *arguments, check=True).stdout
        document = lab.run(namespace, "nvmfxperf", *arguments, "--json", check=True).stdout
    (entry,) = next(iter(json.loads(document).values()))
    assert entry["subnqn"] == r"nqn.\x1b[2J\x0a"
    assert entry["subnqn"] in text and "\x1b" not in text
