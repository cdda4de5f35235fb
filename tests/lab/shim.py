# SPDX-License-Identifier: BSD-3-Clause
"""Libraries that stand between a program and the kernel, to imitate what this machine lacks."""

import contextlib

import pytest

from .namespace import run


def build_shim(lab, source):
    library = lab.directory() / "shim.so"
    run("cc", "-D_GNU_SOURCE", "-Wall", "-Werror", "-shared", "-fPIC", "-o", library, source)
    return library


@contextlib.contextmanager
def preloaded(library):
    """Every program that starts within the block gets the library."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("LD_PRELOAD", str(library), prepend=":")
        patch.setenv("ASAN_OPTIONS", "verify_asan_link_order=0", prepend=":")
        yield
