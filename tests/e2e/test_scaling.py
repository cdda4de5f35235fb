# SPDX-License-Identifier: BSD-3-Clause
"""Two workers side by side, on memory rings."""

import os
import re
import subprocess

import pytest

from lab import PATIENCE
from lab.soak import repeat


@pytest.fixture
def rings(bin_dir):
    return bin_dir.parent / "bench" / "rings"


@pytest.mark.parametrize("kind", ["read", "write"])
def test_both_answer_every_command(rings, kind):
    # It ends without taking its rig apart.
    environment = os.environ | {"ASAN_OPTIONS": "detect_leaks=0"}
    command = [rings, kind, "1500", "2", "scale"]
    report = subprocess.check_output(command, text=True, env=environment, timeout=PATIENCE)
    assert re.search(r"two workers do [\d.]+ times the work of one", report)


@pytest.mark.optimized
@pytest.mark.valgrind
@pytest.mark.parametrize("kind", ["read", repeat("write")])
def test_no_cache_line_is_shared(request, rings, kind):
    script = request.config.rootpath / "tests/bench/rings/shared_lines.py"
    run = subprocess.run([script, rings, kind, "9000"], capture_output=True, text=True, check=False)
    assert run.returncode == 0, run.stdout + run.stderr
    assert re.search(r"write \d{3,} and \d{3,} cache lines, and share 0\n", run.stdout)
