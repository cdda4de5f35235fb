# SPDX-License-Identifier: BSD-3-Clause
"""A clone of the working tree as it is now, outside the checkout, and what is installed from it."""

import os
import shutil
import tempfile
from pathlib import Path

import pytest

from lab import require_root
from lab.namespace import run

TREE = Path(__file__).resolve().parents[2]
BUILD_PATIENCE = 1200
# Neither the make that runs the tests nor the user's git settings may reach the clone.
CLEAN = {"PATH": os.environ["PATH"], "GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
# The other tests have the optimized build, which takes long.
UNOPTIMIZED = {"LTO": "", "DEB_BUILD_OPTIONS": "noopt nostrip"}


@pytest.fixture(scope="session")
def workdir():
    require_root()
    with tempfile.TemporaryDirectory(prefix="nvmfx-install-") as directory:
        yield Path(directory)


@pytest.fixture(scope="session")
def clone(workdir):
    origin, made = workdir / "origin", workdir / "clone"
    shutil.copytree(TREE, origin, symlinks=True, ignore=shutil.ignore_patterns(".git", "build"))
    git = ["git", "-C", origin, "-c", "user.name=test", "-c", "user.email=test@example.org"]
    for step in (["init"], ["add", "--all"], ["commit", "--message=The tree under test"]):
        run(*git, *step, env=CLEAN)
    run("git", "clone", origin.as_uri(), made, env=CLEAN)
    return made


@pytest.fixture(scope="session")
def make(clone):
    def run_make(*arguments):
        jobs = f"-j{len(os.sched_getaffinity(0))}"
        # The package has Debian's compiler and flags. The other build shows that clang works.
        quick = [] if "deb" in arguments else ["CFLAGS=-O0", "CC=clang", "WERROR=1"]
        command = ["nice", "make", "-C", clone, jobs, *quick, *arguments]
        output = run(*command, env=CLEAN | UNOPTIMIZED, timeout=BUILD_PATIENCE)
        assert run("git", "-C", clone, "status", "--porcelain", env=CLEAN).stdout == ""
        return output

    return run_make


@pytest.fixture(scope="session")
def prefix(workdir, make):
    make("install", f"PREFIX={workdir}/prefix")
    return workdir / "prefix"
