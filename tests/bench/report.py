# SPDX-License-Identifier: BSD-3-Clause
"""Writes the report's folder: report.md, a plot for each study, and results.json."""

import json
from pathlib import Path

from . import digest, tables
from .results import Results, TrialResult, has_one_point

STUDIES = {
    "goals": ("Goals", "One core for the target and one for the host."),
    "paths": ("Paths", "nvmfxd's paths and ways of transmitting, on one core."),
    "target-cores": ("Target core scaling", "The host has all of its cores at every point."),
    "host-cores": ("Initiator core scaling", "The target has all of its cores at every point."),
    "latency": (
        "Latency at depth 1",
        "One connection. With under 100,000 I/Os, p99.999 is the worst.",
    ),
    "connections": ("Connections", "IOPS per core divides by the CPU that the target used."),
    "drive": ("A drive, locally and over the fabric", "The first drive, on one core."),
}
LEGEND = """\
Figures are medians over the rounds, with the least and the most. Ratios are taken within a round.
CPU is in percent of one core: busy (user/system/softirq and interrupts). Polling counts as busy.
`working` is the target's own count of the time in which its polls found work. Well under 100 a
core, it means that the target was waiting: for the host, the network or the drive.
"""


def save(results: Results, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "results.json").write_text(json.dumps(results))


def load(files: list[Path]) -> Results:
    """Several runs as one, with the first one's facts. A later trial replaces an equal one."""
    runs: list[Results] = [json.loads(file.read_text()) for file in files]
    trials = {(each["study"], each["title"]): each for run in runs for each in run["trials"]}
    notes = dict.fromkeys(note for run in runs for note in run["notes"])
    return Results(facts=runs[0]["facts"], notes=[*notes], trials=[*trials.values()])


def heading(results: Results) -> str:
    facts = "".join(f"- {name}: {text}\n" for name, text in results["facts"].items())
    return "\n".join([facts, *(f"{note}\n" for note in results["notes"]), LEGEND])


def versions(results: Results) -> list[str]:
    found = {
        arm["settings"]["version"]
        + (", without huge pages" if "--no-huge" in arm["settings"].get("command", []) else "")
        for trial in results["trials"]
        for arm in trial["arms"].values()
        if "version" in arm["settings"]
    }
    return sorted(found)


def _study(name: str, trials: list[TrialResult], plot: str) -> list[str]:
    title, text = STUDIES[name]
    if has_one_point(trials):
        text += " With the cores at hand this study has one point, and shows nothing of scaling."
    parts = [f"## {title}\n", f"{text}\n", plot and f"![{title}]({plot})\n"]
    parts += [digest.of_study(trials), tables.summary(trials)]
    for trial in trials:
        parts += [f"### {trial['title']}\n", tables.trial_tables(trial)]
    return parts


def write(results: Results, folder: Path, with_plots: bool = True) -> Path:
    save(results, folder)
    measured = "".join(f"- Measured: {version}\n" for version in versions(results))
    parts = ["# nvmfxd benchmark\n", measured + heading(results)]
    parts.append("Every sample, command and setting is in [results.json](results.json).\n")
    for name in STUDIES:
        plot = folder / f"{name}.svg"
        plot.unlink(missing_ok=True)  # an earlier run's
        if trials := [trial for trial in results["trials"] if trial["study"] == name]:
            if with_plots:
                from . import plots  # matplotlib is slow to load

                plots.draw(trials, plot)
            parts += _study(name, trials, plot.name if with_plots else "")
    file = folder / "report.md"
    file.write_text("\n".join(filter(None, parts)))
    return file
