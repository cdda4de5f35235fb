# SPDX-License-Identifier: BSD-3-Clause
"""`nvmfxd drive` and SPDK's calls for it, on a fake drive: health, logs, resets and firmware."""

import base64
import errno

import pytest

from lab import SpdkError, wait_until
from lab.fake_drive import ADDRESS, DriveMachine, raw_command, status_of

INVALID_PARAMS, INTERNAL_ERROR = -32602, -32603
GET_LOG, IDENTIFY = 0x02, 0x06
NEEDS_CONVENTIONAL_RESET, INVALID_IMAGE, INVALID_LOG = 0x10B, 0x107, 0x109
SPDKS_HEALTH = """model_number serial_number firmware_revision traddr critical_warning
    temperature_celsius available_spare_percentage available_spare_threshold_percentage
    percentage_used data_units_read data_units_written host_read_commands host_write_commands
    controller_busy_time power_cycles power_on_hours unsafe_shutdowns media_errors
    num_err_log_entries warning_temperature_time_minutes
    critical_composite_temperature_time_minutes"""


@pytest.fixture
def machine(lab, monkeypatch):
    made = DriveMachine(lab, monkeypatch)
    made.export(f"vfio:{ADDRESS}", flags=["--allow-any-host"])
    yield made
    made.assert_kept_the_rules()


def image(machine, revision):
    path = machine.folder / f"{revision}.bin"
    path.write_bytes(revision.ljust(8).encode() + bytes(20000))
    return path


def test_it_shows_the_drive_its_health_and_its_logs(machine):
    assert machine.listed() in machine.drive_json("list")
    assert f"{ADDRESS} Nvme0 exported - FAKE1 1.0" in " ".join(machine.drive("list").split())
    shown = machine.drive_json("show", "Nvme0")
    assert shown == machine.drive_json("show", ADDRESS.upper())
    assert [each["bdev"] for each in shown["namespaces"]] == ["Nvme0n1", "Nvme0n2"]
    assert shown["sanitize"] == {"actions": ["overwrite", "crypto-erase"], "last": "none"}
    assert "512, 4096" in machine.drive("show", "Nvme0")
    assert "temperature 37 C endurance used 7%" in " ".join(
        machine.drive("health", ADDRESS).split()
    )

    (error,) = machine.drive_json("log", "Nvme0")["entries"]
    assert (error["lba"], error["status"]) == (77, 0x281)
    assert "Unrecovered Read Error" in machine.drive("log", "Nvme0", "error")
    (test,) = machine.drive_json("log", "Nvme0", "self-test")["entries"]
    assert test == {"test": "extended", "result": "failed", "power_on_hours": 0, "lba": 77}
    assert (
        machine.drive("log", "Nvme0", "0xc0", "--size=4", "--offset=8") == "000008  08 09 0a 0b\n"
    )
    assert machine.drive("log", "Nvme0", "192", "--size=4", "--raw") == "\0\1\2\3"
    assert "Invalid Log Page" in machine.refusal("log", "Nvme0", "0xc1")


def test_mistakes_are_explained(machine):
    fifo = machine.folder / "fifo"
    machine.namespace.run("mkfifo", fifo)
    for words, text in [
        (["show"], "DRIVE"),
        (["show", "Nvme9"], "nvmfxd drive list"),
        (["reset", "fa4e:0f:01.0"], "no such PCI device"),
        (["log", "Nvme0", "256"], "is no log"),
        (["log", "Nvme0", "--size=6"], "multiple of 4"),
        (["firmware", "Nvme0"], "give an image"),
        (["firmware", "Nvme0", machine.folder / "none"], "cannot open it"),
        (["firmware", "Nvme0", fifo], "regular file"),
        (["firmware", "Nvme0", image(machine, "2.0"), "--slot=1"], "read-only"),
        (["firmware", "Nvme0", "--slot=3"], "Invalid Firmware Image"),
        (["format", "Nvme0", "--block-size=520"], "power of two"),
    ]:
        assert text in machine.refusal(*words), words
    assert machine.listed()["state"] == "exported"


def test_resets_and_firmware_updates_fail_no_io(lab, machine):
    perf = lab.start_perf(machine.namespace, "127.0.0.1", "--working-set=2M", nsid=1, seconds=600)

    def commands():
        assert perf.running(), perf.log
        return machine.daemon.counters()["socket_commands"]

    def under_io(*words):
        goal = commands() + 100
        wait_until(lambda: commands() > goal, "I/O")
        return machine.drive_json(*words)

    def update(*words):
        result = under_io("firmware", "Nvme0", *words)
        return result["firmware_revision"], result["was_reset"], result["awaits"]

    assert update(image(machine, "2.0")) == ("2.0", True, None)
    assert update(image(machine, "3.0"), "--slot=2", "--activate=immediate") == ("3.0", False, None)
    assert update(image(machine, "4.0"), "--activate=no") == ("3.0", False, None)
    assert update("--slot=1", "--activate=later") == ("3.0", False, "controller reset")
    assert under_io("reset", "Nvme0") is True
    slots = under_io("show", "Nvme0")["firmware"]["slots"]
    assert [(slot["revision"], slot["active"]) for slot in slots] == [
        ("1.0", True),
        ("3.0", False),
        ("4.0", False),
    ]
    machine.set(next_commit_status=NEEDS_CONVENTIONAL_RESET)
    assert "power-cycle the drive" in machine.drive("firmware", "Nvme0", image(machine, "5.0"))
    perf.interrupt()
    assert perf.result()["verified_blocks"] > 0


def test_spdks_client(lab, machine):
    spdk = lab.spdk_rpc(machine.daemon)

    def code_of(command):
        with pytest.raises(SpdkError) as caught:
            spdk(command)
        return caught.value.code

    health = spdk("bdev_nvme_get_controller_health_info -c Nvme0")
    assert [key for key in health if not key.startswith("nvmfx_")] == SPDKS_HEALTH.split()
    assert (health["traddr"], health["temperature_celsius"]) == (ADDRESS, 37)
    assert code_of("bdev_nvme_get_controller_health_info -c Nvme1") == INTERNAL_ERROR

    spdk("bdev_nvme_reset_controller Nvme0")
    assert code_of("bdev_nvme_reset_controller Nvme0 -c 9") == -errno.ENODEV
    assert code_of("bdev_nvme_reset_controller Nvme1") == -errno.ENODEV

    apply = f"bdev_nvme_apply_firmware {image(machine, '2.0')}"
    assert spdk(f"{apply} Nvme0n2") == "firmware commit succeeded. Controller reset in progress."
    assert machine.listed()["firmware_revision"] == "2.0"
    spdk("bdev_null_create Null 8 512")
    assert code_of(f"{apply} Null") == code_of(f"{apply} None") == INTERNAL_ERROR
    for status in INVALID_IMAGE, NEEDS_CONVENTIONAL_RESET:
        machine.set(next_commit_status=status)
        assert code_of(f"{apply} Nvme0n1") == INTERNAL_ERROR

    send, identify = "bdev_nvme_send_cmd -n Nvme0 -t admin -r c2h -c", raw_command(IDENTIFY, 1)
    reply = spdk(f"{send} {raw_command(IDENTIFY, 1, pointer=4096)} -D 4096")
    assert status_of(reply) == 0 and base64.urlsafe_b64decode(reply["data"])[4:9] == b"FAKE1"
    reply = spdk(f"{send} {raw_command(GET_LOG, 0xFA_00C0)} -D 1004")
    assert reply["data"] == base64.urlsafe_b64encode(bytes(range(251)) * 4).decode()
    assert status_of(spdk(f"{send} {raw_command(GET_LOG, 0xC1)} -D 4")) == INVALID_LOG
    for refused in [
        f"{send} {identify} -D 4092",
        f"{send} {identify} -D 4096 -M 8",
        f"{send} {identify} -D 4096 -d AAAA",
        f"{send} {identify} -D 1000000",
        f"{send} {identify[4:]} -D 4096",
        f"{send} {raw_command(0x00, 1)}",  # Delete I/O Submission Queue
        f"{send} {raw_command(0x0D, 1, nsid=1)}",  # Namespace Management: delete
        f"{send.replace('admin', 'io')} {raw_command(0x02, nsid=1)} -D 512",
        f"{send.replace('Nvme0', 'Nvme1')} {identify} -D 4096",
    ]:
        assert code_of(refused) == INVALID_PARAMS, refused
