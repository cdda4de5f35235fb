# SPDX-License-Identifier: BSD-3-Clause
"""Encryption at rest: the ciphertext, zeros, wrong and missing keys, and where keys may not be."""

import errno
import json
import os

import pytest

from lab import wait_until
from lab.nvme.dhchap import Key
from lab.stacks import Stacks
from lab.target import KIB, MIB
from lab.xts import add_key, encrypt

SAFE = {"name": "Safe", "base_bdev_name": "A", "key_name": "key"}


@pytest.fixture
def machine(lab):
    return Stacks(lab, "--log-level", "debug")


def encrypt_file(machine, key_size=64, **geometry):
    file, key = (
        machine.make_file("A", **geometry),
        add_key(machine.rpc, machine.folder, size=key_size),
    )
    assert machine.rpc("bdev_crypto_create", **SAFE) == "Safe"
    return file, key, machine.disk(machine.add("Safe"))


def held(file, offset, length):
    with file.open("rb") as opened:
        return os.pread(opened.fileno(), length, offset)


def test_the_reference_gives_the_second_vector_of_ieee_1619():
    tweak = (0x3333333333).to_bytes(16, "little")
    expected = "c454185e6a16936e39334038acef838bfb186fff7480adc4289382ecd6d394f0"
    assert encrypt(16 * b"\x11" + 16 * b"\x22", tweak, 32 * b"\x44").hex() == expected


@pytest.mark.parametrize(("key_size", "block"), [(32, 512), (64, 4096)])
def test_the_ciphertext_is_aes_xts_with_spdks_tweak(machine, key_size, block):
    file, key, disk = encrypt_file(machine, key_size, size=block << 24 | MIB, block_size=block)
    first, data = (1 << 24) - 3, os.urandom(128 * KIB)
    disk.write(first * block, data)
    for index in (0, 2, 3, len(data) // block - 1):
        tweak = bytes(8) + (first + index).to_bytes(8, "little")
        plain = data[index * block :][:block]
        assert held(file, (first + index) * block, block) == encrypt(key, tweak, plain)
    assert held(file, 0, MIB) == bytes(MIB), "there is no header"
    machine.restart()
    assert machine.disk(1).read(first * block, len(data)) == data


def test_what_is_unwritten_zeroed_or_deallocated_reads_as_zeros(machine):
    file, _, disk = encrypt_file(machine)
    assert disk.read() == bytes(MIB)
    volume, start, length = disk.volume, 512, 300 * KIB + 512
    for command, is_encrypted in [
        (volume.write_zeroes(start, length), True),
        (volume.write_zeroes(start, length, deallocate=True), False),
        (volume.dataset_management([(start, length)]), False),
    ]:
        data = bytearray(os.urandom(MIB))
        disk.write(0, bytes(data))
        disk.queue.run(command)
        data[start : start + length] = bytes(length)
        assert disk.read() == data
        assert (bytes(16) not in held(file, start, length)) == is_encrypted


def test_it_grows_with_its_base(machine):
    file, _, _ = encrypt_file(machine)
    os.truncate(file, 2 * MIB)
    machine.rpc("bdev_aio_rescan", name="A")
    disk, data = machine.disk(1), os.urandom(512)
    disk.write(2 * MIB - 512, data)
    assert disk.read(2 * MIB - 512, 512) == data


def test_a_wrong_key_is_refused_until_it_is_called_new(machine):
    file, _, disk = encrypt_file(machine)
    data, uuid = os.urandom(4 * KIB), machine.bdevs()["Safe"]["uuid"]
    disk.write(0, data)
    add_key(machine.rpc, machine.folder, "other")
    machine.rpc("bdev_crypto_delete", name="Safe")
    machine.rpc("bdev_aio_delete", name="A")
    machine.restart()
    for block_size, change in ((4096, {}), (512, {"key_name": "other", "name": "Renamed"})):
        machine.rpc("bdev_aio_create", name="A", filename=str(file), block_size=block_size)
        error = machine.refusal("bdev_crypto_create", **SAFE | change)
        assert (error.code, "another key" in error.message) == (-errno.EKEYREJECTED, True)
        machine.rpc("bdev_aio_delete", name="A")

    machine.rpc("bdev_aio_create", name="A", filename=str(file), block_size=512)
    machine.rpc("bdev_crypto_create", **SAFE)
    assert machine.bdevs()["Safe"]["uuid"] == uuid
    assert machine.disk(machine.add("Safe")).read(0, len(data)) == data
    machine.rpc("bdev_crypto_delete", name="Safe")
    machine.rpc("bdev_crypto_create", **SAFE | {"key_name": "other", "nvmfx_new_key": True})
    assert machine.bdevs()["Safe"]["uuid"] != uuid
    assert "nvmfx_new_key" not in json.dumps(machine.configuration())
    machine.restart()
    assert not machine.pending()


def test_a_wrong_key_is_refused_for_a_file_that_has_moved(machine):
    file, _, _ = encrypt_file(machine)
    add_key(machine.rpc, machine.folder, "other")
    machine.rpc("bdev_crypto_delete", name="Safe")
    machine.rpc("bdev_aio_delete", name="A")
    moved = file.rename(machine.folder / "moved.img")
    machine.rpc("bdev_aio_create", name="A", filename=str(moved), block_size=512)
    error = machine.refusal("bdev_crypto_create", **SAFE | {"key_name": "other"})
    assert error.code == -errno.EKEYREJECTED
    machine.rpc("bdev_crypto_create", **SAFE)


@pytest.mark.parametrize("fate", ["missing", "replaced"])
def test_it_waits_for_its_key(machine, fate):
    _, key, disk = encrypt_file(machine)
    data, path = os.urandom(4 * KIB), machine.folder / "key.key"
    disk.write(0, data)
    assert "Safe" in machine.refusal("keyring_file_remove_key", name="key").message
    if fate == "missing":
        path.unlink()
    else:
        path.write_text(os.urandom(64).hex())
    machine.restart()
    assert {"missing": "is pending", "replaced": "another key"}[fate] in machine.pending()["Safe"]

    path.touch(0o600)
    path.write_text(f"\ufeff{key[:32].hex().upper()}\r\n{key[32:].hex()}\r\n")
    if fate == "replaced":
        machine.rpc("keyring_file_remove_key", name="key")
        machine.rpc("keyring_file_add_key", name="key", path=str(path))
    wait_until(lambda: not machine.pending(), "the key to return")
    assert machine.disk(1).read(0, len(data)) == data


def test_bad_keys_are_refused_and_no_key_is_shown_or_stored(lab, machine):
    _, key, _ = encrypt_file(machine)
    machine.make_file("B")
    machine.rpc("keyring_file_add_key", name="host", path=str(Key.random().save(lab.directory())))
    shown, path = [], machine.folder / "bad.key"
    for text, mode, words in [
        (key.hex()[:96], 0o600, "64 or 128 hex digits"),
        (key.hex() + "0", 0o600, "64 or 128 hex digits"),
        (key.hex()[:64] * 2, 0o600, "must differ"),
        (key.hex(), 0o644, "chmod 600"),
    ]:
        path.write_text(text)
        path.chmod(mode)
        shown.append(machine.refusal("keyring_file_add_key", name="bad", path=str(path)).message)
        assert words in shown[-1]
    for change, words in [
        ({"key": key.hex()[:64], "key2": key.hex()[64:]}, "keyring_file_add_key"),
        ({"key_name": key.hex()}, "key_name"),
        ({"key_name": None}, "key_name: is missing"),
        ({"key_name": "host"}, "not for AES-XTS"),
        ({"cipher": "AES_CBC"}, "only AES_XTS"),
    ]:
        params = SAFE | {"name": "Other", "base_bdev_name": "B"} | change
        shown.append(machine.refusal("bdev_crypto_create", **params).message)
        assert words in shown[-1]

    shown += [machine.configuration(), machine.bdevs(), machine.rpc("keyring_get_keys")]
    machine.daemon.stop()
    stored = b"".join(each.read_bytes() for each in machine.state.rglob("*") if each.is_file())
    everything = (json.dumps(shown) + machine.daemon.stderr).encode() + stored
    assert b"key_checks" in stored
    for at in range(0, len(key), 8):
        assert key[at : at + 8] not in everything
        assert key[at : at + 8].hex().encode() not in everything


def test_spdks_client(lab, machine):
    spdk = lab.spdk_rpc(machine.daemon)
    spdk("bdev_malloc_create -b A 1 512")
    add_key(machine.rpc, machine.folder)
    assert spdk("bdev_crypto_create A Safe -n key") == "Safe"
    (bdev,) = spdk("bdev_get_bdevs -b Safe")
    assert (bdev["product_name"], bdev["driver_specific"]) == ("crypto", {"crypto": SAFE})
    spdk("bdev_crypto_delete Safe")
    add_key(machine.rpc, machine.folder, "other")
    other = SAFE | {"key_name": "other"}
    assert machine.refusal("bdev_crypto_create", **other).code == -errno.EKEYREJECTED
    machine.restart()  # the RAM disk is empty again
    machine.rpc("bdev_crypto_create", **other)
