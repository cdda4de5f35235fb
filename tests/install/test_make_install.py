# SPDX-License-Identifier: BSD-3-Clause
"""`make install` from a clone, and each thing that it installs."""

import json
import os
import re
import socket
from pathlib import Path

import pytest

from lab import PATIENCE, Lab
from lab.namespace import run
from lab.target import Target

MANUALS = {
    "nvmfxd": "man8/nvmfxd.8",
    "steerctl": "man8/steerctl.8",
    "nvmfxperf": "man1/nvmfxperf.1",
}
COMPLETE = """
source "$1"; shift
COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1))
"$(complete -p "${1##*/}" | awk '{ print $(NF - 1) }')" "$1" "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"
printf '%s\\n' "${COMPREPLY[@]}"
"""


def files(root):
    return {str(path.relative_to(root)) for path in root.rglob("*") if not path.is_dir()}


def help_of(prefix, program, *command):
    return run(prefix / "bin" / program, *command, "--help").stdout


def commands_of(prefix, program, *group):
    return re.findall(r"^  ([a-z][a-z-]*)  +[A-Z]", help_of(prefix, program, *group), re.MULTILINE)


def every_command(prefix, program, *group):
    """The words of the group itself, and of each command and group under it."""
    yield group
    for name in commands_of(prefix, program, *group):
        yield from every_command(prefix, program, *group, name)


def options_of(prefix, program, *command):
    text = help_of(prefix, program, *command)
    options = set(re.findall(r"^  (?:-\w, |    )(--[\w-]+)", text, re.MULTILINE))
    assert {"--help", "--version"} <= options
    return options


def complete(prefix, program, *words):
    script = prefix / "share/bash-completion/completions" / program
    offered = run("bash", "-c", COMPLETE, "bash", script, prefix / "bin" / program, *words).stdout
    return set(offered.split())


def test_the_installed_programs_serve_io(prefix):
    with Lab(prefix / "bin") as lab:
        Target(lab, "xdp", "ram:16M").load()


def test_the_daemon_tells_systemd_when_it_is_ready_and_stopping(prefix, monkeypatch):
    with Lab(prefix / "bin") as lab, socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(str(lab.directory() / "notify"))
        manager.settimeout(PATIENCE)
        monkeypatch.setenv("NOTIFY_SOCKET", manager.getsockname())
        daemon = lab.daemon(lab.namespace(), "--empty")
        assert manager.recv(100) == b"READY=1"
        daemon.stop()
        assert manager.recv(100) == b"STOPPING=1"


def test_destdir_stages_and_uninstall_keeps_only_edited_settings(workdir, make):
    stage = workdir / "a stage"
    where = [f"DESTDIR={stage}", "PREFIX=/usr"]
    make("install", *where)
    assert {f"usr/bin/{program}" for program in MANUALS} < files(stage)
    unit = (stage / "usr/lib/systemd/system/nvmfxd.service").read_text()
    assert "ExecStart=/usr/bin/nvmfxd " in unit and "=-/etc/default/nvmfxd\n" in unit
    assert (stage / "etc/nvmfxd").is_dir()
    assert {"alerts.yml", "grafana-dashboard.json"} < files(stage / "usr/share/nvmfxd")
    manual = stage / "usr/share/doc/nvmfxd"
    assert files(manual) == files(Path(__file__).parents[2] / "docs")
    make("uninstall", *where)
    assert files(stage) == set() and not manual.exists()

    settings = stage / "etc/default/nvmfxd"
    settings.write_text("edited")
    make("install", *where)
    make("uninstall", *where)
    assert files(stage) == {"etc/default/nvmfxd"}
    assert settings.read_text() == "edited"


def test_systemd_accepts_the_unit_and_finds_it_hardened(prefix):
    unit = prefix / "lib/systemd/system/nvmfxd.service"
    environment = os.environ | {"MANPATH": str(prefix / "share/man")}
    others = ("nvmfxd@two.service", "nvmfxd-bind.socket", "nvmfxd-bind@1.service")
    units = [unit, *(unit.with_name(name) for name in others)]
    assert "nvmfxd" not in run("systemd-analyze", "verify", *units, env=environment).stderr
    # Exposure, where a unit without a sandbox has 96.
    report = run(
        "systemd-analyze", "security", "--offline=yes", "--threshold=45", "--json=short", unit
    )
    assert any(finding["name"] == "ProtectSystem=" for finding in json.loads(report.stdout))


@pytest.mark.parametrize("program", MANUALS)
def test_the_manual_holds_every_word_of_the_help(prefix, program):
    page = prefix / "share/man" / MANUALS[program]
    environment = os.environ | {"MANWIDTH": "2000", "LC_ALL": "C.UTF-8"}
    shown = run("man", "--warnings", "--local-file", page, env=environment)
    assert shown.stderr == ""
    assert not re.search("@[A-Z]+@", shown.stdout)
    for command in every_command(prefix, program):
        _usage, *words = help_of(prefix, program, *command).split()
        assert " ".join(words) in " ".join(shown.stdout.split())


def test_completion_offers_commands_options_and_interfaces(prefix):
    for program in ("nvmfxd", "steerctl"):
        assert commands_of(prefix, program)
        for words in every_command(prefix, program):
            offered = {*commands_of(prefix, program, *words), *options_of(prefix, program, *words)}
            assert complete(prefix, program, *words, "") == offered
    assert complete(prefix, "nvmfxd", "start", "--empty", "--me") == {"--metrics"}
    assert complete(prefix, "nvmfxd", "start", "--config", "") == set()
    assert "lo" in complete(prefix, "nvmfxd", "start", "--iface", "l")
    assert complete(prefix, "steerctl", "--json", "reb") == {"rebalance"}
    assert complete(prefix, "nvmfxperf", "-q", "1", "--ver") == {"--verify", "--version"}
    assert complete(prefix, "nvmfxperf", "-q", "") == set()
