# SPDX-License-Identifier: BSD-3-Clause
"""The benchmark's planning and arithmetic, for machines and peers that the tests do not have."""

import json
import shutil
from dataclasses import asdict
from pathlib import Path
from types import SimpleNamespace

import pytest

from bench import cores, cpu, digest, manual, options, report, results, studies, tables
from bench.beds import Link
from bench.initiators import Nvmfxperf, SpdkPerf
from bench.machine import BenchError
from bench.memory import MemoryShortage, MemoryWatch
from bench.servers import Nvmfxd, Snapshot, Spdk, xdp_share

REPOSITORY = Path(__file__).resolve().parents[2]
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
    trials = plan("--studies=goals --spdk-tgt=nvmf_tgt")
    goals = {}
    for trial in trials:
        iface, socket, pinned, to_socket, ceiling = trial.ratios
        goals[trial.panel] = (iface.least, iface.lifted, socket.least, iface.aim)
        assert (iface.arm, socket.arm, pinned.arm) == ("--iface", "socket", "XDP")
        assert (to_socket.arm, to_socket.base, to_socket.least) == ("--iface", "socket", 0.95)
        on_file = trial.panel.startswith("file-")
        assert ceiling.arm == ("bare file" if on_file else "bare socket")
        (conditions,) = {(arm.load, arm.target.device, arm.target.cores) for arm in trial.arms}
        assert conditions[1:] == ("file" if on_file else "null", (0,))
        assert {arm.host_cores for arm in trial.arms if arm.name != "bare file"} == {(8,)}
    first_five = ["read-4k", "write-4k", "read-128k", "write-128k", "depth-1"]
    assert goals == {
        "read-4k": (1.5, True, 1.45, 1.8),
        "write-4k": (1.4, False, 1.4, 1.8),
        "read-128k": (1.05, False, 1.05, 1.25),
        "write-128k": (1, False, 1, 1.15),
        "depth-1": (1.3, True, 1, 1.5),
        "many-read": (1.7, False, None, 2.5),
        "many-write": (1.5, False, None, 2.5),
        **{f"file-{row}": (1, False, 1, 1.2) for row in first_five},
    }


def test_a_long_ramp_is_for_a_flow_that_chooses_its_path_and_for_writes_to_a_file():
    chosen = parse("--rows=write-4k,file-write-4k --ramp=0.1 --settle=3")
    nowhere = SimpleNamespace(options=chosen, link=SimpleNamespace(host=None))
    null, file = (
        {arm.name: Nvmfxperf(arm, nowhere).ramp for arm in trial.arms}
        for trial in studies.plan(chosen)
    )
    assert null == {"--iface": 3, "socket": 0.1, "XDP": 0.1, "bare socket": 0.1}
    assert file == {"--iface": 3, "socket": 3, "XDP": 3, "bare file": 3}


def test_a_flow_is_lifted_if_xdp_carried_the_measured_part_of_most_rounds():
    def share(lifted, others):
        settled = Snapshot(counters={"xdp_commands": 5000, "socket_commands": 70})
        last = Snapshot(counters={"xdp_commands": 5000 + lifted, "socket_commands": 70 + others})
        return {"figures": {"xdp_share": xdp_share(settled, last)}}

    arm = {"samples": [share(95, 5), share(50, 50), share(0, 0), share(10, 0)]}
    assert tables.lifted(arm) == "2 of 4" and not results.was_lifted(arm)
    assert results.was_lifted({"samples": [*arm["samples"], share(1, 0)]})


def test_a_run_ends_before_memory_does():
    class Shrinking:
        sizes = iter((8000, 1000, 999))

        def read(self, _):
            return f"MemFree: 1 kB\nMemAvailable:  {next(self.sizes) * 1024} kB\n"

    watch = MemoryWatch([Shrinking()])
    watch.check()
    with pytest.raises(MemoryShortage, match="from 8000 to 999 MiB"):
        watch.check()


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
        ("--settle=-1", "--settle must be"),
        ("--update-docs=. --no-plots", "needs the plots"),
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
    none = {"least": None, "most": None, "aim": None, "lacks_lift": False}
    assert r"| a\|b / c | IOPS | 2.00 (0.50-3.00) " in tables.ratios_table([("", ratio | none)])
    goals = [{}, {"least": 2}, {"least": 2.1}, {"least": 1, "aim": 2}, {"most": 1}]
    goals.append({"least": 2, "lacks_lift": True})
    verdicts = [results.verdict(ratio | none | goal) for goal in goals]
    assert verdicts == ["", "met", "MISSED", "aim met", "MISSED", "MISSED: not lifted"]


def test_report_of_goals_and_of_several_points(tmp_path):
    ratio = {"arm": "$a$", "base": "b", "figure": "iops", "least": 1, "most": None, "aim": 2}
    ratio["lacks_lift"] = False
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


def invented(flags):
    """Results in which every ratio is 1.25."""
    chosen = options.parse(["--target-cores=0", "--host-cores=1", *flags.split()])
    trials = [
        asdict(trial)
        | {"arms": {arm.name: arm_with(4000) for arm in trial.arms}}
        | {"ratios": [asdict(at) | {"rounds": [1.25], "lacks_lift": False} for at in trial.ratios]}
        for trial in studies.plan(chosen)
    ]
    return {"facts": {"Rounds": "1 of no time"}, "notes": [], "trials": trials}


def test_a_missed_floor_is_bold():
    table = digest.goals(invented("--rows=depth-1 --spdk-tgt=nvmf_tgt")["trials"])
    head, _, row = ([cell.strip() for cell in line.split("|")] for line in table.splitlines())
    cells = dict(zip(head, row, strict=True))
    assert (cells["`--iface`"], cells["Its floor"]) == ("**1.25** (1.25-1.25)", "1.3")
    assert (cells["Sockets"], cells["Their floor"]) == ("1.25 (1.25-1.25)", "1")


@pytest.fixture
def tree(tmp_path):
    for page in manual.PAGES:
        (tmp_path / page).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(REPOSITORY / page, tmp_path / page)
    return tmp_path


def pages(tree):
    return "".join((tree / page).read_text() for page in manual.PAGES)


def test_runs_are_joined_and_put_into_the_manual(tree):
    before, files = pages(tree), [tree / "first.json", tree / "second.json"]
    for file, what in zip(files, ("--studies=goals", "--studies=target-cores"), strict=True):
        file.write_text(json.dumps(invented(f"{what} --workloads=4k-read --spdk-tgt=nvmf_tgt")))
    (tree / "target-cores.svg").write_text("<svg/>")
    manual.update(report.load(files), tree, tree)
    old, new = (
        {place[1]: place[0] for place in manual.PLACE.finditer(text)}
        for text in (before, pages(tree))
    )
    assert new.keys() == manual.TABLES.keys()
    assert {name for name in new if new[name] != old[name]} == {"headline", "goals", "target-cores"}
    assert new["goals"].count("\n| ") == 2 + len(options.TABLE_ROWS)
    assert manual.PLACE.sub("", pages(tree)) == manual.PLACE.sub("", before)
    assert (tree / manual.PLOTS / "target-cores.svg").read_text() == "<svg/>"


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [("--rows=read-4k --spdk-tgt=nvmf_tgt", "lacks write-4k"), ("--studies=goals", "SPDK_TGT")],
)
def test_the_manual_takes_no_partial_table(tree, flags, complaint):
    before = pages(tree)
    with pytest.raises(BenchError, match=complaint):
        manual.update(invented(flags), tree, tree)
    assert pages(tree) == before
