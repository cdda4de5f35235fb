# SPDX-License-Identifier: BSD-3-Clause
"""Prints the table of failover pauses in docs/guides/nics.md. It boots a guest of its own:

make && sudo PYTHONPATH=tests python3 tests/guest/bond_figures.py

The pause is the longest latency of a 4 KiB read, at depth 8 on one connection, in a run with one
failover. Runs on the two paths alternate.
"""

import argparse
import contextlib
import json
import statistics
import sys
import tempfile
import time
from pathlib import Path

import bonds
from bonds import ADDRESS, MEMBERS, Bond
from vm import PATIENCE, Guest, Target

from lab import wait_until
from lab.perf import perf_arguments

CASES = (("active-backup", "cable"), ("802.3ad", "cable"), ("active-backup", "command"))
PATHS = ("socket", "xdp")


def row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True, file=sys.__stdout__)


def await_flow(target: Target, path: str, commands: int = 0) -> dict:
    def find() -> dict | None:
        flows = (flow for flow in target.rpc("nvmfx_get_flows") if flow["qid"])
        return next((f for f in flows if f["path"] == path and f["commands"] > commands), None)

    return wait_until(find, f"I/O on the {path} path", PATIENCE)


def measure_pause(bond: Bond, target: Target, perf: Path, path: str, cause: str) -> float:
    """In milliseconds."""
    target.rpc("nvmfx_pin", match="10.77.9.0/24", path=path)
    load = perf_arguments(ADDRESS, depth=8, workload="randread", seconds=PATIENCE, verify=False)
    before = bond.bytes_sent()
    job = bond.guest.start(perf, *load)
    await_flow(target, path, 200)
    sent = bond.bytes_sent()
    used, spare = sorted(MEMBERS, key=lambda name: before[name] - sent[name])
    if cause == "cable":
        bond.set_cable(used, "down")
    else:
        bond.ip(f"link set bond0 type bond active_slave {spare}")
    time.sleep(1)  # so that the guest answers no polls during the pause
    await_flow(target, path, await_flow(target, path)["commands"] + 100)
    bond.guest.signal(job, "SIGINT")
    report = json.loads(bond.guest.finish(job).stdout)
    bond.set_cable(used, "up")
    wait_until(lambda: is_whole(bond, target), "the member's return", PATIENCE)
    return report["latency_us"]["max"] / 1000


def is_whole(bond: Bond, target: Target) -> bool:
    if bond.is_lacp:
        return all(each["active"] for each in target.status()["interfaces"])
    return "down" not in bond.shell("cat /sys/class/net/member*/bonding_slave/mii_status")


def summarize(pauses: list[float]) -> str:
    return f"{statistics.median(pauses):.0f} ({min(pauses):.0f} to {max(pauses):.0f})"


def print_case(guest: Guest, options: argparse.Namespace, mode: str, cause: str) -> None:
    flags = ["--iface=bond0", f"--listen={ADDRESS}"]
    pauses = {path: [] for path in PATHS}
    with Bond(guest, mode) as bond:
        if bond.is_lacp:
            bond.await_aggregation()
        bond.add_address()
        with bonds.start(guest, options.bin_dir / "nvmfxd", *flags) as target:
            wait_until(lambda: is_whole(bond, target), "both members", PATIENCE)
            for path in PATHS * options.runs:
                perf = options.bin_dir / "nvmfxperf"
                pauses[path].append(measure_pause(bond, target, perf, path, cause))
    ratio = statistics.median(pauses["xdp"]) / statistics.median(pauses["socket"])
    row(mode, cause, *(summarize(pauses[path]) for path in PATHS), f"{ratio:.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    default = Path(__file__).parents[2] / "build" / "bin"
    parser.add_argument("--bin-dir", type=lambda text: Path(text).resolve(), default=str(default))
    parser.add_argument("--runs", type=int, default=7, help="on each path")
    options = parser.parse_args()
    with (
        tempfile.TemporaryDirectory(prefix="nvmfx-guest-") as directory,
        contextlib.redirect_stdout(sys.stderr),  # for the daemon's log
        contextlib.closing(Guest(Path(directory), [])) as guest,
    ):
        guest.run("modprobe", "veth")
        Target.make_network(guest)
        row("mode", "cause", "socket, ms", "lifted, ms", "ratio of the medians")
        for mode, cause in CASES:
            print_case(guest, options, mode, cause)


if __name__ == "__main__":
    main()
