"""`hotrow train` on data that makes each row count the times that its sample was trained on.

Every id belongs to one sample, and every label is 0. The rate is so small that each logit stays at
0 as far as a float can tell, so a sample always takes the same power of two from its rows.
"""

import json
import signal

import numpy as np
from hosts import HOTROW, PATIENCE, wait_until
from read_checkpoint import read_manifest, read_table

SAMPLES = 4096
BATCH = 16
COLUMNS = 26
RATE = 2.0**-60
UNIT = -RATE * 0.5 / BATCH
TASK_STEPS = 2
TIMEOUT = 2
# These are also the numbers of their hosts.
CHIEF = 1
SERVERS = (2, 3)
WORKERS = (4, 5, 6, 7)
FIRST_WORKERS = WORKERS[:3]


class CountingJob:
    def __init__(self, network, folder, options):
        self.network = network
        self.processes = {}
        self._checkpoints = folder / "checkpoints"
        self._curves = folder / "curves"
        data = folder / "data.tsv"
        with data.open("w") as file:
            for first in range(0, SAMPLES * COLUMNS, COLUMNS):
                ids = "\t".join(f"{first + column:x}" for column in range(COLUMNS))
                print("0" + "\t" * 14 + ids, file=file)
        flags = {
            "--chief": f"{network.address(CHIEF)}:7000",
            "--servers": len(SERVERS),
            "--workers": len(FIRST_WORKERS),
            "--device": "cpu",
            "--threads": 1,
            "--model": "lr",
            "--optimizer": "sgd",
            "--lr": RATE,
            "--dense-lr": 0,
            "--batch-size": BATCH,
            "--shuffle-buffer": 1,
            "--epochs": 1_000_000,
            "--task-steps": TASK_STEPS,
            "--timeout": TIMEOUT,
            "--log-steps": 7,
            "--curves": self._curves,
            "--checkpoint-dir": self._checkpoints,
            "--checkpoint-steps": 50,
        }
        self._command = [HOTROW, "train", data, *options, *(f"{k}={v}" for k, v in flags.items())]
        for host in (*FIRST_WORKERS, *SERVERS, CHIEF):
            self.start(host)
        self._wait_until(lambda: "saved " in network.log())

    def start(self, host):
        role = ["--role", "chief"]
        if host != CHIEF:
            kind, hosts = ("server", SERVERS) if host in SERVERS else ("worker", WORKERS)
            role = ["--role", kind, "--index", hosts.index(host)]
        self.processes[host] = self.network.start(host, self._command + role)

    def kill(self, host):
        process = self.processes.pop(host)
        process.kill()
        process.wait(PATIENCE)

    def generations(self):
        return self.network.log().count(" from step ") - self.network.log().count("resuming from")

    def await_generation(self, number):
        self._wait_until(lambda: self.generations() >= number)

    def await_steps(self, lines=1):
        """For that many more lines of curves."""
        wanted = self._curves.read_bytes().count(b"\n") + lines
        self._wait_until(lambda: self._curves.read_bytes().count(b"\n") >= wanted)

    def _wait_until(self, is_true):
        def check():
            assert all(each.poll() is None for each in self.processes.values()), self._last_words()
            return is_true()

        wait_until(check, self._last_words)

    def _last_words(self):
        return self.network.log()[-6000:]

    def stop(self):
        """Returns how many times too often each row of each table has seen its sample."""
        self.processes[CHIEF].terminate()
        for process in self.processes.values():
            assert process.wait(PATIENCE) == -signal.SIGTERM, self._last_words()
        self.newest = max(path.parent for path in self._checkpoints.glob("step-*/manifest.json"))
        manifest = read_manifest(self.newest)
        self.steps = manifest["step"]
        assert self.steps >= json.loads(self._curves.read_text().splitlines()[-1])["step"]
        epochs, rest = divmod(self.steps * BATCH, SAMPLES)
        excess = np.tile(-(epochs + (np.arange(SAMPLES) < rest)), (COLUMNS, 1)).astype(float)
        for column in range(COLUMNS):
            keys, rows = read_table(self.newest, f"C{column + 1}/weight", 1)
            excess[column, keys // COLUMNS] += rows[:, 0].astype(float) / UNIT
        return excess
