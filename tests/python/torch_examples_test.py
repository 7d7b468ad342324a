"""The examples of sequences and retrieval, run briefly as a user would run them."""

import json
import os
from pathlib import Path

import pytest
from twins import python

ROOT = Path(__file__).parents[2]


def figures_of(*arguments, cwd):
    done = python(*arguments, cwd=cwd)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def test_sasrec_learns_as_its_plain_twin_does(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "examples"), prepend=os.pathsep)
    ours, plain = (
        figures_of(ROOT / script, "--epochs", 10, cwd=tmp_path)
        for script in ("examples/sasrec.py", "bench/sasrec_twin.py")
    )
    assert ours["hr@10"] > 0.5  # By chance it would be 0.02.
    assert ours == pytest.approx(plain, rel=0.03)


def test_two_towers_learn_the_same_with_servers(tmp_path, cluster, monkeypatch):
    alone = figures_of(ROOT / "examples/two_towers.py", cwd=tmp_path)
    assert alone["recall@50"] > 0.8  # By chance it would be 0.025.
    monkeypatch.setenv("HOTROW_SERVERS", ",".join(cluster.addresses))
    assert figures_of(ROOT / "examples/two_towers.py", cwd=tmp_path) == alone
