# SPDX-License-Identifier: BSD-3-Clause
"""`make bench` from end to end, with very short runs. No figure is judged."""

import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest
from test_demo import programs_with

from lab import NQN, PATIENCE, require, require_root, wait_until
from lab.target import Target, cores

TESTS = Path(__file__).resolve().parents[1]
BRIEF = ("--rounds=1", "--seconds=0.02", "--ramp=0", "--settle=0")


class Bench:
    def __init__(self, lab, *flags, prefix=(), plots=False):
        require_root()
        require(len(os.sched_getaffinity(0)) > 1, "the benchmark needs two cores")
        self.folder, self.tmpdir = lab.directory(), lab.directory()
        command = [*prefix, sys.executable, "-B", "-m", "bench", f"--build={lab.bin_dir.parent}"]
        command += [f"--output={self.folder}", f"--file-dir={self.tmpdir}", *BRIEF, *flags]
        command += [] if plots else ["--no-plots"]
        own = {"PYTHONPATH": str(TESTS), "TMPDIR": str(self.tmpdir)}
        self.process = subprocess.Popen(
            command,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            env=os.environ | own | {"SPDK_TGT": "", "SPDK_PERF": ""},
        )
        lab.enter_context(self.process)
        lab.callback(self.process.terminate)

    def programs(self):
        """{pid: arguments} of all that it has started, which inherit its TMPDIR."""
        found = {}
        for folder in Path("/proc").glob("[0-9]*"):
            try:
                if f"TMPDIR={self.tmpdir}".encode() in (folder / "environ").read_bytes():
                    found[folder.name] = (folder / "cmdline").read_text().split("\0")
            except OSError:
                continue
        return found

    def finish(self, status=0):
        """Returns the trials, having checked that nothing is left."""
        self.output = self.process.communicate(timeout=10 * PATIENCE)[0]
        assert self.process.returncode == status, self.output
        assert "Traceback" not in self.output and "clean up" not in self.output, self.output
        assert not self.programs() and not list(self.tmpdir.iterdir())
        file = self.folder / "results.json"
        return json.loads(file.read_text())["trials"] if file.exists() else []

    @property
    def report(self):
        return (self.folder / "report.md").read_text()


def sample(trial, arm):
    (only,) = trial["arms"][arm]["samples"]
    return only


def test_goals(lab):
    rows = "read-4k,write-128k,many-write,ram,digests,connections"
    bench = Bench(lab, f"--rows={rows}")
    read, write, many, ram, digests, connections = bench.finish()
    assert sample(read, "XDP")["counters"]["xdp_commands"] > 0
    assert sample(read, "socket")["counters"]["xdp_commands"] == 0
    assert sample(read, "XDP")["report"]["depth"] == 128
    assert "--path" not in read["arms"]["--iface"]["settings"]["command"]
    assert "72,4144,128,1," in " ".join(sample(read, "bare socket")["command"])
    assert "131144,24,16,1," in " ".join(sample(write, "bare socket")["command"])
    assert "4168,24,4,32," in " ".join(sample(many, "bare socket")["command"])
    assert sample(many, "XDP")["counters"]["lifts"] == 32
    assert sample(ram, "socket")["figures"]["peak_mib"] > 256, "the RAM disk was not filled"
    assert {"-H", "-I"} <= set(sample(digests, "socket")["command"])
    assert sample(connections, "XDP x64")["counters"]["lifts"] == 64
    rates = [sample(read, arm)["figures"]["iops"] for arm in ("--iface", "socket")]
    assert read["ratios"][0]["rounds"] == [rates[0] / rates[1]]
    for text in (bench.output, bench.report):
        assert re.search(r"--iface / socket +\| IOPS \| [\d.]+ \([\d.]+-[\d.]+\) +\| 0.95", text)
        assert re.search(r"4 KiB read, depth 128 +\| [01] of 1 ", text)
        assert "SPDK was not measured" in text


def test_tls_is_measured_against_the_plain_path_and_the_cipher(lab):
    (trial,) = Bench(lab, "--rows=tls-read-128k", "--paths=socket").finish()
    secured, plain, cipher = (sample(trial, arm) for arm in trial["arms"])
    assert (secured["counters"]["tls_handshakes"], plain["counters"]["tls_handshakes"]) == (2, 0)
    allowed = 1 / (1 / plain["figures"]["iops"] + 1 / cipher["figures"]["iops"])
    assert trial["ratios"][0]["rounds"] == [pytest.approx(secured["figures"]["iops"] / allowed)]


def test_a_file_is_measured_with_and_without_a_target(lab):
    (trial,) = Bench(lab, "--rows=file-write-4k", "--paths=socket").finish()
    assert list(trial["arms"]) == ["socket", "bare file"]
    assert sample(trial, "socket")["counters"]["socket_commands"] > 0
    assert trial["arms"]["bare file"]["settings"]["file"] in sample(trial, "bare file")["command"]


def test_a_second_build_takes_turns(lab):
    """Each start of nvmfxperf records the state of both daemons."""
    notes = lab.directory()
    script = f"""
        for file in {notes}/*.pid; do
            # A stop takes a moment to arrive.
            for try in $(seq 3000); do
                daemon=$(tr -d ' ' </proc/$(cat $file)/task/$(cat $file)/children)
                state=$(cut -d' ' -f3 /proc/$daemon/stat)
                [ $state = T ] && break
                ip link show host0 | grep -q "link-netns $(cat $file.name)" && break
                sleep 0.01
            done
            [ $state = T ] || echo -n "$(basename $file .pid) " >>{notes}/running
        done
        exec "$real" "$@"
    """
    build = lab.directory()
    (build / "bin").symlink_to(programs_with(lab, "nvmfxperf", script))

    def noting(name):
        note = f"echo $$ >{notes}/{name}.pid; ip netns identify >{notes}/{name}.pid.name"
        return programs_with(lab, "nvmfxd", f'{note}; exec "$real" "$@"')

    builds = [f"--target-bin={noting('new')}", f"--nvmfxd=old={noting('old')}/nvmfxd --poll"]
    load = ["--studies=paths", "--paths=xdp", "--workloads=4k-write", "--rounds=3"]
    bench = Bench(lab, f"--build={build}", *builds, *load)
    (trial,) = bench.finish()
    assert (notes / "running").read_text().split() == ["new", "old", "old", "new", "new", "old"]
    assert "--poll" in trial["arms"]["XDP (old)"]["settings"]["command"]
    (ratio,) = trial["ratios"]
    assert (ratio["arm"], ratio["base"], len(ratio["rounds"])) == ("XDP", "XDP (old)", 3)


def test_four_studies_on_a_machine_behind_a_prefix(lab):
    network = lab.network()
    # Like ssh, it greets, joins its arguments for a shell, and leads to another boot.
    login = lab.directory() / "login"
    login.write_text(
        'mount --no-mtab --bind "$0" /proc/sys/kernel/random/boot_id; echo Welcome; eval "$*"'
    )
    prefix = f"ip netns exec {network.target.name} sh -e {login}"
    where = [f"--address={network.target_address(6)}", f"--target-prefix={prefix}"]
    where += ["--iface=target0", f"--target-cores={cores(2)}", f"--host-core={cores(1)}"]
    what = ["--workloads=8k-mix", "--paths=socket,xdp"]
    bench = Bench(lab, *where, *what, prefix=network.host.prefix, plots=True)
    trials = bench.finish()
    assert [(trial["study"], trial["x"]) for trial in trials] == [
        ("target-cores", 1),
        ("target-cores", 2),
        ("host-cores", 1),
        ("latency", 0),
        *(("connections", count) for count in (1, 2, 4, 8, 16)),
    ]
    for count, trial in enumerate(trials[:2], 1):
        assert cores(count) in trial["arms"]["XDP"]["settings"]["command"]
    assert sample(trials[-1], "XDP")["report"]["connections"] == 2 * 16
    assert sample(trials[3], "socket")["report"]["depth"] == 1
    figures = sample(trials[0], "XDP")["figures"]
    assert figures["target_working"] > 0 and figures["p99.999"] >= figures["p50"] > 0
    assert any(sample(trial, "XDP")["figures"].get("iops_per_target_core") for trial in trials)
    assert bench.report.count("this study has one point") == 1
    plots = re.findall(r"!\[.*\]\((.*)\)", bench.report)
    assert len(plots) == 4
    for plot in plots:
        assert {"socket", "XDP"} <= set(ElementTree.parse(bench.folder / plot).getroot().itertext())
    assert not network.xdp_attached()


def test_spdk_gets_the_same_transport_and_its_own_settings(lab):
    """nvmfxd answers SPDK's calls, so it can stand in."""
    script = 'exec "$real" start --empty --rpc-socket "${@: -1}"'
    flags = [f"--spdk-tgt={programs_with(lab, 'nvmfxd', script)}/nvmfxd", "--rows=digests"]
    (trial,) = Bench(lab, *flags, "--spdk-sock=enable_quickack=true").finish()
    ours, theirs = (trial["arms"][name]["settings"] for name in ("socket", "SPDK"))
    assert ours["nvmf_create_transport"] == theirs["nvmf_create_transport"]
    sock = theirs["sock_impl_set_options"]
    assert (sock["enable_zerocopy_send_server"], sock["enable_quickack"]) == (False, True)
    assert [(each["base"], len(each["rounds"])) for each in trial["ratios"]] == [("SPDK", 1)]


@pytest.mark.parametrize("overwrite", [False, True])
def test_running_target_is_written_only_when_asked(lab, overwrite):
    disk = lab.file(1 << 20)
    disk.write_bytes(data := os.urandom(1 << 20))
    host_nqn = "nqn.2014-08.org.example:bench"
    target = Target(lab, "socket", disk, flags=["--allow-host", host_nqn])
    flags = [f"--address={target.address}", f"--nqn={NQN}", f"--host-nqn={host_nqn}"]
    flags += ["--studies=latency", *["--overwrite"] * overwrite]
    trials = Bench(lab, *flags, prefix=target.network.host.prefix).finish()
    assert len(trials) == (3 if overwrite else 1)
    assert "target_busy" not in sample(trials[0], "running target")["figures"]
    assert (disk.read_bytes() != data) == overwrite


def test_failed_arms_are_named_and_the_others_go_on(lab):
    no_xdp = programs_with(lab, "nvmfxd", 'exec "$real" "${@:1:4}" "${@:11}"') / "nvmfxd"
    others = [f"--nvmfxd=plain={no_xdp}", "--nvmfxd=dead=/bin/false"]
    bench = Bench(lab, "--studies=paths", "--paths=ring", "--workloads=4k-read", *others)
    (trial,) = bench.finish(1)
    assert trial["arms"]["XDP ring"]["settings"]["interfaces"][0]["transmit"] == "ring"
    assert sample(trial, "XDP ring")["figures"]["iops"] > 0
    assert "took the other path" in trial["arms"]["XDP ring (plain)"]["failure"]
    assert "ended before it was ready" in trial["arms"]["XDP ring (dead)"]["failure"]
    assert "XDP ring (dead) (FAILED)" in bench.report


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [
        (["--spdk-tgt=/absent/nvmf_tgt"], "/absent/nvmf_tgt: no such program on the target's"),
        (["--address=127.0.0.1", "--target-prefix=false"], "false: no answer"),
        (["--target-cores=9999"], "there is no core 9999"),
    ],
)
def test_what_is_missing_is_found_before_measuring(lab, flags, complaint):
    bench = Bench(lab, *flags, prefix=lab.namespace().prefix)
    assert bench.finish(1) == [] and complaint in bench.output


def test_interrupted_run_leaves_nothing(lab):
    bench = Bench(lab, "--rows=read-4k", f"--seconds={PATIENCE}")

    def loads():
        """Until it has become nvmfxperf, the process may not have entered its namespace."""
        programs = bench.programs().items()
        return [pid for pid, words in programs if "nvmfxperf" in words[0] and "randread" in words]

    (pid,) = wait_until(loads, "nvmfxperf")
    namespace = Path("/run/netns", subprocess.getoutput(f"ip netns identify {pid}"))
    assert namespace.is_file()
    bench.process.send_signal(signal.SIGINT)
    bench.finish(1)
    assert "interrupted" in bench.output and not namespace.exists()


@pytest.mark.parametrize("mtu", ["1500", "9000"])
@pytest.mark.parametrize("kind", ["read", "read-data", "write"])
@pytest.mark.parametrize(("prefix", "size"), [("", "4 KiB"), ("large-", "128 KiB")])
def test_the_worker_alone_answers_every_command_on_memory_rings(bin_dir, prefix, size, kind, mtu):
    # It ends without taking its rig apart.
    environment = os.environ | {"ASAN_OPTIONS": "detect_leaks=0"}
    command = [bin_dir.parent / "bench" / "rings", prefix + kind, mtu, "2"]
    report = subprocess.check_output(command, text=True, env=environment, timeout=PATIENCE)
    load = f"{size} {kind.replace('-', ' of ')}"
    assert re.fullmatch(rf"{load}, MTU {mtu}: \d+ ns \(\d+-\d+\), \d+ Gb/s\n", report)
