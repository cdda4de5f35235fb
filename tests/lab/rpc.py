# SPDX-License-Identifier: BSD-3-Clause
"""A JSON-RPC 2.0 client for the daemon's Unix socket."""

import json
import socket

from .waiting import PATIENCE


class RpcError(Exception):
    def __init__(self, error):
        super().__init__(f"{error['message']} ({error['code']})")
        self.code = error["code"]
        self.message = error["message"]


class RpcClient:
    """`rpc("bdev_get_bdevs", name="Malloc0")` returns the result or raises RpcError."""

    def __init__(self, path):
        self.path = path
        self._last_id = 0

    def __call__(self, method, /, **params):
        self._last_id += 1
        request = {"jsonrpc": "2.0", "id": self._last_id, "method": method}
        if params:
            request["params"] = params
        reply = self.exchange(json.dumps(request).encode())
        assert (reply["jsonrpc"], reply["id"]) == ("2.0", self._last_id), reply
        if "error" in reply:
            raise RpcError(reply["error"])
        return reply["result"]

    def connect(self):
        connection = socket.socket(socket.AF_UNIX)
        connection.settimeout(PATIENCE)
        try:
            connection.connect(str(self.path))
        except OSError:
            connection.close()
            raise
        return connection

    def exchange(self, request):
        """Send raw bytes on a new connection and return the one JSON value that answers them."""
        received = b""
        with self.connect() as connection:
            connection.sendall(request)
            while chunk := connection.recv(1 << 20):
                received += chunk
                try:
                    return json.loads(received)
                except ValueError:
                    continue
        raise ConnectionError(f"the RPC socket closed after {received!r}")
