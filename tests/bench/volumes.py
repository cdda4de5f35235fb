# SPDX-License-Identifier: BSD-3-Clause
"""What volumes cost beside the bare device, and beside SPDK's volumes on the same device."""

import argparse
import contextlib
import os
import re
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from lab import NQN, Lab, RpcError, wait_until
from lab.access import listen_address
from lab.perf import transport_id
from lab.process import Process
from lab.rpc import RpcClient

KIB, MIB, TIB = 1 << 10, 1 << 20, 1 << 40
BLOCK, OUR_CLUSTER, SPDK_CLUSTER = 4 * KIB, 64 * KIB, 4 * MIB
HOST_CORE, TARGET_CORE = min(os.sched_getaffinity(0)), max(os.sched_getaffinity(0))
OURS, SPDK, SPDK_SMALL = "nvmfxd", "SPDK", "SPDK, 64 KiB"
CLUSTERS = {OURS: OUR_CLUSTER, SPDK: SPDK_CLUSTER, SPDK_SMALL: OUR_CLUSTER}

Options = argparse.Namespace
Figures = dict[str, float]


class Server:
    """Either target, on one core and kernel sockets, with one subsystem."""

    def __init__(
        self,
        lab: Lab,
        options: Options,
        name: str,
        memory_mib: int = 0,
        flags: Sequence[object] = ("--empty",),
        **subsystem: object,
    ) -> None:
        self.lab, self.options, self.name = lab, options, name
        self.network = lab.network()
        self.address = self.network.target_address()
        self.process: Process
        if name == OURS:
            self.process = lab.daemon(self.network.target, *flags, "--cores", str(TARGET_CORE))
            self.rpc = self.process.rpc
        else:
            self._start_spdk(1024 + memory_mib)
        self.rpc("nvmf_create_transport", trtype="TCP")
        self.rpc("nvmf_create_subsystem", nqn=NQN, allow_any_host=True, **subsystem)
        where = listen_address(self.address) | {"adrfam": "IPv4"}
        self.rpc("nvmf_subsystem_add_listener", nqn=NQN, listen_address=where)

    def _start_spdk(self, memory_mib: int) -> None:
        folder = self.lab.directory()
        command = ["env", f"RUNTIME_DIRECTORY={folder}", self.options.spdk_tgt, "--wait-for-rpc"]
        command += ["-m", f"[{TARGET_CORE}]", "-s", memory_mib, "-r", folder / "rpc.sock"]
        command += ["--no-huge", "--no-pci", "--disable-cpumask-locks", "--num-trace-entries", 0]
        self.process = Process(self.network.target, command, folder)
        self.lab.callback(self.process.kill)
        self.rpc = RpcClient(folder / "rpc.sock")

        def answers() -> bool:
            with contextlib.suppress(OSError):
                return bool(self.rpc("spdk_get_version"))
            return False

        wait_until(lambda: answers() or not self.process.running(), "SPDK to answer")
        if not self.process.running():
            raise SystemExit(self.process.log)
        self.rpc("sock_impl_set_options", impl_name="posix", enable_zerocopy_send_server=False)
        self.rpc("framework_start_init")

    def open_file(self, name: str, path: Path, *, makes_holes: bool = False) -> None:
        params = {"filename": str(path), "block_size": BLOCK, "fallocate": makes_holes}
        self.rpc("bdev_aio_create", name=name, **params)

    def make_store(self) -> None:
        params = {"cluster_sz": CLUSTERS[self.name], "clear_method": "none"}
        self.rpc("bdev_lvol_create_lvstore", bdev_name="Base", lvs_name="store", **params)

    def make_volume(self, name: str, mib: int, *, thin: bool = True) -> None:
        params = {"size_in_mib": mib, "thin_provision": thin, "clear_method": "none"}
        self.rpc("bdev_lvol_create", lvs_name="store", lvol_name=name, **params)

    def export(self, name: str) -> int:
        return int(self.rpc("nvmf_subsystem_add_ns", nqn=NQN, namespace={"bdev_name": name}))

    def start_load(self, nsid: int, *extra: object, **load: object) -> Any:
        flags = ["-c", f"[{HOST_CORE}]", *extra]
        return self.lab.start_perf(
            self.network.host, self.address, *flags, nsid=nsid, verify=False, **load
        )

    def fill(self, nsid: int) -> None:
        load = {"workload": "write", "size": 128 * KIB, "depth": 4, "seconds": 100}
        self.start_load(nsid, "-d", "100%", **load).result()

    def iops(self, nsid: int, workload: str) -> float:
        seconds = self.options.seconds
        load = self.start_load(nsid, "-a", seconds / 5, workload=workload, seconds=seconds)
        return float(load.result()["iops"])

    def first_writes(self, nsid: int, stride: int, count: int, *span: int) -> float:
        program = ["taskset", "-c", HOST_CORE, self.options.build / "bench" / "first_writes"]
        where = f"{transport_id(self.address)} ns:{nsid}"
        return float(self.network.host.run(*program, where, stride, count, *span).stdout)

    def count_writes(self, name: str) -> int:
        return int(self.rpc("bdev_get_iostat", names=[name])["bdevs"][0]["num_write_ops"])

    def read_proc(self, file: str, field: str) -> int:
        text = Path(f"/proc/{self.process.pid}/{file}").read_text()
        return int(re.findall(rf"^{field}:\s*(\d+)", text, re.MULTILINE)[0])


def to_bare(options: Options, volume: Callable[[], float], bare: Callable[[], float]) -> float:
    """The median of ratios within rounds, of which every other goes in reverse."""
    ratios = []
    for number in range(options.rounds):
        if number % 2:
            ratios.append(volume() / bare())
        else:
            ratios.append(1 / bare() * volume())
    return statistics.median(ratios)


def make_chain(server: Server, nsid: int) -> None:
    """Each snapshot gets a cluster of its own, so reads end at every depth."""
    for number in range(server.options.snapshots):
        server.first_writes(nsid, BLOCK, 1)
        server.rpc("bdev_lvol_snapshot", lvol_name="store/full", snapshot_name=f"layer{number}")


def measure_allocated(server: Server, bare: int, full: int) -> Figures:
    def ratio(workload: str) -> float:
        return to_bare(
            server.options, lambda: server.iops(full, workload), lambda: server.iops(bare, workload)
        )

    figures = {"bare": server.iops(bare, "randread")}
    figures |= {"read": ratio("randread"), "overwrite": ratio("randwrite")}
    make_chain(server, full)
    figures["deep read"] = ratio("randread")
    server.fill(full)
    return figures | {"deep overwrite": ratio("randwrite")}


def measure_first_writes(server: Server, bare: int, *, is_ram: bool) -> Figures:
    options, cluster = server.options, CLUSTERS[server.name]
    size, written = options.mib * MIB, []

    def write_fresh(stride: int, count: int) -> float:
        nsid = server.export("store/fresh")
        before = server.read_proc("io", "write_bytes")
        rate = server.first_writes(nsid, stride, count)
        written.append((server.read_proc("io", "write_bytes") - before) / count / KIB)
        server.rpc("nvmf_subsystem_remove_ns", nqn=NQN, nsid=nsid)
        server.rpc("bdev_lvol_delete", name="store/fresh")
        return rate

    def write_thin() -> float:
        server.make_volume("fresh", options.mib)
        return write_fresh(BLOCK, size // BLOCK // 4)

    def write_clone() -> float:
        server.rpc("bdev_lvol_clone", snapshot_name="store/original", clone_name="fresh")
        return write_fresh(cluster, size // cluster)

    def write_new_disk() -> float:
        server.rpc("bdev_malloc_create", name="New", num_blocks=size // BLOCK, block_size=BLOCK)
        rate = server.first_writes(server.export("New"), BLOCK, size // BLOCK // 4)
        server.rpc("bdev_malloc_delete", name="New")
        return rate

    figures = {}
    if is_ram and server.name == OURS:
        figures["thin to new"] = to_bare(options, write_thin, write_new_disk)
    figures["thin"] = to_bare(
        options, write_thin, lambda: server.first_writes(bare, BLOCK, size // BLOCK // 4)
    )
    server.rpc("bdev_lvol_snapshot", lvol_name="store/full", snapshot_name="original")
    written.clear()
    clone = statistics.median(write_clone() for _ in range(options.rounds))
    return figures | {"clone": clone} | ({"written": max(written)} if any(written) else {})


def store_mib(options: Options) -> int:
    return int(3 * options.mib + (options.snapshots + 16) * SPDK_CLUSTER // MIB)


def measure_speed(options: Options, name: str, files: dict[str, Path]) -> Figures:
    sizes = {"Bare": options.mib, "Base": store_mib(options)}
    with Lab(options.build / "bin") as lab:
        server = Server(lab, options, name, 0 if files else sum(sizes.values()))
        for bdev, mib in sizes.items():
            if files:
                with files[bdev].open("r+b") as file:
                    file.write(bytes(MIB))  # the last contender's store
                server.open_file(bdev, files[bdev])
            else:
                geometry = {"num_blocks": mib * MIB // BLOCK, "block_size": BLOCK}
                server.rpc("bdev_malloc_create", name=bdev, **geometry)
        server.make_store()
        server.make_volume("full", options.mib)
        bare, full = server.export("Bare"), server.export("store/full")
        server.fill(bare)
        server.fill(full)
        figures = {} if name == SPDK_SMALL else measure_allocated(server, bare, full)
        figures |= measure_first_writes(server, bare, is_ram=not files)
    if not files:
        figures.pop("written", None)
    return figures


@contextlib.contextmanager
def new_file(options: Options, size: int, *, is_written: bool) -> Iterator[Path]:
    with tempfile.NamedTemporaryFile(dir=options.file_dir, prefix="nvmfx-bench-") as file:
        file.truncate(size)
        chunk = os.urandom(MIB)
        for _ in range(size // MIB if is_written else 0):
            file.write(chunk)
        file.flush()
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        yield Path(file.name)


def fill_large_store(options: Options, name: str, path: Path) -> None:
    """SPDK's thick volumes have all of their clusters without a write."""
    with Lab(options.build / "bin") as lab:
        if name == OURS:
            program = options.build / "bench" / "fill_store"
            command = [program, path, options.large_mib, options.volumes]
            filling = Process(lab.namespace(), command, lab.directory())
            lab.callback(filling.kill)
            filling.wait(timeout=3600)
            return
        server = Server(lab, options, name, 1024)
        server.open_file("Base", path, makes_holes=True)
        server.make_store()
        for number in range(1, options.volumes):
            server.make_volume(f"small{number}", 1, thin=False)
        server.make_volume("large", options.large_mib, thin=False)


def longest_write(server: Server, nsid: int, snapshot: str | None) -> float:
    """In ms, of a host that writes at depth 1 from before the snapshot until after it."""
    load = server.start_load(
        nsid, "--working-set", "1M", workload="randwrite", depth=1, seconds=600
    )
    done = server.count_writes("store/large")
    wait_until(lambda: server.count_writes("store/large") > done + 1, "the load to run")
    if snapshot:
        server.rpc("bdev_lvol_snapshot", lvol_name="store/large", snapshot_name=snapshot)
    time.sleep(server.options.seconds)
    load.interrupt()
    return float(load.result()["latency_us"]["max"]) / 1000


def open_large_store(server: Server, path: Path) -> Figures:
    def count_volumes() -> int:
        with contextlib.suppress(RpcError):
            return len(server.rpc("bdev_lvol_get_lvols"))
        return 0

    memory, began = server.read_proc("status", "VmRSS"), time.monotonic()
    server.open_file("Base", path, makes_holes=True)
    server.rpc("bdev_wait_for_examine")
    seconds = time.monotonic() - began
    grown = (server.read_proc("status", "VmRSS") - memory) * KIB
    if count_volumes() != server.options.volumes:
        raise SystemExit(f"{server.name} found {count_volumes()} volumes\n{server.process.log}")
    return {"open": seconds, "memory": grown / server.options.large_mib * TIB / MIB / MIB}


def measure_scale(options: Options, name: str) -> Figures:
    """Each opening follows a kill; all but the first, one under first writes."""
    size = int(options.large_mib * 1.02 + options.volumes * 4 + options.mib * 4 + 64) * MIB
    rounds = []
    with new_file(options, size, is_written=False) as path:
        fill_large_store(options, name, path)
        for number in range(options.openings):
            with Lab(options.build / "bin") as lab:
                server = Server(lab, options, name, 1024)
                rounds.append(open_large_store(server, path))
                nsid = server.export("store/large")
                longest_write(server, nsid, None)  # the file's holes are filled
                rounds[-1]["no pause"] = longest_write(server, nsid, None)
                rounds[-1]["pause"] = longest_write(server, nsid, f"snapshot{number}")
                server.rpc("bdev_lvol_delete", name=f"store/snapshot{number}")
                server.rpc("bdev_lvol_delete", name="store/small1")
                server.make_volume("small1", options.mib)
                server.first_writes(
                    server.export("store/small1"), BLOCK, options.mib * MIB // BLOCK // 16
                )
                server.process.kill()
    return {key: statistics.median(each[key] for each in rounds) for key in rounds[0]}


def print_table(
    title: str, rows: list[tuple[str, str, str, float]], results: dict[str, Figures]
) -> None:
    """A row is its figure's key, its text, and ">=" or "<=" with what ours must reach."""
    print(f"\n{title:<52}" + "".join(f"{name:>14}" for name in results))
    for key, text, relation, goal in rows:
        if key not in results[OURS]:
            continue
        cells = [each.get(key) for each in results.values()]
        line = "".join(" " * 14 if x is None else f"{x:>14.{0 if x > 999 else 2}f}" for x in cells)
        ours = results[OURS][key]
        holds = ours >= goal if relation == ">=" else ours <= goal
        verdict = f"  {relation} {goal:g}  {'holds' if holds else 'MISSED'}" if relation else ""
        print(f"{text:<52}{line}{verdict}")


def report_speed(options: Options, device: str) -> None:
    names = list(CLUSTERS) if options.spdk_tgt else [OURS]
    with contextlib.ExitStack() as stack:
        sizes = {"Bare": options.mib, "Base": store_mib(options)} if device == "file" else {}
        files = {
            name: stack.enter_context(new_file(options, mib * MIB, is_written=True))
            for name, mib in sizes.items()
        }
        results = {name: measure_speed(options, name, files) for name in names}
    for name in names[1:]:
        results[OURS][name] = results[OURS]["clone"] / results[name]["clone"]
    deep = f"under {options.snapshots} snapshots"
    rows = [
        ("bare", "the bare device's reads, IOPS", "", 0),
        ("read", "reads of allocated blocks, to bare", ">=", 0.95),
        ("overwrite", "overwrites, to bare", ">=", 0.95),
        ("deep read", f"reads {deep}, to bare", ">=", 0.95),
        ("deep overwrite", f"overwrites {deep}, to bare", ">=", 0.95),
        ("thin", "first writes to a thin volume, to bare", ">=", 0.5),
        ("thin to new", "  to a new RAM disk, which has page faults too", "", 0),
        ("clone", "a clone's first write to each cluster, IOPS", "", 0),
        (SPDK, "  to SPDK's, with its default clusters", ">=", 3),
        (SPDK_SMALL, "  to SPDK's, with clusters of 64 KiB", "", 0),
        ("written", "  KiB written to the device for each", "<=", 128),
    ]
    print_table(f"4 KiB random at depth 32, on {device}", rows, results)


def report_scale(options: Options) -> None:
    names = [OURS, SPDK] if options.spdk_tgt else [OURS]
    tib = options.large_mib * MIB / TIB
    rows = [
        ("pause", "longest write across a snapshot, ms", "<=", 10),
        ("no pause", "  without one", "", 0),
        ("open", "opening after a kill, s", "<=", max(1, tib)),
        ("memory", "memory for each TiB, MiB", "<=", 160),
    ]
    results = {name: measure_scale(options, name) for name in names}
    print_table(f"{options.volumes} volumes and {tib:.3g} TiB mapped", rows, results)


def main() -> None:
    parts = ["ram", "file", "large"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=lambda text: Path(text).resolve(), default="build")
    parser.add_argument("--spdk-tgt", type=Path, help="SPDK's nvmf_tgt")
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    parser.add_argument("--file-dir", type=Path, default=Path("/var/tmp"))
    parser.add_argument("--mib", type=int, default=256, help="of a volume; a multiple of 4")
    parser.add_argument("--snapshots", type=int, default=100)
    parser.add_argument("--seconds", type=float, default=0.25, help="of each measurement")
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--large-mib", type=int, default=TIB // MIB, help="of the large volume")
    parser.add_argument("--volumes", type=int, default=1000, help="in the large store; 2 or more")
    parser.add_argument("--openings", type=int, default=3, help="of the large store")
    options = parser.parse_args()
    for part in options.parts:
        if part == "large":
            report_scale(options)
        else:
            report_speed(options, part)


if __name__ == "__main__":
    main()
