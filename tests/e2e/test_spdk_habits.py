# SPDX-License-Identifier: BSD-3-Clause
"""What users of nvmf_tgt and rpc.py type from habit is refused, with what to type instead."""

import re

import pytest

USAGE = 2
GUIDE = "guides/remote-control.md"


@pytest.fixture(scope="module")
def refuse(module_lab):
    """Runs a command in an empty folder, which must stay empty, and returns its one message."""
    namespace, folder = module_lab.namespace(), module_lab.directory()

    def run(*words):
        result = module_lab.run(namespace, *words, cwd=folder)
        assert (result.returncode, result.stderr.count("\n")) == (USAGE, 1), result
        assert list(folder.iterdir()) == []
        return result.stderr

    return run


def commands_with_a_socket(lab, namespace, *words):
    text = lab.run(namespace, *words, "--help", check=True).stdout
    commands = re.findall(r"^  ([a-z][a-z-]*) +[A-Z]", text, re.MULTILINE)
    if not commands and re.search("^ +--rpc-socket", text, re.MULTILINE):
        yield words
    for command in commands:
        yield from commands_with_a_socket(lab, namespace, *words, command)


@pytest.mark.parametrize("program", ["nvmfxd", "steerctl"])
def test_every_command_says_that_the_socket_is_a_path(lab, refuse, program):
    commands = list(commands_with_a_socket(lab, lab.namespace(), program))
    assert len(commands) >= 4
    lines = [[*command, "--rpc-socket", "192.0.2.1:5260"] for command in commands]
    for line in (*lines, [program, "--rpc-socket=192.0.2.1:5260", *commands[0][1:]]):
        message = refuse(*line)
        assert "path of a Unix socket" in message and "ssh" in message and GUIDE in message


@pytest.mark.parametrize(
    "value",
    ["192.0.2.1", "[::1]:5260", "[::1]", "fd00::a", "db:5260", ":5260", "5260", "http://db:5260/"],
)
def test_other_spellings_of_an_address(refuse, value):
    assert GUIDE in refuse("nvmfxd", "start", "--rpc-socket", value)


def test_a_path_may_look_like_an_address(lab):
    folder = lab.directory()
    for path in ("./192.0.2.1:5260", "a:b.sock", "5260.sock"):
        result = lab.run(lab.namespace(), "nvmfxd", "status", "--rpc-socket", path, cwd=folder)
        assert f"{path}: no daemon is listening" in result.stderr


@pytest.mark.parametrize(
    ("line", "advice"),
    [
        ("nvmfxd start --rpc-socket unix:///run/a.sock", 'leave "unix:" out'),
        ("nvmfxd -r spdk.sock", "--rpc-socket PATH"),
        ("nvmfxd start -r spdk.sock", "--rpc-socket PATH"),
        ("nvmfxd status -s spdk.sock", "--rpc-socket PATH"),
        ("steerctl -s spdk.sock flows", "--rpc-socket PATH"),
        ("steerctl rpc -p 5260 bdev_get_bdevs", GUIDE),
        ("steerctl bdev_get_bdevs", "`steerctl rpc METHOD`"),
        ("nvmfxd start -s 4096", "sizes its memory itself"),
        ("nvmfxd -m 0x3", "--cores 0,2,4-7"),
        ("nvmfxd start --cpumask=0x3", "--cores 0,2,4-7"),
        ("nvmfxd start --cores 0x3", "0,2,4-7"),
        ("nvmfxd start -c target.json", "--config FILE"),
        ("nvmfxd start --json target.json", "--config FILE"),
        ("nvmfxd start --wait-for-rpc", "--empty"),
    ],
)
def test_an_option_of_spdk_names_ours(refuse, line, advice):
    assert advice in refuse(*line.split())
