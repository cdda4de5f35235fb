# SPDX-License-Identifier: BSD-3-Clause
"""Waiting for a condition, rather than for a length of time."""

import time

# Seconds before a wait counts as a hang. Only a failing test waits this long.
PATIENCE = 30
# So that the guest, whose timeouts are long, does not spend its time on answering polls.
POLLS_PER_TIMEOUT = 3000


def wait_until(condition, what, timeout=PATIENCE, interval=None):
    """Poll `condition` and return its first true value."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise AssertionError(f"waited {timeout} s for {what}")
        time.sleep(interval or timeout / POLLS_PER_TIMEOUT)
    return value
