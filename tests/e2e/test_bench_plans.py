# SPDX-License-Identifier: BSD-3-Clause
"""The benchmark's planning and arithmetic, for machines and peers that the tests do not have."""

import json
from types import SimpleNamespace

import pytest

from bench import cores, cpu, options, report, results, studies, tables
from bench.beds import Link
from bench.initiators import Nvmfxperf, SpdkPerf
from bench.machine import BenchError
from bench.servers import Nvmfxd, Spdk

REAL = "--address=192.0.2.1 --target-prefix=ssh"


@pytest.fixture(autouse=True)
def no_spdk_from_the_environment(monkeypatch):
    for name in ("SPDK_TGT", "SPDK_PERF"):
        monkeypatch.delenv(name, raising=False)


def parse(flags):
    return options.parse(["--target-cores=0-5", "--host-cores=8-15", *flags.split()])


def plan(flags):
    return studies.plan(parse(flags))


@pytest.mark.parametrize(
    ("groups", "target", "host", "expected"),
    [
        ([(0,), (1,)], (), (), ((0,), (1,))),
        ([(0, 1)], (), (), ((0,), (1,))),
        ([(0,), (1,), (2,)], (), (), ((0,), (1, 2))),
        ([(0, 1), (2, 3), (4, 5), (6, 7)], (), (), ((0, 2, 1, 3), (4, 6, 5, 7))),
        ([(0, 4), (1, 5), (2, 6)], (1,), (), ((1,), (0, 2, 4, 6))),
        ([(0, 4), (1, 5), (2, 6)], (), (0, 1), ((2, 6), (0, 1))),
        ([(core,) for core in range(160)], (), (), (tuple(range(64)), tuple(range(64, 160)))),
    ],
)
def test_sides_share_no_physical_core_if_they_can(groups, target, host, expected):
    assert cores.share(groups, target, host) == expected


@pytest.mark.parametrize("case", [([(0,)], (), ()), ([(0,), (1,)], (0, 1), (1,))])
def test_each_side_needs_a_core(case):
    with pytest.raises(BenchError, match="core of their own"):
        cores.share(*case)


def test_scaling_varies_one_side_alone():
    trials = plan("--studies=target-cores,host-cores --workloads=4k-read")
    points = [(each.x, each.arms[0].target.cores, each.arms[0].host_cores) for each in trials]
    target, host = tuple(range(6)), tuple(range(8, 16))
    assert points[:4] == [(count, target[:count], host) for count in (1, 2, 4, 6)]
    assert points[4:] == [(count, target, host[:count]) for count in (1, 2, 4, 8)]
    assert {arm.target.subsystems for trial in trials for arm in trial.arms} == {8}


def test_one_drive_still_occupies_every_target_core():
    trials = plan(f"{REAL} --drive=17:00.0 --studies=host-cores --workloads=4k-read")
    assert [trial.arms[0].load.connections for trial in trials] == [6, 3, 2, 1]


def test_workloads():
    assert [
        trial.arms[0].load.name for trial in plan("--studies=target-cores") if trial.x == 1
    ] == [
        *(f"4 KiB random {kind}" for kind in ("read", "write", "70/30")),
        *(f"128 KiB sequential {kind}" for kind in ("read", "write", "70/30")),
        *(f"64 KiB random {kind}" for kind in ("read", "write", "70/30")),
        "8 KiB random 30/70",
    ]


@pytest.mark.parametrize("flags", ["--drive=17:00.0", "--address=192.0.2.1 --nqn=nqn.a"])
def test_nothing_writes_to_real_data_unasked(flags):
    assert {arm.load.writes for trial in plan(flags) for arm in trial.arms} == {False}
    assert any(arm.load.writes for trial in plan(f"{flags} --overwrite") for arm in trial.arms)


def test_goals_have_their_floors_and_equal_conditions():
    trials = plan("--studies=goals --spdk-tgt=nvmf_tgt --spdk-perf=perf")
    floors = {
        trial.panel: [(each.arm, each.least or each.most) for each in trial.ratios]
        for trial in trials
    }
    reported = [("XDP native", None), ("XDP generic", None)]
    assert floors == {
        "read-4k": [("socket", 1.5), ("XDP", 1.5), ("XDP", 0.8)],
        "write-4k": [("socket", 1.15), *reported],
        "write-4k-no-tso": [("XDP", 1.1)],
        "read-128k": [("socket", 1), ("XDP", 1)],
        "write-128k": [("socket", 1), *reported],
        "depth-1": [("XDP", 1.2), ("XDP", 1)],
        "ram": [("socket", 1.2)],
        "digests": [("socket", 1.2)],
        "connections": [("socket x64", 0.8), ("XDP x64", 0.8)],
        "initiator": [("nvmfxperf", 1)],
        "bare-socket": [("socket", 0.5)],
    }
    for trial in trials:
        beds = {(arm.target.mtu, arm.target.host_tso, arm.target.device) for arm in trial.arms}
        assert len(beds) == 1, trial.title
        assert {(arm.target.cores, arm.host_cores) for arm in trial.arms} == {((0,), (8,))}


def test_spdk_perf_is_found_beside_the_target(tmp_path, monkeypatch):
    monkeypatch.setenv("SPDK_TGT", str(tmp_path / "nvmf_tgt"))
    assert parse("").spdk_perf == ""
    (tmp_path / "spdk_nvme_perf").touch()
    assert parse("").spdk_perf == str(tmp_path / "spdk_nvme_perf")


def server(kind, flags):
    chosen = parse(f"{flags} --studies=latency")
    arm = studies.plan(chosen)[0].arms[0]
    nowhere = SimpleNamespace()
    return arm, kind(chosen, arm.target, Link(nowhere, nowhere, chosen.address, ""))


@pytest.mark.parametrize("srq", ["on", "off"])
def test_rdma_and_its_shared_queue_reach_both_targets(srq):
    flags = f"{REAL} --transport=rdma --srq={srq}"
    (arm, ours), (_, theirs) = server(Nvmfxd, flags), server(Spdk, flags)
    assert ours.transport() == theirs.transport()
    assert (ours.transport()["trtype"], ours.transport()["no_srq"]) == ("RDMA", srq == "off")
    assert arm.name == "RDMA" and Nvmfxperf(arm, ours).command()[2].startswith("trtype:RDMA ")


def test_total_of_spdk_perf():
    client = SpdkPerf(*server(Nvmfxd, REAL))
    output = (
        "TCP (addr:x) NSID 1 from core 1: 1.00 2.00 3.00\nTotal   :  5120.50  20.00  24.97 1 9\n"
    )
    assert client.outcome(output).figures == {"iops": 5120.5, "mib_per_second": 20, "mean": 24.97}
    with pytest.raises(BenchError, match="no total"):
        client.outcome("No valid NVMe controllers")


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [
        ("--rows=fast", "fast is not one of read-4k"),
        ("--seconds=nan", "--seconds at least"),
        ("--target-cores=3-1", "invalid core_list"),
        ("--drive=/dev/sda", "invalid pci_address"),
        ("--nvmfxd=old", "invalid named_command"),
        ("--transport=rdma", "give --address"),
        ("--srq=off", "setting of RDMA"),
        ("--address=192.0.2.1", "either --target-prefix"),
        (f"{REAL} --studies=goals", "defined on veth"),
        ("--address=192.0.2.1 --nqn=nqn.a --linux-target", "give --target-prefix"),
        ("--precondition", "need --drive"),
        ("--drive=17:00.0 --workloads=4k-mix", "would destroy data"),
    ],
)
def test_mistakes(flags, complaint, capsys):
    with pytest.raises(SystemExit, match="2"):
        parse(flags)
    assert complaint in capsys.readouterr().err


def test_softirq_counts_and_steal_does_not():
    before = "cpu  9 9 9 9 9 9 9 9\ncpu0 5 0 0 0 0 0 0 0 0 0\ncpu1 0 0 0 0 0 0 0 0 0 0\n"
    after = "cpu  9 9 9 9 9 9 9 9\ncpu0 15 5 20 10 5 5 35 10 0 0\ncpu1 0 0 0 75 0 0 25 0 0 0\n"
    expected = {"user": 0.15, "system": 0.2, "softirq": 0.4, "steal": 0.1, "busy": 0.75}
    assert cpu.usage(before, after, [0]) == pytest.approx(expected)
    assert cpu.usage(before, after, None)["busy"] == pytest.approx(1)
    assert cpu.usage(before, before, [0]) == {}


def test_cpu_is_read_between_connecting_and_disconnecting():
    readings = [cpu.Reading(time, str(time)) for time in (0, 0.4, 0.8, 1.2, 1.55, 1.6)]
    assert cpu.under_load(readings, 1) == ("0.8", "1.2")
    assert cpu.under_load(readings, 0.01) == ("0", "1.6")


def arm_with(*rates):
    samples = [{"figures": {"iops": rate}} for rate in rates]
    return {"samples": samples, "failure": None, "settings": {}}


def test_ratios_are_taken_within_rounds():
    rounds = results.round_ratios(arm_with(2, 30, 8), arm_with(1, 10, 16), "iops")
    ratio = {"arm": "a|b", "base": "c", "figure": "iops", "rounds": rounds}
    none = {"least": None, "most": None, "aim": None}
    assert r"| a\|b / c | IOPS | 2.00 (0.50-3.00) " in tables.ratios_table([("", ratio | none)])
    goals = [{}, {"least": 2}, {"least": 2.1}, {"least": 1, "aim": 2}, {"most": 1}]
    verdicts = [results.verdict(ratio | none | goal) for goal in goals]
    assert verdicts == ["", "met", "MISSED", "aim met", "MISSED"]


def test_report_of_goals_and_of_several_points(tmp_path):
    ratio = {"arm": "$a$", "base": "b", "figure": "iops", "least": 1, "most": None, "aim": 2}
    trials = [
        {"study": study, "title": f"at {x}", "panel": "load", "x": x}
        | {"arms": {"$a$": arm_with(3 * x), "b": arm_with(x)}, "ratios": [ratio | {"rounds": [3]}]}
        for study, x in (("goals", 1), ("target-cores", 1), ("target-cores", 6))
    ]
    saved = {"facts": {}, "notes": [], "trials": trials}
    text = report.write(saved, tmp_path).read_text()
    assert "one point" not in text and "### at 6" in text
    assert "load: $a$ / b, IOPS</text>" in (tmp_path / "goals.svg").read_text()
    assert ">6</text>" in (tmp_path / "target-cores.svg").read_text()
    assert json.loads((tmp_path / "results.json").read_text()) == saved
