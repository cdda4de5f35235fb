# SPDX-License-Identifier: BSD-3-Clause
"""Puts a run's tables and plots into the README and docs/, where the pages have marked a place."""

import re
import shutil
from collections.abc import Callable
from pathlib import Path

from . import digest
from .machine import BenchError
from .options import TABLE_ROWS
from .plan import Kind
from .results import Results, TrialResult

PAGES = ("README.md", "docs/reference/performance.md", "docs/reference/studies.md")
PLOTS = "docs/reference/plots"
PLACE = re.compile(r"(?<=<!-- bench: )([\w-]+) -->\n.*?(?=<!-- end -->)", re.DOTALL)
# The study that each place is for, and what makes its table.
TABLES: dict[str, tuple[str, Callable[[list[TrialResult]], str]]] = {
    "headline": ("goals", digest.headline),
    "goals": ("goals", digest.goals),
    "further-goals": ("goals", digest.further_goals),
    # On two cores `host-cores` repeats `target-cores`, so the manual has no place for it.
    **{study: (study, digest.of_study) for study in ("target-cores", "latency", "connections")},
}


def _check(trials: list[TrialResult]) -> None:
    rows = {trial["panel"] for trial in trials} & set(TABLE_ROWS)
    if rows and (missing := [row for row in TABLE_ROWS if row not in rows]):
        raise BenchError(f"--update-docs: the table lacks {missing[0]}; measure all of its rows")
    for trial in trials:
        if failed := [name for name, arm in trial["arms"].items() if arm["failure"]]:
            raise BenchError(f"--update-docs: {failed[0]} failed in {trial['title']}; repeat that")
    if not any(Kind.SPDK in trial["arms"] for trial in trials):
        raise BenchError("--update-docs: the manual's figures are beside SPDK; set SPDK_TGT")


def update(results: Results, report: Path, tree: Path) -> list[Path]:
    """Returns the files that it wrote. What was not measured stays. `report` has the plots."""
    _check(results["trials"])
    written = []

    def fill(place: re.Match[str]) -> str:
        study, make = TABLES[place[1]]
        trials = [trial for trial in results["trials"] if trial["study"] == study]
        if not (text := trials and make(trials)):
            return place[0]
        if study != "goals":
            plot = tree / PLOTS / f"{study}.svg"
            plot.parent.mkdir(exist_ok=True)
            written.append(shutil.copyfile(report / plot.name, plot))
        if place[1] != "headline":
            text += f"\nRounds: {results['facts']['Rounds']}.\n"
        return f"{place[1]} -->\n\n{text}\n"

    for page in (tree / name for name in PAGES):
        before = page.read_text()
        if (after := PLACE.sub(fill, before)) != before:
            page.write_text(after)
            written.append(page)
    return written
