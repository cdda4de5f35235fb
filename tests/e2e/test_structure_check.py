# SPDX-License-Identifier: BSD-3-Clause
"""scripts/check_structure.py, which `make lint` runs, on small trees."""

from pathlib import Path

import pytest

from lab.namespace import run

SCRIPT = Path(__file__).resolve().parents[2] / "scripts" / "check_structure.py"


def including(*headers):
    return "".join(f'#include "{header}"\n' for header in headers)


def c_files(folder, count):
    return {f"{folder}/file{number}.c": "" for number in range(count)}


SOUND_TREE = {
    "include/nvmfx/list.h": "struct list {\n};\n",
    "bpf/filter.bpf.c": including("nvmfx/list.h"),
    "nvme/bdev/bdev.h": including("nvmfx/list.h") + "struct list;\nstruct bdev {\n};\n",
    "daemon/server.h": including("nvme/bdev/bdev.h") + "/* struct bdev { */\n",
    "daemon/server.c": including("daemon/rpc/rpc.h") + "struct bdev {\n};\n",
    "daemon/rpc/rpc.h": including("daemon/server.h", "daemon/net/net.h"),
    "daemon/net/net.h": '/*\n#include "daemon/rpc/rpc.h"\n*/\n',
    "daemon/net/xdp/xdp.h": including("daemon/net/net.h"),
    "tools/perf/perf.h": including("nvme/bdev/bdev.h"),
    "tests/unit/test_rpc.c": including("daemon/rpc/rpc.h"),
    **c_files("nvme/bdev", 20),
    **c_files("nvme/bdev/file", 20),
}


@pytest.fixture
def faults(tmp_path):
    """The lines that the script prints for the sound tree with these files added or replaced."""

    def check(changes):
        for name, code in (SOUND_TREE | changes).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(code)
        result = run(SCRIPT, tmp_path, check=False)
        assert result.returncode == bool(result.stderr), result
        return result.stderr.splitlines()

    return check


def test_a_sound_tree_passes(faults):
    assert faults({}) == []


def test_a_folder_without_sources_does_not_pass(tmp_path):
    result = run(SCRIPT, tmp_path, check=False)
    assert result.returncode == 2 and "has no C sources" in result.stderr


@pytest.mark.parametrize("header", ["daemon/net/xdp/xdp.h", "xdp/xdp.h", "../net/xdp/xdp.h"])
def test_a_parent_and_its_child_may_not_include_each_other(faults, header):
    heading, *includes = faults({"daemon/net/net.c": including(header)})
    assert heading.startswith("include cycle: ")
    assert sorted(includes) == [
        "  daemon/net/net.c includes daemon/net/xdp/xdp.h",
        "  daemon/net/xdp/xdp.h includes daemon/net/net.h",
    ]


def test_the_headers_of_a_top_level_folder_are_not_exempt(faults):
    assert "  daemon/server.h includes daemon/rpc/rpc.h" in faults(
        {"daemon/server.h": including("daemon/rpc/rpc.h")}
    )


def test_each_cycle_is_reported_with_its_files(faults):
    lines = faults(
        {
            "tests/a/a.h": including("tests/b/b.h"),
            "tests/b/b.h": including("tests/c/c.h"),
            "tests/c/c.h": including("tests/a/a.h"),
            "daemon/net/net.c": including("daemon/rpc/rpc.h"),
        }
    )
    assert sum(line.startswith("include cycle: ") for line in lines) == 2
    assert sorted(line for line in lines if line.startswith("  ")) == [
        "  daemon/net/net.c includes daemon/rpc/rpc.h",
        "  daemon/rpc/rpc.h includes daemon/net/net.h",
        "  tests/a/a.h includes tests/b/b.h",
        "  tests/b/b.h includes tests/c/c.h",
        "  tests/c/c.h includes tests/a/a.h",
    ]


@pytest.mark.parametrize(
    ("source", "header"),
    [
        ("nvme/top.c", "daemon/net/net.h"),
        ("nvme/host/host.c", "tools/perf/perf.h"),
        ("tools/perf/main.c", "daemon/server.h"),
        ("daemon/main.c", "tools/perf/perf.h"),
        ("bpf/other.bpf.c", "nvme/bdev/bdev.h"),
        ("include/other/other.h", "nvme/bdev/bdev.h"),
    ],
)
def test_includes_between_top_level_folders_point_one_way(faults, source, header):
    user, used = source.split("/")[0], header.split("/")[0]
    assert faults({source: including(header)}) == [
        f"{source} includes {header}, but {user}/ may not use {used}/"
    ]


@pytest.mark.parametrize("folder", ["nvme/bdev", "tests/fuzz"])
def test_a_folder_holds_twenty_c_files_at_most(faults, folder):
    (line,) = faults(c_files(folder, 21))
    assert line.startswith(f"{folder} has 21 .c files")


@pytest.mark.parametrize(
    "code", ["struct bdev {};", "union bdev\n{};", "struct __attribute__((packed)) bdev {};"]
)
def test_two_headers_may_not_define_one_tag(faults, code):
    (line,) = faults({"tests/unit/fake.h": code})
    assert line.startswith("the tag bdev is defined in nvme/bdev/bdev.h and tests/unit/fake.h")
