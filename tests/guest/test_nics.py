# SPDX-License-Identifier: BSD-3-Clause
"""Zero-copy on igb and virtio-net, with Linux's host. These have a newer guest of their own."""

import itertools
import json
import re
import socket
import struct
from pathlib import Path

import nics
import pytest
from bonds import advance_lifted
from fio_load import FioLoad
from nics import IGB, VIRTIO_NET, OtherTraffic, Port
from test_block_devices import TROUBLE, scsi_disks, sysfs
from upgrades import print_pauses, upgrade
from vm import MIB, PATIENCE, Drive, Target

from lab import PORT, wait_until
from lab.shim import build_shim
from lab.soak import SOAKING, repeat

DRIVE = Drive("served", slot=0x10)
LOSSES = (
    *("tcp_timeouts", "tcp_bad_checksums", "xdp_rx_malformed", "xdp_tx_dropped"),
    *("bpf_dropped_no_socket", "bpf_dropped_backlog", "xsk_rx_dropped", "xsk_rx_ring_full"),
    *("xsk_rx_fill_ring_empty_descs", "xsk_tx_invalid_descs"),
)


def on(*chosen, in_soak=()):
    cases = [*chosen, *map(repeat, in_soak)]
    return pytest.mark.parametrize("nic", cases, ids=lambda nic: nic.name)


def zero_copy_cases():
    """`make test` tries each driver tuned and untuned, and each number of queues."""
    always = {(IGB, 1, False), (IGB, 8, True), (VIRTIO_NET, 2, True), (VIRTIO_NET, 8, False)}
    for case in itertools.product((IGB, VIRTIO_NET), (1, 2, 8), (False, True)):
        nic, queues, tune = case
        name = f"{nic.name}-{queues}-{'tuned' if tune else 'plain'}"
        yield (pytest.param if case in always else repeat)(*case, id=name)


@pytest.fixture(scope="module")
def machine(module_lab):
    return nics.boot(module_lab, [DRIVE])


@pytest.fixture(scope="module")
def guest(machine):
    return machine[0]


@pytest.fixture
def port(machine, rig, nic):
    made = Port(*machine, nic)
    rig.callback(made.unplug)
    return made


def interface(target):
    (report,) = target.status()["interfaces"]
    return report


def wait_for_interface(target, **fields):
    def matching():
        report = interface(target)
        return fields.items() <= report.items() and report

    return wait_until(matching, f"the interface to have {fields}", PATIENCE)


def check(rig, port):
    """Returns the exit status of `nvmfxd check`, and its findings."""
    command = [*nics.IN_TARGET.split(), rig.program, "check", "--json", "--iface=target0"]
    result = port.guest.run(*command, check=False)
    return result.returncode, {each["item"]: each for each in json.loads(result.stdout)["findings"]}


def serve(rig, port, *arguments, address=Target.IPV4):
    """Returns the daemon, and the host's connection to it."""
    target = rig.start(*(arguments or ["--ns=ram:16M"]), cores="0,1")
    port.await_traffic()
    return target, rig.connect("--nr-io-queues=2", address=address)


@pytest.mark.parametrize(("nic", "queues", "tune"), zero_copy_cases())
def test_zero_copy(rig, port, queues, tune):
    port.plug(queues)
    before = port.settings()
    # virtio-net's ring is used only on request.
    asks = ["--xdp-transmit=ring"] * (port.nic == VIRTIO_NET and tune)
    way = "ring" if port.nic == IGB or asks else "super-frames"
    target, connection = serve(rig, port, "--ns=ram:16M", *["--tune"] * tune, *asks)
    got = interface(target)
    assert (got["xdp_mode"], got["zero_copy"], got["transmit"]) == ("native", True, way)
    assert got["busy_poll"] == tune
    assert port.zero_copy_queues() == set(range(queues))
    # virtio-net adds one for each CPU, if it has that many.
    assert got["rx_queues"] == queues + 2 * (port.nic == VIRTIO_NET and queues < nics.MAX_QUEUES)

    with OtherTraffic(port.switch) as traffic, FioLoad(target, connection.disk) as load:
        load.advance_on("xdp")
        load.tour()
        traffic.finish()
    counters = target.status()["counters"]
    assert (counters["lifts"], counters["hand_backs"]) == (6, 4)
    assert counters["xdp_tx_frames"] > 1000 if way == "ring" else counters["xdp_tx_super_frames"]
    assert {name: counters[name] for name in LOSSES} == dict.fromkeys(LOSSES, 0)

    connection.close()
    target.close()
    port.await_traffic()
    assert port.settings() == before


@pytest.mark.soak
@on(IGB, VIRTIO_NET)
def test_an_upgrade_disturbs_neither_the_link_nor_other_traffic(rig, port):
    port.plug()
    before = port.settings()
    target, connection = serve(rig, port, "--ns=ram:16M", "--tune")

    def link():
        carrier_changes = port.shell("cat /sys/class/net/target0/carrier_changes")
        return carrier_changes, interface(target) | {"sockets": 0}

    tuned, pauses = link(), []
    with OtherTraffic(port.switch) as traffic, FioLoad(target, connection.disk) as load:
        for _ in range(3):
            load.advance_on("xdp")
            pauses.append(upgrade(rig))
        load.advance_on("xdp")
        traffic.finish()
    print_pauses(port.nic.name, pauses)
    print(f"the host's longest command: {load.longest_ms:.0f} ms")
    if SOAKING:
        with FioLoad(target, connection.disk) as calm:
            for _ in range(20):
                calm.advance_on("xdp")
        print(f"without an upgrade: {calm.longest_ms:.0f} ms")
    assert link() == tuned and port.zero_copy_queues() == {0, 1}
    assert "binding its queues again" not in target.log and "restored" not in target.log
    counters = target.status()["counters"]
    assert {name: counters[name] for name in LOSSES} == dict.fromkeys(LOSSES, 0)

    connection.close()
    target.close()
    port.await_traffic()
    assert port.settings() == before


@on(IGB, in_soak=[VIRTIO_NET])
def test_queues_that_cannot_be_handed_over_are_bound_again_under_the_program(rig, port, module_lab):
    """As before Linux 6.4. Here the limit on a file's size keeps the frames out of a memfd."""
    program = module_lab.directory() / "nvmfxd"
    program.write_text(f'#!/bin/sh\nexec prlimit --fsize={20 * MIB} {rig.program} "$@"\n')
    program.chmod(0o755)
    port.plug()
    target = Target(port.guest, program, "--cores=0,1", "--ns=ram:16M")
    rig.callback(target.close)
    port.await_traffic()
    carrier_changes = port.shell("cat /sys/class/net/target0/carrier_changes")
    with FioLoad(target, rig.connect("--nr-io-queues=2").disk) as load:
        load.advance_on("xdp")
        upgrade(rig)
        load.advance_on("xdp")
    assert "binding its queues again" in target.log and port.zero_copy_queues() == {0, 1}
    assert port.shell("cat /sys/class/net/target0/carrier_changes") == carrier_changes


def placed_memory(target):
    """(node, bytes, is a drive's queue) of each mapping that prefers a node, and must be on it."""
    placed = []
    for line in target.guest.read(f"/proc/{target.status()['pid']}/numa_maps").splitlines():
        if preference := re.search(r" prefer:(\d)", line):
            pages = dict(re.findall(r" N(\d)=(\d+)", line))
            assert pages.keys() <= {preference[1]}, line
            size = 4096 * int(pages.get(preference[1], 0))
            placed.append((int(preference[1]), size, "memfd:drive" in line))
    return placed


@on(IGB)
def test_memory_is_on_its_workers_node(rig, port):
    """One thread pins all of it, for the drive and for the NIC."""
    port.plug()
    rig.bind(DRIVE)
    target = rig.start(f"--ns=vfio:{DRIVE.address}", "--xdp-zero-copy=on", cores="0,1")
    placed = placed_memory(target)
    assert [node for node, size, is_queue in placed if is_queue and size] == [0, 1]
    pool_and_frames = (32 + 24) * MIB
    for worker in (0, 1):
        assert sum(size for node, size, _ in placed if node == worker) > pool_and_frames


@on(IGB, in_soak=[VIRTIO_NET])
def test_the_default_core_is_near_the_nic(rig, port, guest):
    port.plug()
    setting = f"/sys/bus/pci/devices/{port.nic.address}/numa_node"
    rig.callback(guest.shell, f"echo -1 >{setting}")
    # Otherwise it would be core 1.
    guest.shell(f"echo 0 >{setting}")
    target = Target(guest, rig.program, "--ns=ram:16M")
    rig.callback(target.close)
    assert [each["lcore"] for each in target.rpc("framework_get_reactors")["reactors"]] == [0]
    assert {node for node, _, _ in placed_memory(target)} == {0}


@on(IGB)
def test_from_the_host_to_a_drive(rig, port):
    port.plug()
    rig.bind(DRIVE)
    target, connection = serve(rig, port, f"--ns=vfio:{DRIVE.address}", "--xdp-zero-copy=on")
    assert port.zero_copy_queues() == {0, 1}
    ios = rig.fio_verify(connection.disk, "4k", "1M")
    rig.check_reaches_image(connection.disk, DRIVE)
    counters = target.status()["counters"]
    assert counters["xdp_commands"] > ios and counters["hand_backs"] == 0


@on(IGB, in_soak=[VIRTIO_NET])
def test_a_killed_daemon_harms_nothing_and_the_next_undoes_its_tuning(rig, port):
    port.plug()
    before = port.settings()
    killed = Target(port.guest, rig.program, "--cores=0,1", "--ns=ram:1M", "--tune")
    killed.kill()
    port.await_traffic()
    with OtherTraffic(port.switch) as traffic:
        traffic.wait_for_bursts(10)
        traffic.finish()
    assert port.settings() != before

    target = rig.start("--ns=ram:1M")
    assert "restored napi_defer_hard_irqs to 0" in target.log and interface(target)["zero_copy"]
    target.close()
    port.await_traffic()
    assert port.settings() == before


@on(VIRTIO_NET)
def test_zero_copy_ends_while_the_mtu_is_too_large(rig, port):
    """virtio-net takes the new MTU, and would then drop everybody's long frames."""
    port.plug()
    target, connection = serve(rig, port)
    with FioLoad(target, connection.disk) as load:
        port.shell("ip link set target0 mtu 9000")
        got = wait_for_interface(target, mtu=9000, xdp_mode="native", zero_copy=False)
        assert got["reason"] == "the driver has no zero-copy above MTU 3814"
        assert got["reason"] in check(rig, port)[1]["zero-copy"]["detail"]
        assert port.zero_copy_queues() == set()
        port.await_traffic(9000)
        load.advance_on("xdp")

        port.shell("ip link set target0 mtu 3814")
        wait_for_interface(target, mtu=3814, zero_copy=True)
        port.await_traffic(3814)
        load.advance_on("xdp")


@on(IGB)
def test_a_refused_attach_names_its_cure(rig, port):
    port.plug(mtu=9000)
    status, findings = check(rig, port)
    target, connection = serve(rig, port)
    got = interface(target)
    assert (got["xdp_mode"], got["reason"]) == (
        "off",
        "the driver has no native XDP above MTU 3046",
    )
    assert (status, findings["xdp-mode"]["command"]) == (1, got["command"])
    with FioLoad(target, connection.disk) as load:
        load.advance_on("socket")
        port.shell("ip link set target0 mtu 3046")
        wait_for_interface(target, mtu=3046, zero_copy=True)
        port.await_traffic(3046)
        load.advance_on("xdp")
        port.shell(got["command"].removeprefix("sudo "))
        wait_for_interface(target, mtu=1500, zero_copy=True)
        port.await_traffic()
        load.advance_on("xdp")
    assert check(rig, port)[0] == 0


@on(VIRTIO_NET, in_soak=[IGB])
def test_the_driver_is_reloaded(rig, port):
    # Linux never finishes removing a virtio-net that has added queues for an XDP program.
    port.plug(nics.MAX_QUEUES)
    target, connection = serve(rig, port, "--ns=ram:16M", "--tune")
    with FioLoad(target, connection.disk) as load:
        load.advance_on("xdp")
        port.reload_driver()
        wait_for_interface(target, xdp_mode="off", reason="there is no such interface now")
        port.plug(queues=1)
        wait_for_interface(target, zero_copy=True, busy_poll=True)
        assert port.zero_copy_queues() == {0}
        load.advance_on("xdp")


@on(IGB, VIRTIO_NET)
def test_a_vlan_is_lifted(rig, port):
    """igb strips the tag before XDP sees a frame, and virtio-net does not."""
    port.plug()
    vlan = (
        "ip link add link {0} name vlan7 up type vlan id 7; ip address add 10.77.7.{1}/24 dev vlan7"
    )
    port.shell(vlan.format("target0", 1))
    rig.callback(port.shell, "ip link delete vlan7")
    rig.enter_context(port.guest.holding(vlan.format("host0", 2), "ip link delete vlan7"))
    target, connection = serve(rig, port, "--ns=ram:16M", "--listen=10.77.7.1", address="10.77.7.1")
    with FioLoad(target, connection.disk) as load:
        load.advance_on("xdp")
    assert interface(target)["zero_copy"] and target.status()["counters"]["hand_backs"] == 0


@on(IGB)
def test_a_failover_between_nics_under_a_bridge(rig, port, guest):
    """From igb's transmit ring to virtio-net's super-frames. The bridge has a guest's port too."""
    port.plug()
    spare = nics.kernel_name(guest, VIRTIO_NET)
    guest.shell(
        f"ethtool -L {spare} combined 2; ip link set {spare} mtu 1500 netns target name spare0"
    )
    rig.callback(port.shell, "ip link set spare0 down; ip link set spare0 netns 1 name virtio0")
    guest.run("modprobe", "--all", "bridge", "veth")
    port.shell(f"""
        ip address flush dev target0
        ip link add br0 up type bridge vlan_filtering 1 mcast_snooping 0
        ip link add guest0 up master br0 type veth peer name guest1
        ip link add bond0 up type bond mode active-backup miimon 100 primary target0
        ip link set target0 down
        for member in target0 spare0; do ip link set $member master bond0; done
        ip link set bond0 master br0
        ip link set br0 address 02:00:00:00:00:01
        ip address add {Target.IPV4}/24 dev br0
    """)
    rig.callback(port.shell, "for device in br0 bond0 guest0; do ip link delete $device; done")
    flags = ["--cores=0,1", "--ns=ram:16M", "--iface=br0", "--path=xdp"]
    target = Target(guest, rig.program, *flags, xdp=False)
    rig.callback(target.close)
    reports = target.status()["interfaces"]
    assert {each["name"]: (each["master"], each["zero_copy"]) for each in reports} == {
        "target0": ("bond0", True),
        "spare0": ("bond0", True),
    }
    port.await_traffic()
    with FioLoad(target, rig.connect("--nr-io-queues=2").disk) as load:
        advance_lifted(load, "target0")
        assert target.status()["counters"]["xdp_tx_frames"] > 0
        guest.monitor("set_link", name=IGB.name, up=False)
        rig.callback(guest.monitor, "set_link", name=IGB.name, up=True)
        advance_lifted(load, "spare0")
        assert target.status()["counters"]["xdp_tx_super_frames"] > 0


def repeat_a_segment(port, flow, count):
    """From the switch, as if the host had sent it."""
    address, source = flow["peer"].split(":")
    ends = socket.inet_aton(address) + socket.inet_aton(Target.IPV4)
    ip = struct.pack("!BxH4xBBH", 0x45, 40, 64, socket.IPPROTO_TCP, 0) + ends
    tcp = struct.pack("!HH8xBB6x", int(source), PORT, 5 << 4, 0x10)
    with (
        port.switch.entered(),
        socket.socket(type=socket.SOCK_RAW, proto=socket.IPPROTO_RAW) as raw,
    ):
        for _ in range(count):
            raw.sendto(ip + tcp, (Target.IPV4, 0))


@on(IGB, in_soak=[VIRTIO_NET])
def test_a_stopped_daemon_leaves_frames_for_other_traffic(rig, port):
    port.plug(queues=1)
    target, connection = serve(rig, port)
    flow = next(flow for flow in target.status()["flows"] if flow["path"] == "xdp")
    with target.stopped():
        repeat_a_segment(port, flow, 10000)
        port.await_traffic()
        with OtherTraffic(port.switch) as traffic:
            traffic.wait_for_bursts(10)
            traffic.finish()
    assert target.status()["counters"]["bpf_dropped_backlog"] > 0
    rig.fio_verify(connection.disk, "4k")
    assert interface(target)["zero_copy"]


@on(VIRTIO_NET)
def test_a_driver_that_never_sends_falls_to_copy_mode(rig, port):
    """Without NAPI for transmission, virtio-net grants zero-copy and leaves the ring unread."""
    port.plug()
    napi = "ip link set target0 down; ethtool -C target0 tx-frames {}; ip link set target0 up"
    port.shell(napi.format(0))
    rig.callback(port.shell, napi.format(1))
    target, connection = serve(rig, port, "--ns=ram:16M", "--xdp-transmit=ring")
    with FioLoad(target, connection.disk) as load:
        wait_for_interface(target, xdp_mode="native", reason="in zero-copy mode most flows stalled")
        load.advance_on("xdp")
    assert port.zero_copy_queues() == set()


@on(VIRTIO_NET)
def test_a_stray_virtio_header_stalls_nothing(rig, port):
    nics.fill_stray_header(port.guest, 0xFF)
    rig.callback(nics.fill_stray_header, port.guest, 0)
    port.plug()
    target, connection = serve(rig, port)
    with FioLoad(target, connection.disk) as load:
        load.advance_on("xdp")
    assert interface(target)["zero_copy"] and target.status()["counters"]["hand_backs"] == 0


@on(IGB)
def test_a_queue_that_runs_out_of_frames_falls_to_copy_mode(rig, port, module_lab):
    library = build_shim(module_lab, Path(__file__).with_name("leaking_frames.c"))
    program = library.with_name("nvmfxd")
    program.write_text(f'#!/bin/sh\nLD_PRELOAD={library} exec {rig.program} "$@"\n')
    program.chmod(0o755)
    port.plug()
    target = Target(port.guest, program, "--cores=1", "--ns=ram:1M")
    rig.callback(target.close)

    def has_fallen():
        port.switch.run("ping", "-c1", "-W1", Target.IPV4, check=False)
        return not interface(target)["zero_copy"]

    wait_until(has_fallen, "the fall to copy mode", PATIENCE)
    got = wait_for_interface(target, xdp_mode="native", zero_copy=False)
    assert "ran out of frames" in got["reason"]
    assert target.status()["counters"]["xsk_rx_fill_ring_empty_descs"] > 0
    port.await_traffic()


@on(VIRTIO_NET)
def test_a_disk_that_unmaps_its_zeros_does_so_for_the_host(rig, port, guest):
    """Linux says so of a disk since 6.17, so this needs the newer guest."""
    (backing,) = scsi_disks(rig, "lbpws=1 lbprz=1")
    port.plug()
    disk = serve(rig, port, "--ns", backing)[1].disk
    assert int(guest.read(sysfs(disk, "queue/write_zeroes_unmap_max_bytes"))) > 0

    def discard_and_read():
        guest.shell(f"""
            yes | dd of={disk} bs=64K count=1 iflag=fullblock oflag=direct
            blkdiscard --force --length 64K {disk}
            dd if={disk} bs=64K count=1 iflag=direct | cmp --bytes 64K - /dev/zero
        """)

    discard_and_read()
    assert guest.read("/sys/bus/pseudo/drivers/scsi_debug/map") == ""
    # The promise holds even if the disk stops unmapping.
    guest.shell(f"echo 0 | tee {sysfs(backing, 'device/scsi_disk/*/max_write_same_blocks')}")
    assert guest.read(sysfs(backing, "queue/write_zeroes_max_bytes")) == "0"
    discard_and_read()
    rig.close_and_forbid(TROUBLE)
