# SPDX-License-Identifier: BSD-3-Clause
"""What a process holds and uses."""

import contextlib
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


def threads(pid, *names):
    """The contents of these files of /proc for each thread, but for one that ends meanwhile."""
    found = []
    for folder in Path(f"/proc/{pid}/task").iterdir():
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            found.append([(folder / name).read_text() for name in names])
    return found


def cpu_seconds(pid):
    """What all of a process's threads have used."""
    return sum(int(times.split()[0]) for (times,) in threads(pid, "schedstat")) / 1e9


def worker_sleeps(pid):
    """How often the worker threads have given up their cores."""
    statuses = threads(pid, "comm", "status")
    workers = [status for name, status in statuses if name.startswith("nvmfx-core")]
    assert workers
    return sum(int(re.search(r"\nvoluntary_ctxt_switches:\s*(\d+)", each)[1]) for each in workers)
