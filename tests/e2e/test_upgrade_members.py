# SPDX-License-Identifier: BSD-3-Clause
"""scripts/check_upgrade_members.py, which `make lint` runs, on a small tree."""

from pathlib import Path

import pytest

from lab.namespace import run

SCRIPT = Path(__file__).resolve().parents[2] / "scripts" / "check_upgrade_members.py"
MEMBERS = """
    _Atomic(struct queue *) next; /* not a member; nor this */
    unsigned count, bytes[2];
    enum { IDLE, BUSY } state;
    void (*done)(struct queue *queue, int status);
"""
TABLE = """
static const struct parcel_member members[] = {
    PARCEL_NUMBER("count", struct queue, count),
    PARCEL_NUMBER("sent", struct queue, bytes[0]),
    PARCEL_NUMBER("flag", struct other, is_new),
};
PARCEL_OTHER_MEMBERS(struct queue, next, state,
                     done);
"""


@pytest.mark.parametrize(
    ("members", "fault"),
    [
        (MEMBERS, None),
        (MEMBERS + "bool is_new;", "an upgrade forgets `is_new` of struct queue"),
        (MEMBERS.replace("state", "count"), "struct queue has no member `state`"),
    ],
)
def test_every_member_must_be_accounted_for(tmp_path, members, fault):
    (tmp_path / "nvme").mkdir()
    (tmp_path / "nvme/queue.h").write_text(f"struct queue {{{members}}};")
    (tmp_path / "nvme/upgrade.c").write_text(TABLE)
    result = run(SCRIPT, tmp_path, check=False)
    assert result.returncode == len(result.stderr.splitlines()) == bool(fault), result
    assert (fault or "") in result.stderr
