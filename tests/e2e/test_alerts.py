# SPDX-License-Identifier: BSD-3-Clause
"""The shipped alert rules and dashboard, checked by promtool and against a daemon's metrics."""

import json
import re
import subprocess
from pathlib import Path

import pytest
from test_slow_log import BLOCK, HOST, Watched

from lab import monitoring
from lab.machine import SERVERS
from lab.metrics import METRICS_ADDRESS, Metrics
from lab.requirements import require
from lab.volumes import Pool

PROMTOOL = SERVERS / "usr/bin/promtool"
DISK, STORE, DRIVE = {"bdev": "Disk"}, {"store": "pool"}, {"drive": "0000:17:00.0"}
MIRROR, DEGRADED = {"mirror": "safe"}, 'nvmfx_mirror_degraded{mirror="safe"}'
REBUILT = 'nvmfx_progress_done_bytes{kind="rebuild",name="safe"}'
DROPS, REPAIRS = (f'nvmfx_mirror_{n}_total{{mirror="safe"}}' for n in ("drops", "repaired_reads"))
ERRORS = 'nvmfx_namespace_errors_total{bdev="Disk",operation="%s"}'
READS = 'nvmfx_namespace_operations_total{bdev="Disk",operation="read"}'
LATENCY = 'nvmfx_namespace_latency_seconds_bucket{bdev="Disk",operation="read",le="%s"}'
THROTTLED = 'nvmfx_namespace_throttled_seconds_total{bdev="Disk"}'


def steady(value):
    return f"{value}+0x30"


def rising(per_minute):
    return f"0+{per_minute}x30"


def gauge(name, labels, bad, good):
    series = f"{name}{{{','.join(f'{key}={json.dumps(text)}' for key, text in labels.items())}}}"
    return labels, {series: bad}, {series: good}


def latencies(percent_slow):
    counts = {"0.065536": 100 - percent_slow, "0.131072": 100 - percent_slow, "0.262144": 100}
    return {LATENCY % end: rising(count) for end, count in (counts | {"+Inf": 100}).items()}


def out_of(whole, part, *percents):
    return [{whole: rising(1000), part: rising(10 * percent)} for percent in percents]


def store(percent_free, demand=500):
    figures = {"size": 100, "free": percent_free, "demand": demand}
    return {f'nvmfx_store_{name}_bytes{{store="pool"}}': steady(n) for name, n in figures.items()}


# For each alert: its labels, series by the minute that make it fire, and some that must not.
CASES = {
    "Down": gauge("up", {"job": "nvmfxd"}, steady(0), "1+0x28 0 0"),
    "DeviceFailed": gauge("nvmfx_failed_bdevs", {}, steady(1), steady(0)),
    "DevicePending": gauge("nvmfx_pending_bdevs", {}, steady(1), "0+0x27 1 1 1"),
    "AddressPending": gauge("nvmfx_pending_addresses", {}, steady(1), steady(0)),
    "StateNotStored": gauge("nvmfx_state_unstored", {}, steady(1), steady(0)),
    "SwitchUnfinished": gauge(
        "nvmfx_subsystem_moves_unfinished_switches", {}, "1+0x60", "0+0x59 1"
    ),
    "StillDrained": gauge("nvmfx_paths_drained", {}, "1+0x60", "0 1+0x59"),
    "WorkerSaturated": gauge(
        "nvmfx_worker_busy_seconds_total", {"core": "2"}, rising(57), rising(50)
    ),
    "CommandsFail": (
        DISK,
        *out_of(READS, ERRORS % "read", 2, 0.5),
        *out_of(READS, ERRORS % "compare", 50),
    ),
    "SlowIo": (DISK, latencies(2), latencies(0.5), latencies(2) | {THROTTLED: rising(1)}),
    "Throttled": (DISK, {THROTTLED: rising(60)}, {THROTTLED: rising(6)}),
    "HostGone": (
        *gauge("nvmfx_host_io_queues", {"host": HOST}, "4+0x19 0+0x10", steady(0)),
        {"nvmfx_host_io_queues{}": steady(4)},
    ),
    "Retransmissions": (
        {},
        *out_of("nvmfx_tcp_segments_out_total{}", "nvmfx_tcp_retransmits_total{}", 2, 0.5),
    ),
    "PacketsDropped": (
        {},
        {"nvmfx_xsk_rx_ring_full_total{}": rising(90), "nvmfx_xsk_rx_dropped_total{}": steady(0)},
        {"nvmfx_xsk_rx_ring_full_total{}": steady(90), "nvmfx_xsk_rx_dropped_total{}": rising(9)},
    ),
    "DataCorrupted": gauge("nvmfx_data_digest_errors_total", {}, "0+0x25 1+0x4", steady(1)),
    "ProtocolErrors": gauge("nvmfx_pdu_errors_total", {}, rising(1), "0+0x25 1+0x4"),
    "StoreFilling": (STORE, store(15), store(25), store(15, demand=10)),
    "StoreFull": gauge("nvmfx_store_refused_writes_total", STORE, "0+0x27 9+0x2", steady(9)),
    "StoreFailed": gauge("nvmfx_store_failed", STORE, steady(1), steady(0)),
    "MirrorDegraded": (
        *gauge("nvmfx_mirror_degraded", MIRROR, steady(1), steady(0)),
        {DEGRADED: steady(1), REBUILT: rising(1000)},
    ),
    "MirrorDegraded, stuck": (MIRROR, {DEGRADED: steady(1), REBUILT: steady(1000)}),
    "MirrorUnsteady": (
        MIRROR,
        {DROPS: "0+0x25 1+0x4", REPAIRS: steady(0)},
        {DROPS: steady(1), REPAIRS: steady(1)},
    ),
    "MirrorDiffers": gauge("nvmfx_mirror_differing_blocks", MIRROR, steady(1), steady(0)),
    "DriveFailed": gauge("nvmfx_drive_failed", DRIVE, steady(1), steady(0)),
    "DriveWarning": gauge("nvmfx_drive_critical_warning", DRIVE, steady(4), steady(0)),
    "DriveMediaErrors": gauge("nvmfx_drive_media_errors_total", DRIVE, "3+0x25 4+0x4", steady(3)),
    "DriveHot": gauge("nvmfx_drive_temperature_celsius", DRIVE, steady(75), steady(65)),
    "DriveWorn": gauge("nvmfx_drive_endurance_used_ratio", DRIVE, steady(0.9), steady(0.8)),
    "DriveWorn, spare": gauge("nvmfx_drive_available_spare_ratio", DRIVE, steady(0.1), steady(1)),
    "DriveHealthStale": gauge("nvmfx_drive_health_age_seconds", DRIVE, rising(60), steady(59)),
}


@pytest.fixture
def promtool(tmp_path):
    """Takes a path, or what to write to a file. JSON is YAML too."""
    require(PROMTOOL.exists(), "promtool is missing; run scripts/install-deps test")

    def run(*words, file):
        if not isinstance(file, Path):
            text, file = json.dumps(file, ensure_ascii=False), tmp_path / "input.yml"
            file.write_text(text)
        result = subprocess.run(
            [PROMTOOL, *words, file], capture_output=True, text=True, check=False
        )
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    return run


def unit_test(rule, labels, series, fires):
    labels = labels | {"instance": "target:9420"}
    annotations = {
        key: re.sub(r"\{\{ \$labels\.(\w+) \}\}", lambda name: labels[name[1]], text)
        for key, text in rule["annotations"].items()
    }
    alerts = [{"exp_labels": labels | rule["labels"], "exp_annotations": annotations}] * fires
    end = "1h" if rule.get("for") == "1h" else "30m"
    return {
        "interval": "1m",
        "input_series": [
            {"series": name.replace("{", '{instance="target:9420",'), "values": values}
            for name, values in series.items()
        ],
        "alert_rule_test": [{"eval_time": end, "alertname": rule["alert"], "exp_alerts": alerts}],
    }


def test_each_alert_fires_for_its_trouble_and_only_then(promtool):
    rules = {rule["alert"].removeprefix("Nvmfxd"): rule for rule in monitoring.rules()}
    checked = promtool("check", "rules", "--lint-fatal", file=monitoring.RULES_FILE)
    assert f"SUCCESS: {len(rules)} rules found" in checked
    assert {case.split(",")[0] for case in CASES} == set(rules)
    tests = [
        unit_test(rules[case.split(",")[0]], labels, series, fires=index == 0)
        for case, (labels, *all_series) in CASES.items()
        for index, series in enumerate(all_series)
    ]
    promtool("test", "rules", file={"rule_files": [str(monitoring.RULES_FILE)], "tests": tests})


def test_the_dashboards_queries_are_valid(promtool):
    board, queries = monitoring.dashboard(), monitoring.panel_queries()
    variables = {variable["name"] for variable in board["templating"]["list"]}
    assert set(re.findall(r"\$\{?([a-z]\w*)", json.dumps(board))) == variables
    records = [
        {"record": f"query{index}", "expr": query["expr"].replace("$__rate_interval", "1m")}
        for index, query in enumerate(queries)
    ]
    checked = promtool("check", "rules", file={"groups": [{"name": "panels", "rules": records}]})
    assert f"SUCCESS: {len(queries)} rules found" in checked


def test_throttled_time_and_all_else_that_they_name_is_exported(lab):
    """tests/guest/test_health.py does the same for the metrics of drives."""
    target = Watched(lab, "xdp", flags=["--metrics", METRICS_ADDRESS])
    target.queue.run(target.ram.read(0, BLOCK))
    with target.throttled() as volume:
        reads = [target.queue.submit(volume.read(0, BLOCK)) for _ in range(3)]
        stuck = [target.await_stuck("rate_limit", read) for read in reads]
    waited = sum(target.log.expect_logged(each)["waited_us"]["rate_limit"] for each in stuck)
    ram = target.rpc("bdev_malloc_create", num_blocks=1024, block_size=4096)
    Pool(target.rpc).make_on(ram).create("one")
    members = [
        target.rpc("bdev_null_create", name=n, num_blocks=1 << 16, block_size=4096) for n in "ab"
    ]
    target.rpc("bdev_raid_set_options", process_max_bandwidth_mb_sec=1)
    target.rpc("bdev_raid_create", name="safe", raid_level="raid1", base_bdevs=members)
    target.rpc("nvmfx_mirror_scrub", name="safe")
    metrics = Metrics.scrape(target.network.target)
    for group, labels in (("namespace", {"bdev": "Slow"}), ("host", {"host": HOST})):
        assert metrics(f"{group}_throttled_operations_total", **labels) == 3
        assert metrics(f"{group}_throttled_seconds_total", **labels) == pytest.approx(waited / 1e6)
    assert len(metrics.series("namespace_throttled_seconds_total")) == 1
    monitoring.check_queries(metrics, of_drives=False)
