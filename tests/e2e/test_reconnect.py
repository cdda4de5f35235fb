# SPDX-License-Identifier: BSD-3-Clause
"""The initiator library across the end of a daemon and the start of another."""

import subprocess

import pytest

from lab import PATIENCE, transport_id, wait_until
from lab.library import EXTENT, client_of, holds_pattern
from lab.namespace import run
from lab.process import SANITIZER_REPORT
from lab.target import Target

ENDLESS = 1_000_000


class Scene:
    """A client that has written pattern 1 to a file."""

    def __init__(self, lab, attempts):
        self.lab = lab
        self.file = lab.file(2 * EXTENT)
        self.target = Target(lab, "socket", self.file)
        where = transport_id(self.target.address) + " ns:1"
        command = [*self.target.network.host.prefix, client_of(lab.bin_dir), where, str(attempts)]
        self.output = lab.directory() / "output"
        with self.output.open("w") as output:
            self.client = subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=output, stderr=output, text=True, bufsize=1
            )
        lab.enter_context(self.client)
        lab.callback(self.client.kill)
        self.orders = ""
        self.do("write 1", "wait")

    def order(self, *orders):
        text = "".join(f"{order}\n" for order in orders)
        self.orders += text
        self.client.stdin.write(text)

    def do(self, *orders):
        self.order(*orders)
        wait_until(
            lambda: self.output.read_text() == self.orders or self.client.poll() is not None,
            f"the client to do {orders}",
        )
        assert self.output.read_text() == self.orders

    def crash_under_writes(self, pattern):
        self.target.daemon.suspend()
        self.do(f"write {pattern}")
        self.target.daemon.kill()
        assert not holds_pattern(self.file.read_bytes(), pattern)
        self.order("wait")

    def restart(self, file=None):
        self.target = Target(self.lab, "socket", file or self.file, network=self.target.network)

    def end(self, status):
        self.client.stdin.close()
        self.client.wait(PATIENCE)
        output = self.output.read_text()
        assert self.client.returncode == status and not SANITIZER_REPORT.search(output), output
        return output


def test_outstanding_writes_are_resent_after_each_crash(lab):
    scene = Scene(lab, ENDLESS)
    for pattern in (2, 3):
        scene.crash_under_writes(pattern)
        scene.restart()
        scene.do(f"check {pattern}")
        assert holds_pattern(scene.file.read_bytes(), pattern)
    scene.end(0)


def test_a_command_that_may_not_be_repeated_is_not_resent(lab):
    scene = Scene(lab, ENDLESS)
    scene.target.daemon.suspend()
    scene.do("acquire")
    scene.target.daemon.kill()
    scene.restart()
    scene.do("wait", "check 1")
    scene.end(0)


def test_idle_queues_join_the_association_that_the_controller_restored(lab):
    scene = Scene(lab, ENDLESS)
    scene.order("idle")
    scene.target.daemon.stop()
    counters = [*scene.target.network.host.prefix, "nstat", "-asz", "TcpAttemptFails"]
    wait_until(lambda: int(run(*counters).stdout.split()[2]), "an attempt to fail")
    scene.restart()
    wait_until(lambda: scene.target.daemon.status()["flows"], "the admin queue to come back")
    scene.do("check 1")
    scene.end(0)


def test_another_namespace_in_the_same_place_is_refused_and_untouched(lab):
    scene = Scene(lab, ENDLESS)
    other = lab.file(2 * EXTENT)
    scene.crash_under_writes(2)
    scene.restart(other)
    assert "refusing to reconnect: namespace 1 has other identifiers" in scene.end(1)
    assert other.read_bytes() == bytes(2 * EXTENT)


def test_a_namespace_that_shrank_is_refused(lab):
    scene = Scene(lab, ENDLESS)
    scene.crash_under_writes(2)
    with scene.file.open("r+b") as file:
        file.truncate(EXTENT)
    scene.restart()
    assert "refusing to reconnect: namespace 1 has shrunk" in scene.end(1)


@pytest.mark.parametrize(
    ("attempts", "complaint"),
    [(0, "connection lost"), (3, "gave up reconnecting after 3 attempts: cannot connect")],
)
def test_it_gives_up_when_told_to(lab, attempts, complaint):
    scene = Scene(lab, attempts)
    scene.crash_under_writes(2)
    assert complaint in scene.end(1)


def test_parts_of_blocks_are_refused_before_they_are_sent(lab):
    scene = Scene(lab, 0)
    scene.do("partial 0", "partial 100", "partial 4097", "check 1")
    scene.end(0)


def test_closing_a_queue_leaves_none_of_its_writes_in_the_kernel(lab):
    scene = Scene(lab, 0)
    scene.target.daemon.suspend()
    lab.callback(scene.target.daemon.resume)
    scene.do("write 2")
    scene.client.stdin.close()
    sockets = ["ss", "--no-header", "--tcp", "state", "connected"]
    wait_until(
        lambda: scene.target.network.host.run(*sockets).stdout.count("\n") == 1,
        "only the admin queue to be left",
    )
