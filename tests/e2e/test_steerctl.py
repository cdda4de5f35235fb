# SPDX-License-Identifier: BSD-3-Clause
"""steerctl: its commands, its tables, its errors, and `top` on a terminal."""

import fcntl
import json
import os
import re
import select
import signal
import socket
import struct
import subprocess
import termios

import pytest

from lab import NQN, PATIENCE, wait_until
from lab.steering import Load, Steered

COMMANDS = ["flows", "cores", "top", "move", "pin", "unpin", "policy", "rebalance", "rpc", "save"]
COMMANDS += ["capture"]
COMMANDS += ["slow", "trace"]
ENTER_SCREEN, LEAVE_SCREEN = "\033[?1049h", "\033[?7h\033[?25h\033[?1049l"


@pytest.fixture
def steered(lab):
    return Steered(lab)


@pytest.fixture
def offline(bin_dir, tmp_path):
    """Runs steerctl with a socket that nobody listens on."""

    def run(*words):
        command = [bin_dir / "steerctl", "--rpc-socket", tmp_path / "none", *words]
        return subprocess.run(command, capture_output=True, text=True, check=False)

    return run


def attempt(target, *words):
    where = ["--rpc-socket", target.daemon.rpc_socket]
    return target.lab.run(target.network.target, "steerctl", *where, *words)


def steerctl(target, *words):
    result = attempt(target, *words)
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout


def parse_table(text):
    """A dictionary for each row. Every cell must begin or end where its heading does."""
    headings, *rows = (list(re.finditer(r"\S+( \S+)*", line)) for line in text.splitlines())
    for row in rows:
        for heading, cell in zip(headings, row, strict=True):
            assert heading.start() == cell.start() or heading.end() == cell.end(), text
    return [{name[0]: cell[0] for name, cell in zip(headings, row, strict=True)} for row in rows]


def test_help(offline):
    overview = offline("--help")
    assert overview.returncode == 0 and "Examples:" in overview.stdout
    for command in COMMANDS:
        assert f"\n  {command} " in overview.stdout
        result = offline(command, "--help")
        assert result.returncode == 0 and f"Examples:\n  steerctl {command}" in result.stdout
        assert max(map(len, (result.stdout + overview.stdout).splitlines())) <= 80
    assert re.fullmatch(r"steerctl [\d.]+\n", offline("--version").stdout)


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        ([], "a command is missing"),
        (["--json"], "a command is missing"),
        (["flow\033"], r'unknown command "flow\x1b"'),
        (["--secret=DHHC-1:00:c2VjcmV0:\033", "flows"], r"'--secret=DHHC-1:***\x1b'"),
        (["flows", "7"], 'unexpected argument "7"'),
        (["flows", "--core", "1"], "unrecognized option '--core'"),
        (["flows", "--rpc-socket", "other"], "--rpc-socket is given twice"),
        (["move", "--core", "1"], "ID is missing"),
        (["move", "seven", "--core", "1"], '"seven"'),
        (["move", "7"], "--core N, --path xdp|socket or both"),
        (["move", "7", "--core", "-1"], '--core: "-1"'),
        (["move", "7", "--path", "rdma"], '--path: "rdma"'),
        (["pin", NQN], "--core N, --path xdp|socket or both"),
        (["pin", "--core", "1"], "MATCH is missing"),
        (["unpin"], "MATCH is missing"),
        (["rpc", "bdev_get_bdevs", "{}", "{}"], 'unexpected argument "{}"'),
        (["rpc"], "METHOD is missing"),
        (["rpc", "bdev_get_bdevs", '{"name":'], "not a JSON object"),
        (["rpc", "bdev_get_bdevs", "{} {}"], "not a JSON object"),
        (["rpc", "bdev_get_bdevs", "[1]"], "not a JSON object"),
    ],
)
def test_mistakes(offline, words, complaint):
    result = offline(*words)
    assert (result.returncode, result.stdout) == (2, "")
    assert result.stderr.startswith("steerctl: ") and complaint in result.stderr


@pytest.mark.parametrize("words", [["flows"], ["top"], ["move", "1", "--core", "0"]])
def test_without_a_daemon(offline, words):
    result = offline(*words)
    assert (result.returncode, result.stdout) == (1, "")
    assert "no daemon is listening" in result.stderr


def test_flows(steered):
    assert steerctl(steered, "flows") == "no host is connected\n"
    assert json.loads(steerctl(steered, "flows", "--json")) == []
    host = "nqn.2014-08.org.example:größe-%s"
    controller = steered.controller(host_nqn=host)
    lifted, kept = (steered.io_queue(controller) for _ in range(2))
    steered.move(steered.flow(kept), path="socket")

    rows = {row["QID"]: row for row in parse_table(steerctl(steered, "flows"))}
    assert (rows["0"]["CORE"], rows["0"]["PATH"]) == ("-", "socket")
    for queue in (lifted, kept):
        flow, row = steered.flow(queue), rows[str(queue.qid)]
        assert row["PEER"] == f"{steered.network.host_address()}:{queue.local_port}"
        assert (row["ID"], row["CORE"], row["RXQ"]) == (str(flow["id"]), str(flow["core"]), "0")
        assert (row["HOST"], row["SUBSYSTEM"]) == (host, NQN)
        assert (row["PATH"], row["WHY NOT XDP"]) == (flow["path"], flow["reason"] or "-")
        assert all(row[name].isdigit() for name in ("IOPS", "RTT(us)", "RETRANS"))
        assert all(re.fullmatch(r"[\d.]+ [KM]iB", row[name]) for name in ("CWND", "SNDWND"))
        assert row["LAT(us)"] == "-"

    for words in (["--json", "flows"], ["flows", "--json"]):
        flows = json.loads(steerctl(steered, *words))
        assert sorted((flow["qid"], flow["path"]) for flow in flows) == [
            (0, "socket"),
            (1, "xdp"),
            (2, "socket"),
        ]


def test_text_from_the_daemon_is_escaped(bin_dir, tmp_path):
    """nvmfxd lets no such host in, so this one comes from a stand-in."""
    with socket.socket(socket.AF_UNIX) as listener:
        listener.settimeout(PATIENCE)
        listener.bind(str(tmp_path / "rpc"))
        listener.listen()
        command = [bin_dir / "steerctl", "flows", f"--rpc-socket={tmp_path / 'rpc'}"]
        with (
            subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process,
            listener.accept()[0] as connection,
        ):
            request = json.loads(connection.recv(4096))
            flows = [{"id": 1, "host_nqn": "a\033[2J\nb\x9b"}]
            connection.sendall(json.dumps({"id": request["id"], "result": flows}).encode())
            (row,) = parse_table(process.stdout.read())
    assert row["HOST"] == r"a\x1b[2J\x0ab\xc2\x9b"


def test_figures_under_load(lab):
    steered = Steered(lab, network=lab.network(hop="bridge"))
    idle, busy = steered.cores
    steered.rpc("nvmfx_pin", match=NQN, core=busy)
    steered.network.drop(1, spare_retries=True)
    load = Load(steered)
    load.wait_for(
        lambda flows: all(
            flow["iops"] and flow["rtt_us"] and flow["retransmits"] for flow in flows
        ),
        "each flow's figures",
    )

    def measured():
        rows = parse_table(steerctl(steered, "cores"))
        return rows[1]["P50(us)"] != "-" and rows[1]["IOPS"] != "0" and rows

    quiet, loaded = wait_until(measured, "the busy core's figures")
    assert [quiet[name] for name in ("CORE", "FLOWS", "IOPS")] == [str(idle), "0", "0"]
    assert [loaded[name] for name in ("CORE", "FLOWS")] == [str(busy), "2"]
    assert 0 < float(loaded["P50(us)"]) <= float(loaded["P99(us)"]) <= float(loaded["P99.9(us)"])
    assert all(0 <= core["load"] <= 1 for core in json.loads(steerctl(steered, "cores", "--json")))

    summary, cores, flows = steerctl(steered, "top").split("\n\n")
    assert "I/O queues: 2 (2 on XDP)   policy: locality   pins: 1" in summary
    bars = re.findall(r"\[(\|* *)\] +(\d+)%", cores)
    assert len(bars) == 2 and all(abs(5 * bar.count("|") - int(load)) <= 3 for bar, load in bars)
    rates = [int(row["IOPS"]) for row in parse_table(flows)]
    assert len(rates) == 2 and rates == sorted(rates, reverse=True)
    assert json.loads(steerctl(steered, "top", "--json")).keys() >= {"policy", "cores", "flows"}
    load.finish()


def test_top_fits_80_columns(lab):
    network = lab.network()
    long_address = "fd00:1111:2222:3333:4444:5555:6666:7777"
    network.host.ip(f"address add {long_address}/128 dev {network.host_interface} nodad")
    network.target.ip(f"route add {long_address} via {network.host_address(6)}")
    network.host.ip(
        f"route add {network.target_address(6)} dev {network.host_interface} src {long_address}"
    )
    steered = Steered(lab, network=network, family=6)
    load = Load(steered)
    flows = load.wait_for(lambda flows: all(flow["latency_us"] for flow in flows), "latencies")
    text = steerctl(steered, "top")
    assert max(map(len, text.splitlines())) <= 80
    rows = parse_table(text.split("\n\n")[2])
    assert {row["PEER"] for row in rows} == {f"..{flow['peer'][-19:]}" for flow in flows}
    assert rows[0].keys() >= {"ID", "CORE", "PATH", "IOPS", "LAT(us)", "RTT(us)", "RETRANS"}
    assert long_address in steerctl(steered, "flows")
    load.finish()


def test_move(steered):
    queue = steered.io_queue(steered.controller())
    flow = steered.flow(queue)
    number, home, away = flow["id"], flow["core"], steered.other_core(flow["core"])
    for options, place, message in [
        (["--core", away], (away, "xdp"), f"on core {away}"),
        (["--path=socket"], (away, "socket"), "on the socket path"),
        (["--path", "xdp", "--core", home], (home, "xdp"), f"on core {home}, on the xdp path"),
    ]:
        assert steerctl(steered, "move", number, *options) == f"flow {number} is {message}\n"
        assert steered.place(queue) == place
    assert steerctl(steered, "--json", "move", number, "--core", home) == "true\n"

    for words, cause in [([999, "--core", away], "flow 999"), ([number, "--core", 4000], "4000")]:
        result = attempt(steered, "move", *words)
        assert (result.returncode, result.stdout) == (1, "") and cause in result.stderr
        assert result.stderr.startswith("steerctl: there is no ")
        assert steered.place(queue) == (home, "xdp")


def test_pin_policy_and_rebalance(steered):
    assert steerctl(steered, "policy") == "locality\n"
    assert steerctl(steered, "policy", "round-robin") == "the policy is now round-robin\n"
    assert json.loads(steerctl(steered, "policy", "--json"))["policy"] == "round-robin"
    assert "least-loaded" in attempt(steered, "policy", "fastest").stderr

    controller = steered.controller()
    queues = [steered.io_queue(controller) for _ in range(4)]
    core, match = steered.cores[1], f"subsystem={NQN}"
    assert steerctl(steered, "pin") == "nothing is pinned\n"
    output = steerctl(steered, "pin", match, "--core", core)
    assert output == f"pinned to core {core}; 2 flows moved\n"
    rules = parse_table(steerctl(steered, "pin"))
    assert rules == [{"CORE": str(core), "PATH": "-", "FLOWS": "4", "MATCH": match}]
    assert steerctl(steered, "rebalance") == "0 flows moved\n"

    assert steerctl(steered, "unpin", match) == "unpinned\n"
    assert attempt(steered, "unpin", match).returncode == 1
    steered.wait_idle(queues[0])
    assert json.loads(steerctl(steered, "rebalance", "--json")) == {"moved": 2}
    assert steered.flows_per_core() == [2, 2]


def test_rpc(steered):
    params = json.dumps({"name": "extra", "num_blocks": 2048, "block_size": 512})
    assert json.loads(steerctl(steered, "rpc", "bdev_malloc_create", params)) == "extra"
    assert json.loads(steerctl(steered, "rpc", "bdev_get_bdevs")) == steered.rpc("bdev_get_bdevs")
    result = attempt(steered, "rpc", "no_such_method")
    assert (result.returncode, result.stdout) == (1, "") and "not found" in result.stderr
    assert "File exists: " in attempt(steered, "rpc", "bdev_malloc_create", params).stderr


def test_a_full_disk_is_an_error(steered, bin_dir):
    command = [bin_dir / "steerctl", "cores", "--rpc-socket", steered.daemon.rpc_socket]
    with open("/dev/full", "w") as full:
        result = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, check=False)
    assert result.returncode == 1 and b"cannot write" in result.stderr


class Top:
    """`steerctl top` on a terminal of its own."""

    def __init__(self, lab, rpc_socket):
        self.keyboard, self.terminal = os.openpty()
        for end in (self.keyboard, self.terminal):
            lab.callback(os.close, end)
        self.modes = termios.tcgetattr(self.terminal)
        self.output = ""
        self.process = subprocess.Popen(
            [lab.bin_dir / "steerctl", "top", "--interval=100", "--rpc-socket", rpc_socket],
            stdin=self.terminal,
            stdout=self.terminal,
            env=os.environ | {"TERM": "xterm"},
            process_group=0,  # an orphaned group, as ours may be, cannot be suspended
        )
        lab.callback(self.process.wait)
        lab.callback(self.process.kill)
        self.wait_for("P99.9")
        assert self.output.startswith(ENTER_SCREEN) and not self.is_restored()

    def read(self):
        while select.select([self.keyboard], [], [], 0)[0]:
            self.output += os.read(self.keyboard, 1 << 16).decode()
        return self.output

    def screen(self):
        """The lines of the last whole frame."""
        frames = re.findall(r"\033\[1;1H.*?q quits[^\033]*", self.read())
        return re.split(r"\033\[\d+;1H\033\[K", frames[-1])[1:] if frames else []

    def wait_for(self, text):
        """Returns the frame that has it."""
        return wait_until(
            lambda: text in "\n".join(screen := self.screen()) and screen, f"{text!r} on the screen"
        )

    def resize(self, rows, columns):
        fcntl.ioctl(self.terminal, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))
        self.process.send_signal(signal.SIGWINCH)
        wait_until(lambda: len(self.screen()) == rows, f"a frame of {rows} rows")

    def is_restored(self):
        return self.read().endswith(LEAVE_SCREEN) and termios.tcgetattr(self.terminal) == self.modes

    def expect_end(self, status):
        wait_until(self.is_restored, "the terminal to be put back")
        assert self.process.wait(PATIENCE) == status

    def quit(self):
        os.write(self.keyboard, b"xq")
        self.expect_end(0)


def test_top_follows_the_daemon_and_the_window(lab, steered):
    top = Top(lab, steered.daemon.rpc_socket)
    controller = steered.controller()
    queues = [steered.io_queue(controller) for _ in range(4)]
    top.wait_for(f":{queues[-1].local_port}")
    top.resize(9, 40)
    screen = top.wait_for("q quits; 3 more lines")
    assert "QID" not in "".join(screen) and "IOPS" in screen[6]
    assert max(map(len, screen)) == 40 and screen[-1] == "q quits; 3 more lines"
    top.resize(30, 200)
    top.wait_for(controller.host_nqn)
    top.quit()


def test_top_outlives_the_daemon(lab, steered):
    link = lab.directory() / "rpc.sock"
    link.symlink_to(steered.daemon.rpc_socket)
    top = Top(lab, link)
    steered.daemon.stop()
    top.wait_for("waiting for the daemon")

    successor = Steered(lab).daemon
    link.unlink()
    link.symlink_to(successor.rpc_socket)
    top.wait_for("policy: locality")

    successor.suspend()
    lab.callback(successor.resume)
    top.wait_for("no answer")
    successor.resume()
    top.quit()


def test_top_restores_the_terminal_on_signals(lab, steered):
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        top = Top(lab, steered.daemon.rpc_socket)
        top.process.send_signal(number)
        top.expect_end(-number)

    top = Top(lab, steered.daemon.rpc_socket)
    top.process.send_signal(signal.SIGTSTP)
    assert os.WIFSTOPPED(os.waitpid(top.process.pid, os.WUNTRACED)[1])
    wait_until(top.is_restored, "the terminal to be put back")
    top.process.send_signal(signal.SIGCONT)
    wait_until(lambda: top.read().count(ENTER_SCREEN) == 2, "top to resume")
    top.quit()
