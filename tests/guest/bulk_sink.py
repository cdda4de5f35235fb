# SPDX-License-Identifier: BSD-3-Clause
"""Runs in the guest. Reads each connection to its end, and answers with what arrived."""

import contextlib
import hashlib
import json
import socket
import struct

PORT = 5001


def tcp_counts(connection):
    """From struct tcp_info. A segment that is sent twice counts twice at both ends."""
    info = connection.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, 160)
    (unacknowledged,) = struct.unpack_from("I", info, 24)
    unsent, _, received, sent = struct.unpack_from("4I", info, 144)
    return {
        "pending": unacknowledged + unsent,
        "data_segments_in": received,
        "data_segments_out": sent,
    }


def serve(connection):
    digest = hashlib.sha256()
    while data := connection.recv(1 << 16):
        digest.update(data)
    segments = tcp_counts(connection)["data_segments_in"]
    connection.sendall(json.dumps({"digest": digest.hexdigest(), "segments": segments}).encode())


if __name__ == "__main__":
    with socket.create_server(("", PORT)) as server:
        while True:
            with contextlib.suppress(OSError), server.accept()[0] as accepted:
                serve(accepted)
