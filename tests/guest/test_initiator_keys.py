# SPDX-License-Identifier: BSD-3-Clause
"""TLS and DH-HMAC-CHAP from nvmfxperf, the fio engine and a remote controller to Linux's target."""

import contextlib
import json

import pytest
from nvmet import IMAGE, NQN, SUBSYSTEM, LinuxTarget
from rdma_rig import RdmaTarget
from tls_host import LinuxTls
from vm import MIB
from vm.target import HOST_NQN

import lab
from lab.host_keys import perf_flags

PSK, KEY, CONTROLLER_KEY = "/run/psk", "/run/dhchap", "/run/dhchap-controller"
HOST = f"/sys/kernel/config/nvmet/hosts/{HOST_NQN}"
WHERE = f"trtype:TCP traddr:127.0.0.1 subnqn:{NQN} hostnqn:{HOST_NQN}"


@pytest.fixture(scope="module")
def tls(guest):
    with LinuxTls(guest).present() as present:
        yield present


@contextlib.contextmanager
def secure_target(guest, tls, version=1):
    tls.make_key(PSK)
    tls.insert_key(PSK, NQN, version)
    with LinuxTarget(guest, "tcp", "127.0.0.1", tls=True).present():
        yield {"psk": PSK}
    tls.forget_keys()


@contextlib.contextmanager
def authenticating_target(guest, hmac="sha256", group="ffdhe2048"):
    setup = f"""
        umask 077; mkdir {HOST}
        nvme gen-dhchap-key --hmac=1 --nqn={HOST_NQN} >{KEY}; nvme gen-dhchap-key >{CONTROLLER_KEY}
        cat {KEY} >{HOST}/dhchap_key; cat {CONTROLLER_KEY} >{HOST}/dhchap_ctrl_key
        echo -n 'hmac({hmac})' >{HOST}/dhchap_hash; echo -n {group} >{HOST}/dhchap_dhgroup
        echo 0 >{SUBSYSTEM}/attr_allow_any_host; ln -s {HOST} {SUBSYSTEM}/allowed_hosts/
    """
    undo = f"rm {SUBSYSTEM}/allowed_hosts/* {KEY} {CONTROLLER_KEY}; rmdir {HOST}"
    with LinuxTarget(guest, "tcp", "127.0.0.1").present(), guest.holding(setup, undo):
        yield {"dhchap_key": KEY, "dhchap_ctrlr_key": CONTROLLER_KEY}


def perf(guest, bin_dir, files, *flags):
    load = ["-r", WHERE, *perf_flags(files), "-w", "randrw", "-t", 0.2, "--working-set", "1M"]
    return guest.run(bin_dir / "nvmfxperf", *load, *flags, "--verify", "--json", check=False)


def assert_verified(result):
    assert result.returncode == 0, result.stderr
    assert json.loads(result.stdout)["verified_blocks"] > 0


@pytest.mark.parametrize(("version", "flags"), [(0, "-o 4K -q 16"), (1, "-o 128K -q 4 -H -I")])
def test_nvmfxperf_over_tls(guest, bin_dir, tls, version, flags):
    with secure_target(guest, tls, version) as files:
        assert_verified(perf(guest, bin_dir, files, *flags.split()))
        assert perf(guest, bin_dir, {}).returncode == 1


@pytest.mark.parametrize(("hmac", "group"), [("sha384", "null"), ("sha512", "ffdhe3072")])
def test_nvmfxperf_authenticates(guest, bin_dir, hmac, group):
    with authenticating_target(guest, hmac, group) as files:
        assert_verified(perf(guest, bin_dir, files))
        assert_verified(perf(guest, bin_dir, {"dhchap_key": KEY}))
        assert "rejects this host" in perf(guest, bin_dir, {"dhchap_key": CONTROLLER_KEY}).stderr
        assert "not the one" in perf(guest, bin_dir, files | {"dhchap_ctrlr_key": KEY}).stderr


@pytest.mark.parametrize("protection", ["tls", "dhchap"])
def test_fio_and_a_remote_controller(rig, guest, bin_dir, tls, protection):
    back = secure_target(guest, tls) if protection == "tls" else authenticating_target(guest)
    files = rig.enter_context(back)
    filename = "trtype=TCP traddr=127.0.0.1 subnqn=" + NQN.replace(":", "\\:")
    job = [f"--ioengine={bin_dir.parent}/lib/fio-nvmfx.so", f"--filename={filename}"]
    job += [f"--{name}={path}".replace("--psk", "--psk_path") for name, path in files.items()]
    job += [f"--hostnqn={HOST_NQN}", "--rw=write", "--bs=64k", "--size=1M", "--verify=crc32c"]
    report = guest.run("fio", "--name=keys", *job, "--verify_state_save=0", "--output-format=json")
    assert json.loads(report.stdout)["jobs"][0]["read"]["io_bytes"] == MIB

    flags = [
        "--cores",
        1,
        "--nqn",
        lab.NQN,
        "--listen",
        "127.0.0.2:4420",
        "--ns",
        "null:1M",
        "--allow-any-host",
    ]
    front = rig.enter_context(contextlib.closing(RdmaTarget(guest, bin_dir / "nvmfxd", *flags)))
    for name, path in files.items():
        front.rpc("keyring_file_add_key", name=name, path=path)
    where = {"trtype": "tcp", "traddr": "127.0.0.1", "subnqn": NQN, "hostnqn": HOST_NQN}
    front.rpc("bdev_nvme_attach_controller", name="Far", **where, **{name: name for name in files})
    front.rpc("nvmf_subsystem_add_ns", nqn=lab.NQN, namespace={"bdev_name": "Farn1"})
    disk = rig.connect("--nr-io-queues=1", address="127.0.0.2", namespaces=2).disks[1]
    written = rig.write_random(disk, 0, MIB + 4096)
    assert guest.shell(f"head -c{MIB + 4096} {IMAGE} | sha256sum").startswith(written)
