# SPDX-License-Identifier: BSD-3-Clause
"""AES-XTS from FIPS 197 and IEEE 1619, sharing nothing with OpenSSL. It is slow."""

import os


def _double(byte):
    return (byte << 1) ^ (0x11B if byte & 0x80 else 0)


def _make_sbox():
    powers = [1]
    while len(powers) < 255:
        powers.append(powers[-1] ^ _double(powers[-1]))
    inverses = {power: powers[-exponent] for exponent, power in enumerate(powers)} | {0: 0}
    spread = [x ^ x << 1 ^ x << 2 ^ x << 3 ^ x << 4 for x in map(inverses.get, range(256))]
    return bytes((x ^ x >> 8 ^ 0x63) & 0xFF for x in spread)


SBOX = _make_sbox()


def _xor(left, right):
    return bytes(a ^ b for a, b in zip(left, right, strict=True))


def _round_keys(key):
    words, constant, count = [key[at : at + 4] for at in range(0, len(key), 4)], 1, len(key) // 4
    while len(words) < 4 * (count + 7):
        word = words[-1]
        if len(words) % count == 0:
            word = _xor((word[1:] + word[:1]).translate(SBOX), bytes([constant, 0, 0, 0]))
            constant = _double(constant)
        elif count == 8 and len(words) % count == 4:
            word = word.translate(SBOX)
        words.append(_xor(words[-count], word))
    return [b"".join(words[at : at + 4]) for at in range(0, len(words), 4)]


def _mix(column):
    total = column[0] ^ column[1] ^ column[2] ^ column[3]
    return bytes(x ^ total ^ _double(x ^ column[(i + 1) % 4]) for i, x in enumerate(column))


def _aes(round_keys, block):
    block = _xor(block, round_keys[0])
    for number, key in enumerate(round_keys[1:], 2):
        block = bytes(SBOX[block[i * 5 % 16]] for i in range(16))
        if number < len(round_keys):
            block = b"".join(_mix(block[at : at + 4]) for at in range(0, 16, 4))
        block = _xor(block, key)
    return block


def encrypt(key, tweak, data):
    """One data unit. `key` is the data key and then the tweak key."""
    data_keys, tweak_keys = _round_keys(key[: len(key) // 2]), _round_keys(key[len(key) // 2 :])
    mask, result = _aes(tweak_keys, tweak), b""
    for at in range(0, len(data), 16):
        result += _xor(_aes(data_keys, _xor(data[at : at + 16], mask)), mask)
        doubled = int.from_bytes(mask, "little") << 1
        mask = (doubled ^ (1 << 128 | 0x87) * (doubled >> 128)).to_bytes(16, "little")
    return result


def save_key(folder, name="key", size=64):
    path = folder / f"{name}.key"
    path.touch(0o600)
    path.write_text(os.urandom(size).hex() + "\n")
    return path


def add_key(rpc, folder, name="key", size=64):
    """Adds a random key to a daemon's keyring, as the file NAME.key, and returns it."""
    path = save_key(folder, name, size)
    rpc("keyring_file_add_key", name=name, path=str(path))
    return bytes.fromhex(path.read_text())
