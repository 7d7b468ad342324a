"""Processes on hosts of their own, which are network namespaces joined by a bridge."""

import os
import signal
import subprocess
import sys
import time

import pytest

HOTROW = os.environ.get("HOTROW_PROGRAM", "build/bin/hotrow")
TOKEN = "the-secret-of-this-test"
PATIENCE = 120


def wait_until(is_true, describe):
    deadline = time.monotonic() + PATIENCE
    while not is_true():
        assert time.monotonic() < deadline, describe()
        time.sleep(0.01)


def ip(*words):
    subprocess.run(["ip", *words], check=True, timeout=PATIENCE)


class Network:
    """Hosts 1 to `size`, at 10.77.0.N. Nothing leads out of it."""

    def __init__(self, size, folder):
        self.log_path = folder / "log"
        self.log_path.touch()
        self._processes = []
        self._spaces = []
        try:
            self._add_space(0)
        except (OSError, subprocess.CalledProcessError):
            pytest.skip("network namespaces need root and iproute2")
        self._hub("add", "hub", "up", "type", "bridge")
        for host in range(1, size + 1):
            space = self._add_space(host)
            self._hub("add", f"to{host}", "type", "veth", "peer", "name", "eth0", "netns", space)
            self._hub("set", f"to{host}", "master", "hub", "up")
            ip("-n", space, "address", "add", f"{self.address(host)}/24", "dev", "eth0")
            for interface in "lo", "eth0":
                ip("-n", space, "link", "set", interface, "up")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self._processes:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
            process.wait(PATIENCE)
        for space in self._spaces:
            ip("netns", "delete", space)

    @staticmethod
    def address(host):
        return f"10.77.0.{host}"

    def start(self, host, command, **environment):
        """All of them write both of their streams to one log."""
        with self.log_path.open("a") as log:
            process = subprocess.Popen(
                ["ip", "netns", "exec", self._spaces[host], *map(str, command)],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env={**os.environ, "HOTROW_TOKEN": TOKEN, "HOTROW_LOG": "info", **environment},
                start_new_session=True,
            )
        self._processes.append(process)
        return process

    def torchrun(self, nodes):
        """Less its --node-rank. Node 0 must be host 1."""
        flags = [f"--nnodes={nodes}", f"--master-addr={self.address(1)}"]
        return [sys.executable, "-m", "torch.distributed.run", *flags]

    def log(self):
        return self.log_path.read_text(errors="replace")

    def await_log(self, text, since=0):
        wait_until(lambda: text in self.log()[since:], lambda: f"no '{text}' in:\n{self.log()}")

    def cut(self, host):
        """Its packets vanish, while its own interface stays up."""
        self._hub("set", f"to{host}", "nomaster")

    def mend(self, host):
        self._hub("set", f"to{host}", "master", "hub")

    def _hub(self, *words):
        ip("-n", self._spaces[0], "link", *words)

    def _add_space(self, host):
        name = f"hotrow-{os.getpid()}-{host}"
        ip("netns", "add", name)
        self._spaces.append(name)
        return name
