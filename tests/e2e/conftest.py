# SPDX-License-Identifier: BSD-3-Clause
"""Shared fixtures. `target` is one daemon for each file and path, with a new host for each test."""

import contextlib
import os
from pathlib import Path

import pytest

from lab.clock import Clock
from lab.configs import Site
from lab.shim import build_shim, preloaded
from lab.state import Machine
from lab.target import MIB, PATHS, Target
from lab.waiting import wait_until

RAM_NSID, FILE_NSID, NULL_NSID = 1, 2, 3


@pytest.fixture(scope="module", params=PATHS)
def path(request):
    return request.param


@pytest.fixture(scope="module")
def backing_file(module_lab):
    return module_lab.file(16 * MIB)


@pytest.fixture(scope="module")
def shared_target(module_lab, path, backing_file):
    target = Target(module_lab, path, "ram:32M", backing_file, "null:1G")
    yield target
    target.assert_path_carried(0)
    target.daemon.stop()


@pytest.fixture
def target(shared_target, module_lab):  # module_lab: a failure shows its daemons' logs
    yield shared_target
    shared_target.connections.close()
    wait_until(lambda: not shared_target.daemon.io_flows(), "closed queues to go away")


@pytest.fixture
def controller(target):
    return target.controller()


@pytest.fixture
def queue(target, controller):
    return target.io_queue(controller)


@pytest.fixture
def ram(controller):
    return controller.volume(RAM_NSID)


@pytest.fixture
def file(controller):
    return controller.volume(FILE_NSID)


@pytest.fixture
def null(controller):
    return controller.volume(NULL_NSID)


@pytest.fixture
def round_trip(ram):
    """Checks that a queue works: new data is written and read back."""

    def check(queue, length=4096, offset=0, **how):
        data = os.urandom(length)
        queue.run(ram.write(offset, data), **how)
        assert queue.run(ram.read(offset, length)) == data

    return check


@pytest.fixture
def site(lab):
    return Site(lab)


@pytest.fixture
def machine(lab):
    return Machine(lab)


@pytest.fixture
def daemon(site):
    return site.lab.daemon(site.namespace, "--empty")


@pytest.fixture(scope="module")
def clock(module_lab):
    return Clock(module_lab)


@pytest.fixture(scope="module")
def fake_driver(module_lab):
    """Programs that start within `with fake_driver(DRIVER_NAME=...)` see fake_driver.c's traits."""
    library = build_shim(module_lab, Path(__file__).with_name("fake_driver.c"))

    @contextlib.contextmanager
    def installed(**traits):
        with pytest.MonkeyPatch.context() as patch, preloaded(library):
            for name, value in traits.items():
                patch.setenv(name, str(value))
            yield

    return installed
