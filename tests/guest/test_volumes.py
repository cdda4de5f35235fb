# SPDX-License-Identifier: BSD-3-Clause
"""Linux's file system on a volume of a vfio drive: snapshotted under load, cloned and checked."""

import json

from drives import MAIN
from vm import MIB, PATIENCE
from vm.target import RPC_SOCKET

from lab import wait_until

# Each file is whole and flushed before it gets its name, which is its digest.
WRITER = """
    cd /run/one
    while [ ! -e /run/enough ]; do
        head -c 200k /dev/urandom >new
        sync new
        mv new "$(sha256sum <new | cut -c-64).done"
        sync .
        ls -t *.done | tail -n +20 | xargs rm -f
        echo >>/run/rounds
    done
"""
VERIFY = """
    for file in *.done; do
        echo "${file%.done}  $file"
    done | sha256sum --check
"""


def test_a_file_system_is_snapshotted_under_load_and_its_clone_is_whole(rig, guest):
    def nvmfxd(line):
        return guest.run(rig.program, *line.split(), "--rpc-socket", RPC_SOCKET).stdout

    def await_rounds(more):
        def rounds():
            assert guest.peek(writer).returncode is None, guest.peek(writer)
            return int(guest.shell("wc -l </run/rounds"))

        goal = rounds() + more
        wait_until(lambda: rounds() >= goal, "the writer", PATIENCE)

    def mounted(disk, place):
        return guest.holding(f"mkdir -p {place}; mount {disk} {place}", f"umount {place}")

    rig.bind(MAIN)
    rig.callback(rig.guest.shell, "rm -f /run/enough /run/rounds")
    rig.callback(lambda: guest.run("blkdiscard", "-f", *rig.kernel_disks(MAIN)))
    target = rig.start("--ns=null:1M", cores="0,1")
    nvmfxd("ns remove 1")
    nvmfxd(f"volume store create pool vfio:{MAIN.address} --force")
    nvmfxd("volume create pool/one 32M")
    nvmfxd("ns add volume:pool/one")
    connection = rig.connect()
    namespaces = f"/sys/class/nvme/{connection.controller.removeprefix('/dev/')}/nvme*n*"
    assert connection.query("id-ns", connection.disk)["nsfeat"] & 1
    guest.shell(f"mkfs.ext4 -q {connection.disk}; : >/run/rounds")

    with mounted(connection.disk, "/run/one"):
        writer = guest.start("sh", "-ec", WRITER)
        try:
            await_rounds(4)
            nvmfxd("volume snapshot pool/one then")
            await_rounds(2)
            nvmfxd("volume resize pool/one 48M")
            await_rounds(2)
        finally:
            guest.shell("touch /run/enough")
            guest.finish(writer)
        written = guest.shell(f"cd /run/one; {VERIFY}").count("OK")
        size = ("blockdev", "--getsize64", connection.disk)
        wait_until(lambda: int(guest.run(*size).stdout) == 48 * MIB, "the new size", PATIENCE)
        used = connection.query("id-ns", connection.disk)["nuse"]
        guest.shell("rm /run/one/*.done; sync; fstrim /run/one")
        assert connection.query("id-ns", connection.disk)["nuse"] < used

    nvmfxd("volume clone pool/then copy")
    nvmfxd("ns add volume:pool/copy")
    nvmfxd("ns add volume:pool/then")
    others = set(guest.await_disks(namespaces, 3)) - {connection.disk}
    by_protection = {guest.run("blockdev", "--getro", disk).stdout.strip(): disk for disk in others}
    with mounted(by_protection["0"], "/run/copy"):
        assert 4 <= guest.shell(f"cd /run/copy; {VERIFY}").count("OK") < written
    guest.run("e2fsck", "-fn", by_protection["0"])
    assert set(by_protection) == {"0", "1"}
    assert target.status()["counters"]["xdp_commands"] > 0

    connection.close()
    nvmfxd("stop")
    (store,) = json.loads(nvmfxd(f"volume store check vfio:{MAIN.address} --json"))
    assert {volume["name"] for volume in store["volumes"]} == {"one", "then", "copy"}
