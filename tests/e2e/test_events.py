# SPDX-License-Identifier: BSD-3-Clause
"""Kills, upgrades, moves, snapshots, rebuilds and link faults, overlapping, under verified writes.

NVMFX_SEED chooses their order, and NVMFX_EVENTS how many there are in each run.
"""

import collections
import itertools
import os
import random
import time
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait

import pytest

from lab import wait_until
from lab.events import kinds
from lab.events.site import Site
from lab.soak import sized
from lab.target import KIB, MIB
from lab.usage import heap_bytes, resident_bytes

CHOSEN = os.environ.get("NVMFX_SEED")
# Events mostly wait, so it takes four runs at once to fill two cores.
SEEDS = [int(CHOSEN)] if CHOSEN else range(sized(ci=1, soak=2))
EVENTS = int(os.environ.get("NVMFX_EVENTS", sized(ci=30, soak=2500)))
AT_ONCE = 4
BETWEEN_RESTS = 500
# A kill or an upgrade would hide what a process has leaked, so the last events include neither.
CALM_SHARE = 0.15
FEWEST_FOR_MEMORY = 70  # of them, so that the first fifth has every kind
HEAP_SLACK, RESIDENT_SLACK = MIB, 16 * MIB
LONGEST_LOG = 257 * MIB  # a daemon that is never idle shortens it at 256 MiB
# The daemon remembers each device that a mirror or a namespace has left.
STATE_SLACK = 512 * KIB + EVENTS * KIB // 2


class Run:
    def __init__(self, site):
        self.site, self.chance = site, random.Random(site.seed)
        self.counts, self.seconds = collections.Counter(), collections.Counter()
        self.overlaps = 0

    def rounds(self, shares):
        """Events without end. Each round has them in a new order."""
        while True:
            yield from self.chance.sample([*shares.elements()], shares.total())

    def _make(self, kind, number):
        began = time.monotonic()
        try:
            kind(self.site, random.Random(f"{self.site.seed} {number}"))
        except Exception as error:
            error.add_note(f"in event {number}, {kind.__name__}")
            raise
        return kind.__name__, time.monotonic() - began

    def _collect(self, running):
        done, _ = wait(running, return_when=FIRST_COMPLETED)
        running -= done
        for name, seconds in (each.result() for each in done):
            self.counts[name] += 1
            self.seconds[name] += seconds

    def make(self, events):
        """At the end all data has been checked, and the tenants are back where they began."""
        running = set()
        with self.site.hosts_working(), ThreadPoolExecutor(AT_ONCE) as pool:
            for number, kind in enumerate(events, self.counts.total()):
                self.overlaps += bool(running)
                running.add(pool.submit(self._make, kind, number))
                if len(running) == AT_ONCE:
                    self._collect(running)
            while running:
                self._collect(running)
            kinds.go_back(self.site, self.chance)

    def report(self):
        for name, count in sorted(self.counts.items()):
            print(f"{count:6} {name}, of {self.seconds[name] / count:.2f} s each")
        writes = sum(tenant.writes for tenant in self.site.tenants)
        interrupted = sum(tenant.interrupted for tenant in self.site.tenants)
        print(f"{self.counts.total():6} events; {writes} writes, and {interrupted} unanswered")


def await_level(measure, limits):
    """Waits until no reading is above its limit, since connections and memory go a little later."""

    def excess():
        return {name: (limits[name], now) for name, now in measure().items() if now > limits[name]}

    try:
        wait_until(lambda: not excess(), "what the events took to go back")
    except AssertionError:
        raise AssertionError(f"leaks, as (limit, reading): {excess()}") from None


def memory(site, heap_slack=0, resident_slack=0):
    readings = {}
    for node in site.nodes:
        readings[f"{node.address} heap"] = heap_bytes(node.daemon.pid) + heap_slack
        readings[f"{node.address} resident"] = resident_bytes(node.daemon.pid) + resident_slack
    return readings


def state_bytes(site):
    """Without the databases' logs, which have a limit of their own."""
    sizes = {path: path.stat().st_size for node in site.nodes for path in node.state.rglob("*")}
    logs = [size for path, size in sizes.items() if path.name == "state.db-wal"]
    assert max(logs) <= LONGEST_LOG
    return sum(sizes.values()) - sum(logs)


@pytest.mark.soak
@pytest.mark.parametrize("seed", SEEDS)
def test_no_event_loses_data_or_leaks(lab, path, seed, request):
    site = Site(lab, path, f"{seed} {path}")
    run = Run(site)
    lab.callback(run.report)
    calm_shares = kinds.SHARES.copy()
    del calm_shares[kinds.kill], calm_shares[kinds.upgrade]

    run.make(calm_shares.keys())
    at_first, state_at_first = site.holdings(), state_bytes(site)
    events, calm_count = run.rounds(kinds.SHARES), int(CALM_SHARE * EVENTS)
    while (left := EVENTS - calm_count - run.counts.total()) > 0:
        run.make(itertools.islice(events, min(left, BETWEEN_RESTS)))
        await_level(site.holdings, at_first)

    events = run.rounds(calm_shares)
    run.make(itertools.islice(events, calm_count // 5))  # for what is made at its first use
    warm = memory(site, HEAP_SLACK, RESIDENT_SLACK)
    run.make(itertools.islice(events, calm_count - calm_count // 5))
    print(f"memory: {memory(site)}; state: from {state_at_first} to {state_bytes(site)} bytes")

    await_level(site.holdings, at_first)
    # ASan holds freed memory back, and reports leaks itself when the daemon ends.
    if calm_count >= FEWEST_FOR_MEMORY and not request.getfixturevalue("sanitized"):
        await_level(lambda: memory(site), warm)
    assert state_bytes(site) <= state_at_first + STATE_SLACK
    assert run.counts.total() == EVENTS and run.overlaps > EVENTS / 2
    assert all(run.counts[kind.__name__] >= EVENTS // 25 for kind in kinds.SHARES)
    commands = site.near.count_commands() + site.far.count_commands()
    assert commands[path] > commands.total() / 2, commands
