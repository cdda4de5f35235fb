# SPDX-License-Identifier: BSD-3-Clause
"""The installed initiator library, as a program outside the tree sees it."""

import os
import re

import pytest

from lab import Lab, transport_id
from lab.library import EXTENT, ROUND_TRIP, SOURCE, holds_pattern
from lab.namespace import run
from lab.target import Target

# The array makes the linker look for every function.
CXX_PROGRAM = """
#include <nvmfx/host.h>
#include <iostream>

const void *functions[] = {FUNCTIONS};

int main(int, char **argv)
{
	nvmfx_address address{};
	nvmfx_error error{};
	nvme_sqe command{};

	command.opcode = nvme_cmd_read;
	if (nvmfx_address_parse(&address, argv[1], &error) == 0)
		std::cout << address.traddr << ' ' << nvme_sqe_direction(&command);
}
"""


def declared_functions(prefix):
    return set(re.findall(r"\b(nvmfx_\w+)\([^)]", (prefix / "include/nvmfx/host.h").read_text()))


def build_flags(prefix):
    environment = os.environ | {"PKG_CONFIG_PATH": str(prefix / "lib/pkgconfig")}
    flags = run("pkg-config", "--cflags", "--libs", "nvmfx", env=environment).stdout.split()
    return [*flags, f"-Wl,-rpath,{prefix}/lib", "-Wall", "-Wextra", "-Werror"]


def test_it_exports_what_the_header_declares_and_nothing_else(prefix):
    symbols = run("nm", "--dynamic", "--defined-only", "--just-symbols", prefix / "lib/libnvmfx.so")
    assert set(symbols.stdout.split()) == declared_functions(prefix) > {"nvmfx_queue_poll"}


def test_a_program_built_with_pkg_config_does_verified_io(prefix, workdir):
    program = workdir / "library_client"
    run("cc", "-std=c11", "-o", program, SOURCE, *build_flags(prefix))
    assert "[libnvmfx.so.0]" in run("readelf", "--dynamic", program).stdout

    with Lab(prefix / "bin") as lab:
        file = lab.file(EXTENT)
        target = Target(lab, "socket", file)
        where = transport_id(target.address) + " ns:1"
        assert target.network.host.run(program, where, 0, input=ROUND_TRIP).stdout == ROUND_TRIP
        assert holds_pattern(file.read_bytes(), 1)


@pytest.mark.parametrize(("compiler", "standard"), [("g++", "c++11"), ("clang++", "c++20")])
def test_a_cxx_program_compiles_links_and_runs(prefix, workdir, compiler, standard):
    functions = (f"reinterpret_cast<const void *>({name})" for name in declared_functions(prefix))
    source, program = workdir / "client.cpp", workdir / "cxx_client"
    source.write_text(CXX_PROGRAM.replace("FUNCTIONS", ", ".join(functions)))
    run(compiler, f"-std={standard}", "-Wpedantic", "-o", program, source, *build_flags(prefix))
    assert run(program, transport_id("192.0.2.1")).stdout == "192.0.2.1 2"
