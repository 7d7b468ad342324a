"""Ctrl-C and hangups, as a terminal sends them: to a job's whole process group."""

import contextlib
import os
import pty
import re
import signal
import subprocess
import time
from pathlib import Path

import pytest

HOTROW = os.environ["HOTROW_PROGRAM"]
PATIENCE = 120
TRAIN = [HOTROW, "train", "--generate", "10000000000", "--device", "cpu", "--model", "lr"]
TRAIN += ["--shuffle-buffer", "1", "--log-steps", "1", "--threads", "1", "--timeout", "600"]
LAYOUTS = pytest.mark.parametrize(
    "layout", [[], ["--workers", "2", "--servers", "1"]], ids=["one process", "several"]
)
SIGNALS = pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGHUP], ids=["INT", "HUP"])


def wait_until(holds):
    deadline = time.monotonic() + PATIENCE
    while not (result := holds()):
        assert time.monotonic() < deadline
        time.sleep(0.01)
    return result


def is_running(pid):
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):
        return Path(f"/proc/{pid}/stat").read_text().split()[2] != "Z"
    return False


class Jobs:
    """Starts commands in sessions of their own, with one log and one series between them."""

    def __init__(self, folder):
        self.folder = folder
        self.saving = ["--checkpoint-dir", folder / "run", "--curves", folder / "curves"]
        self.processes = []

    def start(self, command, ignored=(), **streams):
        def set_signals():
            for each in (signal.SIGINT, signal.SIGHUP):
                signal.signal(each, signal.SIG_IGN if each in ignored else signal.SIG_DFL)

        with (self.folder / "log").open("a") as log:
            process = subprocess.Popen(
                command,
                cwd=self.folder,
                env=os.environ | {"HOTROW_LOG": "info"},
                start_new_session=True,
                preexec_fn=set_signals,
                **{"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log} | streams,
            )
        self.processes.append(process)
        return process

    def await_log(self, pattern):
        return wait_until(lambda: re.search(pattern, (self.folder / "log").read_text()))

    def steps_taken(self):
        curves = self.folder / "curves"
        return curves.read_text().count("\n") if curves.exists() else 0

    def assert_every_step_is_saved(self):
        saved = [path.name for path in (self.folder / "run").glob("step-*")]
        assert saved == [f"step-{self.steps_taken():09}"], (self.folder / "log").read_text()


@pytest.fixture
def jobs(tmp_path):
    started = Jobs(tmp_path)
    yield started
    for process in started.processes:
        process.kill()
        process.wait(PATIENCE)


@LAYOUTS
@SIGNALS
def test_a_job_saves_and_then_dies_of_the_signal(jobs, layout, number):
    job = jobs.start(TRAIN + layout + jobs.saving)
    wait_until(jobs.steps_taken)
    os.killpg(job.pid, number)
    assert job.wait(PATIENCE) == -number
    jobs.assert_every_step_is_saved()


@SIGNALS
def test_so_does_a_cluster_whose_processes_all_get_it(jobs, number):
    command = [*TRAIN, *jobs.saving, "--servers", "1", "--role"]
    everyone = [jobs.start([*command, "chief", "--chief", "127.0.0.1:0"])]
    chief = jobs.await_log(r"the chief is at (\S+),")[1]
    for role in ("server", "worker"):
        everyone.append(jobs.start([*command, role, "--index", "0", "--chief", chief]))
    wait_until(jobs.steps_taken)
    for process in everyone:
        os.killpg(process.pid, number)
    assert [process.wait(PATIENCE) for process in everyone] == [-number] * 3
    jobs.assert_every_step_is_saved()


@LAYOUTS
def test_it_saves_though_ctrl_c_has_ended_the_reader_of_its_log(jobs, layout):
    job = jobs.start(TRAIN + layout + jobs.saving, stderr=subprocess.PIPE)
    wait_until(jobs.steps_taken)
    os.killpg(job.pid, signal.SIGINT)
    job.stderr.close()
    assert job.wait(PATIENCE) in (-signal.SIGINT, -signal.SIGPIPE)
    jobs.assert_every_step_is_saved()


@LAYOUTS
def test_it_saves_when_its_terminal_closes(jobs, layout):
    terminal, device = pty.openpty()
    # Opening it makes it the controlling terminal of the new session.
    attach = ["sh", "-c", f'exec "$@" <>{os.ttyname(device)} >&0 2>&0', "sh"]
    job = jobs.start(attach + TRAIN + layout + jobs.saving)
    wait_until(jobs.steps_taken)
    os.close(device)
    os.close(terminal)
    assert job.wait(PATIENCE) == -signal.SIGHUP
    jobs.assert_every_step_is_saved()


@LAYOUTS
@SIGNALS
def test_a_signal_that_was_ignored_at_the_start_stays_so(jobs, layout, number):
    job = jobs.start(TRAIN + layout + jobs.saving, ignored=[number])
    wait_until(jobs.steps_taken)
    os.killpg(job.pid, number)
    # The job dies of the first signal that it heeds.
    time.sleep(0.3)
    os.killpg(job.pid, signal.SIGTERM)
    assert job.wait(PATIENCE) == -signal.SIGTERM


@LAYOUTS
def test_a_second_ctrl_c_does_not_wait_for_the_save(jobs, layout):
    gate = jobs.folder / "gate"
    stalling = ["env", f"LD_PRELOAD={Path(HOTROW).parents[1] / 'lib/libfile_faults.so'}"]
    stalling += ["ASAN_OPTIONS=verify_asan_link_order=0", f"HOTROW_FAULT_GATE={gate}"]
    job = jobs.start(stalling + TRAIN + layout + jobs.saving)
    wait_until(jobs.steps_taken)
    gate.touch()
    os.killpg(job.pid, signal.SIGINT)
    jobs.await_log("a second Ctrl-C leaves at once")
    with pytest.raises(subprocess.TimeoutExpired):
        job.wait(0.5)
    os.killpg(job.pid, signal.SIGINT)
    assert job.wait(PATIENCE) == -signal.SIGINT
    others = re.findall(r"\(process (\d+)\)", (jobs.folder / "log").read_text())
    wait_until(lambda: not any(map(is_running, others)))


def test_a_ctrl_c_that_a_wrapper_repeats_counts_once(jobs):
    job = jobs.start(TRAIN + jobs.saving)
    wait_until(jobs.steps_taken)
    for _ in range(2):
        os.kill(job.pid, signal.SIGINT)
        time.sleep(0.001)
    assert job.wait(PATIENCE) == -signal.SIGINT
    jobs.assert_every_step_is_saved()


def launch(on_sigterm):
    script = f"trap '{on_sigterm}' TERM; sleep 600 & echo $! >pid; while :; do sleep 0.01; done"
    options = ["--device", "cpu", "--timeout", "600"]
    return [HOTROW, "launch", *options, "--", "sh", "-c", script, HOTROW]


def await_grandchild(jobs):
    path = jobs.folder / "pid"
    return int(wait_until(lambda: path.exists() and path.read_text()))


@SIGNALS
@pytest.mark.parametrize("has_reader", [True, False], ids=["read", "unread"])
def test_launched_workers_get_time_to_save_with_their_servers(jobs, number, has_reader):
    save = 'kill $!; echo saving; sleep 0.2; "$0" status --interval 0.01 && touch saved; exit'
    job = jobs.start(launch(save), stdout=subprocess.PIPE)
    await_grandchild(jobs)
    with job.stdout:
        if not has_reader:
            job.stdout.close()
        os.killpg(job.pid, number)
        assert job.wait(PATIENCE) == -number
    assert (jobs.folder / "saved").exists()


def test_a_second_ctrl_c_ends_launched_workers_and_what_they_started(jobs):
    job = jobs.start(launch("echo not yet"))
    grandchild = await_grandchild(jobs)
    os.killpg(job.pid, signal.SIGINT)
    jobs.await_log("not yet")
    time.sleep(0.5)
    os.killpg(job.pid, signal.SIGINT)
    assert job.wait(PATIENCE) == -signal.SIGINT
    wait_until(lambda: not is_running(grandchild))
