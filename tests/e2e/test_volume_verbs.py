# SPDX-License-Identifier: BSD-3-Clause
"""`nvmfxd volume`, the flags that take a volume, and what status and the metrics show of stores."""

import json
import os
import subprocess

import pytest

from lab import NQN
from lab.configs import HOST
from lab.metrics import METRICS_ADDRESS, Metrics
from lab.sandbox import refusal
from lab.target import MIB
from lab.verbs import cells
from lab.volumes import CLUSTER, STORE_SIZE, Depot, make_file

DATA = os.urandom(4096)


@pytest.fixture
def depot(lab):
    return Depot(lab)


def test_a_file_becomes_a_hosts_volume_in_three_commands(depot):
    image = make_file(depot.folder / "tank.img")
    assert f"made store tank on {image}" in depot.do("volume store create tank tank.img")
    made = depot.do("volume create tank/db 1G")
    assert "promise more than" in made and "nvmfxd ns add volume:tank/db" in made
    assert "volume:tank/db, 1 GiB" in depot.do("ns add volume:tank/db")
    depot.put(1, DATA)

    depot.do("volume snapshot tank/db monday")
    depot.do("volume clone tank/monday tank/test")
    depot.do("volume resize tank/test 2G")
    depot.do("volume rename tank/test trial")
    (thick,) = depot.json("volume create pool/log 4M --thick")
    assert (thick["name"], thick["used"]) == ("pool/log", 4 * MIB)
    assert depot.table("volume list tank") == [
        ["VOLUME", "SIZE", "USED", "TYPE", "PARENT", "EXPORTED AS"],
        ["tank/db", "1 GiB", "0 B", "thin", "tank/monday", "namespace 1 of lab"],
        ["tank/monday", "1 GiB", "64 KiB", "snapshot", "-", "-"],
        ["tank/trial", "2 GiB", "0 B", "thin", "tank/monday", "-"],
    ]
    stores = {store["name"]: store for store in depot.json("volume store list")}
    assert (stores["tank"]["used"], stores["tank"]["volumes"]) == (CLUSTER, 3)
    status = depot.do("status")
    assert "volume:tank/db" in status and any(row[0] == "tank" for row in cells(status))

    depot.do("ns remove volume:tank/db")
    depot.do("volume store close tank")
    assert depot.stores() == ["pool"]
    assert "opened store tank" in depot.do("volume store open tank.img")
    depot.do("ns add volume:tank/trial")
    assert depot.get(min(depot.uuids()), len(DATA)) == DATA
    os.truncate(image, 2 * STORE_SIZE)
    assert depot.json("volume store grow tank")[0]["size"] > STORE_SIZE

    depot.do("volume delete tank/db")
    depot.do("volume delete tank/trial --force")
    depot.do("volume store delete tank --force")
    depot.do("ns remove tank.img")
    assert (depot.stores(), depot.uuids()) == (["pool"], {})


def test_refusals(depot):
    depot.do("volume create pool/db 8M")
    depot.do("ns add volume:pool/db")
    subprocess.run(["mkfs.ext4", "-q", make_file(depot.folder / "used.img")], check=True)
    depot.refuses("volume store create tank used.img", "ext4", "add --force")
    depot.refuses("volume store create tank pool.img", "holds a volume store", "add --force")
    depot.refuses("volume store create tank pool.img --force", "pool/db", "exported")
    depot.refuses("volume store create tank bdev:None", "no such bdev")
    depot.refuses("volume store open used.img", "holds no store")
    depot.refuses("volume store close pool", "pool/db", "exported")
    depot.refuses("volume store delete pool", "--force")
    depot.refuses("volume create db 8M", "STORE/NAME", status=2)
    depot.refuses("volume create pool/new", "SIZE is missing", status=2)
    depot.refuses("volume create pool/new 100", "MiB", status=2)
    depot.refuses("volume create tank/new 8M", "there is no store")
    depot.refuses("volume resize pool/db 4M", "destroys", "--force")
    depot.refuses("volume snapshot pool/db tank/then", "must be in store pool")
    depot.refuses("volume delete pool/db", "namespace 1", "--force")
    depot.refuses("volume delete pool/none", "there is no volume")
    depot.refuses("ns add volume:pool/db", "exported already")
    depot.refuses("ns add volume:pool/none", "there is no volume")
    depot.refuses("ns add pool.img", "holds the volume store pool")
    assert depot.json("volume resize pool/db 4M --force")[0]["size"] == 4 * MIB
    depot.do("volume store create tank used.img --force --block-size 4K")
    depot.do(f"subsystem remove {NQN}")
    assert (list(depot.pool.volumes()), depot.stores()) == (["db"], ["pool", "tank"])


def test_the_flags_take_a_volume(depot):
    uuid = depot.pool.create("db")
    depot.put(depot.pool.export("db"), DATA)
    depot.kill()
    depot.state = depot.folder / "second"
    volume, allowed = ("--ns", "volume:pool/db"), ("--nqn", NQN, "--allow-host", HOST)
    refusal(depot.try_boot(*volume), "--allow-host", status=2)
    refusal(depot.try_boot("--ns", "volume:db", *allowed), "STORE/NAME", status=2)
    refusal(depot.try_boot(*volume, *allowed), "there is no volume", "--store")
    depot.boot("--store", depot.image, *volume, *allowed)
    assert (depot.uuids(), depot.get(1, len(DATA))) == ({1: uuid}, DATA)
    depot.do("volume rename pool/db other")
    depot.restart()
    assert depot.uuids() == {1: uuid}
    namesake = depot.pool.create("db")
    depot.restart()
    assert depot.uuids() == {1: uuid}
    depot.rpc("nvmf_create_subsystem", nqn=f"{NQN}2")
    depot.pool.export("db", f"{NQN}2")
    depot.do("volume delete pool/other --force")
    depot.restart()
    assert depot.uuids() == {}
    depot.rpc("nvmf_delete_subsystem", nqn=f"{NQN}2")
    depot.restart()
    assert list(depot.uuids().values()) == [namesake]
    depot.do("volume delete pool/db --force")
    depot.restart()
    assert depot.uuids() == {}


def test_the_checker_reads_a_store_without_a_daemon(depot):
    def check(*flags, path=depot.image):
        return depot.nvmfxd("volume", "store", "check", path, *flags)

    depot.pool.create("db")
    depot.put(depot.pool.export("db"), DATA)
    depot.pool.snapshot("db", "then")
    assert check().returncode == 1
    depot.daemon.stop()
    before = depot.image.read_bytes()
    (store,) = json.loads(check("--json").stdout)
    assert (store["uuid"], store["used"], store["closed_cleanly"]) == (
        depot.pool.uuid,
        CLUSTER,
        True,
    )
    assert cells(check().stdout)[1:] == [
        ["VOLUME", "SIZE", "USED", "PARENT"],
        ["then", "8 MiB", "64 KiB", "-"],
        ["db", "8 MiB", "0 B", "then"],
    ]
    assert depot.image.read_bytes() == before
    depot.image.write_bytes(before[:16].ljust(STORE_SIZE, b"\xa5"))
    refusal(check(), str(depot.image), "damaged")
    refusal(check(path=depot.one), "holds no volume store")


def test_the_metrics_have_each_stores_and_volumes_use(lab):
    depot = Depot(lab, flags=("--no-default-export", "--metrics", METRICS_ADDRESS))
    name = 'a "quoted" \\ name'
    depot.pool.create(name, 100)
    depot.pool.create("thick", 2, thin=False)
    depot.put(depot.pool.export(name), DATA)
    metrics = Metrics.scrape(depot.namespace)
    size = metrics("store_size_bytes", store="pool")
    assert size == depot.pool.describe()["total_data_clusters"] * CLUSTER
    assert metrics("store_used_bytes") == CLUSTER
    assert metrics("store_free_bytes") == size - CLUSTER - 2 * MIB
    assert metrics("store_demand_bytes") == 100 * MIB - CLUSTER
    assert metrics("store_refused_writes_total") == metrics("store_failed") == 0
    assert metrics("volume_size_bytes", store="pool", volume=name) == 100 * MIB
    assert metrics("volume_used_bytes", volume=name) == CLUSTER
    assert metrics("volume_used_bytes", volume="thick") == 2 * MIB
