# SPDX-License-Identifier: BSD-3-Clause
"""Linux's host under fio verify, while its subsystem goes to another daemon with larger storage."""

import contextlib
import json
import re
import shlex

import pytest
from two_paths import FIRST, SECOND, Controller, Daemon, call, listener, second_link
from vm.target import HOST_NQN

from lab import NQN

LOAD = """--name=move --direct=1 --ioengine=libaio --iodepth=8 --rw=randwrite --bs=4k --thread
    --time_based --runtime=600 --verify=crc32c --verify_backlog=64 --verify_fatal=1
    --verify_state_save=0 --clocksource=clock_gettime --output-format=json"""


@pytest.mark.repeat
def test_host_sees_a_short_pause_and_no_error(rig, guest):
    rig.enter_context(second_link(guest))
    loopback = "ip -netns target link set lo"  # the copy goes that way
    rig.enter_context(guest.holding(f"{loopback} up", f"{loopback} down"))
    images = "/run/old.img", "/run/new.img"
    rig.enter_context(
        guest.holding(
            f"truncate -s 8M {images[0]}; truncate -s 12M {images[1]}", f"rm {' '.join(images)}"
        )
    )
    calls = [
        call("bdev_aio_create", name="File", filename=images[0], block_size=4096),
        call("nvmf_create_subsystem", nqn=NQN, nvmfx_optimized_ana=True),
        call("nvmf_subsystem_add_host", nqn=NQN, host=HOST_NQN),
        call("nvmf_subsystem_add_ns", nqn=NQN, namespace={"bdev_name": "File"}),
        call("nvmf_subsystem_add_listener", **listener(FIRST)),
    ]
    for name, own in (("old", calls), ("new", [])):
        rig.enter_context(contextlib.closing(Daemon(guest, rig.program, name, own, [])))
    old = rig.enter_context(contextlib.closing(Controller(guest, FIRST)))
    move = [rig.program, "subsystem", "move", NQN, "--rpc-socket=/run/old.sock"]
    move += ["--to=/run/new.sock", f"--listen={SECOND.address}", f"--storage={images[1]}"]

    job = guest.start("fio", f"--filename={old.disks(1)[0]}", *LOAD.split())
    try:
        old.await_traffic()
        refusal = rig.refusal(*move, "--wait=0")
        assert "has no path" in refusal
        advice = re.search("`(nvme connect .*)` there", refusal)[1]
        new = rig.enter_context(contextlib.closing(Controller(guest, SECOND, shlex.split(advice))))
        new.await_state("inaccessible")
        assert new.disks(1) == old.disks(1)
        old.await_traffic()
        guest.run(*move)
        new.await_traffic()
        old.await_state("persistent-loss")
    finally:
        guest.signal(job, "SIGINT")
    output = guest.finish(job, check=False).stdout
    (report,) = json.loads(output[output.index("{") :])["jobs"]
    assert report["error"] == 0 and report["read"]["total_ios"] > 0
    longest = max(report[way]["clat_ns"]["max"] for way in ("read", "write")) / 1e9
    print(f"the longest command took {longest:.3f} s")
