# SPDX-License-Identifier: BSD-3-Clause
"""Runs nvmfxd in the guest, and configures it from a folder that looks like nvmet's configfs.

    nvmet_tree.py FOLDER PORT RPC_SOCKET COMMAND...

config.bash sends each mkdir, rmdir, ln, rm and echo on that folder to PORT. Attributes are plain
files, which are read when Linux's target would act on them.
"""

import itertools
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import uuid
from pathlib import Path


class Daemon:
    def __init__(self, rpc_socket, command):
        self._rpc_socket, self._command = rpc_socket, command
        self.journal = []
        self.start()

    def start(self, **transport):
        self.transport = transport
        self._process = subprocess.Popen(self._command, stdout=subprocess.PIPE, text=True)
        assert any(line.startswith("ready") for line in self._process.stdout), "nvmfxd has ended"
        self._connection = socket.socket(socket.AF_UNIX)
        self._connection.connect(self._rpc_socket)
        self._replies = self._connection.makefile()
        self._call("nvmf_create_transport", {"trtype": "TCP", **transport})

    def stop(self):
        self._replies.close()
        self._connection.close()
        self._process.terminate()
        assert self._process.wait() == 0, f"nvmfxd ended with {self._process.returncode}"

    def restart(self, **transport):
        """A transport's options last as long as the daemon."""
        self.stop()
        self.start(**transport)
        for method, params in self.journal:
            self._call(method, params)

    def _call(self, method, params):
        request = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        self._connection.sendall(json.dumps(request).encode())
        reply = json.loads(self._replies.readline())
        assert "result" in reply, f"{method} {params}: {reply}"

    def call(self, method, **params):
        self._call(method, params)
        self.journal.append((method, params))


def read(path, default=""):
    return path.read_text().strip() if path.exists() else default


def is_empty(device):
    with open(device, "rb") as opened:
        return opened.seek(0, os.SEEK_END) == 0


def loop_device_over(path):
    """nvmfxd refuses a file that a loop device has, since both would write it."""
    links = Path("/sys/block").glob("loop*/loop/backing_file")
    return next((f"/dev/{each.parents[1].name}" for each in links if read(each) == path), None)


class Tree:
    def __init__(self, root, daemon):
        self.root, self.daemon = root, daemon
        self._numbers = itertools.count()
        self._enabled = {}  # a namespace's folder: its bdev, and the device if it has the real one
        self._tls_key = {}
        self._allows_resets = True
        for folder in ("subsystems", "ports", "hosts"):
            (root / folder).mkdir(parents=True)

    def _paths(self, words):
        """Each path among a command's words, with its parts below the root."""
        paths = [Path(word) for word in words if not word.startswith("-")]
        return [(path, path.relative_to(self.root).parts) for path in paths]

    def mkdir(self, *words):
        ((path, parts),) = self._paths(words)
        path.mkdir()
        match parts:
            case "subsystems", nqn:
                self.daemon.call("nvmf_create_subsystem", nqn=nqn, nvmfx_optimized_ana=True)
                (path / "namespaces").mkdir()
                (path / "allowed_hosts").mkdir()
                (path / "attr_qid_max").touch()
            case "subsystems", _, "namespaces", _:
                (path / "device_uuid").write_text(str(uuid.uuid4()))
                (path / "resv_enable").touch()
            case "ports", _:
                (path / "subsystems").mkdir()
                (path / "ana_groups/1").mkdir(parents=True)

    def rmdir(self, *words):
        ((path, parts),) = self._paths(words)
        match parts:
            case "subsystems", nqn:
                self.daemon.call("nvmf_delete_subsystem", nqn=nqn)
            case "subsystems", _, "namespaces", _:
                self._disable(path)
        shutil.rmtree(path)

    def ln(self, _symbolic, source, link):
        ((path, parts),) = self._paths([link])
        path.symlink_to(source)
        match parts:
            case "ports", port, "subsystems", nqn:
                self._listen(self.root / "ports" / port, nqn)
            case "subsystems", nqn, "allowed_hosts", host:
                keys = self._keys_of(host) | self._tls_key
                self.daemon.call("nvmf_subsystem_add_host", nqn=nqn, host=host, **keys)

    def rm(self, *words):
        for path, parts in self._paths(words):
            if "-f" in words and not path.is_symlink():
                continue
            path.unlink()
            match parts:
                case "ports", port, "subsystems", nqn:
                    listener = self._listener(self.root / "ports" / port, nqn)
                    self.daemon.call("nvmf_subsystem_remove_listener", **listener)
                case "subsystems", nqn, "allowed_hosts", host:
                    self.daemon.call("nvmf_subsystem_remove_host", nqn=nqn, host=host)

    def echo(self, pid, value):
        """That shell has written the value to the file that it has as descriptor 9."""
        path = Path(f"/proc/{pid}/fd/9").readlink()
        match path.relative_to(self.root).parts if path.is_relative_to(self.root) else ():
            case "subsystems", _, "namespaces", _, "enable":
                (self._enable if value == "1" else self._disable)(path.parent)
            case "subsystems", nqn, "attr_allow_any_host":
                allow = value == "1"
                self.daemon.call("nvmf_subsystem_allow_any_host", nqn=nqn, allow_any_host=allow)
            case "subsystems", _, "attr_qid_max":
                self.daemon.restart(max_io_qpairs_per_ctrlr=int(value))
            case "ports", port, "ana_groups", _, "ana_state":
                for link in (self.root / "ports" / port / "subsystems").iterdir():
                    self._set_ana_state(path.parent, link.name)
            case "hosts", host, _:
                for link in self.root.glob(f"subsystems/*/allowed_hosts/{host}"):
                    names = {"nqn": link.parents[1].name, "host": host}
                    self.daemon.call("nvmf_subsystem_set_keys", **names, **self._keys_of(host))

    def _enable(self, namespace):
        if namespace in self._enabled:
            return
        name, device = f"disk{next(self._numbers)}", read(namespace / "device_path")
        # Cases that move no data give many namespaces one device and one UUID, or a loop device
        # without a file. nvmfxd refuses all three.
        if is_empty(device) or any(device == used for _, used in self._enabled.values()):
            self.daemon.call("bdev_null_create", name=name, block_size=512, num_blocks=2048)
            device = None
        else:
            self.daemon.call(
                "bdev_aio_create", name=name, filename=loop_device_over(device) or device
            )
        self._enabled[namespace] = name, device
        settings = {"bdev_name": name, "nsid": int(namespace.name)}
        settings["anagrpid"] = int(read(namespace / "ana_grpid", "1"))
        if device:
            settings["uuid"] = read(namespace / "device_uuid")
        self.daemon.call("nvmf_subsystem_add_ns", nqn=namespace.parents[1].name, namespace=settings)

    def _disable(self, namespace):
        if namespace not in self._enabled:
            return
        name, device = self._enabled.pop(namespace)
        nqn = namespace.parents[1].name
        self.daemon.call("nvmf_subsystem_remove_ns", nqn=nqn, nsid=int(namespace.name))
        self.daemon.call("bdev_aio_delete" if device else "bdev_null_delete", name=name)

    @staticmethod
    def _listener(port, nqn):
        address = {name: read(port / f"addr_{name}") for name in ("trtype", "traddr", "trsvcid")}
        return {"nqn": nqn, "listen_address": address}

    def _listen(self, port, nqn):
        tls = {}
        if read(port / "addr_tsas") == "tls1.3":
            is_optional = read(port / "addr_treq") == "not required"
            tls["nvmfx_tls"] = "optional" if is_optional else "required"
        self.daemon.call("nvmf_subsystem_add_listener", **self._listener(port, nqn), **tls)
        for state in port.glob("ana_groups/*/ana_state"):
            self._set_ana_state(state.parent, nqn)

    def _set_ana_state(self, group, nqn):
        self.daemon.call(
            "nvmf_subsystem_listener_set_ana_state",
            **self._listener(group.parents[1], nqn),
            anagrpid=int(group.name),
            ana_state=read(group / "ana_state").replace("-", "_"),
        )

    def _add_key(self, text):
        path = self.root / f"key{next(self._numbers)}"
        path.touch(mode=0o600)
        path.write_text(text)
        self.daemon.call("keyring_file_add_key", name=path.name, path=str(path))
        return path.name

    def _keys_of(self, host):
        folder, keys = self.root / "hosts" / host, {}
        for ours, theirs in (("dhchap_key", "dhchap_key"), ("dhchap_ctrlr_key", "dhchap_ctrl_key")):
            if text := read(folder / theirs):
                keys[ours] = self._add_key(text)
        if keys:
            digest = read(folder / "dhchap_hash", "hmac(sha256)")
            keys["nvmfx_dhchap_digest"] = digest.removeprefix("hmac(").removesuffix(")")
            keys["nvmfx_dhchap_dhgroup"] = read(folder / "dhchap_dhgroup", "null")
        return keys

    def tls_key(self, printed):
        (text,) = (word for word in printed.split() if word.startswith("NVMeTLSkey"))
        self._tls_key = {"psk": self._add_key(text)}

    def allow_resets(self, answer):
        self._allows_resets = answer == "yes"

    def reset(self, nqn):
        """A host that is removed loses its controllers."""
        if self._allows_resets:
            for link in list((self.root / "subsystems" / nqn / "allowed_hosts").iterdir()):
                source = link.readlink()
                self.rm(str(link))
                self.ln("-s", source, str(link))

    def end_case(self):
        self._tls_key = {}
        self.daemon.journal.clear()
        if self.daemon.transport:
            self.daemon.restart()


def receive(connection):
    """A count, and that many words. Each ends with a zero byte."""
    received = b""
    while more := connection.recv(65536):
        received += more
        count, *words = received.decode().split("\0")
        if words and len(words) > int(count):
            return words[:-1]
    raise ConnectionError("the shell was ended")


def serve(tree, listener):
    while True:
        with listener.accept()[0] as connection:
            try:
                action, *words = receive(connection)
                getattr(tree, action)(*words)
            except Exception as error:
                print(f"nvmet_tree: {error!r}", file=sys.stderr, flush=True)
                connection.send(f"nvmet_tree: {error!r}".encode())


def main(folder, port, rpc_socket, *command):
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    daemon = Daemon(rpc_socket, command)
    try:
        with socket.create_server(("127.0.0.1", int(port))) as listener:
            tree = Tree(Path(folder), daemon)
            print("ready", flush=True)
            serve(tree, listener)
    finally:
        daemon.stop()


if __name__ == "__main__":
    main(*sys.argv[1:])
