# SPDX-License-Identifier: BSD-3-Clause
"""What fits `make test`, and what is left to `make soak`, which sets NVMFX_SOAK.

A test that grows in the soak uses `sized` and is marked `soak`. A test or a parameter that only
repeats what others assert is marked `repeat`, and runs in the soak alone.
"""

import os

import pytest

SOAKING = bool(os.environ.get("NVMFX_SOAK"))


def sized(*, ci, soak):
    return soak if SOAKING else ci


def repeat(*values, **options):
    """A case for `parametrize` that runs in the soak alone."""
    return pytest.param(*values, marks=pytest.mark.repeat, **options)
