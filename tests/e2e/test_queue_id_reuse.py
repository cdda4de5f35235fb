# SPDX-License-Identifier: BSD-3-Clause
"""A host that closes an I/O queue and connects its id again at once."""

import pytest

from lab.keyed import keyed_host
from lab.nvme.dhchap import Key


@pytest.mark.parametrize("has_key", [False, True])
def test_the_connect_overtakes_the_close(target, round_trip, has_key):
    host = keyed_host(target, Key.random()) if has_key else target.host()
    queue = target.io_queue(host.connect().enable(), 1)
    open_queue = host.open

    def open_and_close_the_old(**negotiation):
        """The old queue closes only once the Connect has been sent."""
        old, new = queue, open_queue(**negotiation)
        submit = new.submit

        def submit_and_close(*arguments, **options):
            new.submit = submit
            request = submit(*arguments, **options)
            old.close()
            return request

        new.submit = submit_and_close
        return new

    host.open = open_and_close_the_old
    for _ in range(10):
        queue = target.io_queue(host, 1)
        round_trip(queue)
