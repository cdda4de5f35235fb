# SPDX-License-Identifier: BSD-3-Clause
"""Times loading many subsystems by RPC, one call at a time, as a script would."""

import argparse
import json
import statistics
import time
from collections.abc import Iterator
from pathlib import Path

from lab import NQN, PORT, Lab

NAMESPACES = 4


def calls(subsystems: int, kind: str) -> Iterator[tuple[str, dict[str, object]]]:
    address = {"trtype": "TCP", "traddr": "127.0.0.1", "trsvcid": str(PORT)}
    yield "nvmf_create_transport", {"trtype": "TCP"}
    for number in range(subsystems):
        nqn = f"{NQN}{number}"
        yield "nvmf_create_subsystem", {"nqn": nqn, "allow_any_host": True}
        for name in (f"Disk{number}n{each}" for each in range(NAMESPACES)):
            yield f"bdev_{kind}_create", {"name": name, "num_blocks": 8, "block_size": 4096}
            yield "nvmf_subsystem_add_ns", {"nqn": nqn, "namespace": {"bdev_name": name}}
        yield "nvmf_subsystem_add_listener", {"nqn": nqn, "listen_address": address}


def seconds_to_load(bin_dir: Path, subsystems: int, kind: str) -> float:
    requests = [
        json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}).encode()
        for method, params in calls(subsystems, kind)
    ]
    with Lab(bin_dir) as lab:
        daemon = lab.daemon(lab.namespace(), "--empty")
        with daemon.rpc.connect() as connection, connection.makefile() as replies:
            start = time.monotonic()
            for request in requests:
                connection.sendall(request)
                if "result" not in (reply := json.loads(replies.readline())):
                    raise SystemExit(f"{request.decode()} failed: {reply}")
            return time.monotonic() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=Path("build"))
    parser.add_argument("--subsystems", type=int, nargs="+", default=[256, 1024, 4096])
    parser.add_argument("--runs", type=int, default=3)
    options = parser.parse_args()
    bin_dir = options.build.resolve() / "bin"

    print(f"Subsystems of {NAMESPACES} namespaces each; the median of {options.runs} runs")
    print("bdev    subsystems  seconds  ms each")
    for kind in ("null", "malloc"):
        for count in options.subsystems:
            seconds = statistics.median(
                seconds_to_load(bin_dir, count, kind) for _ in range(options.runs)
            )
            print(f"{kind:<7} {count:>10}  {seconds:7.2f}  {1000 * seconds / count:7.2f}")


if __name__ == "__main__":
    main()
