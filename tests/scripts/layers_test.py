"""The check of includes against the table of folders."""

import graphlib
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def check(root):
    command = [sys.executable, ROOT / "scripts/check_layers.py", root]
    return subprocess.run(command, capture_output=True, text=True, timeout=60, check=False)


def test_the_project_keeps_to_its_table():
    result = check(ROOT)
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize(
    ("source", "include", "fault"),
    [
        ("host/base/a.h", '"host/rows/hash.h"', "host/base may not include host/rows/hash.h"),
        ("host/shard/tables/a.cpp", '"transport/link.h"', "host/shard may not include"),
        ("host/job/a.cpp", '"host/train/settings.h"', "host/job may not include"),
        ("host/data/a.cpp", '"../rows/hash.h"', "host/data may not include"),
        ("include/hotrow/a.h", '"host/base/log.h"', "include/hotrow may not include"),
        ("host/device/a.cpp", "<cuda_runtime.h>", "only cuda may include"),
        ("transport/a.cpp", "<ucp/api/ucp.h>", "only transport/ucx may include"),
        ("host/misc/a.cpp", "<vector>", "its folder is not in the table"),
    ],
)
def test_a_forbidden_include_is_named(tmp_path, source, include, fault):
    shutil.copytree(ROOT / "docs", tmp_path / "docs")
    (tmp_path / source).parent.mkdir(parents=True)
    (tmp_path / source).write_text(f"#include {include}\n")
    result = check(tmp_path)
    assert result.returncode == 1
    assert f"{source}: {fault}" in result.stderr


def test_the_python_modules_import_each_other_in_no_circle():
    package = ROOT / "python"
    imports = {
        ".".join(path.relative_to(package).with_suffix("").parts): re.findall(
            r"^\s*from (hotrow\.[\w.]+) import", path.read_text(), re.MULTILINE
        )
        for path in package.glob("hotrow/**/*.py")
    }
    order = list(graphlib.TopologicalSorter(imports).static_order())
    assert order.index("hotrow.table") < order.index("hotrow.client")
