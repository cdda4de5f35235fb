# SPDX-License-Identifier: BSD-3-Clause
"""`--config`: what hosts get from each format, and how it goes with the other options."""

import json
import os
import socket

from lab.configs import HOST, PORT, sample
from lab.sandbox import Sandbox, refusal
from lab.target import MIB

BUILDS = "nqn.2014-08.org.example:builds"
NO_NGUID, NO_EUI64 = "0" * 32, "0" * 16
CMIC_ANA = 1 << 3


def addresses(daemon, nqn):
    (subsystem,) = daemon.rpc("nvmf_get_subsystems", nqn=nqn)
    return [(each["traddr"], each["trsvcid"]) for each in subsystem["listen_addresses"]]


def test_spdks_file_is_served(site):
    daemon = site.start(sample("spdk"))
    ram, disk = "5a3c9e17-08d4-4b6f-92e1-7fd0c4b8a265", "c41f7d02-6be9-4a38-8d57-e09b32a6f1c4"
    assert site.seen_by_host(BUILDS) == (
        "BUILDS0042",
        "Build cache",
        {
            1: (4096, 2 * MIB, ram, ram.replace("-", ""), NO_EUI64),
            5: (1024, MIB, disk, "00112233445566778899aabbccddeeff", "0123456789abcdef"),
        },
    )
    assert daemon.rpc("nvmf_get_transports")[0]["max_queue_depth"] == 64
    assert daemon.rpc("nvmfx_get_policy")["policy"] == "dynamic"
    assert daemon.stderr.count("no effect in nvmfxd: bdev_io_pool_size") == 1
    assert f"nvme connect -t tcp -a 127.0.0.1 -s {PORT} -n {BUILDS}\n" in daemon.stdout


def test_nvmetclis_file_is_served_as_linux_served_it(site):
    data = os.urandom(8192)
    with (site.folder / "one.img").open("r+b") as disk:
        disk.seek(4096)
        disk.write(data)
    daemon = site.start(sample("nvmetcli"))
    block = min(os.statvfs(site.folder).f_bsize, 4096)
    one, two = "7b0e44c2-91af-4d63-a5c8-13f6e2d90b71", "2d58a6f0-37cb-4e19-b402-c8a17d95e6f3"
    assert site.seen_by_host("archive") == (
        "00a41be07c55d2f96e38",
        "Linux",
        {
            3: (block, MIB, one, NO_NGUID, NO_EUI64),
            2000: (block, 2 * MIB, two, "f1e2d3c4b5a647988a7b6c5d4e3f2a10", NO_EUI64),
        },
    )
    controller = site.host("archive").connect().enable()
    assert 800 <= controller.identity.cntlid <= 900
    assert controller.identity.ioccsz * 16 == 64 + 12288
    assert 4096 << controller.identity.mdts == 2 * MIB
    assert controller.io_queue().run(controller.volume(3).read(4096, len(data))) == data
    (subsystem,) = daemon.rpc("nvmf_get_subsystems", nqn="archive")
    assert (subsystem["allow_any_host"], subsystem["hosts"]) == (False, [{"nqn": HOST}])
    assert f"{site.file}:64: namespace 4 of archive is left out" in daemon.stderr


def test_a_host_of_the_linux_target_still_finds_ana_and_after_a_save_too(site):
    saved = site.folder / "saved.json"
    daemon = site.start(sample("nvmetcli"))
    assert site.host("archive").connect().enable().identity.cmic & CMIC_ANA
    assert site.save(daemon, saved).returncode == 0
    daemon.stop()
    site.start(saved.read_text())
    assert site.host("archive").connect().enable().identity.cmic & CMIC_ANA


def test_enabled_referrals_are_offered_once(site):
    config = json.loads(sample("nvmetcli"))
    port = config["ports"][0]
    port["referrals"] = [
        {"name": "up", "enable": 1, "addr": port["addr"] | {"traddr": "192.0.2.7"}},
        {"name": "down", "enable": 0, "addr": port["addr"] | {"traddr": "192.0.2.8"}},
    ]
    config["ports"].append(port | {"addr": port["addr"] | {"trsvcid": "4422"}})
    (referral,) = site.start(config).rpc("nvmf_discovery_get_referrals")
    assert referral["address"]["traddr"] == "192.0.2.7"


def test_check_shows_the_exports_beside_a_running_target(site):
    site.start(sample("spdk"))
    before = (site.folder / "one.img").stat()
    result = site.check(sample("spdk"), check=True)
    lines = [line.split() for line in result.stdout.splitlines()]
    assert f"{site.file}, in SPDK's format\nsubsystem: {BUILDS}\n" in result.stdout
    assert ["listens", "on", f"127.0.0.1:{PORT}"] in lines and ["allows", HOST] in lines
    assert ["5", "Disk", "1", "MiB", "1024", f"{site.folder}/one.img"] in lines
    assert (site.folder / "one.img").stat() == before


def test_check_believes_a_drives_namespaces_and_notes_a_foreign_address(site):
    config = json.loads(sample("spdk").replace("127.0.0.1", "192.0.2.9"))
    drive = {"name": "Nvme0", "trtype": "pcie", "traddr": "17:00.0"}
    namespace = {"nqn": BUILDS, "namespace": {"bdev_name": "Nvme0n2"}}
    config["subsystems"][-1]["config"] += [
        {"method": "nvmf_subsystem_add_ns", "params": namespace},
        {"method": "bdev_nvme_attach_controller", "params": drive},
    ]
    found = json.loads(site.check(config, "--json", check=True).stdout)["config"]
    assert [each["nsid"] for each in found["subsystems"][1]["namespaces"]] == [1, 2, 5]
    assert "192.0.2.9 is not an address of this machine" in found["notes"][0]


def test_block_size_of_a_file_that_moved_can_be_given(site):
    moved = sample("nvmetcli").replace('"two.img",', '"two.img", "block_size": 2048,')
    found = json.loads(site.check(moved, "--json", check=True).stdout)["config"]
    assert found["bdevs"][1]["block_size"] == 2048


def test_relative_path_is_never_a_guess(site):
    elsewhere = site.lab.directory()
    (site.folder / "one.img").rename(elsewhere / "one.img")
    assert f"{elsewhere}/one.img" in site.check(sample("spdk"), cwd=elsewhere).stdout
    (site.folder / "two.img").rename(site.folder / "one.img")
    result = site.check(sample("spdk"), cwd=elsewhere)
    refusal(result, f"{site.folder}/one.img or {elsewhere}/one.img", "full path")


def test_listen_replaces_the_listeners_but_opens_no_closed_subsystem(site):
    config = json.loads(sample("nvmetcli"))
    config["subsystems"].append({"nqn": "closed"})
    daemon = site.start(config, "--listen", "127.0.0.2:4500")
    assert addresses(daemon, "archive") == [("127.0.0.2", "4500")]
    assert addresses(daemon, "closed") == []


def test_listen_serves_every_subsystem_of_a_file_with_rate_limits_and_no_listener(site):
    calls = [
        ("nvmf_create_transport", {"trtype": "TCP"}),
        ("bdev_null_create", {"name": "Null0", "num_blocks": 2048, "block_size": 512}),
        ("bdev_set_qos_limit", {"name": "Null0", "rw_ios_per_sec": 1000}),
        ("nvmf_create_subsystem", {"nqn": BUILDS}),
    ]
    config = {"config": [{"method": method, "params": params} for method, params in calls]}
    daemon = site.start(config, "--listen", "127.0.0.2:4500")
    assert addresses(daemon, BUILDS) == [("127.0.0.2", "4500")]


def test_failure_at_the_last_step_leaves_nothing(site):
    config = json.loads(sample("nvmetcli"))
    config["ports"].append(json.loads(json.dumps(config["ports"][0]).replace("4421", "4422")))
    rpc_socket = site.folder / "rpc.sock"
    with site.namespace.socket(socket.AF_INET) as squatter:
        squatter.bind(("127.0.0.1", 4422))
        squatter.listen()
        result = site.nvmfxd("start", "--config", site.write(config), "--rpc-socket", rpc_socket)
    assert (result.returncode, result.stdout) == (1, "")
    assert f"{site.file}:1: ports[1]: 127.0.0.1:4422: cannot listen" in result.stderr
    assert not rpc_socket.exists()
    site.start(config)


def test_default_file_is_used_unless_flags_say_what_to_export(site):
    mount = 'mount --no-mtab --bind /tmp/etc /etc && exec "$@"'
    box = Sandbox(site.lab).through("sh", "-c", mount, "sh")
    default = box.path("/tmp/etc/nvmfxd/config.json")
    default.parent.mkdir(parents=True)

    default.write_text("{")
    refusal(box.run("start"), "/etc/nvmfxd/config.json:1:2:")
    refusal(box.run("start", "--allow-host", HOST), "config.json", "give --ns", status=2)
    assert "config.json" not in box.start("--ns", "null:1M", "--rpc-socket", "/tmp/other").stdout
    default.write_text('{"subsystems": [{"nqn": "from-etc"}]}')
    assert "subsystem: from-etc\n" in box.start().stdout


def many_subsystems(count):
    calls = [("nvmf_create_transport", {"trtype": "tcp"})]
    address = {"trtype": "tcp", "traddr": "127.0.0.1", "trsvcid": PORT}
    for nqn in (f"volume{n}" for n in range(count)):
        calls.append(("nvmf_create_subsystem", {"nqn": nqn, "allow_any_host": True}))
        calls.append(("nvmf_subsystem_add_listener", {"nqn": nqn, "listen_address": address}))
        for name in (f"{nqn}-{n}" for n in range(4)):
            calls.append(("bdev_null_create", {"name": name, "num_blocks": 8, "block_size": 512}))
            calls.append(("nvmf_subsystem_add_ns", {"nqn": nqn, "namespace": {"bdev_name": name}}))
    return {"config": [{"method": method, "params": params} for method, params in calls]}


def test_a_thousand_subsystems_load_and_are_saved(site):
    daemon = site.start(many_subsystems(1024))
    assert list(site.seen_by_host("volume1023")[2]) == [1, 2, 3, 4]
    saved = site.save(daemon, site.folder / "saved.json", check=True)
    assert saved.stdout.startswith("saved 1024 subsystems and 4096 namespaces")
