# SPDX-License-Identifier: BSD-3-Clause
"""Skips that name their reason. With CI set, tests/conftest.py turns any skip into a failure."""

import os
import re

import pytest


def require(condition, reason):
    if not condition:
        pytest.skip(reason)


def require_root():
    require(os.geteuid() == 0, "network namespaces need root")


def require_kernel(major, minor, feature):
    release = os.uname().release
    running = tuple(int(part) for part in re.match(r"(\d+)\.(\d+)", release).groups())
    require(running >= (major, minor), f"{feature} needs Linux {major}.{minor}; this is {release}")
