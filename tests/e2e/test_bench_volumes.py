# SPDX-License-Identifier: BSD-3-Clause
"""The benchmark of volumes runs, at a tiny size."""

import os
import re
import subprocess
import sys
from pathlib import Path

from lab.waiting import PATIENCE


def test_the_benchmark_prints_every_row(lab, bin_dir):
    tests = Path(__file__).resolve().parents[1]
    command = [sys.executable, "-B", tests / "bench" / "volumes.py", f"--build={bin_dir.parent}"]
    command += [
        "--parts",
        "ram",
        "large",
        "--mib=4",
        "--snapshots=2",
        "--seconds=0.02",
        "--rounds=1",
    ]
    command += ["--large-mib=64", "--volumes=3", "--openings=1", f"--file-dir={lab.directory()}"]
    environment = os.environ | {"PYTHONPATH": str(tests)}
    report = subprocess.check_output(command, text=True, env=environment, timeout=10 * PATIENCE)
    assert len(re.findall(r"\d  (holds|MISSED)$", report, re.MULTILINE)) == 5 + 3, report
