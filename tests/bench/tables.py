# SPDX-License-Identifier: BSD-3-Clause
"""Markdown tables, which also read well in a terminal."""

from collections.abc import Callable, Iterable, Sequence

from .results import ArmResult, RatioResult, TrialResult, lifted_rounds, series, spread, verdict

PERCENTILES = ("p50", "p90", "p99", "p99.9", "p99.99", "p99.999")
FIGURES = {
    "iops": "IOPS",
    "iops_per_target_core": "IOPS per target core",
    "iops_per_host_core": "IOPS per host core",
    "mean": "mean latency",
    "p99": "p99 latency",
}
Column = Callable[[ArmResult], str]


def table(lines: Sequence[Sequence[str]]) -> str:
    """The first line is the head."""
    cells = [[cell.replace("|", r"\|") for cell in line] for line in lines]
    widths = [max(3, *map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    return "".join(f"| {' | '.join(map(str.ljust, line, widths))} |\n" for line in cells)


def print_table(
    title: str, columns: list[str], rows: dict[str, str], cell: Callable[[str, str], str]
) -> None:
    """`rows` gives each row's label and the name of its figure."""
    lines = [[label, *(cell(name, column) for column in columns)] for label, name in rows.items()]
    print("\n" + table([[title, *columns], *lines]), end="")


def filled(head: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """Without the columns that are empty."""
    columns = [column for column in zip(head, *rows, strict=True) if any(column[1:])]
    return table(list(zip(*columns, strict=True))) if columns else ""


def ranged(values: list[float], digits: int) -> str:
    found = spread(values)
    return "{:.{n}f} ({:.{n}f}-{:.{n}f})".format(*found, n=digits) if found else ""


def median(figure: str, digits: int = 0, scale: float = 1) -> Column:
    def cell(arm: ArmResult) -> str:
        found = spread(series(arm, figure))
        return f"{found.median * scale:.{digits}f}" if found else ""

    return cell


def _thousands(figure: str) -> Column:
    return lambda arm: ranged([value / 1000 for value in series(arm, figure)], 1)


def _cpu(side: str) -> Column:
    def cell(arm: ArmResult) -> str:
        kinds = ("busy", "user", "system", "softirq")
        busy, *parts = (median(f"{side}_{kind}", 0, 100)(arm) for kind in kinds)
        return busy and f"{busy} ({'/'.join(parts)})"

    return cell


def lifted(arm: ArmResult) -> str:
    rounds = len(series(arm, "xdp_share"))
    return f"{lifted_rounds(arm)} of {rounds}" if rounds else ""


def _columns(trial: TrialResult) -> dict[str, Column]:
    columns = {"thousand IOPS": _thousands("iops"), "MiB/s": median("mib_per_second")}
    if trial["study"] in ("connections", "target-cores"):
        columns["thousand IOPS per target core"] = _thousands("iops_per_target_core")
    latencies = ("mean", *PERCENTILES) if trial["study"] == "latency" else ("p50", "p99")
    columns |= {f"{name}, µs": median(name, 1) for name in latencies}
    columns["rounds lifted"] = lifted
    columns["target CPU %"] = _cpu("target")
    columns["working %"] = median("target_working", 0, 100)
    columns["host CPU %"] = _cpu("host")
    if trial["study"] == "paths":
        columns |= {"peak MiB": median("peak_mib", 1), "ready, ms": median("ready_ms")}
    return columns


def arms_table(trial: TrialResult) -> str:
    columns = _columns(trial)
    rows = [
        [f"{name} (FAILED)", *[""] * len(columns)]
        if arm["failure"]
        else [name, *(cell(arm) for cell in columns.values())]
        for name, arm in trial["arms"].items()
    ]
    return filled(["", *columns], rows)


def ratios_table(ratios: Iterable[tuple[str, RatioResult]]) -> str:
    """Each ratio comes with a label, which may be empty."""
    rows = [
        [
            label,
            f"{ratio['arm']} / {ratio['base']}",
            FIGURES[ratio["figure"]],
            ranged(ratio["rounds"], 2),
            *(
                f"{goal:g}" if goal else ""
                for goal in (ratio["least"], ratio["most"], ratio["aim"])
            ),
            verdict(ratio),
        ]
        for label, ratio in ratios
        if ratio["rounds"]
    ]
    head = ["", "ratio", "of", "median (least-most)", "at least", "at most", "aim", "goal"]
    return filled(head, rows)


def trial_tables(trial: TrialResult) -> str:
    parts = [arms_table(trial), ratios_table(("", ratio) for ratio in trial["ratios"])]
    for name, arm in trial["arms"].items():
        if arm["failure"]:
            parts.append(f"{name} failed:\n\n    " + arm["failure"].replace("\n", "\n    ") + "\n")
    return "\n".join(filter(None, parts))


def summary(trials: Iterable[TrialResult]) -> str:
    return ratios_table((trial["title"], ratio) for trial in trials for ratio in trial["ratios"])
