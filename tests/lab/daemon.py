# SPDX-License-Identifier: BSD-3-Clause
"""A running `nvmfxd start`."""

import json
import re
from pathlib import Path

from .process import Process
from .rpc import RpcClient
from .waiting import wait_until

NQN = "nqn.2014-08.org.example:lab"
PORT = 4420


def has_option(arguments, name):
    return any(str(word).partition("=")[0] == name for word in arguments)


def fixed_path(arguments):
    """Flags without which a flow's path would depend on the machine's speed."""
    is_open = has_option(arguments, "--iface") and not has_option(arguments, "--path")
    return ["--path=xdp"] if is_open else []


class Daemon(Process):
    def __init__(self, namespace, program, arguments, directory):
        self.namespace = namespace
        self.rpc_socket = directory / "rpc.sock"
        self.rpc = RpcClient(self.rpc_socket)
        self.program = program
        self._judged = False
        command = ["env", f"STATE_DIRECTORY={directory}/state", program, "start", *arguments]
        command += [*fixed_path(arguments), "--rpc-socket", self.rpc_socket]
        super().__init__(namespace, command, directory)

    def wait_ready(self):
        def ready():
            return re.search(r"^ready", self.stdout, re.MULTILINE)

        wait_until(lambda: ready() or not self.running(), "nvmfxd's ready line")
        if not ready():
            self._judged = True
            raise AssertionError(f"nvmfxd ended before it was ready\n{self.log}")

    def status(self):
        return self.rpc("nvmfx_get_status")

    def upgrade_command(self, *flags):
        return [self.program, "upgrade", "--rpc-socket", self.rpc_socket, *flags]

    def try_upgrade(self, *flags):
        """The result of `nvmfxd upgrade`, whatever it is."""
        return self.namespace.run(*self.upgrade_command(*flags), check=False)

    def upgrade(self, *flags):
        """Must succeed. Gives the command's report. No machine is too slow for its deadline."""
        result = self.try_upgrade("--json", "--max-pause=60000", *flags)
        assert result.returncode == 0, f"{result.stderr}{self.log}"
        return json.loads(result.stdout)

    def counters(self):
        return self.status()["counters"]

    def interface(self):
        """What the only --iface got."""
        (report,) = self.status()["interfaces"]
        return report

    def wait_for_interface(self, **fields):
        def matching():
            report = self.interface()
            return fields.items() <= report.items() and report

        return wait_until(matching, f"the interface to have {fields}")

    def io_flows(self):
        return [flow for flow in self.status()["flows"] if flow.get("qid")]

    def peak_resident_bytes(self):
        status = Path(f"/proc/{self.pid}/status").read_text()
        return int(re.search(r"VmHWM:\s*(\d+) kB", status)[1]) * 1024

    def kill(self):
        """End it with SIGKILL, on purpose: `stop` will not hold that against it."""
        self._judged = True
        super().kill()

    def stop(self):
        """End it with SIGTERM, if it still runs, and fail unless its end was clean."""
        if not self._judged:
            self._judged = True
            self.process.terminate()
            self.wait()
