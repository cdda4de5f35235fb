# SPDX-License-Identifier: BSD-3-Clause
"""Options and fixtures for all of the Python tests."""

import os
import signal
import tempfile
import threading
from pathlib import Path

import pytest

pytest.register_assert_rewrite("lab")

from lab import Lab  # noqa: E402 (its assertions are rewritten on import)
from lab.soak import SOAKING  # noqa: E402

REPOSITORY = Path(__file__).resolve().parent.parent
LOG_TAIL_BYTES = 8000

# With CI set, pytest prints a whole diff for a failed comparison. Of disk images that takes hours.
if os.environ.pop("CI", None):
    os.environ["NVMFX_CI"] = "1"


def pytest_addoption(parser):
    parser.addoption(
        "--bin-dir",
        type=Path,
        default=REPOSITORY / "build" / "bin",
        help="where the programs under test are (default: build/bin)",
    )


class PromptFailures:
    """Shows each failure as it happens, since the soak's summary may be half an hour away."""

    def __init__(self, config):
        self.config = config

    def pytest_runtest_logreport(self, report):
        if report.failed:
            terminal = self.config.get_terminal_writer()
            terminal.write(f"\nFAILED {report.nodeid}\n{report.longreprtext}\n", flush=True)


def pytest_configure(config):
    if SOAKING and not hasattr(config, "workerinput"):
        config.pluginmanager.register(PromptFailures(config))
    # Unwind as on Ctrl-C, so that daemons and namespaces go away. SIGINT is here because a
    # background job inherits it ignored, and would pass that on to the programs under test.
    # Now and then xdist starts a worker on another thread, which cannot set handlers.
    if threading.current_thread() is threading.main_thread():
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, signal.default_int_handler)
    os.environ["PATH"] += ":/usr/sbin:/sbin"
    os.environ.setdefault("UBSAN_OPTIONS", "print_stacktrace=1")


def _deselect(config, items, marker):
    marked = [item for item in items if item.get_closest_marker(marker)]
    config.hook.pytest_deselected(items=marked)
    items[:] = [item for item in items if item not in marked]


def _has_asan(bin_dir):
    program = bin_dir / "nvmfxd"
    return program.exists() and b"__asan_init" in program.read_bytes()


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    for item in items:
        if "sanitized" in item.fixturenames:
            item.add_marker("optimized")
    if not SOAKING:
        _deselect(config, items, "repeat")
    if _has_asan(config.getoption("--bin-dir")):
        _deselect(config, items, "valgrind")


def _forbid_skip_in_ci(report):
    if report.skipped and os.environ.get("NVMFX_CI"):
        report.outcome = "failed"
        report.longrepr = f"no test may skip in CI: {report.longrepr}"


@pytest.hookimpl(hookwrapper=True)
def pytest_make_collect_report():
    _forbid_skip_in_ci((yield).get_result())


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(item):
    report = (yield).get_result()
    _forbid_skip_in_ci(report)
    if report.failed:
        labs = (value for value in (item.funcargs or {}).values() if isinstance(value, Lab))
        for daemon in (daemon for lab in labs for daemon in lab.daemons):
            report.sections.append(("nvmfxd's log", daemon.log[-LOG_TAIL_BYTES:]))


@pytest.fixture(autouse=True)
def private_state(monkeypatch):
    """A daemon that a test starts by hand must not meet the machine's state, or another test's."""
    with tempfile.TemporaryDirectory(prefix="nvmfx-state-") as directory:
        monkeypatch.setenv("STATE_DIRECTORY", directory)
        yield


@pytest.fixture(scope="session")
def bin_dir(request):
    return request.config.getoption("--bin-dir").resolve()


@pytest.fixture(scope="session")
def sanitized(bin_dir):
    """Whether nvmfxd has ASan. A test that asks is run against the optimized build too."""
    return _has_asan(bin_dir)


@pytest.fixture
def lab(bin_dir):
    with Lab(bin_dir) as made:
        yield made


@pytest.fixture(scope="module")
def module_lab(bin_dir):
    """For what the tests of one file share."""
    with Lab(bin_dir) as made:
        yield made
