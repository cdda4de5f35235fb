# SPDX-License-Identifier: BSD-3-Clause
"""The host's side of DH-HMAC-CHAP, on hashlib, hmac and pow alone."""

import base64
import functools
import hashlib
import hmac
import itertools
import os
import secrets
import struct
import zlib
from dataclasses import dataclass
from enum import IntEnum

from .commands import FABRICS_OPCODE, Command
from .controller import Controller

HASHES = {"sha256": 1, "sha384": 2, "sha512": 3}
GROUPS = {"null": 0, "ffdhe2048": 1, "ffdhe3072": 2, "ffdhe4096": 3, "ffdhe6144": 4, "ffdhe8192": 5}
# RFC 7919 defines each prime by its size, the digits of e, and this offset.
PRIME_OFFSETS = {2048: 560316, 3072: 2625351, 4096: 5736041, 6144: 15705020, 8192: 10965728}
AUTHENTICATION_REQUIRED = 1 << 17
SECURITY_PROTOCOL = 0xE9010100
NEGOTIATE, FAILURE2, FAILURE1 = b"\x00\x00", b"\x00\xf0", b"\x00\xf1"
CHALLENGE, REPLY, SUCCESS1, SUCCESS2 = b"\x01\x01", b"\x01\x02", b"\x01\x03", b"\x01\x04"


class Why(IntEnum):
    FAILED = 1
    PROTOCOL_UNUSABLE = 2
    CONCATENATION_MISMATCH = 3
    HASH_UNUSABLE = 4
    GROUP_UNUSABLE = 5
    INCORRECT_PAYLOAD = 6
    INCORRECT_MESSAGE = 7


class RefusedError(Exception):
    """The controller sent Failure1."""

    def __init__(self, why):
        super().__init__(Why(why).name)
        self.why = why


def name_of(table, identifier):
    return next(name for name, each in table.items() if each == identifier)


@functools.cache
def prime(group):
    bits, guard = int(group.removeprefix("ffdhe")), 64
    term, scaled_e = 1 << bits - 130 + guard, 0
    for divisor in itertools.count(1):
        scaled_e, term = scaled_e + term, term // divisor
        if not term:
            break
    return (1 << bits) - (1 << bits - 64) + ((scaled_e >> guard) + PRIME_OFFSETS[bits] << 64) - 1


@dataclass(frozen=True)
class Key:
    secret: bytes
    transform: int = 0

    @classmethod
    def random(cls, size=32, transform=0):
        return cls(os.urandom(size), transform)

    @property
    def text(self):
        checked = self.secret + struct.pack("<I", zlib.crc32(self.secret))
        return f"DHHC-1:{self.transform:02}:{base64.b64encode(checked).decode()}:"

    def save(self, folder):
        """Returns the path of a new private file."""
        path = folder / f"{secrets.token_hex(4)}.key"
        path.touch(0o600)
        path.write_text(self.text + "\n")
        return path

    def bound_to(self, nqn):
        if not self.transform:
            return self.secret
        label = nqn.encode() + b"NVMe-over-Fabrics"
        return hmac.digest(self.secret, label, name_of(HASHES, self.transform))

    def is_in(self, text):
        """Whether `text` shows even a part of it, in base64 or in hexadecimal."""
        spellings = (self.text.split(":")[2], self.secret.hex(), self.secret.hex().upper())
        return any(each[at : at + 12] in text for each in spellings for at in range(len(each) - 11))


def send(message):
    return Command(FABRICS_OPCODE, 0x05, (SECURITY_PROTOCOL, len(message)), data=message)


def receive(length=4096):
    return Command(FABRICS_OPCODE, 0x06, (SECURITY_PROTOCOL, length), length=length)


class Transaction:
    """`run` does it all. The other methods are its steps, and the messages for them."""

    def __init__(self, host, queue, in_capsule=True):
        self.host, self.queue, self.in_capsule = host, queue, in_capsule
        self.id = secrets.randbits(16)
        self.own_challenge = self.session_key = None
        self.own_sequence = secrets.randbelow(0xFFFFFFFF) + 1

    def header(self, kind):
        return kind + struct.pack("<2xH", self.id)

    def send(self, message):
        self.queue.run(send(message), in_capsule=self.in_capsule)

    def receive(self, kind):
        message = self.queue.run(receive())
        if message[:6] == self.header(FAILURE1):
            assert message[6] == 1 and not any(message[8:])
            raise RefusedError(message[7])
        assert message[:6] == self.header(kind), message[:16]
        return message

    def negotiation(self, secure_channel=0, protocol=1):
        hashes = bytes(HASHES[name] for name in self.host.hashes)
        groups = bytes(GROUPS[name] for name in self.host.groups)
        offer = struct.pack("<BxBB30s30s", protocol, len(hashes), len(groups), hashes, groups)
        return self.header(NEGOTIATE) + bytes([secure_channel, 1]) + offer

    def take_challenge(self):
        message = self.receive(CHALLENGE)
        size, hash_id, group_id, length, self.sequence = struct.unpack_from("<BxBBHI", message, 6)
        self.hash, self.group = name_of(HASHES, hash_id), name_of(GROUPS, group_id)
        assert self.hash in self.host.hashes and self.group in self.host.groups
        assert size == hashlib.new(self.hash).digest_size and self.sequence != 0
        assert length == (prime(self.group).bit_length() // 8 if group_id else 0)
        self.challenge = message[16 : 16 + size]
        self.peer_value = message[16 + size : 16 + size + length]
        assert not any(message[16 + size + length :]), "stale bytes after the challenge"
        if self.host.controller_key:
            self.own_challenge = os.urandom(size)

    def start(self):
        self.send(self.negotiation())
        self.take_challenge()
        return self

    def agree(self, exponent=None, public=None, shared=None):
        """Returns our public value, and keeps the session key."""
        if self.group == "null":
            return b""
        modulus, size = prime(self.group), len(self.peer_value)
        peer = int.from_bytes(self.peer_value, "big")
        assert 1 < peer < modulus - 1
        exponent = exponent or secrets.randbits(64) + 2  # short, since pow is slow
        if public is None:
            public, shared = pow(2, exponent, modulus), pow(peer, exponent, modulus)
        self.session_key = hashlib.new(self.hash, shared.to_bytes(size, "big")).digest()
        return public.to_bytes(size, "big")

    def response(self, key, challenge, sequence, role, prover, verifier):
        if self.session_key:
            challenge = hmac.digest(self.session_key, challenge, self.hash)
        text = struct.pack("<IHx", sequence, self.id) + f"{role}{prover}\0{verifier}".encode()
        return hmac.digest(key.bound_to(prover), challenge + text, self.hash)

    def reply(self, **agreement):
        host, size = self.host, len(self.challenge)
        public = self.agree(**agreement)
        proof = self.response(
            host.key, self.challenge, self.sequence, "HostHost", host.host_nqn, host.nqn
        )
        fixed = struct.pack(
            "<BxBxHI", size, bool(self.own_challenge), len(public), self.own_sequence
        )
        return self.header(REPLY) + fixed + proof + (self.own_challenge or bytes(size)) + public

    def take_success(self):
        """Returns whether the controller has proved all that it was asked to."""
        host, size = self.host, len(self.challenge)
        message = self.receive(SUCCESS1)
        assert (message[6], message[8]) == (size, bool(self.own_challenge))
        if not self.own_challenge:
            assert not any(message[9:])
            return True
        ours = (self.own_challenge, self.own_sequence)
        proof = self.response(host.controller_key, *ours, "Controller", host.nqn, host.host_nqn)
        return message[16:] == proof.ljust(len(message) - 16, b"\0")

    def finish(self, **agreement):
        self.send(self.reply(**agreement))
        assert self.take_success(), "the controller's response is wrong"
        if self.own_challenge:
            self.send(self.header(SUCCESS2) + bytes(10))
        return self

    def run(self):
        return self.start().finish()


class KeyedController(Controller):
    """Authenticates each queue, which the controller must have asked for."""

    def __init__(self, dial, nqn, host_nqn, key, controller_key=None):
        super().__init__(dial, nqn, host_nqn)
        self.key, self.controller_key = key, controller_key
        self.hashes, self.groups = list(HASHES), ["null"]

    def unauthenticated(self, qid=0, **changes):
        """A queue whose Connect has succeeded."""
        queue = self.open()
        result = queue.result(self.connect_command(qid, **changes))
        assert result >> 16 == AUTHENTICATION_REQUIRED >> 16, f"result {result:#x}"
        queue.qid = qid
        if qid == 0:
            self.admin, self.cntlid = queue, result & 0xFFFF
        return queue

    def connect(self, **changes):
        Transaction(self, self.unauthenticated(**changes)).run()
        return self

    def io_queue(self, qid=None, **options):
        queue = super().io_queue(qid, **options)
        Transaction(self, queue, options.get("in_capsule", True)).run()
        return queue
