# SPDX-License-Identifier: BSD-3-Clause
"""What was measured, in the shape of results.json."""

import statistics
from typing import Any, NamedTuple, TypedDict


class Sample(TypedDict):
    figures: dict[str, float]
    command: list[str]
    report: Any  # the initiator's own
    counters: dict[str, int]  # what nvmfxd's grew by


class ArmResult(TypedDict):
    plan: dict[str, Any]
    settings: dict[str, Any]
    samples: list[Sample]  # one for each round
    failure: str | None


class RatioResult(TypedDict):
    arm: str
    base: str
    figure: str
    least: float | None
    most: float | None
    aim: float | None
    lacks_lift: bool  # its floor is for a lifted flow, and in most rounds there was none
    rounds: list[float]


class TrialResult(TypedDict):
    study: str
    title: str
    panel: str
    x: int
    arms: dict[str, ArmResult]
    ratios: list[RatioResult]


class Results(TypedDict):
    facts: dict[str, str]
    notes: list[str]
    trials: list[TrialResult]


class Spread(NamedTuple):
    median: float
    least: float
    most: float


def spread(values: list[float]) -> Spread | None:
    return Spread(statistics.median(values), min(values), max(values)) if values else None


def series(arm: ArmResult, figure: str) -> list[float]:
    return [each["figures"][figure] for each in arm["samples"] if figure in each["figures"]]


def round_ratios(arm: ArmResult, base: ArmResult, figure: str) -> list[float]:
    """Taken within each round, since a machine's speed drifts. A failed arm has none."""
    if arm["failure"] or base["failure"]:
        return []
    rounds = zip(arm["samples"], base["samples"], strict=True)
    pairs = ((ours["figures"].get(figure), other["figures"].get(figure)) for ours, other in rounds)
    return [ours / other for ours, other in pairs if ours is not None and other]


def has_one_point(trials: list[TrialResult]) -> bool:
    """Whether they are a scaling study that had too few cores to scale."""
    return trials[0]["study"].endswith("-cores") and len({trial["x"] for trial in trials}) == 1


def lifted_rounds(arm: ArmResult) -> int:
    """In how many of them the XDP path carried nearly all of the measured I/O."""
    return sum(share >= 0.9 for share in series(arm, "xdp_share"))


def was_lifted(arm: ArmResult) -> bool:
    return 2 * lifted_rounds(arm) > len(arm["samples"])


def verdict(ratio: RatioResult) -> str:
    """Of the median. Empty if there is no goal."""
    least, most, aim = ratio["least"], ratio["most"], ratio["aim"]
    if not (found := spread(ratio["rounds"])) or not (least or most):
        return ""
    if (least and found.median < least) or (most and found.median > most):
        return "MISSED"
    if ratio["lacks_lift"]:
        return "MISSED: not lifted"
    return "aim met" if aim and found.median >= aim else "met"
