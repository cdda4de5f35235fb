# SPDX-License-Identifier: BSD-3-Clause
"""A namespace that is missing from a controller which is there returns by itself."""

import pytest

from lab import NQN, wait_until
from lab.sandbox import refusal
from lab.state import Machine
from lab.target import MIB

DATA = b"written before..".ljust(512)
SPARE = f"{NQN}-spare"
WHERE = {"trtype": "tcp", "traddr": "127.0.0.1", "trsvcid": "4430", "subnqn": NQN}


class Gateway:
    """Exports Farn1 to Farn3 as NSIDs 2 to 4. It is down, and the far target has lost two."""

    def __init__(self, lab):
        self.near, self.far = near, far = Machine(lab), Machine(lab)
        far.namespace = near.namespace
        far.export(far.one, flags=["--allow-any-host", "--listen", "127.0.0.1:4430"])
        for name in ("Two", "Three", "Other", "Another"):
            path = far.folder / f"{name}.disk"
            path.write_bytes((DATA if name == "Two" else b"").ljust(MIB, b"\0"))
            far.rpc("bdev_aio_create", name=name, filename=str(path), block_size=512)
        self.show("Two", 2)
        self.show("Three", 3)
        near.export("null:1M")
        for name in near.rpc("bdev_nvme_attach_controller", name="Far", **WHERE):
            near.rpc("nvmf_subsystem_add_ns", nqn=NQN, namespace={"bdev_name": name})
        self.volumes, self.uuids = near.connect().volumes, near.uuids()
        near.kill()
        for nsid in (2, 3):
            far.rpc("nvmf_subsystem_remove_ns", nqn=NQN, nsid=nsid)

    def show(self, name, nsid):
        self.far.rpc("nvmf_subsystem_add_ns", nqn=NQN, namespace={"bdev_name": name, "nsid": nsid})

    def await_pending(self, *names):
        wait_until(lambda: set(self.near.pending()) == set(names), f"only {names} to be pending")

    def await_cause(self, name, words):
        wait_until(lambda: words in self.near.pending()[name], f"the cause '{words}'")

    def path(self):
        (controller,) = self.near.rpc("bdev_nvme_get_controllers", name="Far")
        return controller["ctrlrs"][0]


@pytest.fixture
def gateway(lab):
    return Gateway(lab)


@pytest.mark.parametrize("controller_is_late", [False, True])
def test_each_returns_on_the_same_connection(gateway, controller_is_late):
    near, far = gateway.near, gateway.far
    if controller_is_late:
        far.kill()
    near.restart()
    if controller_is_late:
        far.restart()
    gateway.await_pending("Farn2", "Farn3")
    path = gateway.path()
    far.rpc("nvmf_create_subsystem", nqn=SPARE, allow_any_host=True)
    far.rpc("nvmf_subsystem_add_ns", nqn=SPARE, namespace={"bdev_name": "Other"})
    address = {key: WHERE[key] for key in ("trtype", "traddr", "trsvcid")}
    far.rpc("nvmf_subsystem_add_listener", nqn=SPARE, listen_address=address)
    refusal(near.command("adopt", "Farn2"), "namespace 2 is gone")
    near.rpc("bdev_nvme_attach_controller", name="Between", **WHERE | {"subnqn": SPARE})
    gateway.show("Three", 3)
    gateway.await_pending("Farn2")
    gateway.show("Two", 2)
    gateway.await_pending()
    assert near.uuids().items() >= {n: gateway.uuids[n] for n in (2, 3, 4)}.items()
    queue = near.connect().io_queue()
    for nsid in (2, 3, 4):
        assert queue.execute(gateway.volumes[nsid].write(512, DATA)).status == 0
    assert (far.folder / "Two.disk").read_bytes()[:1024] == 2 * DATA
    assert gateway.path() == path and path["state"] == "enabled"
    near.daemon.stop()  # first, so that it can flush


@pytest.mark.parametrize("flags", [[], ["--new-identity"]])
def test_other_data_is_pending_until_it_is_adopted(gateway, flags):
    near = gateway.near
    near.restart()
    gateway.show("Other", 2)
    gateway.show("Another", 3)
    for name in ("Farn2", "Farn3"):
        gateway.await_cause(name, "is not the storage")
    assert near.command("adopt", "Farn2", *flags).returncode == 0
    assert list(near.pending()) == ["Farn3"]
    assert near.uuids()[3] == (gateway.far.uuids()[2] if flags else gateway.uuids[3])
    if not flags:  # the original is still welcome
        gateway.far.rpc("nvmf_subsystem_remove_ns", nqn=NQN, nsid=3)
        gateway.show("Three", 3)
        gateway.await_pending()


def test_it_returns_after_a_reconnection(gateway):
    gateway.near.restart()
    gateway.far.kill()
    gateway.await_cause("Farn2", "out of reach")
    gateway.far.restart()
    gateway.show("Two", 2)
    gateway.await_pending("Farn3")


@pytest.mark.parametrize("ending", ["detach", "stop"])
def test_the_controller_may_go_during_an_attempt(gateway, ending):
    near, far = gateway.near, gateway.far.daemon
    near.restart()
    far.suspend()
    try:
        # One attempt waits for its answer, so the other cannot have the admin queue.
        wait_until(lambda: "out of reach" in str(near.pending()), "an attempt to hang")
        if ending == "detach":
            near.rpc("bdev_nvme_detach_controller", name="Far")
            assert not near.pending() and list(near.uuids()) == [1]
        near.daemon.stop()
        assert near.daemon.process.returncode == 0
    finally:
        far.resume()
