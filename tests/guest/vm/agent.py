# SPDX-License-Identifier: BSD-3-Clause
"""Runs in the guest, and answers each line of JSON on its serial port with another."""

import glob
import json
import os
import select
import signal
import socket
import subprocess
import time
from pathlib import Path

ENVIRONMENT = {"PATH": "/usr/sbin:/usr/bin:/sbin:/bin", "HOME": "/root", "LC_ALL": "C"}


class Agent:
    def __init__(self) -> None:
        self.jobs: list[subprocess.Popen] = []

    def start(self, command: list[str]) -> int:
        job = len(self.jobs)
        with open(f"/run/{job}.out", "w") as stdout, open(f"/run/{job}.err", "w") as stderr:
            streams = {"stdin": subprocess.DEVNULL, "stdout": stdout, "stderr": stderr}
            self.jobs.append(subprocess.Popen(command, cwd="/run", env=ENVIRONMENT, **streams))
        return job

    def wait(self, job: int, seconds: float) -> dict:
        """The status is None if the job still runs."""
        process = self.jobs[job]
        if seconds and process.poll() is None:
            # Popen.wait would poll, which is costly under emulation.
            with open(os.pidfd_open(process.pid)) as ending:
                select.select([ending], [], [], seconds)
        status = process.poll()
        stdout, stderr = (Path(f"/run/{job}.{kind}").read_bytes() for kind in ("out", "err"))
        return {
            "args": process.args,
            "returncode": status,
            "stdout": stdout.decode(errors="replace"),
            "stderr": stderr.decode(errors="replace"),
        }

    def signal(self, job: int, name: str) -> None:
        self.jobs[job].send_signal(signal.Signals[name])

    def glob(self, pattern: str) -> list[str]:
        return sorted(glob.glob(pattern))

    def read(self, path: str) -> str:
        return Path(path).read_text(errors="replace").strip()

    def rpc(self, path: str, method: str, params: dict) -> dict:
        """Far quicker under emulation than starting a client."""
        request = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        with socket.socket(socket.AF_UNIX) as connection:
            connection.connect(path)
            connection.sendall(json.dumps(request).encode())
            with connection.makefile() as replies:
                return json.loads(replies.readline())


def main() -> None:
    while not (ports := glob.glob("/dev/vport*p1")):
        time.sleep(0.05)
    port = os.open(ports[0], os.O_RDWR)
    agent = Agent()
    with open(port, closefd=False) as requests, open(port, "w", closefd=False) as replies:
        print(json.dumps({"result": "ready"}), file=replies, flush=True)
        for line in requests:
            method, arguments = json.loads(line)
            try:
                reply = {"result": getattr(agent, method)(*arguments)}
            except OSError as error:
                reply = {"error": str(error)}
            print(json.dumps(reply), file=replies, flush=True)


if __name__ == "__main__":
    main()
