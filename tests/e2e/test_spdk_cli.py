# SPDX-License-Identifier: BSD-3-Clause
"""SPDK's shell, spdk-cli, by itself and with the commands that democratic-csi pipes into it."""

import os

import pytest

from lab.configs import HOST, PORT, Site
from lab.namespace import run
from lab.requirements import require
from lab.spdk import PROGRAM
from lab.target import MIB

VOLUME = "nqn.2003-01.org.linux-nvmeof:pvc-0b1d"
LISTENER = f"trtype=tcp traddr=127.0.0.1 trsvcid={PORT} adrfam=ipv4"


@pytest.fixture
def site(lab):
    return Site(lab)


@pytest.fixture
def daemon(site):
    return site.lab.daemon(site.namespace, "--no-default-export")


@pytest.fixture
def shell(site, daemon):
    """Returns what the shell prints. It goes on after an error, so tests must check the effects."""
    program = PROGRAM.with_name("spdk-cli")
    packages = PROGRAM.parents[1].glob("lib/*/site-packages/configshell_fb*")
    require(any(packages), "spdk-cli lacks its shell; run scripts/install-deps test")

    def pipe(*lines, to=daemon, errors=0):
        command = ["env", f"HOME={site.folder}", program, "-s", to.rpc_socket]
        done = run(*command, input="\n".join(lines) + "\n")
        output = done.stdout + done.stderr
        assert "not yet initialized" not in output, output
        assert done.stderr.count("JSON-RPC error") == errors, output
        return output

    return pipe


def test_a_volume_of_democratic_csi(site, daemon, shell):
    saved, data = site.folder / "spdk.json", os.urandom(512)
    creation = [
        "cd /bdevs/uring",
        f"create filename={site.folder}/one.img name={VOLUME} block_size=512",
        "cd /nvmf/subsystem",
        f"create nqn={VOLUME} allow_any_host=true",
        f"cd {VOLUME}",
        f"cd /nvmf/subsystem/{VOLUME}/namespaces",
        f"create bdev_name={VOLUME} nsid=1",
        f"cd /nvmf/subsystem/{VOLUME}/listen_addresses",
        f"create {LISTENER}",
        "cd /",
        f"save_config filename={saved}",
    ]
    shell("/nvmf/transport create tcp", *creation)
    controller = site.host(VOLUME).connect().enable()
    controller.io_queue().run(controller.volume(1).write(0, data))
    assert (site.folder / "one.img").read_bytes()[:512] == data
    assert VOLUME in site.nvmfxd("check", "--config", saved, check=True).stdout

    # Kubernetes repeats a request whose answer it has missed.
    before = daemon.rpc("nvmf_get_subsystems")
    shell(*creation, errors=4)
    assert daemon.rpc("nvmf_get_subsystems") == before

    shell(
        "cd /nvmf/subsystem/",
        f"delete subsystem_nqn={VOLUME}",
        "cd /bdevs/uring",
        f"delete name={VOLUME}",
        "cd /",
        f"save_config filename={saved}",
    )
    assert daemon.rpc("bdev_get_bdevs") == []
    assert VOLUME not in saved.read_text()


def test_making_listing_and_loading(site, daemon, shell):
    subsystem, saved = f"/nvmf/subsystem/{VOLUME}", site.folder / "saved.json"
    listing = shell(
        "/bdevs/malloc create 1 4096 Ram",
        "/bdevs/null create Void 2 512",
        "/nvmf/transport create tcp max_io_qpairs_per_ctrlr=4",
        f"/nvmf/subsystem create {VOLUME} SERIAL7",
        f"{subsystem}/namespaces create Ram",
        f"{subsystem}/hosts create {HOST}",
        f"{subsystem}/listen_addresses create {LISTENER}",
        "/nvmf/referral create tcp 192.0.2.7 8009 ipv4",
        "/bdevs/malloc get_bdev_iostat Ram",
        f"save_config {saved}",
        "ls /",
    )
    shown = ["Size=1.0M, Claimed", "Size=2.0M, Not claimed", "sn=SERIAL7", "Hosts: 1", "[Ram, 1]"]
    shown += ["Addresses: 1", "Referrals: 1", "Transports: 1", "bytes_read"]
    assert [words for words in shown if words not in listing] == [], listing
    seen = site.seen_by_host(VOLUME)
    assert (seen[0], seen[2][1][:2]) == ("SERIAL7", (4096, MIB))

    shell(
        f"{subsystem}/listen_addresses delete_all",
        f"{subsystem}/hosts delete_all",
        f"{subsystem}/namespaces delete_all",
        "/nvmf/referral delete tcp 192.0.2.7 8009",
        "/bdevs/malloc delete_all",
        "/bdevs/null delete Void",
    )
    (left,) = daemon.rpc("nvmf_get_subsystems", nqn=VOLUME)
    assert left["listen_addresses"] == left["hosts"] == left["namespaces"] == []
    assert daemon.rpc("bdev_get_bdevs") == daemon.rpc("nvmf_discovery_get_referrals") == []

    empty = site.lab.daemon(site.namespace, "--empty")
    shell(f"load_config {saved}", to=empty)
    assert site.seen_by_host(VOLUME)[0] == "SERIAL7"
