"""Scores an export of a `hotrow train` model with NumPy, as `hotrow predict` scores its checkpoint.

Usage: score_export.py model.safetensors ROWS.csv

The file has a header with the model's column names. Only turning its cells into keys uses hotrow.
NumPy has no bfloat16, so the export must have another dtype.
"""

import csv
import json
import re
import sys
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors import safe_open

from hotrow import keys_of

Array = NDArray[Any]
# A bag is a list of keys with their weights. A single id is a bag of one key.
Bag = list[tuple[int, float]]


class Model:
    def __init__(self, path: str) -> None:
        with safe_open(path, "numpy") as file:
            self.tensors = {name: file.get_tensor(name) for name in list(file.keys())}
            self.network = json.loads(file.metadata()["network"])
            self.columns = json.loads(file.metadata()["schema"])["columns"]

    def pool(self, table: str, bag: Bag) -> Array:
        """Returns the weighted sum of a bag's rows. A key that the table lacks adds nothing."""
        keys, vectors = self.tensors[f"{table}/keys"], self.tensors[f"{table}/vectors"]
        scales = self.tensors.get(f"{table}/scales")
        total = np.zeros(vectors.shape[1])
        for key, weight in bag:
            row = np.searchsorted(keys, key)
            if row < len(keys) and keys[row] == key:
                total += (
                    vectors[row].astype(np.float32)
                    * weight
                    * (1 if scales is None else scales[row])
                )
        return total

    def apply(self, layer: dict[str, Any], x: Array, *others: Array) -> Array:
        width = layer["to"][1] - layer["to"][0]
        if layer["kind"] == "linear":
            dense = self.tensors["dense"]
            y: Array = x @ dense[slice(*layer["weights"])].reshape(-1, width)
            y += dense[slice(*layer["bias"])] if "bias" in layer else 0
            return np.maximum(y, 0) if layer.get("relu") else y
        if layer["kind"] == "cross":
            return np.asarray(x * others[0] + others[1])
        if layer["kind"] in ("copy", "sum"):
            return x.reshape(len(x), -1, width).sum(1)
        vectors = x.reshape(len(x), -1, layer["dim"])
        first, second = np.tril_indices(vectors.shape[1], -1)
        dots = (vectors @ vectors.transpose(0, 2, 1))[:, first, second]
        return dots if layer["kind"] == "dots" else dots.sum(1, keepdims=True)

    def score(self, rows: list[dict[str, Any]]) -> Array:
        """Each row has, by column, a list of numbers or a bag. Returns a column for each label."""
        x = np.zeros((len(rows), self.network["width"]), np.float32)
        for each in self.network["inputs"]:
            for out, row in zip(x[:, slice(*each["at"])], rows, strict=True):
                value = row[each["column"]]
                if "table" in each:
                    out[:] = self.pool(each["table"], value)
                else:
                    out[: len(value)] = np.sign(value) * np.log1p(np.abs(value))
        for layer in self.network["layers"]:
            inputs = [x[:, slice(*bounds)] for bounds in layer["from"]]
            x[:, slice(*layer["to"])] = self.apply(layer, *inputs)
        scores = []
        for each in self.network["outputs"]:
            y = x[:, each["at"]]
            is_amount = "spread" in each
            scores.append(
                y * each["spread"] + each["center"] if is_amount else 1 / (1 + np.exp(-y))
            )
        return np.stack(scores, axis=1)


def read_cell(cell: str, column: dict[str, Any]) -> Array | Bag:
    role = column["role"]
    items = cell.split(column["separator"]) if "separator" in column else [cell]
    if role in ("numeric", "count", "vector"):
        numbers = np.array([float(item or 0) for item in items])
        return np.maximum(numbers, 0) if role == "count" else numbers
    if role in ("categorical", "hexadecimal"):
        return [(keys_of(items, hexadecimal=role == "hexadecimal")[0], 1)]
    items = [item for item in items if item]
    if role == "multi-valued":
        return [(key, 1 / len(items)) for key in keys_of(items)]
    pairs = [item.rsplit(":", 1) if ":" in item else [item, "1"] for item in items]
    return [(keys_of([text])[0], float(weight)) for text, weight in pairs]


def main(export: str, data: str) -> None:
    model = Model(export)
    inputs = [each for each in model.columns if each["role"] not in ("ignored", "label", "weight")]
    with Path(data).open(newline="", encoding="utf-8-sig") as file:
        # A model's columns go by names that ignore case, and have "_" for " " and "-".
        names = [re.sub("[ -]", "_", name.strip().casefold()) for name in next(csv.reader(file))]
        rows = [
            {each["name"]: read_cell(line[each["name"].casefold()], each) for each in inputs}
            for line in csv.DictReader(file, names)
        ]
    np.savetxt(sys.stdout, model.score(rows), fmt="%.7g", delimiter=",")


if __name__ == "__main__":
    main(*sys.argv[1:])
