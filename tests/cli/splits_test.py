"""Jobs on data that is too large for every worker to hold, so that each reads its own splits."""

import gzip
import json
import os
import re
import signal
import socket
import subprocess
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from commands import HOTROW, PATIENCE, refusal, train
from read_checkpoint import read_table

ROWS = 240_000
# Small batches make the job last, so that it is still running when a test disturbs it.
BATCH = 32
# The logits stay at 0 as far as a float can tell, so each step takes the same total from its rows.
RATE = 2.0**-60
COUNTING = ["--model=lr", "--optimizer=sgd", f"--lr={RATE}", "--dense-lr=0", "--epochs=1"]
COUNTING += ["--shuffle-buffer=2", f"--batch-size={BATCH}", "--threads=1", "--log-steps=10"]


def csv_of(rows, label=lambda _: 0):
    return "y,user\n" + "".join(f"{label(row)},{row}\n" for row in rows)


@pytest.fixture(scope="module", params=["plain", "gzip", "parquet"])
def data(request, tmp_path_factory):
    """A folder in which row n has the id n."""
    folder = tmp_path_factory.mktemp(request.param)
    if request.param == "plain":
        (folder / "all").write_text(csv_of(range(ROWS)))
    elif request.param == "gzip":
        for part in range(5):
            (folder / f"{part}").write_bytes(gzip.compress(csv_of(range(part, ROWS, 5)).encode()))
    else:
        table = pa.table({"y": np.zeros(ROWS, int), "user": np.arange(ROWS)})
        pq.write_table(table, folder / "all", row_group_size=25_000)
    return folder


class Job:
    def __init__(self, folder, *words):
        self.log = folder / "log"
        self.curves = folder / "curves"
        self.curves.touch()
        self.words = [*words, "--checkpoint-dir", folder / "run", "--curves", self.curves]
        self.processes = []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self.processes:
            process.kill()
            process.communicate()

    def start(self, *words):
        command = [HOTROW, "train", *self.words, *words, "--device=cpu", "--json"]
        with self.log.open("a") as log:
            self.processes.append(subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log))
        return self.processes[-1]

    def await_step(self, step):
        deadline = time.monotonic() + PATIENCE
        while f'"step":{step},' not in self.curves.read_text().replace(" ", ""):
            assert time.monotonic() < deadline, self.log.read_text()
            time.sleep(0.002)

    def kill_worker(self, index):
        found = re.findall(rf"worker {index}: working on cpu \(process (\d+)", self.log.read_text())
        os.kill(int(found[-1]), signal.SIGKILL)

    def result_of(self, process):
        output, _ = process.communicate(timeout=PATIENCE)
        assert process.returncode == 0, self.log.read_text()
        return json.loads(output)


def times_trained(result):
    """For each row, in units of what a full batch gives it. A shorter batch gives each row more."""
    keys, rows = read_table(Path(result["checkpoint"]), "user/weight", 1)
    assert np.array_equal(np.sort(keys), np.arange(ROWS))
    return rows[:, 0].astype(float) / (-RATE * 0.5 / BATCH)


def test_each_sample_is_trained_on_once_as_workers_come_and_go(tmp_path, data):
    with Job(tmp_path, data, *COUNTING, "--servers=1") as job:
        first = job.start("--workers=3")
        job.await_step(50)
        job.kill_worker(1)
        job.await_step(300)
        first.terminate()
        assert first.wait(PATIENCE) == -signal.SIGTERM
        stopped_at = json.loads(job.curves.read_text().splitlines()[-1])["step"]
        second = job.start("--workers=2")
        job.await_step(stopped_at // 10 * 10 + 100)
        job.kill_worker(0)
        result = job.result_of(second)
    assert result["samples"] == ROWS
    assert result["regroups"] != 0
    times = times_trained(result)
    assert times.min() >= 1
    assert times.sum() == pytest.approx(result["steps"] * BATCH, abs=0.1)


def test_handed_out_batches_lose_no_sample_as_workers_come_and_go(tmp_path, data):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        chief = f"--chief=127.0.0.1:{probe.getsockname()[1]}"
    cluster = [chief, "--servers=1", "--workers=1", "--updates=async", "--dense=server"]
    with Job(tmp_path, data, *COUNTING, *cluster, "--task-steps=2") as job:
        first = job.start("--role=chief")
        job.start("--role=server", "--index=0")
        worker = job.start("--role=worker", "--index=0")
        job.await_step(20)
        job.start("--role=worker")
        job.start("--role=worker")
        job.await_step(500)
        worker.kill()
        result = job.result_of(first)
    assert result["samples"] == ROWS
    times = times_trained(result)
    assert times.min() >= 1
    assert times.sum() <= (result["steps"] + 2) * BATCH + 0.1


def test_a_resumed_job_has_the_bits_of_an_undisturbed_one(tmp_path, data):
    job = [data, "--test", data, "--dim=2", "--batch-size=4096", "--epochs=2", "--workers=2"]
    job += ["--prefetch", "--shuffle-buffer=30000"]
    saving = ["--checkpoint-dir", tmp_path, "--checkpoint-keep=0"]
    whole = train(*job, *saving, "--checkpoint-steps=35", "--threads=1")
    assert whole["test_samples"] == ROWS
    for name in sorted(tmp_path.glob("step-*"))[1:]:
        name.rename(tmp_path.parent / f"{tmp_path.name}-{name.name}")
    resumed = train(*job, *saving, "--servers=2", "--threads=3")
    assert (resumed["resumed_steps"], resumed["digest"]) == (35, whole["digest"])


def test_a_file_that_is_sorted_by_its_label_trains_well(tmp_path):
    draw = np.random.default_rng(0)
    users = draw.integers(50, size=ROWS)
    labels = draw.random(ROWS) < users / 50

    def logloss(order):
        lines = (f"{int(labels[row])},{users[row]}\n" for row in order)
        (tmp_path / "rows").write_text("y,user\n" + "".join(lines))
        return train(tmp_path / "rows", "--test", tmp_path / "rows", "--model=lr", "--epochs=1")[
            "test_logloss"
        ]

    assert logloss(np.argsort(labels)) < logloss(range(ROWS)) + 0.02


def test_a_bad_line_in_one_workers_share_stops_the_job_or_is_counted_once(tmp_path):
    path = tmp_path / "rows"
    path.write_text(csv_of(range(ROWS), lambda row: 5 if row in (150_000, 230_000) else row % 2))
    job = [path, "--workers=2", "--model=lr", "--batch-size=4096", "--epochs=2"]
    assert re.search(r"rows:(15|23)0002: column 1 \(y\)", refusal("train", *job))
    result = train(*job, "--skip-bad-lines", "--test", path)
    assert (result["samples"], result["skipped_lines"]) == (2 * (ROWS - 2), 4)


def test_a_large_file_may_move_but_not_be_edited(tmp_path):
    path = tmp_path / "rows"
    path.write_text("y,user,notes\n" + f"0,7,{'x' * 1000}\n" * 40_000)
    job = ["--ignore=notes", "--model=lr", "--checkpoint-dir", tmp_path / "run"]
    train(path, *job)
    (tmp_path / "copy").write_bytes(path.read_bytes())
    assert train(tmp_path / "copy", *job)["resumed_steps"] != 0
    with path.open("r+") as file:
        file.seek(len("y,user,notes\n") + 1005 * 100)
        file.write("1")
    assert "rows has been written to since" in refusal("train", path, *job)
    (tmp_path / "copy").write_text(path.read_text().replace("0,7", "1,7"))
    assert "other data" in refusal("train", tmp_path / "copy", *job)
