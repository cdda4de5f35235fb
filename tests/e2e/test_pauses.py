# SPDX-License-Identifier: BSD-3-Clause
"""After the daemon itself was stopped, only hosts that really fell silent are ended."""

import pytest

from lab.nvme import commands
from lab.target import PATHS, Target

# More than the control thread reads in one pass, before it runs its timers.
HOSTS = 80
KATO = 200_000


@pytest.mark.parametrize("path", PATHS)
def test_hosts_that_kept_talking_are_not_ended(lab, clock, path):
    with clock.installed():
        target = Target(lab, path, "ram:1M")
    talking = [target.host().connect(kato=KATO).enable() for _ in range(HOSTS)]
    silent = target.host().connect(kato=KATO).enable()
    volume, queue = talking[0].volume(1), target.io_queue(talking[0])
    stranger = target.host()
    connecting = stranger.open()
    for _ in range(2):  # so that no earlier command is still to be noticed
        clock.advance(0.1)
        target.daemon.status()

    with clock.stopped():
        target.daemon.suspend()
        clock.advance(600)
        sent = [(each.admin, each.admin.submit(commands.keep_alive())) for each in talking]
        sent.append((connecting, connecting.submit(stranger.connect_command())))
        target.daemon.resume()
        for admin, request in sent:
            admin.finish(request)

    silent.admin.expect_closed()
    queue.run(volume.read(0, 512))
    for each in talking:
        each.admin.run(commands.keep_alive())
    assert target.daemon.stderr.count("has been silent") == 1
