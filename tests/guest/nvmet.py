# SPDX-License-Identifier: BSD-3-Clause
"""Linux's own target in the guest, with one namespace in a file."""

import contextlib

from vm import Guest

NQN = "nqn.2014-08.org.example:linux"
IMAGE = "/run/nvmet.img"
SUBSYSTEM = f"/sys/kernel/config/nvmet/subsystems/{NQN}"
PORT = "/sys/kernel/config/nvmet/ports/1"


class LinuxTarget:
    nqn = NQN

    def __init__(self, guest: Guest, transport: str, address: str, tls: bool = False) -> None:
        """TLS needs tls_host.LinuxTls, with a key in the keyring by the time of `present`."""
        self.guest, self.transport, self.address, self.tls = guest, transport, address, tls

    def present(self) -> contextlib.AbstractContextManager:
        setup = f"""
            modprobe --all configfs nvmet-{self.transport}
            mountpoint -q /sys/kernel/config || mount -t configfs configfs /sys/kernel/config
            ip link set lo up
            truncate --size 16M {IMAGE}
            mkdir {SUBSYSTEM} {SUBSYSTEM}/namespaces/1 {PORT}
            echo 1 >{SUBSYSTEM}/attr_allow_any_host
            cd {SUBSYSTEM}/namespaces/1
            echo {IMAGE} >device_path; echo 1 >buffered_io; echo 1 >enable
            cd {PORT}
            echo {self.transport} >addr_trtype; echo ipv4 >addr_adrfam
            echo {self.address} >addr_traddr; echo 4420 >addr_trsvcid
            {"echo tls1.3 >addr_tsas" if self.tls else ""}
            ln -s {SUBSYSTEM} subsystems/
        """
        undo = f"""
            rm {PORT}/subsystems/{NQN} {IMAGE}
            rmdir {PORT} {SUBSYSTEM}/namespaces/1 {SUBSYSTEM}
        """
        return self.guest.holding(setup, undo)

    def restart(self) -> None:
        """Ends its controllers and its listener, and listens again."""
        self.guest.shell(f"rm {PORT}/subsystems/{NQN}; ln -s {SUBSYSTEM} {PORT}/subsystems/")
