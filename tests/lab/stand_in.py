# SPDX-License-Identifier: BSD-3-Clause
"""A successor that never takes over: `stand_in.py ROLE VALUE ... --upgrade-fd=N`."""

import json
import signal
import socket
import sys
from pathlib import Path

from . import parcel
from .recording import to_json


def main(role, value, *arguments):
    link = socket.socket(fileno=int(arguments[-1].partition("=")[2]))
    (fd,) = socket.recv_fds(link, 8192, 1)[1]
    channel = socket.socket(fileno=fd)
    greeting = {"version": "9.9.9", "oldest_state_version": 1, "newest_state_version": 1 << 20}
    greeting |= {"newest_database_version": 1 << 20}
    if role == "greet":
        greeting |= json.loads(value)
    parcel.send(channel, greeting.items())
    if role == "record":
        setup = parcel.receive(channel)
        parcel.send(channel, [])
        recording = {"setup": to_json(setup), "saved": to_json(parcel.receive(channel))}
        Path(value).write_text(json.dumps(recording))
        parcel.send(channel, [["error", "it has only made a recording"]])
    signal.pause()


if __name__ == "__main__":
    main(*sys.argv[1:])
