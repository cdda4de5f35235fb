# SPDX-License-Identifier: BSD-3-Clause
"""A drive's own health, as a host and as Prometheus see it."""

from drives import MAIN, WORN, WORN_WARNING
from vm import Target

from lab import monitoring
from lab.metrics import METRICS_PORT, Metrics

METRICS_ADDRESS = f"{Target.IPV4}:{METRICS_PORT}"
QEMU_KELVINS = 323


def test_the_smart_log_and_the_metrics_show_each_drives_health(rig, guest):
    rig.bind(MAIN, WORN)
    namespaces = [f"--ns=vfio:{drive.address}" for drive in (MAIN, WORN)]
    rig.start(*namespaces, "--ns=ram:1M", "--metrics", METRICS_ADDRESS)
    connection = rig.connect(namespaces=3)

    def health(*which):
        log = connection.query("smart-log", connection.controller, *which)
        return log["critical_warning"], log["temperature"]

    assert health() == health("--namespace-id=2") == (WORN_WARNING, QEMU_KELVINS)
    assert health("--namespace-id=1") == (0, QEMU_KELVINS)
    assert health("--namespace-id=3") == (0, 293)

    metrics = Metrics(
        guest.run("busybox", "wget", "-qO-", f"http://{METRICS_ADDRESS}/metrics").stdout
    )
    assert metrics("drive_critical_warning", drive=WORN.address) == WORN_WARNING
    assert metrics("drive_critical_warning", drive=MAIN.address) == 0
    assert metrics("drive_temperature_celsius", drive=MAIN.address) == QEMU_KELVINS - 273
    assert metrics("drive_failed") == 0
    monitoring.check_queries(metrics, of_drives=True)
