#!/usr/bin/python3
# SPDX-License-Identifier: BSD-3-Clause
"""Checks that an upgrade accounts for every member of the structs that it carries.

A struct takes part once PARCEL_OTHER_MEMBERS names it. Each of its members must then be in that
list, or in a row of a table in the same file. See nvme/parcel/members.h.
"""

import argparse
import re
import sys
from collections.abc import Iterator
from pathlib import Path

COMMENT = re.compile(r"/\*.*?\*/", re.S)
OTHERS = re.compile(r"^PARCEL_OTHER_MEMBERS\(\s*struct (\w+)([^)]*)\)", re.M)
ROW = re.compile(r'PARCEL_(?:NUMBER|AT_MOST|BYTES|TEXT)\(\s*"\w+",\s*struct (\w+),\s*(\w+)')
DEFINITION = re.compile(r"\bstruct (\w+) \{")
INNERMOST_BRACES = re.compile(r"\{[^{}]*\}")
BRACKETS = re.compile(r"\[[^\]]*\]")
FUNCTION_POINTER = re.compile(r"\(\*(\w+)\)\s*\(.*\)", re.S)


def body_at(code: str, start: int) -> str:
    """The text from `start` to the brace that closes the one before it."""
    depth = 1
    for brace in re.finditer(r"[{}]", code[start:]):
        depth += 1 if brace[0] == "{" else -1
        if depth == 0:
            return code[start : start + brace.start()]
    return ""


def members_of(body: str) -> set[str]:
    while "{" in body:
        body = INNERMOST_BRACES.sub(" ", body)
    declarations = (
        FUNCTION_POINTER.sub(r" \1", each) for each in BRACKETS.sub("", body).split(";")
    )
    words = (re.findall(r"\w+", name) for each in declarations for name in each.split(","))
    return {each[-1] for each in words if each}


def find_struct(sources: dict[Path, str], user: Path, tag: str) -> set[str]:
    """A struct is the user's own, or else in a header, where no two have the same tag."""
    for path in (user, *(each for each in sources if each.suffix == ".h")):
        for definition in DEFINITION.finditer(sources[path]):
            if definition[1] == tag:
                return members_of(body_at(sources[path], definition.end()))
    return set()


def faults_of(sources: dict[Path, str]) -> Iterator[str]:
    for path, code in sources.items():
        for tag, listed in OTHERS.findall(code):
            members = find_struct(sources, path, tag)
            others = set(re.findall(r"\w+", listed))
            in_rows = {member for each, member in ROW.findall(code) if each == tag}
            for name in sorted(members - others - in_rows):
                yield (
                    f"{path}: an upgrade forgets `{name}` of struct {tag}; add it to a table, "
                    "or to PARCEL_OTHER_MEMBERS if a successor gets it otherwise or needs none"
                )
            for name in sorted(others - members):
                yield f"{path}: struct {tag} has no member `{name}`"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tree", nargs="?", type=Path, default=Path(__file__).resolve().parents[1])
    tree = parser.parse_args().tree
    paths = (path for top in ("include", "nvme", "daemon") for path in (tree / top).rglob("*.[ch]"))
    sources = {path.relative_to(tree): COMMENT.sub(" ", path.read_text()) for path in sorted(paths)}
    faults = list(faults_of(sources))
    for fault in faults:
        print(fault, file=sys.stderr)
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
