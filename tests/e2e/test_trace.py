# SPDX-License-Identifier: BSD-3-Clause
"""`steerctl trace`: every command of one flow, wherever the flow goes."""

import json
import re
import signal

from test_slow_log import BLOCK, Watched
from test_steerctl import attempt

from lab.slow_log import THRESHOLD_US, check_record, start_trace
from lab.steering import Load, Steered


def records_of(trace):
    return [check_record(json.loads(line)) for line in trace.stdout.splitlines()]


def test_each_command_of_one_flow_until_it_ends(lab, path):
    target = Watched(lab, path)
    target.rpc("nvmfx_set_slow_log", enable=False)
    other, flow = target.io_queue(target.main), target.flow(target.queue)
    trace, expected = start_trace(target, target.id, "--json"), []
    places = [
        (flow["core"], path),
        (target.other_core(flow["core"]), path),
        (flow["core"], "socket"),
    ]
    for core, way in places:
        target.move(flow, core=core, path=way)
        for _ in range(150):  # more than a queue holds
            target.queue.run(target.ram.read(len(expected) * 512, 512))
            expected.append((len(expected), way))
        other.run(target.ram.write(0, bytes(BLOCK)))
    with target.throttled() as volume:
        read = target.queue.submit(volume.read(0, BLOCK))
        target.await_stuck("rate_limit", read)
    target.queue.finish(read)
    target.queue.abort()
    trace.wait()
    *reads, booking, throttled = records_of(trace)
    assert [(each["lba"], each["path"]) for each in reads] == expected
    assert {each["core"] for each in reads} == set(target.cores)
    assert (booking["operation"], booking["lba"]) == ("copy", None)
    assert throttled["waited_us"]["rate_limit"] >= THRESHOLD_US
    assert trace.stderr.endswith("the flow has ended: 452 shown, 0 dropped\n")


def test_two_traces_a_count_and_an_interrupt(lab):
    target = Watched(lab, "socket")
    counted, endless = start_trace(target, target.id, "--count=2"), start_trace(target, target.id)
    for command in (target.ram.write(BLOCK, bytes(BLOCK)), target.ram.read(1 << 30, 512)):
        target.queue.execute(command)
    counted.wait()
    target.queue.run(target.ram.flush())
    endless.process.send_signal(signal.SIGINT)
    endless.wait()
    headings, *lines = (line.split() for line in endless.stdout.splitlines())
    rows = [dict(zip(headings, line, strict=True)) for line in lines]
    assert [(row["OP"], row["LBA"], row["BLOCKS"], row["RESULT"]) for row in rows] == [
        ("write", "8", "8", "ok"),
        ("read", str(1 << 21), "1", "0x080"),
        ("flush", "-", "-", "ok"),
    ]
    assert len(counted.stdout.splitlines()) == 1 + 2

    (admin,) = (flow["id"] for flow in target.rpc("nvmfx_get_flows") if not flow["qid"])
    for flow, complaint in ((admin, "is an admin queue"), (999, "there is no flow 999")):
        result = attempt(target, "trace", flow)
        assert result.returncode == 1 and complaint in result.stderr


def test_a_reader_that_stops_or_dies_holds_up_nothing(lab):
    target = Steered(lab, "xdp")
    load = Load(target, connections=1, depth=64)
    (flow,) = load.flows()
    stopped, killed, left = (start_trace(target, flow["id"]) for _ in range(3))
    for trace in (stopped, killed, left):
        trace.suspend()
    goal = load.flows()[0]["commands"] + 15000  # more than a ring holds
    load.wait_for(lambda flows: flows[0]["commands"] > goal, "the rings to overflow")
    killed.kill()
    load.advance()
    stopped.process.send_signal(signal.SIGINT)
    stopped.resume()
    stopped.wait()
    assert re.search(r"\d+ shown, [1-9]\d* dropped because", stopped.stderr)
    load.finish()
    target.daemon.stop()
