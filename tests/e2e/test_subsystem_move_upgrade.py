# SPDX-License-Identifier: BSD-3-Clause
"""An upgrade between two steps of `nvmfxd subsystem move`."""

from test_subsystem_move_faults import DESTINATION, STEPS, assert_moved, start_through

from lab.two_daemons import Forwarder, Station, Writer


def test_of_a_destination_that_serves_and_still_has_the_link(lab):
    source = Station(lab, 1).serve()
    destination = Station(lab, 2, beside=source)
    writer, results = Writer(lab, source, destination), []

    def strike(_):
        results.append(destination.daemon.try_upgrade("--max-pause=60000"))
        return True

    step = STEPS.index((DESTINATION, "accept"))
    forwarder = Forwarder(lab, source, destination, strikes_at=step, strike=strike)
    start_through(lab, forwarder, source, destination).wait()
    assert [result.returncode for result in results] == [0], results
    assert_moved(writer, source, destination)
