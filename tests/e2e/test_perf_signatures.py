# SPDX-License-Identifier: BSD-3-Clause
"""nvmfxperf leaves alone a disk that is in use for something else."""

import pytest

from lab import NQN
from lab.namespace import run
from lab.target import MIB, Target

SIZE = 16 * MIB
OTHER_NQN = f"{NQN}-other"


def make_gpt_with_only_its_backup(image):
    run("sfdisk", "--quiet", image, input="label: gpt\n,4M\n")
    with image.open("r+b") as file:
        file.write(bytes(MIB))


MAKERS = {
    "ext4": lambda image: run("mkfs.ext4", "-qF", image),
    "swap": lambda image: run("mkswap", image),
    "dos": lambda image: run("sfdisk", "--quiet", image, input=",4M\n"),
    "gpt": make_gpt_with_only_its_backup,
    "qcow": lambda image: run("qemu-img", "create", "-f", "qcow2", image, "1G"),
}


@pytest.fixture(scope="module")
def namespace(module_lab):
    return module_lab.namespace()


@pytest.mark.parametrize("kind", MAKERS)
def test_a_device_with_a_signature_is_written_only_by_force(lab, namespace, kind):
    image = lab.file(SIZE)
    MAKERS[kind](image)
    before = image.read_bytes()

    def perf(*flags):
        return lab.run(namespace, "nvmfxperf", "--device", image, "-t", 0.01, *flags)

    for flags in (["-w", "write"], ["-w", "randrw", "-M", 99, "--verify"]):
        result = perf(*flags)
        assert (result.returncode, result.stdout) == (1, "")
        assert f"{image}: it holds a " in result.stderr and f"({kind})" in result.stderr
    assert perf("-w", "read").returncode == 0
    assert perf("-w", "read", "--verify", "--force").returncode == 1
    assert image.read_bytes() == before

    assert perf("-w", "write", "-o", "64K", "--verify", "--force").returncode == 0
    assert perf("-w", "write").returncode == 0, "its own data is no signature"


def test_no_discovered_subsystem_is_written_if_one_has_a_signature(lab):
    empty, used = lab.file(SIZE), lab.file(SIZE)
    MAKERS["ext4"](used)
    before = used.read_bytes()
    target = Target(lab, "socket", empty)
    target.rpc("bdev_aio_create", name="Used", filename=str(used))
    target.rpc("nvmf_create_subsystem", nqn=OTHER_NQN, allow_any_host=True)
    target.rpc("nvmf_subsystem_add_ns", nqn=OTHER_NQN, namespace={"bdev_name": "Used"})
    target.add_listener(OTHER_NQN)

    def perf(*flags):
        where = f"trtype:TCP traddr:{target.address}"
        return lab.run(target.network.host, "nvmfxperf", "-r", where, "-t", 0.01, *flags)

    refusal = perf("-w", "write")
    assert refusal.returncode == 1 and OTHER_NQN in refusal.stderr
    assert "namespace 1: it holds a file system or volume (ext4)" in refusal.stderr
    assert perf("-w", "read", "--verify").returncode == 1
    assert (empty.read_bytes(), used.read_bytes()) == (bytes(SIZE), before)
    assert perf("-w", "write", "--force").returncode == 0
    assert used.read_bytes() != before
