# SPDX-License-Identifier: BSD-3-Clause
"""nvmfxperf's command line, and its runs against nvmfxd. See also test_perf_protocol.py."""

import contextlib
import json
import os
import re
import subprocess

import pytest

from lab import NQN, require, transport_id, wait_until
from lab.perf import Perf
from lab.target import MIB, Target

HERE = "trtype:TCP traddr:127.0.0.1"
ABSENT_CORE = max(os.sched_getaffinity(0)) + 1


@pytest.fixture(scope="module")
def empty(module_lab):
    """A namespace in which nothing listens."""
    return module_lab.namespace()


@pytest.fixture(scope="module")
def target(module_lab):
    return Target(module_lab, "socket", "ram:8M", "ram:8M")


def run(target, *flags, where=None):
    where = where or transport_id(target.address)
    return target.lab.run(target.network.host, "nvmfxperf", "-r", where, "-t", 0.05, *flags)


def report_of(result):
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [
        ([], "no target"),
        (["--bogus"], "unrecognized option '--bogus'"),
        (["--secret=DHHC-1:00:c2VjcmV0:"], "'--secret=DHHC-1:***'"),
        (["-HX"], "invalid option -- 'X'"),
        (["-q"], "requires an argument -- 'q'"),
        (["-r", "trtype:TCP", "traddr:127.0.0.1"], "traddr is missing"),
        (["-r", HERE, "ns:1"], "put quotes around"),
        (["-r", "traddr:127.0.0.1"], "trtype is missing"),
        (["-r", "trtype:FC traddr:127.0.0.1"], "use TCP"),
        (["-r", f"{HERE} adrfam:IB"], "use IPv4 or IPv6"),
        (["-r", f"{HERE} trsvcid:65536"], "trsvcid"),
        (["-r", f"{HERE} ns:0"], "ns: "),
        (["-r", f"{HERE} port:1"], 'unknown key "port"'),
        (["-r", f"{HERE} subnqn"], "has no value"),
        (["-r", f"{HERE} subnqn:{'n' * 224}"], "longer than 223"),
        (["-q", "0"], "-q: "),
        (["-q", "-1"], "-q: "),
        (["-o", "1000"], "multiple of 512"),
        (["-o", "4X"], "not a size"),
        (["-o", "4G"], "to 1 GiB"),
        (["-w", "trim\n"], '"trim\\x0a" is not one of'),
        (["-M", "101"], "0 to 100"),
        (["-t", "0"], "seconds"),
        (["-t", "nan"], "seconds"),
        (["-a", "-1"], "-a: "),
        (["-a", ""], "seconds from 0 to"),
        (["--reconnect", "x"], "--reconnect: "),
        (["--device"], "'--device' requires an argument"),
        (["identify", "/absent"], "unexpected argument"),
        (["--device", "absent", "-q", "32769"], "at most 32768"),
        (["identify"], "no target"),
        (["identify", "-r", HERE, "--verify"], "'--verify'; see `nvmfxperf identify --help`"),
        (["-r", HERE, "discover"], "must be the first"),
        (["-P", "0"], "-P: "),
        (["-c", "0"], "a list such as [0]"),
        (["-c", "[0"], "names no core"),
        (["-c", hex(1 << ABSENT_CORE)], f"core {ABSENT_CORE} is absent"),
        (["-r", HERE, "-s", "4096"], "no longer the I/O size; give that with -o"),
        (["-r", f"{HERE} hostsvcid:5000"], "a port of its own"),
        (["-r", "trtype:PCIe traddr:1:0.0", "-b", "2:0.0"], "-b leaves out 1:0.0"),
        (["-b", "nvme0"], "not a PCI address"),
        (["-r", HERE, "-S", "ssl"], "TLS needs a key; add --psk-path"),
        (["-r", HERE, "--psk-path", "absent"], "absent: cannot read"),
        (["-r", HERE, "--dhchap-ctrlr-key", "absent"], "give the host's DH-HMAC-CHAP key too"),
        (["-V"], "-V: a Volume Management Device"),
        (["-d", "5%x"], "percentage"),
        (["-d", "9", "-a", "1"], "leave out -a"),
        (["-F", "nan"], "-F: "),
        (["-A", "96"], "power of two"),
        (["-Q", "1", "--verify"], "leave out -Q"),
        (["--io-queue-size", "1"], "--io-queue-size: "),
        (["--seed", "x"], "--seed: "),
        (["-r", HERE, "--working-set", "1K"], "less than one I/O"),
    ],
)
def test_wrong_command_line(lab, empty, flags, complaint):
    result = lab.run(empty, "nvmfxperf", *flags)
    assert (result.returncode, result.stdout) == (2, "")
    (line,) = result.stderr.splitlines()
    assert complaint in line


def test_help_and_the_manual_name_the_same_flags(lab, empty, request):
    help_text = lab.run(empty, "nvmfxperf", "--help", check=True).stdout
    manual = (request.config.rootpath / "docs/reference/nvmfxperf.md").read_text()
    flags = set(re.findall(r"--[a-z-]{2,}", help_text))
    assert "--verify" in flags and "Examples" in help_text
    assert flags == set(re.findall(r"--[a-z][a-z-]+", manual))


def test_nothing_listens(lab, empty):
    result = lab.run(empty, "nvmfxperf", "-r", HERE)
    assert result.returncode == 1
    assert "127.0.0.1:4420: cannot connect: Connection refused" in result.stderr


@pytest.mark.parametrize(
    ("flags", "reads", "writes"),
    [
        ("-w read", True, False),
        ("-w randread -M 0", True, False),
        ("-w write", False, True),
        ("-w randwrite", False, True),
        ("-w rw", True, True),
        ("-w randrw -M 70 -HI --disable-sq-flow-control", True, True),
        ("-w randrw -M 100", True, False),
        ("-w randrw -M 0", False, True),
    ],
)
def test_patterns(target, flags, reads, writes):
    if not writes:
        report_of(run(target, "-w", "write", "-o", "128K", "--verify", "--json"))
    report = report_of(run(target, *flags.split(), "--verify", "--json"))
    assert (report["reads"] > 0, report["writes"] > 0) == (reads, writes)
    assert report["verified_blocks"] > 0 and report["errors"] == 0


def test_figures_agree_with_each_other_and_with_the_target(target):
    before = target.daemon.counters()["socket_commands"]
    report = report_of(run(target, "-q8", "--io-size=8KiB", "-P", 2, "--json"))
    carried = target.daemon.counters()["socket_commands"] - before
    assert 0 <= carried - report["ios"] < 50, "the rest are Fabrics and admin commands"
    assert (report["depth"], report["connections"], report["verified_blocks"]) == (16, 4, 0)
    assert report["seconds"] >= 0.05
    assert report["iops"] == pytest.approx(report["ios"] / report["seconds"], rel=0.02)
    assert report["mib_per_second"] == pytest.approx(report["iops"] * 8192 / MIB, abs=0.01)
    latency = report["latency_us"]
    names = ("p50", "p90", "p99", "p99.9", "p99.99", "p99.999", "max")
    ascending = [latency[name] for name in names]
    assert ascending == sorted(ascending) and 0 < latency["mean"] <= latency["max"]
    # Little's law: no more than `depth` were ever in flight.
    assert report["iops"] * latency["mean"] / 1e6 <= 16.1


def test_figures_of_namespaces_and_cores_add_up(target):
    cores = sorted(os.sched_getaffinity(0))[:2]
    require(len(cores) == 2, "needs two cores")
    flags = ["-c", f"{cores[0]},{cores[1]}", "--use-every-core", "-w", "rw", "--verify"]
    report = report_of(run(target, *flags, "--json"))
    assert report["connections"] == 4
    assert [each["nsid"] for each in report["namespaces"]] == [1, 2]
    assert [each["core"] for each in report["cores"]] == cores
    for parts in (report["namespaces"], report["cores"]):
        for name in ("ios", "reads", "writes", "verified_blocks"):
            assert sum(each[name] for each in parts) == report[name]
        assert all(each["ios"] > 0 for each in parts)
        assert sum(each["iops"] for each in parts) == pytest.approx(report["iops"], abs=0.01)
    used = [each["cpu"]["us_per_io"] * each["ios"] for each in report["cores"]]
    assert all(used)
    assert sum(used) == pytest.approx(report["cpu"]["us_per_io"] * report["ios"], rel=0.01)
    assert re.search(
        rf"^CORE .*\n +{cores[0]} .*%\n +{cores[1]} ", run(target, *flags).stdout, re.M
    )


def test_warm_up_is_not_counted_and_progress_is_shown(lab, clock, target):
    def carried():
        return target.daemon.counters()["socket_commands"] - before

    before = target.daemon.counters()["socket_commands"]
    flags = ["-a", 3600, "--progress", "-k", 0, "--timeout", 7200]
    load = {"workload": "randread", "depth": 1, "seconds": 3600, "verify": False}
    with clock.installed():
        perf = lab.start_perf(target.network.host, target.address, *flags, **load)
    wait_until(lambda: perf.stderr and carried() > 100, "I/O and its progress")
    clock.advance(3600)
    wait_until(lambda: re.search("measuring: [1-9]", perf.stderr), "the measurement")
    perf.interrupt()
    report = perf.result()
    assert report["warmup_seconds"] == 3600 and carried() - report["ios"] > 50
    assert re.fullmatch(r"(\d+ s, [a-z ]+: \d+ IOPS, [\d.]+ MiB/s\n)+", perf.stderr)
    assert re.match(r"\d+ s, warming up: [1-9]", perf.stderr)


def test_progress_on_a_terminal_is_erased(target):
    screen, terminal = os.openpty()
    command = [target.lab.bin_dir / "nvmfxperf", "-r", transport_id(target.address)]
    command = [*target.network.host.prefix, *command, "-q", "1", "-t", "3600", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=terminal) as perf:
        os.close(terminal)
        try:
            shown = os.read(screen, 1)
        finally:
            perf.terminate()
        assert json.load(perf.stdout)["ios"] > 0
    with contextlib.suppress(OSError):  # how a terminal ends
        while more := os.read(screen, 4096):
            shown += more
    os.close(screen)
    assert re.fullmatch(rb"(\r\x1b\[K\d+ s, measuring: [^\n\r]+)+\r\x1b\[K", shown)


def test_text_report(target):
    lines = run(target, "-w", "randrw", "--verify").stdout
    for expected in (
        r"IOPS +[1-9]",
        r"MiB/s +\d",
        r"mean .*p50 .*p99 .*p99\.9 .*max ",
        r"CPU +\d",
        "errors +0",
        rf"{NQN} at \S+ +2 +[1-9]",
    ):
        assert re.search(expected, lines), lines


def test_discovery_and_one_namespace(target):
    where = f"trtype=tcp traddr={target.address} ns=2"
    assert report_of(run(target, "--json", where=where))["connections"] == 1


def test_io_larger_than_the_targets_limit(target):
    report = report_of(run(target, "-o", "4M", "-w", "write", "--verify", "--json"))
    assert report["depth"] == 4, "two I/Os fit in each namespace"
    assert report["verified_blocks"] >= 16 * MIB // 4096


@pytest.mark.parametrize("form", ["mask", "list", "bracketed"])
def test_cores_share_a_namespace_without_colliding(target, form):
    cores = sorted(os.sched_getaffinity(0))[:2]
    require(len(cores) == 2, "needs two cores")
    listed = ",".join(map(str, cores))
    text = {"mask": hex(sum(1 << core for core in cores)), "list": listed}.get(form, f"[{listed}]")
    where = transport_id(target.address) + " ns:1"
    report = report_of(run(target, "-c", text, "-w", "rw", "--verify", "--json", where=where))
    assert report["connections"] == 2 and report["verified_blocks"] > 0


def test_unknown_subsystem_and_namespace(target):
    result = run(target, where=transport_id(target.address, nqn=f"{NQN}:absent"))
    assert result.returncode == 1 and "no such subsystem" in result.stderr
    result = run(target, where=transport_id(target.address) + " ns:9")
    assert result.returncode == 1 and "namespace 9" in result.stderr


def test_host_nqn_over_ipv6(lab):
    allowed = "nqn.2014-08.org.example:allowed"
    guarded = Target(lab, "socket", "ram:1M", family=6, flags=["--allow-host", allowed])
    refused = run(guarded)
    assert refused.returncode == 1 and "does not allow host" in refused.stderr
    where = f"{transport_id(guarded.address)} hostnqn:{allowed}"
    assert report_of(run(guarded, "--json", where=where))["ios"] > 0


def test_verify_catches_the_null_device(lab):
    result = run(Target(lab, "socket", "null:1M"), "-w", "write", "-q", 1, "--verify", "--json")
    assert result.returncode == 1 and "mismatch at LBA 0: it is all zeros" in result.stderr
    report = json.loads(result.stdout)
    assert report["errors"] == 1 and "LBA 0" in report["first_error"]


def test_verify_catches_a_file_altered_underneath(lab):
    path = lab.file(MIB)
    served = Target(lab, "socket", path)
    block_size = served.rpc("bdev_get_bdevs")[0]["block_size"]
    lab.perf(served.network.host, served.address, workload="write", seconds=0.01)
    perf = lab.start_perf(served.network.host, served.address, workload="read", seconds=3600)
    with path.open("r+b") as file:
        file.seek(5 * block_size + 100)
        byte = file.read(1)[0]
        os.pwrite(file.fileno(), bytes([byte ^ 1]), 5 * block_size + 100)
    perf.wait(status=1)
    assert "mismatch at LBA 5: byte 100 is wrong" in perf.stderr


def test_a_run_after_a_killed_one_finds_a_namespace_with_new_data(lab):
    served = Target(lab, "socket", "ram:1M")
    where = f"{transport_id(served.address)} hostnqn:nqn.2014-08.org.example:perf"
    command = [lab.bin_dir / "nvmfxperf", "-r", where, "-q", 1, "-t", 3600]
    killed = Perf(served.network.host, command, lab.directory())
    lab.callback(killed.kill)
    wait_until(lambda: served.daemon.counters()["socket_commands"] > 10, "the first run")
    killed.kill()
    served.rpc("bdev_malloc_delete", name="Malloc0")
    served.add_ram_disk(NQN, nsid=1)
    assert report_of(run(served, "--json", where=where))["ios"] > 0


def test_target_dies(lab):
    victim = Target(lab, "socket", "null:1M")
    perf = lab.start_perf(victim.network.host, victim.address, verify=False, seconds=3600)
    wait_until(lambda: victim.daemon.counters()["socket_commands"] > 1000, "I/O")
    victim.daemon.kill()
    perf.wait(status=1)
    assert "connection lost" in perf.stderr
