# SPDX-License-Identifier: BSD-3-Clause
"""A remote controller behind TLS and DH-HMAC-CHAP."""

import json

import pytest

from lab import NQN, RpcError, wait_until
from lab.host_keys import add_key_files, save_key
from lab.nvme.dhchap import Key
from lab.nvme.tls import TlsKey
from lab.state import Machine
from lab.target import MIB, cores

HOST, BACK_NQN = "nqn.2014-08.org.example:front", "nqn.2014-08.org.example:back"
WHERE = {"trtype": "TCP", "traddr": "127.0.0.1", "trsvcid": "4430", "subnqn": BACK_NQN}
WHERE |= {"name": "Far", "ctrlr_loss_timeout_sec": -1, "reconnect_delay_sec": 1}
FLAGS = {"psk": "--tls-key", "dhchap_key": "--dhchap-key", "dhchap_ctrlr_key": "--dhchap-ctrl-key"}


class Gateway(Machine):
    def __init__(self, lab):
        super().__init__(lab)
        self.file, self.keys = lab.file(4 * MIB), self.make_keys()
        self.start_back()
        self.export("null:1M", flags=["--allow-any-host", "--cores", cores(1)])
        self.names = add_key_files(self.rpc, self.keys)

    def make_keys(self):
        keys = zip(FLAGS, (TlsKey.generate(), Key.random(), Key.random()), strict=True)
        return {parameter: save_key(key, self.folder) for parameter, key in keys}

    def start_back(self):
        flags = ["--cores", cores(1), "--listen", "127.0.0.1:4430", "--nqn", BACK_NQN]
        flags += [word for each, path in self.keys.items() for word in (FLAGS[each], path)]
        self.back = self.lab.daemon(self.namespace, *flags, "--ns", self.file, "--allow-host", HOST)

    def attach(self, **params):
        params = WHERE | {"hostnqn": HOST} | self.names | params
        return self.rpc(
            "bdev_nvme_attach_controller", **{k: v for k, v in params.items() if v is not None}
        )

    def serve(self):
        assert self.attach() == ["Farn1"]
        self.rpc("nvmf_subsystem_add_ns", nqn=NQN, namespace={"bdev_name": "Farn1"})
        self.verify()
        return self

    def verify(self):
        before = self.back.counters()["socket_commands"]
        report = self.lab.perf(self.namespace, "127.0.0.1", nsid=2, size=65536, seconds=0.1)
        assert report["verified_blocks"] > 0 and self.back.counters()["socket_commands"] > before


def test_keys_are_saved_by_name_and_restored(lab):
    gateway = Gateway(lab).serve()
    saved = gateway.folder / "saved.json"
    saved.write_text(json.dumps(gateway.configuration()))
    assert f'"psk": "{gateway.names["psk"]}"' in saved.read_text()
    assert "NVMeTLSkey" not in saved.read_text() + gateway.daemon.log
    gateway.daemon.upgrade()
    gateway.verify()
    gateway.restart()
    gateway.verify()

    hidden = gateway.keys["psk"].rename(gateway.folder / "hidden")
    gateway.restart()
    assert gateway.rpc("bdev_nvme_get_controllers") == []
    assert f"{gateway.keys['psk']}: cannot read" in gateway.daemon.log
    hidden.rename(gateway.keys["psk"])
    wait_until(lambda: gateway.rpc("bdev_nvme_get_controllers"), "the controller's return")
    gateway.verify()

    gateway.kill()
    gateway.state = gateway.folder / "other-state"
    gateway.boot("--config", saved)
    gateway.verify()


def test_a_reconnection_reads_new_keys_or_keeps_the_old(lab):
    gateway = Gateway(lab).serve()
    gateway.back.kill()
    for parameter, path in gateway.make_keys().items():
        path.replace(gateway.keys[parameter])
    gateway.start_back()
    gateway.verify()

    gateway.keys["psk"] = gateway.keys["psk"].rename(gateway.folder / "moved")
    gateway.back.kill()
    gateway.start_back()
    gateway.verify()


def test_an_upgrade_keeps_the_keys_and_needs_their_files(lab):
    gateway = Gateway(lab).serve()
    before, handshakes = gateway.configuration(), gateway.back.counters()["tls_handshakes"]
    gateway.daemon.upgrade()
    assert gateway.back.counters()["tls_handshakes"] > handshakes
    assert gateway.configuration() == before
    gateway.verify()
    with pytest.raises(RpcError, match="Farn1"):
        gateway.rpc("keyring_file_remove_key", name=gateway.names["psk"])

    hidden = gateway.keys["psk"].rename(gateway.folder / "hidden")
    result = gateway.daemon.try_upgrade()
    assert result.returncode == 1 and f"{gateway.keys['psk']}: cannot read" in result.stderr, result
    hidden.rename(gateway.keys["psk"])

    gateway.back.kill()
    wait_until(lambda: gateway.daemon.status()["failed_bdevs"], "the loss to be noticed")
    gateway.daemon.upgrade()
    gateway.start_back()
    gateway.verify()
    assert "NVMeTLSkey" not in gateway.daemon.log


def test_a_key_in_use_stays(lab):
    gateway = Gateway(lab)
    gateway.attach()
    with pytest.raises(RpcError, match="Farn1"):
        gateway.rpc("keyring_file_remove_key", name=gateway.names["psk"])
    gateway.rpc("bdev_nvme_detach_controller", name="Far")
    gateway.rpc("keyring_file_remove_key", name=gateway.names["psk"])


def test_keys_that_cannot_serve(lab):
    gateway, inline = Gateway(lab), TlsKey.generate()
    for params, complaint in [
        ({"psk": ""}, "psk: is empty"),
        ({"psk": "absent"}, "psk: there is no key of that name"),
        ({"psk": str(inline)}, "psk: this is a key itself"),
        ({"psk": gateway.names["dhchap_key"]}, "gen-tls-key"),
        ({"trtype": "RDMA"}, "TLS is only for TCP"),
        ({"hostnqn": None}, "name that with hostnqn"),
        ({"dhchap_key": None}, "needs dhchap_key"),
        ({"dhchap_key": gateway.names["dhchap_ctrlr_key"]}, "rejects this host's key"),
    ]:
        with pytest.raises(RpcError, match=complaint) as refusal:
            gateway.attach(**params)
        assert str(inline) not in str(refusal.value) + gateway.daemon.log
    assert gateway.rpc("bdev_nvme_get_controllers") == []
