# SPDX-License-Identifier: BSD-3-Clause
"""One table for a whole study, in the form that the manual carries."""

from .options import TABLE_ROWS
from .plan import PATHS, Kind
from .results import RatioResult, TrialResult, has_one_point, spread, verdict
from .tables import FIGURES, filled, lifted, median, ranged

IFACE, SOCKET, PINNED = (PATHS[path][0] for path in ("iface", "socket", "xdp"))
LATENCIES = ("mean", "p50", "p90", "p99", "p99.9")
Cells = dict[str, str]  # by column


def _table(rows: list[Cells]) -> str:
    head = list(dict.fromkeys(column for row in rows for column in row))
    return filled(head, [[row.get(column, "") for column in head] for row in rows])


def _label(name: str) -> str:
    return name.replace(IFACE, f"`{IFACE}`")


def _ratio(
    trial: TrialResult, arm: str, base: str = Kind.SPDK, figure: str = "iops"
) -> RatioResult | None:
    wanted = (arm, base, figure)
    found = (
        each for each in trial["ratios"] if (each["arm"], each["base"], each["figure"]) == wanted
    )
    return next((each for each in found if each["rounds"]), None)


def _cell(ratio: RatioResult | None) -> str:
    """A median that misses its floor is in bold."""
    if not ratio:
        return ""
    middle, limits = ranged(ratio["rounds"], 2).split()
    middle = f"**{middle}**" if verdict(ratio).startswith("MISSED") else middle
    return f"{middle} {limits}"


def _floor(ratio: RatioResult | None) -> str:
    return f"{ratio['least']:g}" if ratio and ratio["least"] else ""


def _thousands(trial: TrialResult, arm: str, figure: str = "iops") -> str:
    return median(figure, 1, 1e-3)(trial["arms"][arm]) if arm in trial["arms"] else ""


def _goal(trial: TrialResult) -> Cells:
    iface, socket = _ratio(trial, IFACE), _ratio(trial, SOCKET)
    return {
        "Load": trial["title"],
        "SPDK, thousand IOPS": _thousands(trial, Kind.SPDK),
        "`--iface`": _cell(iface),
        "Rounds lifted": lifted(trial["arms"][IFACE]) if IFACE in trial["arms"] else "",
        "Its floor": _floor(iface),
        "Aim": f"{iface['aim']:g}" if iface else "",
        "Sockets": _cell(socket),
        "Their floor": _floor(socket),
        "`--iface` / sockets": _cell(_ratio(trial, IFACE, SOCKET)),
        "Pinned to XDP": _cell(_ratio(trial, PINNED)),
        "Bare ceiling": _cell(_ratio(trial, Kind.BARE) or _ratio(trial, Kind.BARE_FILE)),
    }


def goals(trials: list[TrialResult]) -> str:
    return _table([_goal(trial) for trial in trials if trial["panel"] in TABLE_ROWS])


def headline(trials: list[TrialResult]) -> str:
    """The goals' medians, with a file's beside the null device's."""
    by_row = {trial["panel"]: trial for trial in trials if trial["panel"] in TABLE_ROWS}
    rows = []
    for name, trial in by_row.items():
        if name.startswith("file-"):
            continue
        rows.append({"Times SPDK's IOPS": trial["title"]})
        for device, each in (("", trial), (", on a file", by_row.get(f"file-{name}"))):
            for column, arm in (("`--iface`", IFACE), ("Sockets", SOCKET)):
                ratio = each and _ratio(each, arm)
                found = spread(ratio["rounds"]) if ratio else None
                rows[-1][column + device] = f"{found.median:.2f}" if found else ""
    return _table(rows)


def further_goals(trials: list[TrialResult]) -> str:
    return _table(
        [
            {
                "Load": trial["title"],
                "Ratio": f"{each['arm']} / {each['base']}, of {FIGURES[each['figure']]}",
                "Measured": _cell(each),
                "Floor": _floor(each),
            }
            for trial in trials
            for each in trial["ratios"]
            if trial["panel"] not in TABLE_ROWS and each["rounds"]
        ]
    )


def _ratios(trial: TrialResult, figure: str) -> Cells:
    wanted = (each for each in trial["ratios"] if each["figure"] == figure and each["rounds"])
    return {_label(f"{each['arm']} / {each['base']}"): _cell(each) for each in wanted}


def _throughput(trials: list[TrialResult], varied: str) -> str:
    return _table(
        [
            {"Load": trial["panel"], varied: str(trial["x"]) if varied else ""}
            | {_label(arm): _thousands(trial, arm) for arm in trial["arms"]}
            | _ratios(trial, "iops")
            | {"Rounds lifted": lifted(trial["arms"][IFACE]) if IFACE in trial["arms"] else ""}
            for trial in trials
        ]
    )


def _latency(trials: list[TrialResult]) -> str:
    return _table(
        [
            {"Load": "" if place else trial["panel"], "Target": _label(name)}
            | {figure: median(figure, 1)(arm) for figure in LATENCIES}
            | {
                f"{figure} / SPDK's": _cell(_ratio(trial, name, figure=figure))
                for figure in ("mean", "p99")
            }
            for trial in trials
            for place, (name, arm) in enumerate(trial["arms"].items())
        ]
    )


def of_study(trials: list[TrialResult]) -> str:
    """`trials` are those of one study. Rates are in thousand IOPS, and latencies in µs."""
    match trials[0]["study"]:
        case "goals":
            return "\n".join(filter(None, (goals(trials), further_goals(trials))))
        case "latency":
            return _latency(trials)
        case "connections":
            return _throughput(trials, "Connections")
        case "target-cores" | "host-cores":
            return _throughput(trials, "" if has_one_point(trials) else "Cores")
    return ""
