# SPDX-License-Identifier: BSD-3-Clause
"""--discovery, and --mdns with a real Avahi and a D-Bus of the test's own at each end of a link."""

import re

import pytest

from lab import NQN, PORT, RpcError, wait_until
from lab.access import listen_address
from lab.machine import PrivateMachine
from lab.target import Target

DISCOVERY_NQN = "nqn.2014-08.org.nvmexpress.discovery"
DISCOVERY_PORT = 8009
SERVICE_TYPE = "_nvme-disc._tcp"
BUS_CONFIG = """<busconfig>
  <listen>unix:path={}</listen>
  <policy context="default">
    <allow own="*"/> <allow send_destination="*"/> <allow receive_sender="*"/>
  </policy>
</busconfig>"""
AVAHI_CONFIG = "[server]\nhost-name={}\n[publish]\ndisable-user-service-publishing={}\n"


def listed(target, address=None):
    """The subsystems that the discovery port offers, with their ports."""
    _, entries = target.controller(DISCOVERY_NQN, address=address, port=DISCOVERY_PORT).discover()
    return [
        (each.subnqn.rstrip(b"\0").decode(), int(each.trsvcid.rstrip(b"\0"))) for each in entries
    ]


def add_subsystem(target, *addresses):
    target.rpc("nvmf_create_transport", trtype="TCP")
    target.rpc("nvmf_create_subsystem", nqn=NQN, allow_any_host=True)
    for address in addresses:
        target.add_listener(NQN, address)


def remove_listener(target, address, port=PORT):
    where = listen_address(address) | {"trsvcid": str(port)}
    target.rpc("nvmf_subsystem_remove_listener", nqn=NQN, listen_address=where)


def test_one_flag_adds_a_port_that_offers_only_discovery(lab):
    target = Target(lab, "xdp", "ram:1M", flags=["--discovery"])
    assert "\ndiscovery: port 8009" in target.daemon.stdout
    assert listed(target) == [(DISCOVERY_NQN, DISCOVERY_PORT), (NQN, PORT)]
    assert target.host(port=DISCOVERY_PORT).try_connect().status != 0
    assert "8009" not in str(target.rpc("nvmfx_get_config"))
    with pytest.raises(ConnectionRefusedError):
        listed(Target(lab, "socket", "ram:1M"))


def test_the_port_follows_the_listeners(lab):
    target = Target(lab, "socket", flags=["--discovery"])
    second = target.network.target_address(6)
    add_subsystem(target, target.address)
    target.add_listener(NQN, port=PORT + 1)
    with pytest.raises(ConnectionRefusedError):
        listed(target, second)
    target.add_listener(NQN, "::")
    assert (NQN, PORT) in listed(target, second)

    remove_listener(target, target.address)
    assert listed(target)[1:] == [(NQN, PORT + 1)]
    remove_listener(target, target.address, PORT + 1)
    target.rpc("nvmf_delete_subsystem", nqn=NQN)
    assert target.network.target.run("ss", "-Hltn").stdout == ""


def test_a_port_in_use_refuses_a_new_listener_and_lets_an_old_one_wait(lab):
    network, state = lab.network(), ["--state-dir", lab.directory()]
    Target(lab, "socket", "ram:1M", network=network, flags=state).daemon.stop()
    with network.target.socket() as other:
        other.bind((network.target_address(4), DISCOVERY_PORT))
        other.listen()
        empty = Target(lab, "socket", network=network, flags=["--discovery"])
        with pytest.raises(RpcError, match="--discovery: .*8009: cannot listen"):
            add_subsystem(empty, empty.address)
        target = Target(lab, "socket", "ram:1M", network=network, flags=[*state, "--discovery"])
        assert target.controller().active_namespaces() == [1]
        assert [each["name"] for each in target.daemon.status()["pending"]] == [
            f"tcp://{target.address}:{DISCOVERY_PORT}"
        ]
    wait_until(lambda: not target.daemon.status()["pending"], "the port")
    assert (NQN, PORT) in listed(target)


class Station:
    """A machine with a system bus and an Avahi, neither of which runs at first."""

    def __init__(self, lab, namespace, name):
        self.machine, self.name = PrivateMachine(lab, namespace, with_servers=True), name
        self.folder = lab.directory()
        self.bus_address = f"unix:path={self.folder}/bus"
        self._on_bus = ["env", f"DBUS_SYSTEM_BUS_ADDRESS={self.bus_address}"]
        with self.machine.path("/etc/passwd").open("a") as users:
            users.write("avahi:x:0:0::/:/bin/false\n")
        with self.machine.path("/etc/group").open("a") as groups:
            groups.write("avahi:x:0:\n")

    def start_bus(self):
        (self.folder / "bus.conf").write_text(BUS_CONFIG.format(self.folder / "bus"))
        bus = self.machine.start(
            "dbus-daemon", f"--config-file={self.folder}/bus.conf", "--print-address"
        )
        wait_until(lambda: bus.stdout, "D-Bus")
        return bus

    def start_avahi(self, refuses="no"):
        (self.folder / "avahi.conf").write_text(AVAHI_CONFIG.format(self.name, refuses))
        self.machine.run("rm", "-rf", "/run/avahi-daemon")
        options = ["--no-drop-root", "--no-chroot", "--no-rlimits", f"-f{self.folder}/avahi.conf"]
        avahi = self.machine.start(*self._on_bus, "avahi-daemon", *options)
        wait_until(lambda: "startup complete" in avahi.stderr or not avahi.running(), "Avahi")
        assert avahi.running(), avahi.log
        return avahi

    def browse(self):
        """Returns a function that gives the services by name, resolved as nvme-stas has it done."""
        browser = self.machine.start(
            *self._on_bus, "stdbuf", "-oL", "avahi-browse", "-rpk", SERVICE_TYPE
        )

        def services():
            found = {}
            for line in re.findall(r"(.*)\n", browser.stdout):
                event, _, _, name, _, _, *details = line.split(";")
                if event == "=":
                    _, address, port, txt = details
                    found[name] = (address, int(port), set(re.findall(r'"(.*?)"', txt)))
                elif event == "-":
                    found.pop(name, None)
            return {address: rest for address, *rest in found.values()}

        return services


def await_mdns(target, *wanted):
    """In the order of the addresses: None if one is announced, or else part of the reason."""

    def matches():
        entries = sorted(target.daemon.status()["mdns"], key=lambda each: each["address"])
        reasons = [each["reason"] for each in entries]
        return len(reasons) == len(wanted) and all(
            reason is None if part is None else part in (reason or "")
            for part, reason in zip(wanted, reasons, strict=True)
        )

    wait_until(matches, f"mDNS to report {wanted}")


@pytest.fixture
def network(lab):
    return lab.network()


@pytest.fixture
def station(lab, network, monkeypatch):
    made = Station(lab, network.target, "target")
    monkeypatch.setenv("DBUS_SYSTEM_BUS_ADDRESS", made.bus_address)
    return made


def test_a_host_finds_exactly_the_addresses_that_answer(lab, network, station):
    chosen, ipv6 = "10.77.1.9", network.target_address(6)
    network.target.ip(f"address add {chosen}/24 dev {network.target_interface}")
    host = Station(lab, network.host, "host")
    for each in (station, host):
        each.start_bus()
        each.start_avahi()
    services = host.browse()
    target = Target(lab, "xdp", network=network, flags=["--mdns"])
    add_subsystem(target, chosen, "::", "127.0.0.1")

    record = [DISCOVERY_PORT, {"p=tcp", f"nqn={DISCOVERY_NQN}"}]
    wait_until(lambda: services() == {chosen: record, ipv6: record}, "both announcements")
    for address in (chosen, ipv6):
        assert (NQN, PORT) in listed(target, address)
    await_mdns(target, None, "no multicast", None)
    status = lab.run(network.target, "nvmfxd", "status", "--rpc-socket", target.daemon.rpc_socket)
    assert f"mDNS: {chosen}:8009 is announced on target0\n" in status.stdout

    target.daemon.upgrade()
    await_mdns(target, None, "no multicast", None)
    wait_until(lambda: services() == {chosen: record, ipv6: record}, "the successor's")

    remove_listener(target, chosen)
    wait_until(lambda: list(services()) == [ipv6], "the withdrawal")
    target.daemon.stop()
    wait_until(lambda: not services(), "the last withdrawal")


def test_avahi_may_be_absent_late_restarted_or_stuck(lab, network, station):
    target = Target(lab, "socket", "ram:1M", network=network, flags=["--mdns"])
    await_mdns(target, "cannot reach D-Bus")
    bus = station.start_bus()
    await_mdns(target, "start avahi-daemon")
    avahi = station.start_avahi()
    await_mdns(target, None)

    avahi.kill()
    await_mdns(target, "start avahi-daemon")
    station.start_avahi()
    await_mdns(target, None)
    assert "is announced on target0" in target.daemon.stderr

    bus.suspend()
    assert (NQN, PORT) in listed(target)
    target.daemon.stop()


@pytest.mark.repeat
def test_avahi_may_refuse_and_the_bus_may_restart(lab, network, station):
    bus = station.start_bus()
    avahi = station.start_avahi(refuses="yes")
    target = Target(lab, "socket", "ram:1M", network=network, flags=["--mdns"])
    await_mdns(target, "Avahi refuses EntryGroupNew")
    bus.kill()
    avahi.kill()
    station.start_bus()
    avahi = station.start_avahi()
    await_mdns(target, None)
    avahi.suspend()
    await_mdns(target, "does not answer")
    avahi.resume()
    await_mdns(target, None)
