# SPDX-License-Identifier: BSD-3-Clause
"""The owner of everything that a test makes."""

import contextlib
import tempfile
from pathlib import Path

from .daemon import Daemon
from .namespace import Namespace
from .network import Network
from .perf import Perf, perf_arguments
from .process import SANITIZER_REPORT
from .requirements import require_kernel
from .spdk import SpdkClient


class Lab(contextlib.ExitStack):
    """Undoes its work in reverse order when it closes, whatever has failed."""

    def __init__(self, bin_dir):
        super().__init__()
        self.bin_dir = bin_dir
        self.daemons = []
        self._directories = contextlib.ExitStack()

    def __exit__(self, *failure):
        # Last, since a daemon fails if a file that it exports is deleted.
        with self._directories:
            return super().__exit__(*failure)

    def directory(self):
        """A new directory, with a path short enough for a Unix socket."""
        return Path(self._directories.enter_context(tempfile.TemporaryDirectory(prefix="nvmfx-")))

    def file(self, size):
        """A new sparse file."""
        path = self.directory() / "disk.img"
        with path.open("wb") as file:
            file.truncate(size)
        return path

    def namespace(self, role="lab"):
        return self.enter_context(contextlib.closing(Namespace(role)))

    def network(self, **shape):
        """Takes Network's mtu, queues, hop and single_frames."""
        return Network(self.namespace, **shape)

    def daemon(self, namespace, *arguments):
        """Run `nvmfxd start ARGUMENTS` until it is ready. Its end must be clean."""
        if "generic" in arguments:
            require_kernel(6, 6, "generic XDP on veth")
        daemon = Daemon(namespace, self.bin_dir / "nvmfxd", arguments, self.directory())
        self.daemons.append(daemon)
        self.callback(self.daemons.remove, daemon)
        self.callback(daemon.stop)
        daemon.wait_ready()
        return daemon

    def spdk_rpc(self, daemon):
        """SPDK's own client, aimed at `daemon`."""
        return self.enter_context(contextlib.closing(SpdkClient(daemon.rpc_socket)))

    def start_perf(self, namespace, address, *extra, **load):
        """Start nvmfxperf in the background. Takes perf_arguments' options."""
        command = [self.bin_dir / "nvmfxperf", *perf_arguments(address, *extra, **load)]
        perf = Perf(namespace, command, self.directory())
        self.callback(perf.kill)
        return perf

    def perf(self, namespace, address, *extra, **load):
        """Run nvmfxperf to a successful end and return its report."""
        return self.start_perf(namespace, address, *extra, **load).result()

    def run(self, namespace, program, *arguments, check=False, **options):
        """Run one of our programs to its end and return the CompletedProcess."""
        result = namespace.run(self.bin_dir / program, *arguments, check=check, **options)
        if SANITIZER_REPORT.search(result.stderr):
            raise AssertionError(f"sanitizer report from {program}\n{result.stderr}")
        return result
