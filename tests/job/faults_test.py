"""A job under seeded faults. $HOTROW_FAULTS says how many, and $HOTROW_FAULT_SEED which."""

import os
import random
import re
import signal
import statistics
import time
from collections import defaultdict

import pytest
from counting_job import BATCH, CHIEF, SERVERS, TASK_STEPS, TIMEOUT, WORKERS, CountingJob
from hosts import Loopback, Network
from read_checkpoint import read_variable

FAULTS = int(os.environ.get("HOTROW_FAULTS", "8"))
SEED = int(os.environ.get("HOTROW_FAULT_SEED", "1"))
# The batches that are queued ahead of a job's position, at most.
WINDOW = 4 * len(WORKERS) * TASK_STEPS
# Between hosts, a server is put out of reach by cutting its link. On one host, it is stopped.
BETWEEN_HOSTS = ("kill", "add", "stop_worker", "cut")
ON_ONE_HOST = ("kill", "add", "stop")


class Faults:
    """Each causes one, and returns the seconds from then until the job is training again."""

    def __init__(self, job, has_queue):
        self._job = job
        self._has_queue = has_queue
        self._random = random.Random(SEED)

    def kinds(self, prefixes):
        kinds = [name for name in vars(Faults) if name.startswith(prefixes)]
        while True:
            yield from self._random.sample(kinds, len(kinds))

    def kill_worker(self):
        return self._timed(lambda host: self._job.kill(host), self._spare_worker())

    def add_worker(self):
        if all(host in self._job.processes for host in WORKERS):
            self.kill_worker()
        free = [host for host in WORKERS if host not in self._job.processes]
        return self._timed(self._job.start, self._random.choice(free))

    def stop_worker(self):
        return self._absence(self._stop, self._continue)

    def stop_server(self):
        return self._outage(self._stop, self._continue)

    def cut_worker(self):
        return self._absence(self._job.network.cut, self._job.network.mend)

    def cut_server(self):
        return self._outage(self._job.network.cut, self._job.network.mend)

    def kill_server(self):
        return self._timed(self._restart, self._random.choice(SERVERS))

    def kill_chief(self):
        return self._timed(self._restart, CHIEF)

    def kill_server_during_a_regrouping(self):
        self._job.kill(self._spare_worker())
        time.sleep(self._random.uniform(0, 0.1))
        return self._timed(self._restart, self._random.choice(SERVERS), delay=0)

    def _stop(self, host):
        self._job.processes[host].send_signal(signal.SIGSTOP)

    def _continue(self, host):
        self._job.processes[host].send_signal(signal.SIGCONT)

    def _restart(self, host):
        self._job.kill(host)
        self._job.start(host)

    def _spare_worker(self):
        if sum(host in self._job.processes for host in WORKERS) == 1:
            self.add_worker()
        return self._random.choice([host for host in WORKERS if host in self._job.processes])

    def _absence(self, begin, end):
        host = self._spare_worker()
        seconds = self._timed(begin, host)
        self._timed(end, host)
        return seconds

    def _outage(self, begin, end):
        def outlast_the_timeout(host):
            begin(host)
            time.sleep(TIMEOUT + 0.5)
            end(host)

        return self._timed(outlast_the_timeout, self._random.choice(SERVERS))

    def _timed(self, act, host, delay=0.2):
        time.sleep(self._random.uniform(0, delay))
        generations = self._job.generations()
        since = len(self._job.network.log())
        pid = host in self._job.processes and self._job.processes[host].pid
        start = time.monotonic()
        act(host)
        if self._has_queue and host in WORKERS:
            self._job.network.await_log(f"(process {pid or self._job.processes[host].pid}) ", since)
            # Past every task that it could have been holding.
            self._job.await_steps(lines=2 + WINDOW // 7)
        else:
            if act == self._restart:
                self._job.network.await_log("resuming from", since)
            self._job.await_generation(generations + 1)
            self._job.await_steps()
        return time.monotonic() - start


def check_counts_through_faults(network, folder, prefixes, updates, dense):
    """Runs a job through the faults whose names start with one of `prefixes`."""
    has_queue = dense == "server"
    seconds = defaultdict(list)
    job = CountingJob(network, folder, ["--updates", updates, "--dense", dense])
    faults = Faults(job, has_queue)
    for _, kind in zip(range(FAULTS), faults.kinds(prefixes), strict=False):
        seconds[kind].append(getattr(faults, kind)())
    excess = job.stop()

    repeats = excess.sum(axis=1).max() / BATCH
    print(f"\n{updates}, {dense}: {job.steps} steps in {job.generations()} generations")
    print(f"at most {repeats} batches repeated in any table")
    print(network.log().count("not on the shards that have it"), "steps were partly applied")
    for kind, times in sorted(seconds.items()):
        print(f"{kind}: {len(times)}, median {statistics.median(times):.2f} s, {max(times):.2f} s")

    assert excess.min() == 0
    if has_queue:
        lost_tasks = network.log().count("task 'batches' failed")
        assert repeats <= WINDOW * job.generations() + TASK_STEPS * lost_tasks
    else:
        assert repeats <= (0 if updates == "sync" else 2 * (job.generations() - 1))
        assert read_variable(job.newest, "training/dense_steps", []) == job.steps


@pytest.mark.parametrize(
    ("updates", "dense"), [("sync", "allreduce"), ("async", "allreduce"), ("async", "server")]
)
def test_rows_count_their_samples_through_faults(tmp_path, updates, dense):
    with Network(max(WORKERS), tmp_path) as network:
        check_counts_through_faults(network, tmp_path, BETWEEN_HOSTS, updates, dense)


def test_rows_count_their_samples_over_shared_memory(tmp_path):
    with Loopback(tmp_path) as network:
        check_counts_through_faults(network, tmp_path, ON_ONE_HOST, "sync", "allreduce")
    assert set(re.findall("; transport: (.*?);", network.log())) == {"shm"}
