"""Reads the weights of a checkpoint with NumPy and safetensors, and nothing of hotrow's.

Usage: read_checkpoint.py FOLDER
"""

import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import load_file

Array = NDArray[Any]


def read_manifest(folder: Path) -> dict[str, Any]:
    return dict(json.loads((folder / "manifest.json").read_bytes()))


def pieces_of(folder: Path, kind: str, name: str) -> Iterator[tuple[Any, dict[str, Array]]]:
    """Each piece of that table or variable, with the tensors of its part."""
    for part in read_manifest(folder)["parts"]:
        for piece in part["pieces"]:
            if part["kind"] == kind and piece["name"] == name:
                yield piece, load_file(folder / part["file"])


def read_table(folder: Path, name: str, dim: int) -> tuple[Array, Array]:
    """The keys and their weights, in no fixed order."""
    keys, weights = [np.empty(0, np.int64)], [np.empty((0, dim), np.float32)]
    for _, tensors in pieces_of(folder, "rows", name):
        keys.append(tensors[f"tables/{name}/keys"])
        weights.append(tensors[f"tables/{name}/weights"])
    if parent := read_manifest(folder)["parent"]:
        older_keys, older_weights = read_table(folder.parent / parent["folder"], name, dim)
        removed = [t[f"tables/{name}/removed"] for _, t in pieces_of(folder, "removals", name)]
        unchanged = ~np.isin(older_keys, np.concatenate(keys + removed))
        keys.append(older_keys[unchanged])
        weights.append(older_weights[unchanged])
    return np.concatenate(keys), np.concatenate(weights)


def read_variable(folder: Path, name: str, shape: list[int]) -> Array:
    by_first = {
        piece["first"]: tensors[f"variables/{name}/{piece['first']}/values"]
        for piece, tensors in pieces_of(folder, "variables", name)
    }
    return np.concatenate([by_first[first] for first in sorted(by_first)]).reshape(shape)


def main(folder: Path) -> None:
    manifest = read_manifest(folder)
    for table in manifest["tables"]:
        keys, weights = read_table(folder, table["name"], table["dim"])
        print(table["name"], keys.shape, weights.shape)
    for variable in manifest["variables"]:
        print(variable["name"], read_variable(folder, variable["name"], variable["shape"]).shape)


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
