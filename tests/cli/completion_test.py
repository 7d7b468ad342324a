"""The shell's completion, as bash runs it."""

import subprocess

import pytest
from commands import PATIENCE, run


@pytest.mark.parametrize(
    ("line", "offered"),
    [
        ("hotrow c", "checkpoint completion"),
        ("hotrow --v", "--version"),
        ("hotrow checkpoint i", "inspect import"),
        ("hotrow checkpoint export run out --d", "--dtype"),
        ("hotrow checkpoint export --dtype f", "fp16 fp32"),
        ("hotrow train serve --model d", "dcn-v2 deepfm dlrm"),
        ("hotrow train --json --warm-", "--warm-start"),
        # The shell then offers files.
        ("hotrow train ", ""),
        ("hotrow train --test ", ""),
        ("hotrow train --shared", ""),
    ],
)
def test_it_offers_commands_options_and_choices(line, offered):
    script = run("completion", device=None).stdout
    script += 'COMP_WORDS=("$@") COMP_CWORD=$(($# - 1)); _hotrow; echo "${COMPREPLY[@]}"'
    command = ["bash", "-c", script, "-", *line.split(" ")]
    assert subprocess.check_output(command, text=True, timeout=PATIENCE).strip() == offered
