# SPDX-License-Identifier: BSD-3-Clause
"""One SVG for each study. Marks are medians, and bars span the rounds."""

import io
import math
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, NullFormatter, NullLocator

from .results import Spread, TrialResult, has_one_point, series, spread
from .tables import FIGURES, PERCENTILES

Axes = Any
Styles = dict[str, dict[str, str]]
Panel = Callable[[Axes, list[TrialResult], Styles], None]
MARKERS = "osD^v<>PX*"


def _whiskers(points: list[Spread]) -> list[list[float]]:
    return [[at.median - at.least for at in points], [at.most - at.median for at in points]]


def _line(axes: Axes, points: dict[float, Spread | None], name: str, styles: Styles) -> None:
    if found := {x: point for x, point in points.items() if point}:
        medians, whiskers = [at.median for at in found.values()], _whiskers([*found.values()])
        axes.errorbar([*found], medians, whiskers, capsize=3, label=name, **styles[name])


def _curves(x_label: str, figure: str) -> Panel:
    def draw(axes: Axes, trials: list[TrialResult], styles: Styles) -> None:
        # A target that we cannot watch has no figure per core.
        known = any(series(arm, figure) for trial in trials for arm in trial["arms"].values())
        shown = figure if known else "iops"
        names = list(trials[0]["arms"])
        for place, name in enumerate(names):
            aside = 1.02 ** (place - (len(names) - 1) / 2)  # so that equal marks stay visible
            points = {at["x"] * aside: spread(series(at["arms"][name], shown)) for at in trials}
            _line(axes, points, name, styles)
        ticks = [trial["x"] for trial in trials]
        axes.set_xscale("log", base=2)
        axes.set_xticks(ticks, map(str, ticks))
        axes.xaxis.set_minor_locator(NullLocator())
        axes.set(xlabel=x_label, ylabel=FIGURES[shown], xlim=(min(ticks) / 1.3, max(ticks) * 1.3))
        axes.set_ylim(0, 1.05 * axes.get_ylim()[1])
        axes.yaxis.set_major_formatter(EngFormatter())

    return draw


def _percentiles(axes: Axes, trials: list[TrialResult], styles: Styles) -> None:
    for name, arm in trials[0]["arms"].items():
        _line(axes, {x: spread(series(arm, at)) for x, at in enumerate(PERCENTILES)}, name, styles)
    axes.set_xticks(range(len(PERCENTILES)), [name[1:] for name in PERCENTILES])
    axes.set(xlabel="percentile", ylabel="latency, µs", yscale="log")
    low, high = axes.get_ylim()
    axes.set_ylim(10 ** math.floor(math.log10(low)), max(high, 10 * low))
    axes.yaxis.set_major_formatter("{x:g}")
    axes.yaxis.set_minor_formatter(NullFormatter())


def _bars(axes: Axes, trials: list[TrialResult], styles: Styles) -> None:
    for name, arm in trials[0]["arms"].items():
        if point := spread(series(arm, "iops")):
            colour = styles[name]["color"]
            axes.barh(name, point.median, xerr=_whiskers([point]), capsize=3, color=colour)
    axes.invert_yaxis()
    axes.set_xlabel("IOPS")
    axes.locator_params(axis="x", nbins=4)
    axes.xaxis.set_major_formatter(EngFormatter())


PANELS: dict[str, Panel] = {
    "target-cores": _curves("target cores", "iops"),
    "host-cores": _curves("initiator cores", "iops"),
    "connections": _curves("connections a subsystem", "iops_per_target_core"),
    "latency": _percentiles,
}


def _panels(trials: list[TrialResult]) -> Figure:
    names = dict.fromkeys(name for trial in trials for name in trial["arms"])
    styles = {
        name: {"color": f"C{number % 10}", "marker": MARKERS[number % len(MARKERS)]}
        for number, name in enumerate(names)
    }
    titles = list(dict.fromkeys(trial["panel"] for trial in trials))
    columns = min(len(titles), 3)
    rows = math.ceil(len(titles) / columns)
    figure = Figure(figsize=(4.2 * columns, 3 * rows), layout="constrained")
    for number, title in enumerate(titles, 1):
        axes = figure.add_subplot(rows, columns, number)
        draw = PANELS.get(trials[0]["study"], _bars)
        draw(axes, [trial for trial in trials if trial["panel"] == title], styles)
        axes.set_title(title, fontsize="medium")
        axes.set_axisbelow(True)
        axes.grid(alpha=0.3)
        if number == 1 and axes.get_legend_handles_labels()[0]:
            axes.legend(fontsize="small")
    return figure


def _goals(trials: list[TrialResult]) -> Figure:
    ratios = [(trial, each) for trial in trials for each in trial["ratios"]]
    found = [(trial, each, at) for trial, each in ratios if (at := spread(each["rounds"]))]
    if not found:
        return _panels(trials)
    figure = Figure(figsize=(9, 1.2 + 0.3 * len(found)), layout="constrained")
    axes = figure.add_subplot()
    points = [point for _, _, point in found]
    medians, places = [at.median for at in points], range(len(found))
    axes.errorbar(medians, places, xerr=_whiskers(points), fmt="o", capsize=3, label="measured")
    for label, marker, colour, goals in (
        ("at least", ">", "C3", [each["least"] for _, each, _ in found]),
        ("at most", "<", "C3", [each["most"] for _, each, _ in found]),
        ("aim", "*", "C2", [each["aim"] for _, each, _ in found]),
    ):
        if marks := {place: goal for place, goal in enumerate(goals) if goal}:
            axes.plot([*marks.values()], [*marks], marker, color=colour, label=label)
    labels = [
        f"{trial['panel']}: {each['arm']} / {each['base']}, {FIGURES[each['figure']]}"
        for trial, each, _ in found
    ]
    axes.set_yticks(places, labels)
    axes.axvline(1, color="grey", linewidth=1)
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter("{x:.3g}")
    low, high = axes.get_xlim()
    axes.set(xlabel="ratio", xlim=(min(low, 0.5), max(high, 2)), ylim=(len(found) - 0.5, -0.5))
    axes.grid(alpha=0.3)
    axes.legend(loc="upper left", bbox_to_anchor=(1, 1), fontsize="small")
    return figure


def _at_one_point(trials: list[TrialResult]) -> Figure:
    """A scaling study that has no curve: each load, in times the other target's IOPS."""
    lines: dict[str, dict[int, Spread]] = {}
    for place, trial in enumerate(trials):
        for each in trial["ratios"]:
            if point := spread(each["rounds"]):
                lines.setdefault(f"{each['arm']} / {each['base']}", {})[place] = point
    if not lines:
        return _panels(trials)
    figure = Figure(figsize=(8, 1 + 0.35 * len(trials)), layout="constrained")
    axes = figure.add_subplot()
    for number, (name, points) in enumerate(lines.items()):
        places = [place - 0.3 + 0.6 * (number + 0.5) / len(lines) for place in points]
        medians, whiskers = [at.median for at in points.values()], _whiskers([*points.values()])
        axes.errorbar(medians, places, xerr=whiskers, fmt=MARKERS[number % 10], label=name)
    axes.set_yticks(range(len(trials)), [trial["panel"] for trial in trials])
    axes.axvline(1, color="grey", linewidth=1)
    axes.set(xlabel="ratio of IOPS", xlim=(0, None), ylim=(len(trials) - 0.5, -0.5))
    axes.grid(alpha=0.3)
    axes.legend(loc="upper left", bbox_to_anchor=(1, 1), fontsize="small")
    return figure


def _figure(trials: list[TrialResult]) -> Figure:
    if trials[0]["study"] == "goals":
        return _goals(trials)
    return _at_one_point(trials) if has_one_point(trials) else _panels(trials)


def _compact(svg: str) -> str:
    """Coordinates to a hundredth of a point, and no indentation."""
    return re.sub(r"\s*\n\s*", "\n", re.sub(r"(\.\d\d)\d{2,}", r"\1", svg))


def draw(trials: list[TrialResult], file: Path) -> None:
    """`trials` are those of one study. Equal figures give an equal file."""
    # Text stays text: a user's name for a build is not a formula.
    settings = {"svg.fonttype": "none", "text.parse_math": False, "svg.hashsalt": "nvmfxd"}
    svg = io.StringIO()
    with matplotlib.rc_context(settings | {"font.sans-serif": "DejaVu Sans"}):
        _figure(trials).savefig(svg, format="svg", metadata={"Date": None})
    file.write_text(_compact(svg.getvalue()))
