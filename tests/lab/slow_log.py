# SPDX-License-Identifier: BSD-3-Clause
"""A daemon's slow-command log, as a test that holds a command up sees it."""

import pytest

from .process import Process
from .waiting import wait_until

CAUSES = ["network", "buffer", "rate_limit", "ordering", "device"]
THRESHOLD_US = 20000


def check_record(record):
    waited = record["waited_us"]
    assert list(waited) == CAUSES
    assert sum(waited.values()) == pytest.approx(record["total_us"], abs=0.01)
    assert waited[record["cause"]] == max(waited.values())
    return record


class SlowLog:
    """Switches the log on. `fields` pick commands. No check depends on the machine's speed."""

    def __init__(self, rpc, threshold_us=THRESHOLD_US, **patience):
        self.rpc, self._patience = rpc, patience
        assert rpc("nvmfx_set_slow_log", enable=True, clear=True, threshold_us=threshold_us) is True

    def read(self, **params):
        return self.rpc("nvmfx_get_slow_commands", **params)

    def _await(self, part, cause, fields):
        only = {"id": fields["flow"]} if "flow" in fields else {}

        def found():
            records = map(check_record, self.read(**only)[part])
            matching = (each for each in records if fields.items() <= each.items())
            return next((each for each in matching if cause(each)), None)

        return wait_until(found, f"{fields} in {part}", **self._patience)

    def await_stuck(self, cause, **fields):
        """The record of a command that has not ended, once it has waited longest for `cause`."""

        def is_stuck(record):
            return record["cause"] == cause and record["waited_us"][cause] >= THRESHOLD_US

        return self._await("in_progress", is_stuck, fields | {"outcome": "in_progress"})

    def await_ended(self, **fields):
        return self._await("commands", lambda _: True, fields)

    def expect_logged(self, stuck, outcome="answered", also=()):
        """The stuck command must end with that wait, and with none but those named in `also`."""
        identity = {key: stuck[key] for key in ("flow", "cid", "operation", "lba", "blocks")}
        record = self.await_ended(**identity)
        waited, cause = record["waited_us"], stuck["cause"]
        assert record["outcome"] == outcome
        assert waited[cause] >= stuck["waited_us"][cause], record
        for other in {"buffer", "rate_limit", "ordering"} - {cause, *also}:
            assert waited[other] == 0, record
        return record


def start_trace(target, *words):
    command = [target.lab.bin_dir / "steerctl", "--rpc-socket", target.daemon.rpc_socket]
    trace = Process(target.network.target, [*command, "trace", *words], target.lab.directory())
    target.lab.callback(trace.kill)
    wait_until(lambda: "tracing flow" in trace.stderr, "the trace to start")
    return trace
