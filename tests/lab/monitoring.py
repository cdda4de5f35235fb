# SPDX-License-Identifier: BSD-3-Clause
"""The alert rules and the dashboard that are shipped, and the queries in them."""

import json
import re
from pathlib import Path

import yaml

FOLDER = Path(__file__).resolve().parents[2] / "packaging" / "monitoring"
RULES_FILE = FOLDER / "alerts.yml"
TARGET_LABELS = {"instance", "job"}  # which Prometheus adds


def rules():
    groups = yaml.safe_load(RULES_FILE.read_text())["groups"]
    return [rule for group in groups for rule in group["rules"]]


def dashboard():
    return json.loads((FOLDER / "grafana-dashboard.json").read_text())


def panel_queries():
    return [target for panel in dashboard()["panels"] for target in panel.get("targets", ())]


def queries():
    """Each with the texts that show its labels."""
    yield from (" ".join([rule["expr"], *rule["annotations"].values()]) for rule in rules())
    yield from (f"{each['expr']} {each['legendFormat']}" for each in panel_queries())
    yield from (variable["query"] for variable in dashboard()["templating"]["list"])


def labels_in(query):
    lists = re.findall(r"\b(?:by|without) \((.*?)\)", query)
    lists += re.findall(r"^label_values\(.*, (\w+)\)", query)
    named = re.findall(r'(\w+)(?:=~?|!=)"|\$labels\.(\w+)|\{\{(\w+)\}\}', query)
    return {*re.findall(r"\w+", " ".join(lists)), *map("".join, named)}


def check_queries(metrics, *, of_drives):
    """Every metric that they name must be in this scrape, with every label that they use."""
    checked = 0
    for query in queries():
        names = re.findall(r"\bnvmfx_(\w+)", query)
        if not names or any(name.startswith("drive_") for name in names) != of_drives:
            continue
        for name in names:
            assert metrics.series(name), f"nvmfx_{name} is not exported: {query}"
        exported = {label for name in names for label in metrics.series(name)[0].labels}
        assert labels_in(query) <= exported | TARGET_LABELS, query
        checked += 1
    assert checked > 10
