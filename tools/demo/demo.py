# SPDX-License-Identifier: BSD-3-Clause
"""Verified I/O through nvmfxd's XDP path, between two network namespaces that it then removes."""

import argparse
import contextlib
import io
import json
import os
import secrets
import shlex
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

TARGET_ADDRESS, HOST_ADDRESS = "10.77.0.1", "10.77.0.2"
PATIENCE = 30  # seconds, for the daemon to start or to stop
STOP_SIGNALS = {signal.SIGINT, signal.SIGTERM, signal.SIGHUP}
LOADS = {
    "128 KiB sequential writes, depth 16": "-w write -o 128K -q 16",  # what the reads verify
    "4 KiB random, 70% reads, depth 128": "-w randrw -M 70 -o 4K -q 128",
    "4 KiB random reads, depth 128": "-w randread -o 4K -q 128",
    "128 KiB sequential reads, depth 16": "-w read -o 128K -q 16",
    "4 KiB random reads, depth 1": "-w randread -o 4K -q 1",
}

Json = dict[str, Any]


class DemoError(Exception):
    pass


def run(*command: object) -> str:
    words = [str(word) for word in command]
    result = subprocess.run(words, capture_output=True, text=True, check=False)
    if result.returncode != 0:
        raise DemoError(f"`{shlex.join(words)}` failed:\n{result.stderr.rstrip()}")
    return result.stdout


def add_namespace(cleanup: contextlib.ExitStack, name: str) -> str:
    # First, so that Ctrl-C at any moment leaves nothing. The name is ours alone.
    command = ["ip", "netns", "delete", name]
    cleanup.callback(lambda: subprocess.run(command, capture_output=True, check=False))
    run("ip", "netns", "add", name)
    return name


def build_network(cleanup: contextlib.ExitStack) -> tuple[str, str]:
    prefix = f"nvmfx-demo-{secrets.token_hex(4)}"
    host, target = (add_namespace(cleanup, f"{prefix}-{role}") for role in ("host", "target"))
    run(*f"ip -n {host} link add host0 type veth peer name target0 netns {target}".split())
    ends = ((host, "host0", HOST_ADDRESS), (target, "target0", TARGET_ADDRESS))
    for namespace, interface, address in ends:
        run("ip", "-n", namespace, "address", "add", f"{address}/24", "dev", interface)
        run("ip", "-n", namespace, "link", "set", interface, "up")
    for namespace, interface, _ in ends:
        # Asking for a link makes the kernel act on its carrier now, not within a second.
        run("ip", "-n", namespace, "link", "show", interface)
    # The machine's default may be a congestion control that the TCP engine lacks.
    run(*f"ip -n {target} route add {HOST_ADDRESS} dev target0 congctl cubic".split())
    print(f"network: {host} <-- veth --> {target}")
    return host, target


class Daemon:
    def __init__(
        self, cleanup: contextlib.ExitStack, program: Path, namespace: str, core: int
    ) -> None:
        directory = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="nvmfx-demo-")))
        self.program = program
        self.rpc_socket = directory / "rpc.sock"
        self.log = directory / "log"
        flags = ["start", "--iface", "target0", "--path", "xdp"]
        flags += ["--listen", f"{TARGET_ADDRESS}:4420", "--ns", "ram:64M", "--cores", str(core)]
        print(f"target:  nvmfxd {shlex.join(flags)}")
        command = ["ip", "netns", "exec", namespace, str(program), *flags]
        with self.log.open("wb") as log:
            self.process = subprocess.Popen(
                [*command, "--rpc-socket", self.rpc_socket, "--state-dir", directory / "state"],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        cleanup.callback(self.stop)

    def failure(self, what: str) -> DemoError:
        return DemoError(f"nvmfxd {what}:\n{self.log.read_text(errors='replace').rstrip()}")

    def wait_ready(self) -> None:
        deadline = time.monotonic() + PATIENCE
        while b"\nready" not in b"\n" + self.log.read_bytes():
            if self.process.poll() is not None or time.monotonic() > deadline:
                raise self.failure("did not start")
            time.sleep(0.01)

    def status(self) -> Json:
        reply = run(self.program, "status", "--json", "--rpc-socket", self.rpc_socket)
        return dict(json.loads(reply))

    def stop(self) -> int:
        self.process.terminate()
        try:
            return self.process.wait(PATIENCE)
        except subprocess.TimeoutExpired:
            self.process.kill()
            return self.process.wait()


def run_loads(program: Path, namespace: str, core: int, seconds: float) -> list[Json]:
    target = f"trtype:TCP traddr:{TARGET_ADDRESS}"
    print(f"host:    nvmfxperf -r '{target}' --verify ...\n")
    print(f"{'':36}{'IOPS':>10}{'MiB/s':>8}{'mean us':>9}{'p50 us':>9}{'p99 us':>9}")
    reports = []
    for name, flags in LOADS.items():
        command = ["ip", "netns", "exec", namespace, program, "-r", target, *flags.split()]
        report = json.loads(run(*command, "-t", seconds, "-c", f"[{core}]", "--verify", "--json"))
        latency = "".join(f"{report['latency_us'][key]:9.1f}" for key in ("mean", "p50", "p99"))
        print(f"{name:36}{report['iops']:10,.0f}{report['mib_per_second']:8,.0f}{latency}")
        reports.append(report)
    return reports


def show_path(status: Json, ios: int) -> None:
    on_xdp, on_sockets = (status["counters"][f"{path}_commands"] for path in ("xdp", "socket"))
    counts = f"{on_xdp:,} commands through AF_XDP, {on_sockets:,} through kernel sockets"
    if on_xdp < ios:
        raise DemoError(f"{ios:,} I/Os did not all take the XDP path: {counts}")
    interface = status["interfaces"][0]
    print(f"path:     XDP ({interface['xdp_mode']}, sending by {interface['transmit']}): {counts}")


def demonstrate(cleanup: contextlib.ExitStack, bin_dir: Path, seconds: float) -> None:
    cores = sorted(os.sched_getaffinity(0))
    host, target = build_network(cleanup)
    daemon = Daemon(cleanup, bin_dir / "nvmfxd", target, cores[0])
    daemon.wait_ready()
    reports = run_loads(bin_dir / "nvmfxperf", host, cores[-1], seconds)
    print(f"\nverified: {sum(each['verified_blocks'] for each in reports):,} blocks, no mismatch")
    show_path(daemon.status(), sum(each["ios"] for each in reports))
    if daemon.stop() != 0:
        raise daemon.failure("did not stop cleanly")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bin-dir", type=Path, default=Path("build/bin"))
    parser.add_argument("--seconds", type=float, default=1, help="of each load")
    arguments = parser.parse_args()
    if os.geteuid() != 0:
        sys.exit("demo: network namespaces and XDP need root; run: sudo make demo")

    os.environ["PATH"] += ":/usr/sbin:/sbin"
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(line_buffering=True)
    for number in STOP_SIGNALS:
        signal.signal(number, signal.default_int_handler)
    try:
        with contextlib.ExitStack() as cleanup:
            try:
                demonstrate(cleanup, arguments.bin_dir, arguments.seconds)
            finally:
                for number in STOP_SIGNALS:
                    signal.signal(number, signal.SIG_IGN)
    except KeyboardInterrupt:
        print("\ndemo: interrupted, and cleaned up", file=sys.stderr)
        return 128 + signal.SIGINT
    except (DemoError, OSError) as error:
        print(f"demo: {error}", file=sys.stderr)
        return 1
    print("Cleaned up. These figures include verifying; `sudo make bench` measures speed alone.")
    return 0


if __name__ == "__main__":
    sys.exit(main())
