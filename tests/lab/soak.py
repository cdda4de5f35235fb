# SPDX-License-Identifier: BSD-3-Clause
"""The size of a test: what fits CI, or the long run of `make soak`, which sets NVMFX_SOAK.

A test that grows carries `@pytest.mark.soak`, by which `make soak` picks it. It runs in CI too.
"""

import os

SOAKING = bool(os.environ.get("NVMFX_SOAK"))


def sized(*, ci, soak):
    return soak if SOAKING else ci
