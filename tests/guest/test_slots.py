# SPDX-License-Identifier: BSD-3-Clause
"""Another drive in the slot of one that Linux's host is waiting for."""

from drives import MAIN, WORN
from vm import Target
from vm.machine import PATIENCE

from lab import NQN, wait_until

# The guest's drives cannot change slots, so the slot's name is changed in the state instead.
RENAME_SLOT = """
import glob, sqlite3, sys

def crc32c(text):
    crc = 0xFFFFFFFF
    for byte in text.encode():
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ 0x82F63B78 * (crc & 1)
    return crc ^ 0xFFFFFFFF

(path,) = glob.glob("/var/lib/nvmfxd/**/state.db", recursive=True)
database = sqlite3.connect(path)
for rowid, *row in database.execute("SELECT rowid, section, name, value FROM records").fetchall():
    row = [text.replace(*sys.argv[1:]) for text in row]
    crc = sum(weight * crc32c(text) for weight, text in zip((1, 3, 5), row)) % 2**32
    update = "UPDATE records SET section = ?, name = ?, value = ?, crc = ? WHERE rowid = ?"
    database.execute(update, (*row, crc, rowid))
database.commit()
database.close()
"""


def test_another_drive_in_the_slot_gets_no_write_until_it_is_adopted(rig, guest):
    def start(drive):
        return Target(guest, rig.program, "--cores=1", f"--ns=vfio:{drive.address}")

    def uuid():
        return target.rpc("nvmf_get_subsystems", nqn=NQN)[0]["namespaces"][0]["uuid"]

    rig.bind(MAIN, WORN)
    target = start(MAIN)
    rig.callback(lambda: target.close())
    disk = rig.connect("--reconnect-delay=1", "--nr-io-queues=1").disk
    known_to_the_host = uuid()
    target.kill()
    guest.run("/usr/bin/python3", "-IS", "-c", RENAME_SLOT, MAIN.address, WORN.address)
    guest.shell("head -c 4096 /dev/urandom >/run/held")
    before = guest.read_image(WORN, 1, 0, 4096)
    write = guest.start("dd", "if=/run/held", f"of={disk}", "bs=4096", "oflag=direct")

    target = start(WORN)
    wait_until(lambda: any(flow.get("qid") for flow in target.status()["flows"]), "I/O", PATIENCE)
    assert "is not the storage" in target.status()["pending"][0]["cause"]
    assert guest.peek(write, 1).returncode is None
    assert guest.read_image(WORN, 1, 0, 4096) == before

    target.rpc("nvmfx_adopt", name=WORN.address)
    guest.finish(write)
    assert rig.image_digest(WORN, 1, 0, 4096) == guest.shell("sha256sum </run/held").split()[0]
    assert uuid() == known_to_the_host
    rig.close_and_forbid(r"I/O error|WARNING:|BUG:|DMAR.*fault")
