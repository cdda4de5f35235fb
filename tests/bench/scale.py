# SPDX-License-Identifier: BSD-3-Clause
"""What thousands of queues, controllers and objects cost, beside what a few cost."""

import argparse
import json
import os
import resource
import statistics
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from lab import NQN, PORT, Lab
from lab.target import PATHS, Target
from lab.usage import cpu_seconds

QUEUES_PER_CONTROLLER = 125
SETTLE_SECONDS = 2
MAX_GROWTH = 2  # of the cost of one, from the small size to the large
HOST = "nqn.2014-08.org.example:host"

Call = tuple[str, dict[str, object]]


def verdict(holds: bool) -> str:
    return "holds" if holds else "MISSED"


def start(lab: Lab, path: str) -> Target:
    """The worker gets the last core, and the load the first."""
    return Target(lab, path, "null:1G", flags=["--cores", str(max(os.sched_getaffinity(0)))])


def connect(target: Target, controllers: int, queues: int, host_nqn: str | None = None) -> None:
    """The queues stay connected until the lab closes."""
    for _ in range(controllers):
        controller = target.controller(host_nqn=host_nqn)
        for _ in range(queues):
            controller.io_queue()


def check_path(target: Target, queues: int) -> None:
    if [flow["path"] for flow in target.daemon.io_flows()] != [target.path] * queues:
        raise SystemExit(f"not all of {queues} queues are on the {target.path} path")


def busy_queue(bin_dir: Path, idle: int, seconds: float, runs: int) -> None:
    print(f"One queue's 4 KiB reads at depth 1; the median of {runs} runs that take turns")
    print(f"path    IOPS alone  beside {idle:>5}  ratio  p99 alone  beside {idle:>5}  ratio")
    for path in PATHS:
        with Lab(bin_dir) as lab:
            targets = start(lab, path), start(lab, path)
            for done in range(0, idle, QUEUES_PER_CONTROLLER):
                connect(targets[1], 1, min(QUEUES_PER_CONTROLLER, idle - done))
            check_path(targets[1], idle)
            time.sleep(min(SETTLE_SECONDS, seconds))
            options = {"depth": 1, "workload": "randread", "seconds": seconds, "verify": False}
            core = hex(1 << min(os.sched_getaffinity(0)))
            rounds = [
                [
                    lab.perf(each.network.host, each.address, "-c", core, **options)
                    for each in targets
                ]
                for _ in range(runs)
            ]
        sides = list(zip(*rounds, strict=True))
        iops = [statistics.median(each["iops"] for each in side) for side in sides]
        p99 = [statistics.median(each["latency_us"]["p99"] for each in side) for side in sides]
        print(
            f"{path:<7} {iops[0]:10.0f}  {iops[1]:12.0f}  {iops[1] / iops[0]:5.2f}"
            f"  {p99[0]:6.1f} us  {p99[1]:9.1f} us  {p99[1] / p99[0]:5.2f}"
            f"  {verdict(iops[1] > 0.9 * iops[0] and p99[1] < 1.1 * p99[0])}"
        )


def idle_share(bin_dir: Path, path: str, controllers: int, queues: int, seconds: float) -> float:
    with Lab(bin_dir) as lab:
        target = start(lab, path)
        connect(target, controllers, queues)
        check_path(target, controllers * queues)
        time.sleep(min(SETTLE_SECONDS, seconds))
        began, used = time.monotonic(), cpu_seconds(target.daemon.pid)
        time.sleep(seconds)
        return float(cpu_seconds(target.daemon.pid) - used) / (time.monotonic() - began)


def idle_daemon(bin_dir: Path, count: int, seconds: float) -> None:
    print(f"An idle daemon, over {seconds:g} s")
    print("path    controllers  I/O queues  of a core")
    each = min(count, QUEUES_PER_CONTROLLER)
    for path in PATHS:
        for controllers, queues in ((0, 0), (count // each, each), (count, 1)):
            share = idle_share(bin_dir, path, controllers, queues, seconds)
            print(
                f"{path:<7} {controllers:>11}  {controllers * queues:>10}  {share:9.2%}"
                f"  {verdict(share < 0.01)}"
            )


def cpu_for(target: Target, work: Callable[[], object]) -> float:
    before = cpu_seconds(target.daemon.pid)
    work()
    return float(cpu_seconds(target.daemon.pid) - before)


def connecting(path: str, host_nqn: str | None, lab: Lab, count: int) -> float:
    target = start(lab, path)
    return cpu_for(target, lambda: connect(target, count, 1, host_nqn))


def call_all(target: Target, calls: Iterator[Call]) -> None:
    with target.rpc.connect() as connection, connection.makefile() as replies:
        for method, params in calls:
            request = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
            connection.sendall(json.dumps(request).encode())
            if "result" not in (reply := json.loads(replies.readline())):
                raise SystemExit(f"{request} failed: {reply}")


def pins(count: int) -> Iterator[Call]:
    for number in range(count):
        yield "nvmfx_pin", {"match": f"host={HOST}{number}", "core": max(os.sched_getaffinity(0))}


def hosts(count: int) -> Iterator[Call]:
    for method in ("nvmf_subsystem_add_host", "nvmf_subsystem_remove_host"):
        for number in range(count):
            yield method, {"nqn": NQN, "host": f"{HOST}{number}"}


def namespaces(count: int) -> Iterator[Call]:
    nqn = f"{NQN}-large"
    yield "nvmf_create_subsystem", {"nqn": nqn, "max_namespaces": count}
    for name in (f"Disk{number}" for number in range(count)):
        yield "bdev_null_create", {"name": name, "num_blocks": 8, "block_size": 4096}
        yield "nvmf_subsystem_add_ns", {"nqn": nqn, "namespace": {"bdev_name": name}}
    for number in range(count):
        yield "bdev_null_delete", {"name": f"Disk{number}"}


def viewers(count: int) -> Iterator[Call]:
    yield "bdev_null_create", {"name": "Masked", "num_blocks": 8, "block_size": 4096}
    namespace = {"bdev_name": "Masked", "nsid": 2, "no_auto_visible": True}
    yield "nvmf_subsystem_add_ns", {"nqn": NQN, "namespace": namespace}
    for number in range(count):
        yield "nvmf_ns_add_host", {"nqn": NQN, "nsid": 2, "host": f"{HOST}{number}"}


def subsystems(address: str, count: int) -> Iterator[Call]:
    where = {"trtype": "TCP", "traddr": address, "trsvcid": str(PORT)}
    for nqn in (f"{NQN}{number}" for number in range(count)):
        yield "nvmf_create_subsystem", {"nqn": nqn, "allow_any_host": True}
        yield "nvmf_subsystem_add_listener", {"nqn": nqn, "listen_address": where}


def calling(calls: Callable[[int], Iterator[Call]], lab: Lab, count: int) -> float:
    target = start(lab, "socket")
    return cpu_for(target, lambda: call_all(target, calls(count)))


def discovering(lab: Lab, count: int) -> float:
    target = start(lab, "socket")
    call_all(target, subsystems(target.address, count))
    return cpu_for(target, target.controller("nqn.2014-08.org.nvmexpress.discovery").discover)


WORK: dict[str, Callable[[Lab, int], float]] = {
    "connect, socket, many NQNs": partial(connecting, "socket", None),
    "connect, socket, one NQN": partial(connecting, "socket", HOST),
    "connect, xdp, many NQNs": partial(connecting, "xdp", None),
    "connect, xdp, one NQN": partial(connecting, "xdp", HOST),
    "add a pin": partial(calling, pins),
    "add and remove a host": partial(calling, hosts),
    "add and delete a namespace": partial(calling, namespaces),
    "unmask for a host": partial(calling, viewers),
    "read a discovery entry": discovering,
}


def growth(bin_dir: Path, sizes: list[int], only: str) -> None:
    print("The daemon's CPU time for each of so many")
    print(f"{'':<27} {sizes[0]:>10}  {sizes[1]:>10}  ratio")
    for name, work in WORK.items():
        if only not in name:
            continue
        costs = []
        for count in sizes:
            with Lab(bin_dir) as lab:
                costs.append(work(lab, count) / count * 1e6)
        ratio = costs[1] / costs[0]
        print(
            f"{name:<27} {costs[0]:7.0f} us  {costs[1]:7.0f} us  {ratio:5.2f}"
            f"  {verdict(ratio < MAX_GROWTH)}"
        )


def main() -> None:
    parts = ["busy", "idle", "growth"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=Path("build"))
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    parser.add_argument("--beside", type=int, default=5000, help="idle queues beside the busy one")
    parser.add_argument("--seconds", type=float, default=2, help="of each run of the busy queue")
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--idle", type=int, default=1000, help="queues of the idle daemon")
    parser.add_argument("--idle-seconds", type=float, default=10)
    parser.add_argument("--sizes", type=int, nargs=2, default=[250, 4000], help="for growth")
    parser.add_argument("--only", default="", help="the rows of growth that have this text")
    options = parser.parse_args()
    bin_dir = options.build.resolve() / "bin"

    _, descriptors = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (descriptors, descriptors))
    if "busy" in options.parts:
        busy_queue(bin_dir, options.beside, options.seconds, options.runs)
    if "idle" in options.parts:
        idle_daemon(bin_dir, options.idle, options.idle_seconds)
    if "growth" in options.parts:
        growth(bin_dir, options.sizes, options.only)


if __name__ == "__main__":
    main()
