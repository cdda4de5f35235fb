#!/usr/bin/python3
# SPDX-License-Identifier: BSD-3-Clause
"""Fails if, on memory rings, one worker writes a cache line that the other reads or writes.

valgrind's lackey prints every load and store. valgrind runs one thread at a time and says which, so
the answer does not depend on the threads' timing. The kernel's own accesses are not seen.
"""

import argparse
import mmap
import re
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterable
from typing import IO

CACHE_LINE = 64
BATCHES = 2
MAIN_THREAD = 1
VALGRIND = "valgrind --quiet --tool=lackey --trace-mem=yes --trace-sched=yes --log-fd=1"
RUNS_NEXT = re.compile(rb"SCHED\[(\d+)\]: +acquired lock")


class Thread:
    """The cache lines that it touched, each with the address of an instruction that did."""

    def __init__(self) -> None:
        self.written: dict[int, bytes] = {}
        self.touched: dict[int, bytes] = {}

    def access(self, record: bytes, instruction: bytes) -> None:
        """A record reads " S 0401ab70,8". L is a load, S a store and M both."""
        address, size = record[3:].split(b",")
        start = int(address, 16)
        for line in range(start - start % CACHE_LINE, start + int(size), CACHE_LINE):
            self.touched[line] = instruction
            if not record.startswith(b" L"):
                self.written[line] = instruction


def skip_set_up(trace: IO[bytes]) -> None:
    """Goes to the last change of thread before the marked round. Most of a trace comes earlier."""
    with mmap.mmap(trace.fileno(), 0, prot=mmap.PROT_READ) as text:
        change = text.rfind(b"acquired lock", 0, text.find(b"\nbegin "))
        trace.seek(text.rfind(b"\n", 0, change) + 1)


def read_trace(records: Iterable[bytes]) -> tuple[list[Thread], int]:
    """Returns the workers' threads in the marked round, and the address of their barrier."""
    threads: dict[int, Thread] = defaultdict(Thread)
    running, barrier, instruction, is_marked = MAIN_THREAD, 0, b"", False
    for record in records:
        if record.startswith(b"I"):
            instruction = record
        elif record.startswith(b" "):
            if is_marked and running != MAIN_THREAD:
                threads[running].access(record, instruction)
        elif found := RUNS_NEXT.search(record):
            running = int(found[1])
        elif record.startswith(b"begin "):
            barrier, is_marked = int(record.split()[1], 16), True
        elif record == b"end\n":
            is_marked = False
    return list(threads.values()), barrier


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program")
    parser.add_argument("load")
    parser.add_argument("mtu")
    arguments = parser.parse_args()
    rings = [arguments.program, arguments.load, arguments.mtu, str(BATCHES), "trace"]
    # A pipe would wake its reader for each of millions of lines.
    with tempfile.TemporaryFile() as trace:
        run = subprocess.run([*VALGRIND.split(), *rings], stdout=trace, check=False)
        if run.returncode:
            sys.exit("the traced run failed")
        skip_set_up(trace)
        threads, barrier = read_trace(trace)
    if len(threads) != 2:
        sys.exit(f"the trace has {len(threads)} workers in place of two")
    first, second = threads
    shared = {
        line: (writer.written[line], other.touched[line])
        for writer, other in ((first, second), (second, first))
        for line in writer.written.keys() & other.touched.keys()
    }
    if not shared.pop(barrier, None):
        sys.exit("the trace misses the barrier, which both threads write")
    print(
        f"{arguments.load}, MTU {arguments.mtu}: the workers write {len(first.written)} "
        f"and {len(second.written)} cache lines, and share {len(shared)}"
    )
    for line, instructions in sorted(shared.items()):
        writer_at, other_at = (each[3:].split(b",")[0].decode() for each in instructions)
        print(f"  {line:#x}: written by the instruction at {writer_at}, used by that at {other_at}")
    sys.exit(1 if shared else 0)


if __name__ == "__main__":
    main()
