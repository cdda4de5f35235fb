# SPDX-License-Identifier: BSD-3-Clause
"""A core file shows where the daemon was, and neither keys nor hosts' data."""

import base64
import json
import os
import re
from pathlib import Path

import pytest

from lab import NQN, wait_until
from lab.capture import Capture
from lab.configs import HOST, Site, sample
from lab.keyed import keyed_host
from lab.namespace import run
from lab.nvme.dhchap import Key, KeyedController
from lab.nvme.tls import TlsKey, expand_label
from lab.secured import HOST_NQN, give_key, secured_controller
from lab.target import KIB, MIB, Target, cores
from lab.two_daemons import Station
from lab.usage import threads
from lab.xts import add_key

FAR_NQN = f"{NQN}-far"
MARK = os.urandom(8)


def marked(size):
    return MARK * (size // len(MARK))


def await_sleep(daemon):
    def is_asleep():
        return all("\nState:\tS" in status for (status,) in threads(daemon.pid, "status"))

    wait_until(is_asleep, "every thread to sleep")


def dump(lab, daemon):
    """gdb leaves out what the kernel would, wherever the machine sends its core files."""
    await_sleep(daemon)
    core = lab.directory() / "core"
    run("gdb", "-nx", "-batch", "-p", daemon.pid, "-ex", f"generate-core-file {core}")
    return core


def without_long_gaps(core):
    """Its content with each run of empty pages cut to one, since most of it is such runs."""
    empty, kept = bytes(4 * KIB), [b""]
    with core.open("rb") as file:
        while page := file.read(len(empty)):
            if page != empty or kept[-1] != empty:
                kept.append(page)
    return b"".join(kept)


def assert_core_is_clean(lab, daemon, sanitized, *secrets):
    if sanitized:  # ASan's terabytes cannot be dumped, and it keeps everything on the heap
        smaps = Path(f"/proc/{daemon.pid}/smaps").read_text()
        assert re.search(r"^VmFlags:.* dc .*dd", smaps, re.MULTILINE), "the I/O memory"
        return
    core = dump(lab, daemon)
    content = without_long_gaps(core)
    assert [secret for secret in secrets if secret in content] == []

    commands = ["-ex", "thread apply all backtrace"]
    stacks = run("gdb", "-nx", "-batch", lab.bin_dir / "nvmfxd", core, *commands).stdout
    assert re.search("epoll_p?wait", stacks) and re.search(
        r" (in )?(daemon|program)_run \(", stacks
    )
    assert b"nqn.2014-08.org.example:" in content, "the heap must be there"


def parts_of(*keys):
    whole = [part for key in keys for part in (key.secret, key.text[10:-1].encode())]
    return [part[at : at + 16] for part in whole for at in range(0, len(part) - 15, 8)]


def test_no_data_and_no_key_from_a_file(lab, path, sanitized):
    target = Target(lab, path, "ram:8M", lab.file(8 * MIB), workers=2, flags=["--allow-host", HOST])
    flags = ["--cores", cores(1), "--listen", "127.0.0.1:4430", "--nqn", FAR_NQN, "--ns", "ram:8M"]
    lab.daemon(target.network.target, *flags, "--allow-any-host")
    far = {"trtype": "TCP", "traddr": "127.0.0.1", "trsvcid": "4430", "subnqn": FAR_NQN}
    target.rpc("bdev_nvme_attach_controller", name="Far", **far)
    target.rpc("nvmf_subsystem_add_ns", nqn=NQN, namespace={"bdev_name": "Farn1"})
    lab.callback(target.daemon.stop)
    keys = Key.random(32, 1), Key.random(64)
    controller = keyed_host(target, *keys).connect().enable()
    queue = target.io_queue(controller)

    for volume in map(controller.volume, (1, 2, 3)):
        for size in (512, 4 * KIB, 128 * KIB):
            queue.run(volume.write(0, marked(size)))
            assert queue.run(volume.read(0, size)) == marked(size)

    # Unread answers and half a command make copies when their connection moves.
    ram = controller.volume(1)
    reads = [queue.submit(ram.read(0, 128 * KIB)) for _ in range(48)]
    writes = [queue.submit(ram.write(MIB, marked(4 * KIB))) for _ in range(48)]
    for way in ("socket", path):
        target.rpc("nvmfx_move_flow", id=target.flow(queue)["id"], path=way)
    for request in reads + writes:
        queue.finish(request)
    assert_core_is_clean(lab, target.daemon, sanitized, MARK * 2, *parts_of(*keys))


@pytest.mark.optimized
def test_no_key_of_an_encrypted_bdev(lab, sanitized):
    """AES's first round keys are the key itself, so this finds OpenSSL's copies too."""
    target = Target(lab, "socket", "ram:1M", flags=["--allow-host", HOST])
    key = add_key(target.rpc, lab.directory())
    target.rpc("bdev_aio_create", name="File", filename=str(lab.file(MIB)))
    target.rpc("bdev_crypto_create", name="Safe", base_bdev_name="File", key_name="key")
    target.rpc("nvmf_subsystem_add_ns", nqn=NQN, namespace={"bdev_name": "Safe"})
    controller = target.controller(host_nqn=HOST)
    queue, volume = target.io_queue(controller), controller.volume(2)
    parts = [key[at : at + 16] for at in range(0, len(key) - 15, 8)]
    for is_upgraded in (False, True):
        if is_upgraded:
            target.daemon.upgrade()
        queue.run(volume.write(0, marked(4 * KIB)))
        assert queue.run(volume.read(0, 4 * KIB)) == marked(4 * KIB)
        texts = [part.hex().encode() for part in parts]
        assert_core_is_clean(lab, target.daemon, sanitized, MARK * 2, *parts, *texts)


def test_no_data_from_a_capture(lab, sanitized):
    """Neither what a client has read, nor what waits for one that does not read."""
    target = Target(lab, "xdp", "ram:8M")
    controller = target.controller()
    queue, volume = target.io_queue(controller), controller.volume(1)

    def transfer():
        for size in (512, 4 * KIB, 128 * KIB, 128 * KIB):
            queue.run(volume.write(0, marked(size)))
            assert queue.run(volume.read(0, size)) == marked(size)

    def request(method, **params):
        return json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}).encode()

    capture = Capture(target, "--data")
    transfer()
    capture.stop()
    assert marked(512) in capture.path.read_bytes()

    with target.rpc.connect() as client:
        client.sendall(request("nvmfx_start_capture", data=True))
        assert b"lifted" in client.recv(KIB)
        transfer()
        client.sendall(request("nvmfx_read_feed"))
        assert b"pcapng" in client.recv(KIB)
        encoded = [base64.b64encode(marked(32)[at : at + 24]) for at in range(len(MARK))]
        assert_core_is_clean(lab, target.daemon, sanitized, MARK * 2, *encoded)


def test_no_tls_key_in_a_core_file_or_a_capture(lab, sanitized):
    keys = TlsKey.generate(), TlsKey.generate(48)
    flags = ["--allow-host", HOST, "--tls-key", keys[0].save(lab.directory() / "key")]
    target = Target(lab, "xdp", "ram:8M", workers=2, flags=flags)
    give_key(target, keys[1])
    capture = Capture(target, "--data")
    secrets, cipher_keys = [], []
    for key, host in zip(keys, (HOST, HOST_NQN), strict=True):
        controller = secured_controller(target, key, host_nqn=host)
        queue, volume = target.io_queue(controller), controller.volume(1)
        for way in ("socket", "xdp"):
            queue.run(volume.write(0, marked(128 * KIB)))
            target.rpc("nvmfx_move_flow", id=target.flow(queue)["id"], path=way)
            assert queue.run(volume.read(0, 4 * KIB)) == marked(4 * KIB)
        secrets += [key.secret, str(key)[16:-1].encode(), key.retained(host), key.psk(host, NQN)[1]]
        secrets += [*controller.admin.socket.secrets.values(), *queue.socket.secrets.values()]
        for secret in (*controller.admin.socket.secrets.values(), *queue.socket.secrets.values()):
            cipher_keys.append(expand_label(secret, b"key", size=len(secret) - 16)[:16])
    capture.stop()
    parts = [MARK * 2, *cipher_keys, *(each[16:32] for each in secrets)]
    captured = capture.path.read_bytes()
    assert len(captured) > 4 * KIB and [part for part in parts if part in captured] == []
    assert_core_is_clean(lab, target.daemon, sanitized, *parts)


def test_no_key_from_inside_nvmetclis_file(lab, sanitized):
    site, keys = Site(lab), (Key.random(32, 1), Key.random(48))
    content = json.loads(sample("nvmetcli"))
    content["hosts"][0] |= {"dhchap_key": keys[0].text + "\n", "dhchap_ctrl_key": keys[1].text}
    nqn = next(each["nqn"] for each in content["subsystems"] if each.get("allowed_hosts"))
    site.write(content).chmod(0o600)
    daemon = site.start(json.dumps(content, indent=1).replace("\n", "\r\n") + " " * 100 * KIB)
    KeyedController(site.host(nqn).dial, nqn, HOST, *keys).connect().enable()
    assert_core_is_clean(lab, daemon, sanitized, *parts_of(*keys))


def test_no_key_that_a_subsystem_s_move_has_carried(lab, sanitized):
    source, key = Station(lab, 1).serve(), Key.random(48)
    source.do(f"host set {HOST} --dhchap-key {key.save(source.folder)}")
    destination = Station(lab, 2, beside=source)
    source.copy_to(destination)
    (link_key,) = (each.read_bytes()[16:] for each in source.state.glob("key-*"))
    parts = [*parts_of(key), *(link_key[at : at + 16] for at in range(0, 32, 8))]
    for station in (source, destination):
        assert_core_is_clean(lab, station.daemon, sanitized, *parts)
    source.do(source.move_to(destination))
