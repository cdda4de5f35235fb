# SPDX-License-Identifier: BSD-3-Clause
"""Debian packages that are unpacked into the user's cache, once, and never installed."""

import fcntl
import os
import re
import shlex
import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path

from lab.namespace import run

DOWNLOAD_PATIENCE = 900
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "nvmfxd"
KEYRING = "/usr/share/keyrings/debian-archive-keyring.gpg"


def cached(name: str, make: Callable[[Path], Path]) -> Path:
    """`make` gets an empty folder, and returns the one within it that is to be kept."""
    CACHE.mkdir(parents=True, exist_ok=True)
    with (CACHE / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (CACHE / name).exists():
            with tempfile.TemporaryDirectory(dir=CACHE) as workdir:
                make(Path(workdir)).rename(CACHE / name)
    return CACHE / name


class Archive:
    """A suite of the mirror that this machine uses. Its lists are kept apart from the machine's."""

    def __init__(self, directory: Path, suite: str) -> None:
        self._suite = suite
        self._directory = directory / "apt"
        for folder in ("lists/partial", "archives/partial", "none"):
            (self._directory / folder).mkdir(parents=True)
        sources = self._directory / "sources.list"
        sources.write_text(f"deb [signed-by={KEYRING}] {self._find_mirror(suite)} {suite} main\n")
        self._options = [
            f"-oDir::Etc::sourcelist={sources}",
            f"-oDir::Etc::sourceparts={self._directory / 'none'}",
            f"-oDir::State::lists={self._directory / 'lists'}",
            f"-oDir::Cache={self._directory}",
        ]
        self._apt("apt-get", "update", "--error-on=any")

    @staticmethod
    def _find_mirror(suite: str) -> str:
        release = "bookworm-security" if suite.endswith("-security") else "bookworm"
        query = ["apt-get", "indextargets", "--no-release-info", "--format", "$(REPO_URI)"]
        mirrors = run(*query, f"Release: {release}").stdout.split()
        assert mirrors, f"apt has no source for {release}; add Debian 12's to its sources"
        return mirrors[0]

    def _apt(self, program: str, *arguments: str) -> str:
        command = [program, *self._options, *arguments]
        return run(*command, cwd=self._directory, timeout=DOWNLOAD_PATIENCE).stdout

    def matching(self, pattern: str) -> list[str]:
        names = self._apt("apt-cache", "pkgnames").split()
        return [name for name in names if re.fullmatch(pattern, name)]

    def newest(self, pattern: str) -> str:
        """Of the packages whose whole names match, the one with the highest numbers."""
        names = self.matching(pattern)
        assert names, f"{self._suite} has no package that matches {pattern}"
        return max(names, key=lambda name: [int(number) for number in re.findall(r"\d+", name)])

    def libraries_of(self, *names: str) -> list[str]:
        """The libraries among these packages and all that they depend on."""
        options = ["--recurse", "--important", "-oDir::State::status=/dev/null"]
        return re.findall(r"^z?lib\S+", self._apt("apt-cache", "depends", *options, *names), re.M)

    def unpack(self, destination: Path, *names: str) -> Path:
        self._apt("apt-get", "download", *(f"{name}/{self._suite}" for name in names))
        for package in self._directory.glob("*.deb"):
            run("dpkg-deb", "--extract", package, destination, timeout=DOWNLOAD_PATIENCE)
            package.unlink()
        return destination


def make_launchers(
    folder: str, usr: Path, programs: Iterable[str], preload: Path | None = None
) -> str:
    """Lines of shell that give unpacked programs each a script, to run with their own libraries."""
    libraries = shlex.quote(f"{usr}/lib/x86_64-linux-gnu")
    loader = f"{libraries}/ld-linux-x86-64.so.2 --library-path {libraries}"
    if preload:
        loader += f" --preload {preload}"
    lines = [f"mkdir -p {folder}"]
    for program in (usr / each for each in programs):
        script = f'#!/bin/sh\nexec {loader} {shlex.quote(str(program))} "$@"'
        lines.append(f"echo {shlex.quote(script)} >{folder}/{program.name}")
    return "\n".join([*lines, f"chmod +x {folder}/*"])


def backported_qemu() -> list[str]:
    """The command for a QEMU that has igb, and the queue resets of virtio-net's zero-copy."""

    def make(workdir: Path) -> Path:
        names = ("qemu-system-x86", "qemu-system-common", "qemu-system-data", "seabios")
        return Archive(workdir, "bookworm-backports").unpack(workdir / "files", *names)

    usr = cached("qemu-backport", make) / "usr"
    return [
        *("env", f"QEMU_MODULE_DIR={usr}/lib/x86_64-linux-gnu/qemu"),
        *(f"{usr}/bin/qemu-system-x86_64", "-L", f"{usr}/share/qemu", "-L", f"{usr}/share/seabios"),
    ]
