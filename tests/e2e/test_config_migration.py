# SPDX-License-Identifier: BSD-3-Clause
"""A drive in a file of format 1 is marked to keep the identifiers that its hosts know."""

import contextlib
import json
import sqlite3

import pytest

ATTACH, FLAG = "bdev_nvme_attach_controller", "nvmfx_keep_identifiers"
ABSENT = "fffe:ff:1f.7"
DRIVE = {"name": "Nvme0", "trtype": "PCIe", "traddr": ABSENT}
UUID = "5a3c9e17-08d4-4b6f-92e1-7fd0c4b8a265"


def crc32c(text):
    crc = 0xFFFFFFFF
    for byte in text.encode():
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ 0x82F63B78 * (crc & 1)
    return crc ^ 0xFFFFFFFF


@contextlib.contextmanager
def records(machine):
    machine.kill()
    with contextlib.closing(sqlite3.connect(machine.state / "state.db")) as database, database:
        yield database


def pretend_the_drive_has_served(machine):
    """So that it is pending, where a drive that is new and absent would fail the start."""
    machine.boot("--no-default-export")
    geometry = {"num_blocks": 2048, "block_size": 512, "physical_block_size": 512}
    with records(machine) as database:
        for section, name, value in (
            ("controllers", "Nvme0", {"method": ATTACH, "params": DRIVE}),
            ("sources", ABSENT, {"1": UUID}),
            ("identities", UUID, geometry | {"nguid": "0" * 32, "eui64": "0" * 16}),
        ):
            row = section, name, json.dumps(value)
            crc = sum(n * crc32c(text) for n, text in zip((1, 3, 5), row, strict=True)) % 2**32
            database.execute("INSERT INTO records VALUES (?, ?, ?, ?)", (*row, crc))


def saved_drive(machine):
    calls = (call for each in machine.configuration()["subsystems"] for call in each["config"])
    (params,) = (call["params"] for call in calls if call["method"] == ATTACH)
    return params


@pytest.mark.parametrize(
    ("version", "given", "expected"),
    [(1, {}, {FLAG: True}), (1, {FLAG: False}, {FLAG: False}), (2, {}, {})],
    ids=["format 1", "format 1, declined", "format 2"],
)
def test_only_format_1_marks_a_drive_in_the_state_and_in_saves(machine, version, given, expected):
    pretend_the_drive_has_served(machine)
    sections = {
        "nvmfx": {"method": "nvmfx_require_format", "params": {"version": version}},
        "bdev": {"method": ATTACH, "params": DRIVE | given},
    }
    content = [{"subsystem": name, "config": [call]} for name, call in sections.items()]
    machine.boot("--config", machine.write({"subsystems": content}))
    assert machine.pending() and saved_drive(machine) == DRIVE | expected

    with records(machine) as database:
        query = "SELECT value FROM records WHERE section = 'controllers'"
        ((stored,),) = database.execute(query)
    assert json.loads(stored)["params"] == DRIVE | expected

    machine.restart()
    saved = machine.configuration()
    assert saved["subsystems"][0]["config"][0]["params"]["version"] > 1
    machine.boot("--config", machine.write(saved))
    assert saved_drive(machine) == DRIVE | expected
