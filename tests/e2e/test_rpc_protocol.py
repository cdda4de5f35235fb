# SPDX-License-Identifier: BSD-3-Clause
"""JSON-RPC 2.0 on the control socket: framing, limits, and clients that misbehave."""

import contextlib
import fcntl
import json
import resource
import socket
import struct
import termios

import pytest

from lab import wait_until
from lab.lease import LeasedFile
from lab.target import MIB, Target
from lab.usage import descriptors

PARSE_ERROR, INVALID_REQUEST, METHOD_NOT_FOUND, INVALID_PARAMS = -32700, -32600, -32601, -32602
MAX_CLIENTS = 128


def request(method="nvmf_get_transports", /, *, id=1, **params):
    return {"jsonrpc": "2.0", "id": id, "method": method, "params": params}


def notification(method, /, **params):
    return {"jsonrpc": "2.0", "method": method, "params": params}


def null_disk(name):
    return {"name": name, "num_blocks": 8, "block_size": 512}


def encode(*messages):
    return "".join(json.dumps(each, ensure_ascii=False) for each in messages).encode()


def reject_constant(name):
    raise AssertionError(f"{name} is not JSON")


class Client:
    def __init__(self, lab, daemon):
        self.socket = lab.enter_context(daemon.rpc.connect())
        self._lines = lab.enter_context(self.socket.makefile("rb"))

    def send(self, *messages):
        self.socket.sendall(encode(*messages))

    def receive(self):
        """The next reply, which must be strict JSON in valid UTF-8; None at the end."""
        with contextlib.suppress(ConnectionResetError):
            if line := self._lines.readline():
                return json.loads(line.decode(), parse_constant=reject_constant)
        return None

    def receive_error(self):
        reply = self.receive()
        return reply["id"], reply["error"]["code"]

    def wait_until_read(self):
        def unread():
            return struct.unpack("i", fcntl.ioctl(self.socket, termios.TIOCOUTQ, bytes(4)))[0]

        wait_until(lambda: unread() == 0, "the daemon to read")

    def close(self):
        self._lines.close()
        self.socket.close()


@pytest.fixture
def client(lab, daemon):
    return Client(lab, daemon)


def bdev_names(daemon):
    return [bdev["name"] for bdev in daemon.rpc("bdev_get_bdevs")]


def test_requests_without_separators_run_in_order(client):
    for number in range(100):
        client.send(
            request("bdev_null_create", id=number, **null_disk(f"n{number}")),
            request("bdev_get_bdevs", id=f"get{number}", name=f"n{number}"),
        )
    for number in range(100):
        assert client.receive() == {"jsonrpc": "2.0", "id": number, "result": f"n{number}"}
        assert client.receive()["result"][0]["name"] == f"n{number}"


def test_request_that_arrives_a_byte_at_a_time(client):
    for byte in b" \r\n" + encode(request(id="é€😀")) + b"\n":
        client.socket.sendall(bytes([byte]))
        client.wait_until_read()
    assert client.receive() == {"jsonrpc": "2.0", "id": "é€😀", "result": []}
    client.socket.shutdown(socket.SHUT_WR)
    assert client.receive() is None


def test_ids_come_back_as_they_were(client):
    for id in (0, -7, 2**64 - 1, 1.5, None, "", 'a"\\\n\0\x7f\x85'):
        client.send(request(id=id))
        assert client.receive() == {"jsonrpc": "2.0", "id": id, "result": []}


def test_notifications_run_and_get_no_reply(client):
    client.send(
        notification("bdev_null_create", **null_disk("quiet")),
        notification("no_such_method"),
        request("bdev_get_bdevs", id=3),
    )
    reply = client.receive()
    assert (reply["id"], reply["result"][0]["name"]) == (3, "quiet")


def test_batches(client):
    client.send(
        [notification("bdev_null_create", **null_disk("a"))],
        [
            request("bdev_null_create", id=1, **null_disk("b")),
            notification("rpc_get_methods"),
            7,
            request("bdev_get_bdevs", id=2),
        ],
        request(id=3),
    )
    created, invalid, listed = client.receive()
    assert (created["id"], created["result"]) == (1, "b")
    assert (invalid["id"], invalid["error"]["code"]) == (None, INVALID_REQUEST)
    assert [bdev["name"] for bdev in listed["result"]] == ["a", "b"]
    assert client.receive()["id"] == 3


def test_bad_requests_do_not_end_the_connection(client):
    for message, expected in [
        ([], (None, INVALID_REQUEST)),
        ("text", (None, INVALID_REQUEST)),
        ({}, (None, INVALID_REQUEST)),
        (request() | {"jsonrpc": "1.0"}, (1, INVALID_REQUEST)),
        (request() | {"method": 5}, (1, INVALID_REQUEST)),
        (request("nvmfx_stop\0ped"), (1, INVALID_REQUEST)),
        (request(id=[1]), (None, INVALID_REQUEST)),
        (request(id=float("nan")), (None, INVALID_REQUEST)),
        (request("no_such_method"), (1, METHOD_NOT_FOUND)),
        (request() | {"params": ["TCP"]}, (1, INVALID_PARAMS)),
    ]:
        client.send(message)
        assert client.receive_error() == expected, message


def test_replies_are_utf8_whatever_was_sent(client):
    client.socket.sendall(b'{"jsonrpc":"2.0","id":"\xff","method":"a\xc3(\xed\xa0\x80"}')
    assert "a\ufffd(" in client.receive()["error"]["message"]
    client.send(request("€" * 100))  # the message cuts it within a character
    assert "€" * 33 + "\ufffd" in client.receive()["error"]["message"]
    client.socket.sendall(encode(request("nvmf_create_subsystem", nqn="?")).replace(b"?", b"\xff"))
    assert client.receive_error() == (1, INVALID_PARAMS)


@pytest.mark.parametrize(
    "text",
    [b"hello\n", b'{"id": 1,}', b"}", b"\0", b'{"jsonrpc": "2.0", "id"', b"[" * 33 + b"]" * 33],
    ids=["word", "comma", "brace", "nul", "cut-short", "deep"],
)
def test_parse_error_ends_that_connection_alone(daemon, client, text):
    client.socket.sendall(encode(request()) + text)
    client.socket.shutdown(socket.SHUT_WR)
    assert client.receive()["result"] == []
    assert client.receive_error() == (None, PARSE_ERROR)
    assert client.receive() is None
    assert daemon.rpc("nvmf_get_transports") == []


def test_size_limit(client):
    message = encode(request())
    largest = message[:-1].ljust(MIB - 1) + b"}"
    for _ in range(2):
        client.socket.sendall(largest)
        assert client.receive()["result"] == []
    client.socket.sendall(b"{ " + largest[1:])
    assert client.receive_error() == (None, INVALID_REQUEST)
    assert client.receive() is None


def test_client_that_does_not_read_holds_up_nobody_and_loses_nothing(lab):
    target = Target(lab, "socket", *["null:1M"] * 16)
    controller = target.controller()
    silent, deaf = Client(lab, target.daemon), Client(lab, target.daemon)
    silent.socket.sendall(b'{"jsonrpc": "2.0", "id": 1, "meth')
    count = 600  # of 13 KiB each: more than the daemon will hold
    marker = request("bdev_null_create", **null_disk("marker"))
    deaf.send(*(request("bdev_get_bdevs", id=number) for number in range(count)), marker)

    for _ in range(count):
        assert target.rpc("nvmf_get_transports")[0]["trtype"] == "TCP"
    assert len(controller.active_namespaces()) == 16
    assert "marker" not in bdev_names(target.daemon)
    assert [deaf.receive()["id"] for _ in range(count)] == list(range(count))
    assert deaf.receive()["result"] == "marker"


def test_quietest_client_gives_way(lab, daemon):
    clients = []
    for _ in range(MAX_CLIENTS + 1):
        clients.append(Client(lab, daemon))
        clients[-1].send(request())
        assert clients[-1].receive()["result"] == []
    assert clients[0].receive() is None
    clients[1].send(request())
    assert clients[1].receive()["result"] == []


def test_client_beyond_the_limit_is_told_when_all_are_busy(lab, daemon):
    waiters = [Client(lab, daemon) for _ in range(MAX_CLIENTS)]
    for waiter in waiters:
        waiter.send(request(), request("bdev_get_bdevs", name="never", timeout=600_000))
    for waiter in waiters:
        assert waiter.receive()["result"] == []
    assert Client(lab, daemon).receive_error() == (None, -16)
    daemon.stop()
    assert waiters[0].receive_error() == (1, -19)


def test_clients_are_served_again_after_descriptors_ran_out(lab, daemon):
    limits = resource.prlimit(daemon.pid, resource.RLIMIT_NOFILE)
    resource.prlimit(daemon.pid, resource.RLIMIT_NOFILE, (3, limits[1]))
    client = Client(lab, daemon)
    client.send(request())
    wait_until(lambda: "cannot accept" in daemon.stderr, "the warning")
    resource.prlimit(daemon.pid, resource.RLIMIT_NOFILE, limits)
    assert client.receive()["result"] == []


def test_slow_device_holds_up_nobody_and_outlives_its_client(lab):
    target = Target(lab, "socket", "null:1M")
    slow = LeasedFile(lab, lab.file(MIB))
    client = Client(lab, target.daemon)
    client.send(
        request("bdev_aio_create", name="slow", filename=str(slow.path)),
        request("bdev_null_create", **null_disk("after")),
    )
    slow.wait_for_opener()
    client.close()

    assert target.controller().active_namespaces() == [1]
    assert target.rpc("bdev_null_create", **null_disk("meanwhile")) == "meanwhile"
    slow.release()
    target.rpc("bdev_get_bdevs", name="after", timeout=30_000)
    assert bdev_names(target.daemon) == ["Null0", "meanwhile", "slow", "after"]


def test_stopping_waits_for_a_device_that_is_opening(lab, daemon, client):
    slow = LeasedFile(lab, lab.file(MIB))
    client.send([request("bdev_aio_create", name="slow", filename=str(slow.path)), request(id=2)])
    slow.wait_for_opener()
    assert daemon.rpc("nvmfx_stop") is True
    assert daemon.running()
    slow.release()
    assert client.receive() == [{"jsonrpc": "2.0", "id": 1, "result": "slow"}]
    assert client.receive() is None
    daemon.wait()


def test_clients_that_leave_cost_no_descriptor(daemon):
    before = descriptors(daemon.pid)
    for text in [b"", b"{", b"junk", encode(request()), encode([request()] * 50)] * 10:
        with daemon.rpc.connect() as connection:
            connection.sendall(text)
    daemon.status()
    wait_until(lambda: descriptors(daemon.pid) <= before, "the connections to be closed")
