"""Processes on hosts of their own, which are network namespaces joined by a bridge."""

import json
import os
import re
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
    """Hosts 1 to `size`, whose eth0 is at 10.77.0.N. Nothing leads out of it."""

    def __init__(self, size, folder, address=None):
        self.log_path = folder / "log"
        self.log_path.touch()
        self._processes = []
        self._spaces = []
        try:
            self._add_space(0)
        except (OSError, subprocess.CalledProcessError):
            pytest.skip("network namespaces need root and iproute2")
        for host in range(1, size + 1):
            ip("-n", self._add_space(host), "link", "set", "lo", "up")
        self.add_subnet("eth0", address or self.address)

    def add_subnet(self, interface, address, is_joined=True):
        """Gives each host that interface, at `address(host)`. Unless joined, it leads nowhere."""
        self._hub("add", f"{interface}-hub", "up", "type", "bridge")
        for host, space in enumerate(self._spaces[1:], 1):
            port = f"{interface}-{host}"
            self._hub("add", port, "up", "type", "veth", "peer", "name", interface, "netns", space)
            if is_joined:
                self._hub("set", port, "master", f"{interface}-hub")
            own = address(host)
            prefix = [f"{own}/64", "nodad"] if ":" in own else [f"{own}/24"]
            ip("-n", space, "address", "add", *prefix, "dev", interface)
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

    def result_of(self, processes):
        """The report of a job whose processes must all succeed."""
        statuses = [process.wait(PATIENCE) for process in processes]
        assert statuses == [0] * len(processes), self.log()
        assert TOKEN not in self.log()
        (report,) = re.findall(r'{"samples".*', self.log())
        return json.loads(report)

    def await_log(self, text, since=0):
        wait_until(lambda: text in self.log()[since:], lambda: f"no '{text}' in:\n{self.log()}")

    def cut(self, host):
        """Its packets vanish, while its own interface stays up."""
        self._hub("set", f"eth0-{host}", "nomaster")

    def mend(self, host):
        self._hub("set", f"eth0-{host}", "master", "eth0-hub")

    def _hub(self, *words):
        ip("-n", self._spaces[0], "link", *words)

    def _add_space(self, host):
        name = f"hotrow-{os.getpid()}-{host}"
        ip("netns", "add", name)
        self._spaces.append(name)
        return name


class Loopback(Network):
    """A network in which every host number means the same host, so there is no link to cut."""

    def __init__(self, folder):
        super().__init__(1, folder, Network.address)

    @staticmethod
    def address(host):
        return "127.0.0.1"

    def start(self, host, command, **environment):
        return super().start(1, command, **environment)
