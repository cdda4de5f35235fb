# SPDX-License-Identifier: BSD-3-Clause
"""What a process holds."""

import os
import re
from pathlib import Path


def descriptors(pid):
    return len(os.listdir(f"/proc/{pid}/fd"))


def resident_bytes(pid):
    return int(re.search(r"VmRSS:\s*(\d+) kB", Path(f"/proc/{pid}/status").read_text())[1]) * 1024


def heap_bytes(pid):
    """The resident part of the first thread's heap. In nvmfxd, connections are made there."""
    mappings = Path(f"/proc/{pid}/smaps").read_text()
    return sum(map(int, re.findall(r"\[heap\].*?\nRss:\s*(\d+) kB", mappings, re.DOTALL))) * 1024
