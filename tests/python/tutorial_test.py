"""Runs docs/tutorial.md: it saves each file, and checks what each command is said to print."""

import contextlib
import os
import re
import signal
import socket
import subprocess
import sys
from pathlib import Path

TUTORIAL = Path(__file__).parents[2] / "docs/tutorial.md"
COMMANDS = f"""
python() {{ "{sys.executable}" "$@"; }}
torchrun() {{ python -m torch.distributed.run --local-addr=127.0.0.1 "$@"; }}
PATH=$(dirname "$HOTROW_PROGRAM"):$PATH
"""


def output_of(script, folder):
    command = ["bash", "-ec", COMMANDS + script]
    options = {"stdout": subprocess.PIPE, "text": True, "start_new_session": True}
    with subprocess.Popen(command, cwd=folder, **options) as shell:
        try:
            assert shell.wait(300) == 0
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(shell.pid, signal.SIGKILL)
        return shell.stdout.read()


def test_the_tutorial_does_what_it_says(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        text = TUTORIAL.read_text().replace(":7000", f":{free.getsockname()[1]}")
    checked = 0
    for language, code in re.findall(r"```(\w+)\n(.*?)```", text, re.DOTALL):
        if language == "python":
            (tmp_path / code.split()[1]).write_text(code)
            continue
        printed = output_of(code, tmp_path)
        for promised in re.findall("# prints: (.*)", code):
            assert promised in printed
            checked += 1
    assert checked == text.count("# prints:") > 0
    assert (tmp_path / "model.pt2").exists()
