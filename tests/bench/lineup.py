# SPDX-License-Identifier: BSD-3-Clause
"""Who takes part in a trial, and who is compared with whom."""

from collections.abc import Iterable
from dataclasses import replace

from .options import Options
from .plan import PATHS, Arm, Kind, Ratio


def _builds(options: Options) -> dict[str, tuple[str, ...]]:
    """Each nvmfxd's command, by what it adds to an arm's name."""
    others = {f" ({name})": command for name, command in options.others}
    return {"": (options.on_target("nvmfxd"), *options.nvmfxd_flags), **others}


def ours(options: Options, model: Arm, paths: Iterable[str]) -> list[Arm]:
    """`model` on every build of nvmfxd and each path. Its name is added to theirs."""
    return [
        model.but(
            PATHS[path][0] + model.name + suffix,
            replace(model.target, kind=Kind.NVMFXD, command=command, path=path),
        )
        for path in paths
        if path in (options.paths or PATHS)
        for suffix, command in _builds(options).items()
    ]


def spdk(options: Options, model: Arm) -> list[Arm]:
    target = replace(model.target, kind=Kind.SPDK, command=(options.spdk_tgt,))
    return [model.but(Kind.SPDK, target)] if options.spdk_tgt else []


def for_each_build(options: Options, ratio: Ratio, *, own_base: bool = False) -> list[Ratio]:
    """With `own_base` the base is an arm of the same build."""
    return [
        replace(ratio, arm=ratio.arm + suffix, base=ratio.base + (suffix if own_base else ""))
        for suffix in _builds(options)
    ]


def between_builds(options: Options, arms: Iterable[Arm], figure: str = "iops") -> list[Ratio]:
    """This build against each further one. A trial drops those that it has no arms for."""
    suffixes = list(_builds(options))[1:]
    return [Ratio(arm.name, arm.name + suffix, figure) for arm in arms for suffix in suffixes]
