# SPDX-License-Identifier: BSD-3-Clause
"""Jobs that were written for SPDK's two plugins."""

import contextlib
import json
import re
import struct

import pytest

from conftest import Fio
from e2e.scripted_target import ADDRESS, Script, ScriptedTarget
from lab import NQN, PORT, wait_until
from lab.host_keys import require_keys
from lab.nvme.dhchap import Key
from lab.nvme.tls import TlsKey
from lab.target import MIB, Target

ATTACH = "bdev_nvme_attach_controller"
VERIFY = "rw=randwrite bs=64k iodepth=8 verify=crc32c verify_fatal=1"
HOST = "nqn.2014-08.org.example:host"


def attach(address, port=PORT, name="Nvme0", **more):
    where = {"trtype": "tcp", "adrfam": "ipv4", "traddr": address, "trsvcid": str(port)}
    return {"params": {"name": name, **where, "subnqn": NQN, **more}, "method": ATTACH}


def document(*calls):
    sections = [{"subsystem": "scheduler", "config": None}, {"subsystem": "bdev", "config": calls}]
    return json.dumps({"subsystems": sections})


@pytest.fixture
def config(lab):
    """Writes a file, and gives the option that names it."""

    def write(text):
        path = lab.directory() / "bdev.json"
        path.write_text(text)
        return f"spdk_json_conf={path}"

    return write


@pytest.fixture(scope="module")
def target(module_lab):
    return Target(module_lab, "socket", "ram:2M", "ram:1M")


@pytest.mark.parametrize(
    ("filename", "size"), [("Nvme0n1", 2), ("Nvme0n2", 1), ("Nvme0n1:Nvme0n2", 3), ("*", 3)]
)
def test_bdev_names(fio, target, config, filename, size):
    option = config(document(attach(target.address)))
    run = fio(target.network.host, filename, f"{option} {VERIFY} thread=1 direct=1")
    assert run.report()["read"]["io_bytes"] == size * MIB
    assert run.stderr == ""


@pytest.mark.parametrize("name", ["spdk", "spdk_bdev"])
def test_preloaded_with_the_configuration_on_a_pipe(lab, target, engine, launcher, name):
    runtime = launcher[1].removeprefix("LD_PRELOAD=") if launcher else ""
    job = f"--ioengine={name} --spdk_json_conf=/dev/stdin --thread --group_reporting"
    job += " --clocksource=clock_gettime --name=a --filename=Nvme0n1 --name=b --filename=Nvme0n2"
    command = ["sh", "-c", 'echo "$0" | "$@"', document(attach(target.address)), *launcher]
    command += ["env", f"LD_PRELOAD={runtime} {engine}", "fio", "--output-format=json"]
    run = Fio(target.network.host, [*command, *job.split()], lab.directory())
    lab.callback(run.kill)
    assert run.report()["read"]["io_bytes"] == 3 * MIB


@pytest.mark.parametrize(
    ("params", "options", "expected"),
    [
        ({"hdgst": True, "hostnqn": HOST}, "hostnqn=nqn.other", (True, False, ADDRESS)),
        ({"ddgst": True, "hostaddr": "127.0.0.9"}, f"hostnqn={HOST}", (False, True, "127.0.0.9")),
        ({"hostnqn": HOST}, "digest_enable=HEADER", (True, False, ADDRESS)),
        ({"hostnqn": HOST}, "digest_enable=DATA", (False, True, ADDRESS)),
        ({"hostnqn": HOST}, "digest_enable=BOTH", (True, True, ADDRESS)),
    ],
)
def test_settings_reach_the_wire(lab, fio, config, params, options, expected):
    seen = []

    def on_read(queue, command):
        seen.append((queue.link.hdgst, queue.link.ddgst, queue.link.socket.getpeername()[0]))
        queue.advance(command)

    namespace = lab.namespace()
    peer = lab.enter_context(contextlib.closing(ScriptedTarget(namespace, Script(on_read=on_read))))
    option = config(document(attach(ADDRESS, peer.port, **params)))
    fio(namespace, "Nvme0n1", f"{option} size=4k {options}").report()
    assert seen == [expected]
    hosts = {struct.unpack_from("256s", connect.data, 512)[0] for connect in peer.connects}
    assert hosts == {HOST.encode().ljust(256, b"\0")}


def test_the_file_can_ask_to_reconnect(lab, fio, config):
    file = lab.file(MIB)
    target = Target(lab, "socket", file)
    call = attach(target.address, ctrlr_loss_timeout_sec="-1", reconnect_delay_sec=1.0)
    job = f"{config(document(call))} {VERIFY} bs=4k rate_iops=,250"
    run = fio(target.network.host, "Nvme0n1", job)
    wait_until(lambda: any(file.read_bytes()), "fio's first write")
    target.daemon.kill()
    Target(lab, "socket", file, network=target.network)
    assert run.report()["read"]["io_bytes"] == MIB


@pytest.mark.parametrize("source", ["options", "file"])
def test_keys(lab, fio, config, source):
    target = Target(lab, "socket", "ram:1M")
    files = require_keys(
        target, HOST, psk=TlsKey.generate(), dhchap_key=Key.random(), dhchap_ctrlr_key=Key.random()
    )
    if source == "file":
        calls = [
            {"method": "keyring_file_add_key", "params": {"name": name, "path": str(path)}}
            for name, path in files.items()
        ]
        calls.append(attach(target.address, hostnqn=HOST, **{name: name for name in files}))
        filename, options = "Nvme0n1", config(document(*calls))
    else:
        filename = f"trtype=TCP traddr={target.address} subnqn=" + NQN.replace(":", "\\:")
        options = " ".join(f"{name}={path}" for name, path in files.items())
        options = f"hostnqn={HOST} " + options.replace("psk=", "psk_path=")
    run = fio(target.network.host, filename, f"{options} {VERIFY}")
    assert run.report()["read"]["io_bytes"] == MIB
    assert run.stderr == ""


def test_what_has_no_effect_is_named_once(fio, target, config):
    calls = [
        [{"method": "bdev_nvme_set_options", "params": {"io_queue_requests": 512}}],
        attach(target.address, num_io_queues=4, prchk_guard=False),
        attach(target.address, port=1),
        attach(target.address, port=1, name="Unused", psk="key0"),
        {"method": "bdev_wait_for_examine"},
    ]
    job = f"{config(document(*calls))} numjobs=2 spdk_mem=512 enable_sgl=1 enable_vmd=0"
    run = fio(target.network.host, "Nvme0n2", job)
    assert run.report()["read"]["io_bytes"] == 2 * MIB
    named = r"(spdk_mem|enable_sgl) has no effect|no effect: (\w+)$|first path of (\w+)"
    assert ["".join(re.search(named, line).groups("")) for line in run.stderr.splitlines()] == [
        *("spdk_mem", "enable_sgl", "bdev_nvme_set_options", "num_io_queues", "Nvme0")
    ]


NVME0 = attach(ADDRESS)
MALLOC = {"method": "bdev_malloc_create", "params": {"name": "Malloc0"}}
RAID = {"method": "bdev_raid_create", "params": {"name": "Raid0", "base_bdevs": ["Nvme0n1"]}}
INI = '# SPDK\n[Nvme]\n  TransportID "trtype:PCIe traddr:0000:01:00.0" Nvme0\n'
REFUSED = {
    "INI": (INI, "Nvme0n1", "", f"which SPDK has dropped; write JSON, with a call of {ATTACH}"),
    "syntax": ('{"subsystems":\n[}', "Nvme0n1", "", "bdev.json:2:2: expected"),
    "no method": (document([7]), "Nvme0n1", "", 'an object with a "method"'),
    "empty": ("{}", "Nvme0n1", "", "attaches no controller"),
    "old method": (document({"method": "construct_nvme_bdev"}), "Nvme0n1", "", f"write {ATTACH}"),
    "controller": (document(NVME0), "Nvme0", "", "name one like Nvme0n1"),
    "prefix": (document(NVME0), "Nvmen1", "", 'no namespace "Nvmen1"'),
    "malloc": (document(MALLOC), "Malloc0", "", "bdev_malloc_create makes or uses Malloc0"),
    "member": (document(NVME0, RAID), "Nvme0n1", "", "bdev_raid_create makes or uses Nvme0n1"),
    "all members": (document(NVME0, RAID), "*", "", "bdev_raid_create makes or uses"),
    "key": (document(attach(ADDRESS, psk="key0")), "Nvme0n1", "", f"{ATTACH}: psk: no key has"),
    "typo": (document(attach(ADDRESS, hdgest=True)), "Nvme0n1", "", "hdgest: no such parameter"),
    "delay": (document(attach(ADDRESS, ctrlr_loss_timeout_sec=5)), "Nvme0n1", "", "delay_sec: "),
    "WRR": (document(NVME0), "Nvme0n1", "enable_wrr=1", "enable_wrr: "),
    "zones": (document(NVME0), "Nvme0n1", "zonemode=zbd", "zoned namespaces"),
    "digest": (document(NVME0), "Nvme0n1", "digest_enable=ALL", "use NONE, HEADER"),
    "no drive": (document(NVME0), "trtype=PCIe ns=1", "", "traddr is missing"),
}


@pytest.mark.parametrize("case", REFUSED)
def test_refusals(fio, target, config, case):
    text, filename, options, complaint = REFUSED[case]
    fio(target.network.host, filename, f"{config(text)} {options}").fails(complaint)
