"""Runs the real `hotrow` on the CPU."""

import json
import os
import subprocess

HOTROW = os.environ.get("HOTROW_PROGRAM", "build/bin/hotrow")
PATIENCE = 300


def run(*words, status=0, wrapper=(), device="cpu", **options):
    command = [*wrapper, HOTROW, *map(str, words), *([f"--device={device}"] if device else [])]
    result = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE, **options)
    assert result.returncode == status, result.stderr
    return result


def train(*words, **options):
    """Returns the result, with the log added as "log"."""
    result = run("train", *words, "--json", **options)
    return json.loads(result.stdout) | {"log": result.stderr}


def refusal(*words, **options):
    return run(*words, status=2, **options).stderr
