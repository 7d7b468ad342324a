"""`predict -` on a pipe that stays open."""

import select
import subprocess

import pytest
from commands import HOTROW, PATIENCE, run, train

HEADER = "y,user,x\n"
ROWS = [f"{row % 2},u{row % 7},{row / 4}\n" for row in range(40)]


@pytest.mark.parametrize("start", ["", HEADER, "Clicks, week 3\n\n" + HEADER])
def test_each_row_is_answered_before_the_next_is_sent(tmp_path, start):
    path = tmp_path / "rows"
    path.write_text(HEADER + "".join(ROWS))
    predict = [
        "predict",
        "--checkpoint",
        train(path, "--checkpoint-dir", tmp_path / "run")["checkpoint"],
    ]
    expected = run(*predict, path, "--batch-size=1").stdout.splitlines(keepends=True)
    command = [HOTROW, *predict, "--device=cpu", "-"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as job:
        try:
            job.stdin.write(start.encode())
            for row, score in zip(ROWS[:5], expected, strict=False):
                job.stdin.write(row.encode())
                assert select.select([job.stdout], [], [], PATIENCE)[0]
                assert job.stdout.readline().decode() == score
            job.stdin.write(b"oops\n")
            assert job.wait(PATIENCE) == 2
        finally:
            job.kill()
