# SPDX-License-Identifier: BSD-3-Clause
"""TLS for the test host: NVMe's keys and identities here, and all the rest by OpenSSL's libssl."""

import base64
import ctypes
import ctypes.util
import functools
import hashlib
import hmac
import os
import struct
import weakref
import zlib
from dataclasses import dataclass

POINTER, SIZE, INT, LONG = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int, ctypes.c_long
TEXT = ctypes.c_char_p
TLS_1_3 = 0x0304
WANT_READ, ZERO_RETURN = 2, 6
CTRL_SET_GROUPS_LIST, CTRL_SET_MIN_VERSION = 92, 123
SUITES = {
    32: (b"TLS_AES_128_GCM_SHA256", b"\x13\x01"),
    48: (b"TLS_AES_256_GCM_SHA384", b"\x13\x02"),
}

USE_SESSION = ctypes.CFUNCTYPE(
    INT, POINTER, POINTER, ctypes.POINTER(TEXT), ctypes.POINTER(SIZE), ctypes.POINTER(POINTER)
)
KEY_LOG = ctypes.CFUNCTYPE(None, POINTER, TEXT)
PROTOTYPES = {
    "TLS_client_method": (POINTER,),
    "SSL_CTX_new": (POINTER, POINTER),
    "SSL_CTX_free": (None, POINTER),
    "SSL_CTX_set_keylog_callback": (None, POINTER, KEY_LOG),
    "SSL_new": (POINTER, POINTER),
    "SSL_free": (None, POINTER),
    "SSL_ctrl": (LONG, POINTER, INT, LONG, TEXT),
    "SSL_set_ciphersuites": (INT, POINTER, TEXT),
    "SSL_set_block_padding": (INT, POINTER, SIZE),
    "SSL_set_tlsext_max_fragment_length": (INT, POINTER, ctypes.c_uint8),
    "SSL_set_psk_use_session_callback": (None, POINTER, USE_SESSION),
    "SSL_set_bio": (None, POINTER, POINTER, POINTER),
    "SSL_connect": (INT, POINTER),
    "SSL_read": (INT, POINTER, TEXT, INT),
    "SSL_write": (INT, POINTER, TEXT, INT),
    "SSL_shutdown": (INT, POINTER),
    "SSL_key_update": (INT, POINTER, INT),
    "SSL_get_error": (INT, POINTER, INT),
    "SSL_session_reused": (INT, POINTER),
    "SSL_CIPHER_find": (POINTER, POINTER, TEXT),
    "SSL_SESSION_new": (POINTER,),
    "SSL_SESSION_set_cipher": (INT, POINTER, POINTER),
    "SSL_SESSION_set_protocol_version": (INT, POINTER, INT),
    "SSL_SESSION_set1_master_key": (INT, POINTER, TEXT, SIZE),
    "BIO_s_mem": (POINTER,),
    "BIO_new": (POINTER, POINTER),
    "BIO_read": (INT, POINTER, TEXT, INT),
    "BIO_write": (INT, POINTER, TEXT, INT),
    "BIO_ctrl_pending": (SIZE, POINTER),
    "ERR_get_error": (ctypes.c_ulong,),
    "ERR_clear_error": (None,),
    "ERR_reason_error_string": (TEXT, ctypes.c_ulong),
}


@functools.cache
def libssl():
    library = ctypes.CDLL(ctypes.util.find_library("ssl"))
    for name, (result, *arguments) in PROTOTYPES.items():
        function = getattr(library, name)
        function.restype, function.argtypes = result, arguments
    return library


def hash_for(secret):
    return {32: hashlib.sha256, 48: hashlib.sha384}[len(secret)]


def expand_label(secret, label, context=b"", size=None, compat=False):
    """HKDF-Expand-Label, for at most one block. `compat` is as libnvme did it before 1.16."""
    size, label = size or len(secret), b"tls13 " + label
    if compat:
        info = struct.pack("<H", size) + label + context
    else:
        info = struct.pack(">HB", size, len(label)) + label + bytes([len(context)]) + context
    return hmac.digest(secret, info + b"\1", hash_for(secret))[:size]


def derive(secret, label, context, compat):
    extracted = hmac.digest(bytes(len(secret)), secret, hash_for(secret))
    return expand_label(extracted, label, context, compat=compat)


@dataclass(frozen=True)
class TlsKey:
    """A configured PSK. str() gives its interchange format."""

    secret: bytes
    transform: bool = True

    @classmethod
    def generate(cls, size=32, transform=True):
        return cls(os.urandom(size), transform)

    @classmethod
    def parse(cls, text):
        _, transform, encoded, _ = text.split(":")
        return cls(base64.b64decode(encoded)[:-4], transform != "00")

    @property
    def hash_id(self):
        return len(self.secret) // 16 - 1

    def __str__(self):
        encoded = base64.b64encode(self.secret + struct.pack("<I", zlib.crc32(self.secret)))
        return f"NVMeTLSkey-1:{self.hash_id * self.transform:02}:{encoded.decode()}:"

    def save(self, path):
        path.touch(0o600)
        path.write_text(f"{self}\n")
        return str(path)

    def retained(self, host_nqn, compat=False):
        if not self.transform:
            return self.secret
        return derive(self.secret, b"HostNQN", host_nqn.encode(), compat)

    def psk(self, host_nqn, nqn, version=1, compat=False):
        """The identity and the TLS PSK."""
        retained = self.retained(host_nqn, compat)
        identity = context = f"NVMe{version}R{self.hash_id:02} {host_nqn} {nqn}".encode()
        if version:
            message = f"{host_nqn} {nqn} NVMe-over-Fabrics".encode()
            digest = base64.b64encode(hmac.digest(retained, message, hash_for(retained)))
            identity, context = identity + b" " + digest, b"%02d %s" % (self.hash_id, digest)
        return identity, derive(retained, b"nvme-tls-psk", context, compat)


class TlsError(ConnectionError):
    """OpenSSL's reason, such as an alert that it has received."""


class TlsSocket:
    """A TLS client over the socket `raw`, with the methods of a socket that Connection uses.

    `record_sizes` has the length field of each record received, and `secrets` OpenSSL's key log.
    `fragment_code` asks for records of at most 256 << code bytes.
    """

    def __init__(self, raw, identity, psk, *, groups=None, padding=0, fragment_code=0):
        self.raw, self.identity, self.psk = raw, identity, psk
        self.secrets, self.record_sizes = {}, []
        self.has_close_notify = False
        self._unframed = b""
        self._library = library = libssl()
        self._callbacks = USE_SESSION(self._use_session), KEY_LOG(self._log_key)
        context = library.SSL_CTX_new(library.TLS_client_method())
        library.SSL_CTX_set_keylog_callback(context, self._callbacks[1])
        self._ssl = ssl = library.SSL_new(context)
        library.SSL_CTX_free(context)
        weakref.finalize(self, library.SSL_free, ssl)
        self._input, self._output = (library.BIO_new(library.BIO_s_mem()) for _ in range(2))
        library.SSL_set_bio(ssl, self._input, self._output)
        library.SSL_set_psk_use_session_callback(ssl, self._callbacks[0])
        assert library.SSL_ctrl(ssl, CTRL_SET_MIN_VERSION, TLS_1_3, None)
        assert library.SSL_set_ciphersuites(ssl, SUITES[len(psk)][0])
        assert not groups or library.SSL_ctrl(ssl, CTRL_SET_GROUPS_LIST, 0, groups.encode())
        assert library.SSL_set_block_padding(ssl, padding)
        assert library.SSL_set_tlsext_max_fragment_length(ssl, fragment_code)

    def __getattr__(self, name):
        return getattr(self.raw, name)

    def _use_session(self, ssl, _digest, identity, length, session):
        library = self._library
        identity[0], length[0] = self.identity, len(self.identity)
        session[0] = library.SSL_SESSION_new()
        cipher = library.SSL_CIPHER_find(ssl, SUITES[len(self.psk)][1])
        return (
            library.SSL_SESSION_set_cipher(session[0], cipher)
            and library.SSL_SESSION_set_protocol_version(session[0], TLS_1_3)
            and library.SSL_SESSION_set1_master_key(session[0], self.psk, len(self.psk))
        )

    def _log_key(self, _ssl, line):
        label, _, secret = line.decode().split()
        self.secrets[label] = bytes.fromhex(secret)

    def _take_output(self):
        buffer = ctypes.create_string_buffer(self._library.BIO_ctrl_pending(self._output))
        self._library.BIO_read(self._output, buffer, len(buffer))
        return buffer.raw

    def _feed(self):
        data = self.raw.recv(1 << 16)
        self._library.BIO_write(self._input, data, len(data))
        self._unframed += data
        while len(self._unframed) >= 5 + (size := int.from_bytes(self._unframed[3:5], "big")):
            self.record_sizes.append(size)
            self._unframed = self._unframed[5 + size :]
        return bool(data)

    def _call(self, function, *arguments):
        """Repeats a call until it has had the input that it needs. Gives 0 at the stream's end."""
        library = self._library
        while True:
            library.ERR_clear_error()
            result = function(self._ssl, *arguments)
            error = library.SSL_get_error(self._ssl, result)
            if error not in (0, WANT_READ, ZERO_RETURN):
                reason = library.ERR_reason_error_string(library.ERR_get_error())
                raise TlsError((reason or b"unknown").decode())
            if output := self._take_output():
                self.raw.sendall(output)
            self.has_close_notify |= error == ZERO_RETURN
            if error != WANT_READ or not self._feed():
                return max(result, 0)

    def client_hello(self):
        """Begins the handshake, and leaves the sending to the caller."""
        self._library.SSL_connect(self._ssl)
        return self._take_output()

    def handshake(self):
        if not self._call(self._library.SSL_connect):
            raise TlsError("closed during the handshake")
        assert self._library.SSL_session_reused(self._ssl), "the PSK was not used"
        return self

    def seal(self, data):
        """The records for `data`, which the caller must send on `raw` before anything else."""
        assert self._library.SSL_write(self._ssl, bytes(data), len(data)) == len(data)
        return self._take_output()

    def sendall(self, data):
        self.raw.sendall(self.seal(data))

    def recv(self, size):
        buffer = ctypes.create_string_buffer(min(size, 1 << 14))
        length = self._call(self._library.SSL_read, buffer, len(buffer))
        return buffer.raw[:length]

    def update_key(self, request=False):
        """The KeyUpdate goes before the next data. With `request`, the peer must update too."""
        assert self._library.SSL_key_update(self._ssl, request)

    def send_close_notify(self):
        self._library.SSL_shutdown(self._ssl)
        self.raw.sendall(self._take_output())
