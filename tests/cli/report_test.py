"""What a job shows of itself: its progress, and the page of --report."""

import contextlib
import os
import pty
import re
import subprocess
from html.parser import HTMLParser

from commands import HOTROW, PATIENCE, refusal, train

HOSTILE = "<script>alert(1)</script>&amp;'"


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.attributes, self.texts = set(), [], []
        self.feed(path.read_text())

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.attributes += attrs

    def handle_data(self, data):
        self.texts.append(data)


def test_the_page_has_every_chart_and_shows_names_as_text(tmp_path):
    rows = "".join(f"{i % 2},{i % 7},u{i % 14},i{i % 3}\n" for i in range(2000))
    (data := tmp_path / "a.csv").write_text(f"<b>,stars,{HOSTILE},item\n{rows}")
    labels = ("--label", "<b>,stars", "--loss", "logistic,squared", "--workers", 2)
    steps = ("--batch-size", 100, "--log-steps", 2, "--eval-steps", 5)
    train(data, "--test", data, *labels, *steps, "--report", tmp_path / "a.html")
    page = Page(tmp_path / "a.html")
    assert not page.tags & {"script", "b", "link", "img"}
    assert not {"src", "href"} & {name for name, _ in page.attributes}
    assert page.texts[page.texts.index(f"{HOSTILE}/vector") + 1] == "14"
    titles = {"Test AUC for <b>", "Test RMSE for stars", "Calibration for stars", "Dense layers"}
    assert titles <= set(page.texts)
    lines = [len(value.split()) for name, value in page.attributes if name == "points"]
    # These are the loss, the throughput, and each label's scores and calibration.
    assert len(lines) == 6
    assert (lines[0], lines[1], lines[2], lines[4]) == (10, 10, 4, 4)


def test_a_long_job_has_a_small_page_which_a_run_with_no_steps_keeps(tmp_path):
    job = ("--generate", 3000, "--batch-size", 1, "--log-steps", 1, "--model", "lr", "--epochs", 1)
    job += ("--checkpoint-dir", tmp_path / "saved", "--report", page := tmp_path / "a.html")
    train(*job)
    assert page.stat().st_size < 40_000
    written = page.read_text()
    train(*job)
    assert page.read_text() == written
    page.unlink()
    train(*job)
    assert "This run took no steps." in Page(page).texts
    assert not re.search(r"\b(nan|inf)\b", page.read_text())


def test_the_page_replaces_nothing_but_a_page(tmp_path):
    (notes := tmp_path / "notes.html").write_text("<!DOCTYPE html>\nmine")
    job = ("train", "--generate", 100, "--report")
    assert "something other than a report" in refusal(*job, notes)
    assert "also an input" in refusal("train", notes, "--report", notes)
    assert "another output" in refusal(*job, tmp_path / "a", "--curves", tmp_path / "a")
    assert "is a folder" in refusal(*job, tmp_path)
    assert "cannot write" in refusal(*job, tmp_path / "absent/a.html")
    assert notes.read_text().endswith("mine")


def test_a_terminal_gets_a_bar_and_a_log_gets_lines():
    job = ("--generate", "2560", "--epochs", "2", "--log-steps", "1")
    log = train(*job)["log"]
    assert re.search(r"step 1 .* 5%  \d+:\d\d left\n", log)
    assert not re.search("[\r\x1b]", log)

    ours, theirs = pty.openpty()
    command = [HOTROW, "train", *job, "--device", "cpu", "--workers", "2"]
    environment = os.environ | {"TERM": "xterm"}
    subprocess.run(command, stderr=theirs, env=environment, timeout=PATIENCE, check=True)
    os.close(theirs)
    shown = b""
    with contextlib.suppress(OSError):  # That is how a terminal ends.
        while chunk := os.read(ours, 4096):
            shown += chunk
    os.close(ours)
    bar = re.search(rb"\x1b\[K(\[#*-+\]  5%  \d+:\d\d left .*?)\r\x1b\[K", shown)
    assert len(bar[1]) < 80
    assert b"samples 5120" in shown.splitlines()[-1]
