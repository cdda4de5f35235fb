# SPDX-License-Identifier: BSD-3-Clause
"""Plans, measures and reports."""

import contextlib
import importlib.util
import os
import shlex
import signal
import sys
import time
from pathlib import Path

from . import digest, drives, manual, report, studies, tables
from .beds import Bed
from .machine import BenchError
from .memory import MemoryShortage
from .options import Options, parse
from .plan import Trial
from .results import Results
from .runner import Runner


def _facts(options: Options, bed: Bed) -> dict[str, str]:
    transport = options.transport.upper()
    devices = ", ".join(options.drives or options.nqns) or "null devices, unless stated"
    if not options.target_is_running:
        transport += f", {options.in_capsule} bytes in the capsule"
        transport += f", shared receive queue {options.srq}" * (options.transport == "rdma")
    return bed.facts() | {
        "Transport": transport,
        "Devices": devices + ", preconditioned" * options.precondition,
        "Rounds": f"{options.rounds} of {options.seconds:g} s, after {options.ramp:g} s of ramp"
        + f" ({max(options.ramp, options.settle):g} s with `--iface`, or for writes to a file)",
        "Flags": f"`{shlex.join(sys.argv[1:])}`",
        "Date": time.strftime("%Y-%m-%d %H:%M %Z"),
    }


def _notes(options: Options, bed: Bed, trials: list[Trial]) -> list[str]:
    empty = "; ".join(trial.title for trial in trials if not trial.arms)
    notes = {
        "SPDK was not measured: SPDK_TGT names no nvmf_tgt.": not options.spdk_tgt
        and not options.target_is_running,
        f"Left out, for want of SPDK_PERF or of a path in --paths: {empty}.": empty,
        "Workloads that write were left out: --overwrite allows them.": not options.may_write,
        "The target's CPU is unknown without --target-prefix.": options.target_is_running,
        "On one machine, Linux's target and host also work on the other side's cores. So that "
        "target has no CPU figures, and the host's are rough.": bed.is_one_machine
        and (options.linux_target or options.linux_host),
    }
    return [text for text, applies in notes.items() if applies]


def _check_programs(options: Options, bed: Bed) -> None:
    there = [command[0] for _, command in options.others] + [options.spdk_tgt]
    there += [] if options.target_is_running else [options.on_target("nvmfxd")]
    here = [str(options.build / "bin" / "nvmfxperf"), options.spdk_perf]
    for side, machine, programs in (("target", bed.target, there), ("host", bed.host, here)):
        for program in filter(None, programs):
            if not machine.shell(f'[ ! -x "$(command -v {shlex.quote(program)})" ] || echo found'):
                raise BenchError(f"{program}: no such program on the {side}'s machine")


def _measure(options: Options, results: Results, folder: Path) -> None:
    with Bed(options) as bed:
        bed.choose_cores()
        _check_programs(options, bed)
        trials = studies.plan(options)
        results["facts"], results["notes"] = _facts(options, bed), _notes(options, bed, trials)
        print(report.heading(results), flush=True)
        report.save(results, folder)
        for address in options.drives:
            drives.borrow(options, bed.target, address)
        if options.precondition:
            print(f"preconditioning {', '.join(options.drives)}", file=sys.stderr, flush=True)
            drives.precondition(options, bed.target)
        trials = [trial for trial in trials if trial.arms]
        with contextlib.closing(Runner(options, bed)) as runner:
            for number, trial in enumerate(trials, 1):
                print(f"## {trial.study}, {trial.title} [{number}/{len(trials)}]\n", flush=True)
                results["trials"].append(runner.run(trial, trials[number:]))
                print(tables.trial_tables(results["trials"][-1]), flush=True)
                report.save(results, folder)


def _publish(options: Options, results: Results, folder: Path) -> None:
    if goals := [trial for trial in results["trials"] if trial["study"] == "goals"]:
        print(digest.of_study(goals), flush=True)
    print(f"Report: {report.write(results, folder, not options.no_plots)}")
    if options.update_docs:
        for file in manual.update(results, folder, options.update_docs):
            print(f"Updated: {file}")


def _run(options: Options) -> str | None:
    """Returns what went wrong. What was measured before that is reported all the same."""
    folder = options.output or options.build / "bench" / "report"
    if not options.no_plots and not importlib.util.find_spec("matplotlib"):
        return "the plots need matplotlib; run: apt-get install python3-matplotlib"
    if options.from_json:
        try:
            _publish(options, report.load(options.from_json), folder)
        except (ValueError, LookupError, TypeError):
            return (
                f"{' or '.join(map(str, options.from_json))}: not a results.json of this benchmark"
            )
        return None
    if os.geteuid() != 0 and not options.address:
        return "network namespaces and XDP need root; run: sudo make bench"

    results, problem = Results(facts={}, notes=[], trials=[]), None
    try:
        _measure(options, results, folder)
    except KeyboardInterrupt:
        problem = "interrupted, and cleaned up"
    except (BenchError, MemoryShortage) as error:
        problem = str(error)
    if trials := results["trials"]:
        results["notes"] += [f"The run ended early: {problem}"] if problem else []
        _publish(options, results, folder)
    if any(arm["failure"] for trial in trials for arm in trial["arms"].values()):
        problem = problem or "some measurements failed; their causes are above and in the report"
    return problem


def main() -> None:
    options = parse()
    os.environ["PATH"] += ":/usr/sbin:/sbin"
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    try:
        problem = _run(options)
    except (OSError, BenchError) as error:
        problem = str(error)
    sys.exit(problem and f"bench: {problem}")


if __name__ == "__main__":
    main()
