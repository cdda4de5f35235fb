# SPDX-License-Identifier: BSD-3-Clause
"""The benchmark of mirrors and moves runs, at a tiny size."""

import os
import re
import subprocess
import sys
from pathlib import Path

from lab.waiting import PATIENCE


def test_the_benchmark_prints_every_row(lab, bin_dir):
    tests = Path(__file__).resolve().parents[1]
    command = [sys.executable, "-B", tests / "bench" / "mirrors.py", f"--build={bin_dir.parent}"]
    command += ["--parts", "file", "moves", "--mib=4", "--move-mib=4", "--seconds=0.02"]
    command += ["--rounds=1", "--rebuilds=1", "--window=0.1", f"--file-dir={lab.directory()}"]
    environment = os.environ | {"PYTHONPATH": str(tests)}
    report = subprocess.check_output(command, text=True, env=environment, timeout=10 * PATIENCE)
    assert len(re.findall(r"\d  (holds|MISSED)$", report, re.MULTILINE)) == 4 + 2, report
