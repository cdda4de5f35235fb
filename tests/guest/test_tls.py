# SPDX-License-Identifier: BSD-3-Clause
"""Linux's host, with tlshd and nvme-cli's keys, against TLS on the XDP path."""

import contextlib
import json
import re
import shlex
from pathlib import Path

import pytest
from fio_load import FioLoad
from tls_host import NEWER, STABLE, LinuxTls
from vm import PATIENCE, Target
from vm.target import HOST_NQN, RPC_SOCKET

from lab import NQN, PORT, wait_until
from lab.guides import examples
from lab.nvme.tls import TlsKey
from lab.shim import build_shim
from lab.soak import repeat
from lab.state import DISCOVERY

TARGET_KEY, HOST_KEY = "/run/target.tls", "/etc/nvme/tls.key"
CONNECT = f"nvme connect -t tcp -a {Target.IPV4} -s {PORT} -n {NQN}"
PATIENT = f"--keep-alive-tmo={PATIENCE}"
CONTROLLERS = "/sys/class/nvme-fabrics/ctl"


class TlsTarget(Target):
    @staticmethod
    def command(program, *arguments):
        keyed = ["--allow-host", HOST_NQN, "--tls-key", TARGET_KEY]
        command = Target.command(program, *keyed, *arguments)
        return [word for word in command if word != "--allow-any-host"]


class Bench:
    """A target and a host that have the same key, which is not yet in the host's keyring."""

    def __init__(self, rig, linux, *flags, bits=256, cores="1"):
        self.rig, self.guest, self.linux = rig, rig.guest, linux
        self.key = self.make_key(bits)
        target = TlsTarget(self.guest, rig.program, "--cores", cores, "--ns=ram:16M", *flags)
        self.target = rig.enter_context(contextlib.closing(target))
        rig.callback(self.guest.run, "nvme", "disconnect", "--nqn", NQN)

    def make_key(self, bits):
        key = self.linux.make_key(TARGET_KEY, bits)
        self.guest.run("cp", "-p", TARGET_KEY, HOST_KEY)
        return key

    def verb(self, line):
        return self.guest.run(self.rig.program, *shlex.split(line), "--rpc-socket", RPC_SOCKET)

    def run_printed(self, output, *options):
        lines = re.findall(rf"^  (nvme check-tls-key .*|{CONNECT} .*)$", output, re.MULTILINE)
        assert len(lines) == 2, output
        self.linux.run(" ".join(["\n".join(lines), PATIENT, *options]))
        return self.disk()

    def disk(self):
        return self.guest.await_disks(f"{CONTROLLERS}/nvme*/nvme*n*", 1)[0]

    def secured_queues(self):
        qpairs = self.target.rpc("nvmf_subsystem_get_qpairs", nqn=NQN)
        assert all(each["tls"] for each in qpairs), qpairs
        return qpairs

    def await_refusal(self, *causes):
        """Ends the test."""
        wait_until(lambda: all(each in self.target.log for each in causes), causes, PATIENCE)
        self.rig.close_and_forbid("new ctrl")

    def check_io(self, disk):
        assert self.rig.write_random(disk, 0, 1 << 18) == self.rig.read_digest(disk, 0, 1 << 18)
        assert {flow["path"] for flow in self.target.status()["flows"] if flow["qid"]} == {"xdp"}


@pytest.fixture(scope="module", params=[STABLE, repeat(NEWER)])
def tlshd(guest, module_lab, request):
    source = Path(__file__).with_name("no_record_limit.c")
    preload = build_shim(module_lab, source) if request.param == NEWER else None
    with LinuxTls(guest, request.param, preload).present() as linux:
        yield linux


@pytest.fixture
def linux(tlshd):
    yield tlshd
    tlshd.forget_keys()


def test_the_printed_commands_then_fio_across_moves_an_upgrade_and_a_new_key(rig, guest, linux):
    bench = Bench(rig, linux, cores="0,1")
    disk = bench.run_printed(bench.target.log, "--nr-io-queues=2")
    assert len(bench.secured_queues()) == 3
    guest.run("dmesg", "--clear")
    with FioLoad(bench.target, disk) as load:
        load.advance_on("xdp")
        load.tour()
        assert bench.target.status()["counters"]["hand_backs"] == 4
        bench.verb("upgrade")
        load.advance_on("xdp")

        keys = bench.key, bench.make_key(256)
        printed = bench.verb(f"host set {HOST_NQN} --tls-key {TARGET_KEY}").stdout
        load.advance_on("xdp")
        linux.run("keyctl unlink $(keyctl rlist %:.nvme) %:.nvme")
        linux.run(re.search("nvme check-tls-key .*", printed)[0])
        load.advance_on("xdp")
    assert "nvme" not in guest.run("dmesg").stdout

    guest.shell(f"echo 1 >$(echo {CONTROLLERS}/nvme*/reset_controller)")
    bench.check_io(disk)
    assert bench.target.status()["counters"]["tls_handshakes"] == 2 * 3
    assert not [key for key in keys if key.split(":")[2] in bench.target.log]


@pytest.mark.parametrize(("bits", "version"), [(256, 1), (256, 0), (384, 1), repeat(384, 0)])
def test_hashes_and_identity_versions(rig, linux, bits, version):
    """Also checks the derivations of tests/lab's host, which other tests use, against nvme-cli."""
    bench = Bench(rig, linux, bits=bits)
    linux.insert_key(HOST_KEY, NQN, version)
    identity, _, derived = linux.run("nvme tls-key --export").stdout.strip().rpartition(" ")
    ours = TlsKey.parse(bench.key).psk(HOST_NQN, NQN, version, compat=linux.suite == STABLE)
    assert (identity.encode(), TlsKey.parse(derived).secret) == ours

    connect = f"{CONNECT} --tls {PATIENT} --nr-io-queues=1 --hdr-digest --data-digest"
    if (bits, linux.suite) == (384, STABLE):
        assert linux.run(connect, check=False).returncode
        bench.await_refusal("only with GnuTLS 3.8.11")
        return
    linux.run(connect)
    assert [each["tls"][-3:] for each in bench.secured_queues()] == [str(bits)] * 2
    bench.check_io(bench.disk())


def test_discovery_over_tls_and_authentication_inside_it(rig, guest, linux):
    secret = linux.run("umask 077; nvme gen-dhchap-key | tee /run/dhchap.key").stdout.strip()
    bench = Bench(rig, linux, "--dhchap-key=/run/dhchap.key", "--discovery")
    bench.target.rpc("nvmf_set_config", dhchap_dhgroups=["null"])

    (block,) = examples("tls.md", "Discovery")
    over_tls = block.replace("192.0.2.1", Target.IPV4).strip()
    for command in (over_tls, f"nvme discover -t tcp -a {Target.IPV4}"):
        output = linux.run(f"{command} {PATIENT} --output-format=json").stdout
        records = json.loads(output[output.index("{") :])["records"]
        own, entry = (each for each in records if each["traddr"] == Target.IPV4)
        assert (own["subnqn"], entry["subnqn"]) == (DISCOVERY, NQN)
        assert (entry["sectype"], entry["treq"].split(",")[0]) == ("tls13", "required")

    disk = bench.run_printed(bench.target.log, "--nr-io-queues=1", f"--dhchap-secret={secret}")
    assert [each["auth"]["state"] for each in bench.secured_queues()] == ["completed"] * 2
    bench.check_io(disk)


def test_plain_tcp_and_another_key_are_refused(rig, linux):
    bench = Bench(rig, linux)
    assert linux.run(f"{CONNECT} {PATIENT}", check=False).returncode
    linux.make_key(HOST_KEY)
    linux.insert_key(HOST_KEY, NQN)
    assert linux.run(f"{CONNECT} {PATIENT} --tls", check=False).returncode
    bench.await_refusal("TLS", "its key is not the one")
