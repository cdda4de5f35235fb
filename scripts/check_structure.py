#!/usr/bin/python3
# SPDX-License-Identifier: BSD-3-Clause
"""Checks the rules for folders, includes and struct tags of docs/internals/development.md."""

import argparse
import graphlib
import itertools
import os
import re
import sys
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

# Each top-level folder, and the others that it may include from.
MAY_INCLUDE: dict[str, set[str]] = {
    "include": set(),
    "bpf": {"include"},
    "nvme": {"include"},
    "daemon": {"include", "nvme"},
    "tools": {"include", "nvme"},
    "tests": {"include", "nvme", "daemon", "tools"},
}
MAX_C_FILES = 20

COMMENT_OR_LITERAL = re.compile(
    r"""/\*.*?\*/|//[^\n]*|("(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*')""", re.S
)
INCLUDE = re.compile(r'^\s*#\s*include\s*"([^"]+)"', re.M)
# Unions and enums share the name space of struct tags.
TAG_DEFINITION = re.compile(
    r"\b(?:struct|union|enum)\s+(?:__attribute__\s*\(\(.*?\)\)\s*)?(\w+)\s*\{"
)

# The code of each file without its comments, by its path from the top of the tree.
Sources = dict[Path, str]


class Include(NamedTuple):
    source: Path
    header: Path

    def __str__(self) -> str:
        return f"{self.source} includes {self.header}"


def read_sources(root: Path) -> Sources:
    paths = sorted(path for top in MAY_INCLUDE for path in (root / top).rglob("*.[ch]"))
    return {
        path.relative_to(root): COMMENT_OR_LITERAL.sub(r"\1 ", path.read_text()) for path in paths
    }


def find_includes(sources: Sources) -> Iterator[Include]:
    """Searches where the compiler does: beside the file, at the top, and in include/."""
    for source, code in sources.items():
        folders = (source.parent, Path(), Path("include"))
        for name in INCLUDE.findall(code):
            places = (Path(os.path.normpath(folder / name)) for folder in folders)
            if header := next((path for path in places if path in sources), None):
                yield Include(source, header)


def wrong_directions(includes: list[Include]) -> Iterator[str]:
    for include in includes:
        user, used = include.source.parts[0], include.header.parts[0]
        if used != user and used not in MAY_INCLUDE[user]:
            yield f"{include}, but {user}/ may not use {used}/"


def assembles_its_folder(source: Path) -> bool:
    """A .c file such as daemon/server.c puts the subfolders together, so it may use them all."""
    return source.suffix == ".c" and len(source.parts) == 2


def cycles(includes: list[Include]) -> Iterator[str]:
    edges: dict[Path, dict[Path, list[Include]]] = defaultdict(dict)
    for include in includes:
        user, used = include.source.parent, include.header.parent
        if user != used and not assembles_its_folder(include.source):
            edges[user].setdefault(used, []).append(include)

    while True:
        try:
            graphlib.TopologicalSorter(edges).prepare()
            return
        except graphlib.CycleError as error:
            folders: list[Path] = error.args[1][::-1]
        steps = list(itertools.pairwise(folders))
        lines = [f"\n  {include}" for user, used in steps for include in edges[user][used]]
        yield f"include cycle: {' -> '.join(map(str, folders))}{''.join(lines)}"
        # The step with the fewest includes is the likeliest mistake. Look again without it.
        user, used = min(steps, key=lambda step: len(edges[step[0]][step[1]]))
        del edges[user][used]


def crowded_folders(sources: Sources) -> Iterator[str]:
    counts = Counter(path.parent for path in sources if path.suffix == ".c")
    for folder, count in counts.items():
        if count > MAX_C_FILES:
            yield f"{folder} has {count} .c files; split it into folders of {MAX_C_FILES} at most"


def repeated_tags(sources: Sources) -> Iterator[str]:
    headers: dict[str, list[str]] = defaultdict(list)
    for path, code in sources.items():
        if path.suffix == ".h":
            for tag in sorted(set(TAG_DEFINITION.findall(code))):
                headers[tag].append(str(path))
    for tag, paths in headers.items():
        if len(paths) > 1:
            yield f"the tag {tag} is defined in {' and '.join(paths)}; rename all but one"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", nargs="?", type=Path, default=Path(__file__).resolve().parents[1])
    root = parser.parse_args().root
    sources = read_sources(root)
    if not sources:
        parser.error(f"{root} has no C sources; name the top of the tree")
    includes = list(find_includes(sources))
    faults = [
        *wrong_directions(includes),
        *cycles(includes),
        *crowded_folders(sources),
        *repeated_tags(sources),
    ]
    for fault in faults:
        print(fault, file=sys.stderr)
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
