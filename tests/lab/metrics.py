# SPDX-License-Identifier: BSD-3-Clause
"""Scrapes a daemon that was started with `--metrics METRICS_ADDRESS`."""

import contextlib
import http.client

from prometheus_client.parser import text_string_to_metric_families

from .waiting import PATIENCE

METRICS_HOST, METRICS_PORT = "127.0.0.1", 9420
METRICS_ADDRESS = f"{METRICS_HOST}:{METRICS_PORT}"


def fetch(namespace, path="/metrics", method="GET"):
    """Returns the response, with its body as `text`."""
    connection = http.client.HTTPConnection(METRICS_HOST, METRICS_PORT, timeout=PATIENCE)
    with namespace.entered(), contextlib.closing(connection):
        connection.request(method, path)
        response = connection.getresponse()
        response.text = response.read().decode()
    return response


class Metrics:
    """`metrics("host_io_queues", host=nqn)` sums the series that have those labels."""

    def __init__(self, text):
        families = list(text_string_to_metric_families(text))
        assert all(family.type != "unknown" and family.documentation for family in families)
        assert len({family.name for family in families}) == len(families)
        self.samples = [sample for family in families for sample in family.samples]
        series = {(sample.name, *sorted(sample.labels.items())) for sample in self.samples}
        assert len(series) == len(self.samples)

    @classmethod
    def scrape(cls, namespace):
        response = fetch(namespace)
        assert response.status == 200
        assert response.getheader("Content-Type").startswith("text/plain; version=0.0.4")
        return cls(response.text)

    def series(self, name, **labels):
        named = (sample for sample in self.samples if sample.name == f"nvmfx_{name}")
        return [sample for sample in named if labels.items() <= sample.labels.items()]

    def __call__(self, name, **labels):
        found = self.series(name, **labels)
        assert found, f"no nvmfx_{name} with {labels}"
        return sum(sample.value for sample in found)
