# SPDX-License-Identifier: BSD-3-Clause
"""Times making many subsystems by RPC, one call at a time, and restoring them after a kill."""

import argparse
import json
import statistics
import time
from collections.abc import Iterator
from pathlib import Path

from lab import NQN, PORT, Lab
from lab.state import DiskFaults

NAMESPACES = 4


def device(kind: str, name: str, folder: Path) -> dict[str, object]:
    if kind != "aio":
        return {"name": name, "num_blocks": 8, "block_size": 4096}
    with (folder / name).open("wb") as file:
        file.truncate(8 * 4096)
    return {"name": name, "filename": file.name, "block_size": 4096}


def calls(subsystems: int, kind: str, folder: Path) -> Iterator[tuple[str, dict[str, object]]]:
    address = {"trtype": "TCP", "traddr": "127.0.0.1", "trsvcid": str(PORT)}
    yield "nvmf_create_transport", {"trtype": "TCP"}
    for number in range(subsystems):
        nqn = f"{NQN}{number}"
        yield "nvmf_create_subsystem", {"nqn": nqn, "allow_any_host": True}
        for name in (f"Disk{number}n{each}" for each in range(NAMESPACES)):
            yield f"bdev_{kind}_create", device(kind, name, folder)
            yield "nvmf_subsystem_add_ns", {"nqn": nqn, "namespace": {"bdev_name": name}}
        yield "nvmf_subsystem_add_listener", {"nqn": nqn, "listen_address": address}


def measure(bin_dir: Path, subsystems: int, kind: str) -> tuple[float, float, float]:
    """Seconds to make them, syncs a call, and seconds from a start after a kill to `ready`."""
    with Lab(bin_dir) as lab:
        folder, namespace, faults = lab.directory(), lab.namespace(), DiskFaults.create(lab)
        requests = [
            json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}).encode()
            for method, params in calls(subsystems, kind, folder)
        ]
        flags = ["--no-default-export", "--state-dir", folder / "state"]
        with faults.watching():
            daemon = lab.daemon(namespace, *flags)
        with daemon.rpc.connect() as connection, connection.makefile() as replies:
            start, syncs = time.monotonic(), faults.syncs
            for request in requests:
                connection.sendall(request)
                if "result" not in (reply := json.loads(replies.readline())):
                    raise SystemExit(f"{request.decode()} failed: {reply}")
            making, syncs = time.monotonic() - start, faults.syncs - syncs
        daemon.kill()
        start = time.monotonic()
        daemon = lab.daemon(namespace, *flags)
        restoring = time.monotonic() - start
        restored = daemon.rpc("nvmf_get_subsystems")[1:]
        if [len(each["namespaces"]) for each in restored] != [NAMESPACES] * subsystems:
            raise SystemExit("not everything was restored")
        return making, syncs / len(requests), restoring


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=Path("build"))
    parser.add_argument("--subsystems", type=int, nargs="+", default=[256, 1024, 4096])
    parser.add_argument("--runs", type=int, default=3)
    options = parser.parse_args()
    bin_dir = options.build.resolve() / "bin"

    print(f"Subsystems of {NAMESPACES} namespaces each; the median of {options.runs} runs")
    print("bdev    subsystems  seconds to make  syncs a call  seconds to restore")
    for kind in ("null", "malloc", "aio"):
        for count in options.subsystems:
            runs = [measure(bin_dir, count, kind) for _ in range(options.runs)]
            making, syncs, restoring = map(statistics.median, zip(*runs, strict=True))
            print(f"{kind:<7} {count:>10}  {making:15.2f}  {syncs:12.4f}  {restoring:18.2f}")


if __name__ == "__main__":
    main()
