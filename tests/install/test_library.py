# SPDX-License-Identifier: BSD-3-Clause
"""The installed initiator library, as a program outside the tree sees it."""

import os
import re

from lab import Lab, transport_id
from lab.library import EXTENT, ROUND_TRIP, SOURCE, holds_pattern
from lab.namespace import run
from lab.target import Target


def test_it_exports_what_the_header_declares_and_nothing_else(prefix):
    declared = re.findall(r"\b(nvmfx_\w+)\([^)]", (prefix / "include/nvmfx/host.h").read_text())
    symbols = run("nm", "--dynamic", "--defined-only", "--just-symbols", prefix / "lib/libnvmfx.so")
    assert set(symbols.stdout.split()) == set(declared) > {"nvmfx_queue_poll"}


def test_a_program_built_with_pkg_config_does_verified_io(prefix, workdir):
    environment = os.environ | {"PKG_CONFIG_PATH": str(prefix / "lib/pkgconfig")}
    flags = run("pkg-config", "--cflags", "--libs", "nvmfx", env=environment).stdout.split()
    program = workdir / "library_client"
    strict = ["-std=c11", "-Wall", "-Wextra", "-Werror"]
    run("cc", *strict, "-o", program, SOURCE, *flags, f"-Wl,-rpath,{prefix}/lib")
    assert "[libnvmfx.so.0]" in run("readelf", "--dynamic", program).stdout

    with Lab(prefix / "bin") as lab:
        file = lab.file(EXTENT)
        target = Target(lab, "socket", file)
        where = transport_id(target.address) + " ns:1"
        assert target.network.host.run(program, where, 0, input=ROUND_TRIP).stdout == ROUND_TRIP
        assert holds_pattern(file.read_bytes(), 1)
