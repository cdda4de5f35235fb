# SPDX-License-Identifier: BSD-3-Clause
"""Runs the installed fio with the engine of the build under test."""

import json
import re

import pytest

from lab import require
from lab.namespace import run
from lab.process import Process


class Fio(Process):
    def report(self):
        """The jobs' joint figures, after a run without errors."""
        self.wait()
        (group,) = json.loads(self.stdout[self.stdout.index("{") :])["jobs"]
        assert group["error"] == 0, self.log
        return group

    def fails(self, *complaints):
        self.wait(status=1)
        for complaint in complaints:
            assert complaint in self.stdout + self.stderr, self.log


@pytest.fixture(scope="session")
def engine(bin_dir):
    path = bin_dir.parent / "lib" / "fio-nvmfx.so"
    require(path.exists(), f"{path} is missing; run make test-fio")
    return path


@pytest.fixture(scope="session")
def launcher(engine):
    """ASan's runtime must be the first library in a process, and fio does not link it."""
    runtime = re.search(r"=> (\S+/libasan\S+)", run("ldd", engine).stdout)
    return ["env", f"LD_PRELOAD={runtime[1]}", "ASAN_OPTIONS=detect_leaks=0"] if runtime else []


@pytest.fixture
def fio(lab, engine, launcher):
    """Starts one job in a namespace. `options` are words of a job file."""

    def start(namespace, filename, options):
        folder = lab.directory()
        lines = ["[job]", f"ioengine={engine}", f"filename={filename}", "group_reporting"]
        lines += ["verify_state_save=0", "clocksource=clock_gettime", *options.split()]
        (folder / "job.fio").write_text("\n".join(lines) + "\n")
        command = [*launcher, "fio", "--output-format=json", f"--aux-path={folder}"]
        started = Fio(namespace, [*command, folder / "job.fio"], folder)
        lab.callback(started.kill)
        return started

    return start
