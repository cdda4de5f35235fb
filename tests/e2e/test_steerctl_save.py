# SPDX-License-Identifier: BSD-3-Clause
"""What `steerctl save` replaces, and what it leaves alone."""

import json
import os
import re
from pathlib import Path

import pytest

from lab import NQN
from lab.configs import sample
from lab.shim import build_shim, preloaded
from lab.state import Machine


def contents(folder):
    return {each.name: each.read_bytes() for each in folder.iterdir()}


@pytest.mark.parametrize("flags", [[], ["--force"]], ids=str)
def test_only_a_configuration_is_replaced(site, daemon, flags):
    exported, idle = site.folder / "one.img", site.folder / "two.img"
    disguised, link = site.folder / "three.img", site.folder / "link.json"
    disguised.write_text('{"subsystems": []}'.ljust(4096))
    link.symlink_to(exported)
    site.file.write_text('{"name": "some other JSON"}')
    for image in (exported, disguised):
        daemon.rpc("bdev_aio_create", name=image.name, filename=str(image))
    before = contents(site.folder)
    for path, complaint in (
        (exported, "it is exported"),
        (link, "it is exported"),
        (disguised, "it is exported"),
        (idle, "is not a configuration"),
        (site.file, "is not a configuration"),
    ):
        result = site.save(daemon, path, *flags)
        assert result.returncode == 1 and complaint in result.stderr
    assert contents(site.folder) == before


@pytest.mark.parametrize("name", ["saved-v1", "spdk", "nvmetcli"])
def test_a_daemon_that_never_loaded_a_file_does_not_empty_it(site, daemon, name):
    original = site.write("// Mine.\n" + sample(name)).read_bytes()
    before = contents(site.folder)
    result = site.save(daemon, site.file)
    assert result.returncode == 1 and "the daemon did not load this file" in result.stderr
    assert contents(site.folder) == before

    assert f"the old file is now {site.file}.~1~" in site.save(daemon, site.file, "--force").stdout
    assert contents(site.folder)["target.json.~1~"] == original
    assert json.loads(site.file.read_text()) == daemon.rpc("nvmfx_get_config")


def test_every_earlier_text_is_kept_with_its_mode(site, daemon):
    site.file.touch(mode=0o600)
    texts = []
    for number in range(3):
        daemon.rpc("nvmf_create_subsystem", nqn=f"{NQN}{number}")
        for _ in range(2):
            site.save(daemon, site.file, check=True)
        texts.append(site.file.read_text())
    kept = sorted(site.folder.glob("*~"))
    assert [each.read_text() for each in kept] == texts[:-1]
    assert {os.stat(each).st_mode & 0o777 for each in (*kept, site.file)} == {0o600}


def test_the_file_that_was_loaded_may_lose_what_was_deleted(site):
    daemon = site.start(sample("saved-v1"))
    gone = daemon.rpc("nvmf_get_subsystems")[-1]["nqn"]
    daemon.rpc("nvmf_delete_subsystem", nqn=gone)
    site.save(daemon, site.file, check=True)
    assert (
        gone not in site.file.read_text()
        and gone.encode() in contents(site.folder)["target.json.~1~"]
    )


def test_nothing_is_written_in_the_state_directory(lab):
    machine = Machine(lab)
    daemon = machine.export("ram:1M")
    for name in ("state.db", "state.db-wal", "new.json"):
        result = machine.save(daemon, machine.state / name, "--force")
        assert result.returncode == 1 and re.search("state directory|in use", result.stderr)
    assert not (machine.state / "new.json").exists()
    machine.restart()


def test_what_cannot_apply_now_is_saved_too(lab):
    machine = Machine(lab)
    listeners = ["--listen", "127.0.0.1:4420", "--listen", "rdma://127.0.0.1:4420"]
    with preloaded(build_shim(lab, Path(__file__).with_name("no_rdma_devices.c"))):
        machine.export(machine.one, flags=["--allow-any-host", *listeners])
        machine.rpc("nvmfx_pin", match="address=192.0.2.0/24", core=1000, optional=True)
        machine.kill()
        machine.one.unlink()
        machine.save(machine.restart(), machine.file, check=True)
    assert len(machine.pending()) == 2
    sections = json.loads(machine.file.read_text())["subsystems"]
    calls = [call["params"] for section in sections for call in section["config"]]
    assert any(each.get("core") == 1000 for each in calls)
    assert any(each.get("listen_address", {}).get("trtype") == "RDMA" for each in calls)
    assert any(each.get("filename") == str(machine.one) for each in calls)
