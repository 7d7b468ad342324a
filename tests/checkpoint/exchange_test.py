"""Checkpoints, exports and imports, as NumPy and the safetensors library see them."""

import json
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest
import read_checkpoint
import safetensors
import xxhash
from safetensors.numpy import load_file, save_file

SERIES = Path(__file__).parents[1] / "fixtures/format-1/series"
NEWEST = SERIES / "step-000000005"
KEYS = np.array([7, -1, 1 << 40])
VECTORS = np.arange(6, dtype=np.float32).reshape(3, 2) / 4


def checkpoint(*arguments, status=0):
    command = [os.environ["HOTROW_PROGRAM"], "checkpoint", *arguments]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60, check=False)
    assert done.returncode == status, done.stderr
    return done.stdout + done.stderr


def by_key(keys, vectors):
    rows = dict(zip(keys.tolist(), vectors.tolist(), strict=True))
    assert len(rows) == len(keys)
    return rows


def imported_rows(folder, name, dim=2):
    return by_key(*read_checkpoint.read_table(folder, name, dim))


def test_checksums_are_as_documented():
    first_line, newline, rest = (NEWEST / "manifest.json").read_bytes().partition(b"\n")
    assert xxhash.xxh3_64_hexdigest(newline + rest).encode() in first_line
    parts = read_checkpoint.read_manifest(NEWEST)["parts"]
    assert [xxhash.xxh3_64_hexdigest((NEWEST / p["file"]).read_bytes()) for p in parts] == [
        p["checksum"] for p in parts
    ]


def test_an_export_of_a_chain_is_what_numpy_reads_from_it(tmp_path):
    checkpoint("export", SERIES, tmp_path / "out")
    exported = load_file(tmp_path / "out/model.safetensors")
    manifest = json.loads(checkpoint("inspect", SERIES, "--json"))
    assert len(exported) == 2 * 3 + 3
    for table in manifest["tables"]:
        name = table["name"]
        rows = imported_rows(NEWEST, name, table["dim"])
        assert len(rows) == table["rows"]
        assert by_key(exported[f"{name}/keys"], exported[f"{name}/vectors"]) == rows
        assert exported[f"{name}/keys"].tolist() == sorted(rows)
    for variable in manifest["variables"]:
        values = read_checkpoint.read_variable(NEWEST, variable["name"], variable["shape"])
        np.testing.assert_array_equal(exported[variable["name"]], values, strict=True)
    assert exported["count"] == (1 << 40) + 10


def test_sixteen_bit_exports_are_rounded_and_import_again(tmp_path):
    for dtype in ("fp32", "fp16", "bf16"):
        checkpoint("export", SERIES, tmp_path / f"{dtype}.safetensors", "--dtype", dtype)
    exact = load_file(tmp_path / "fp32.safetensors")
    for name, values in load_file(tmp_path / "fp16.safetensors").items():
        expected = (
            exact[name].astype(np.float16) if exact[name].dtype == np.float32 else exact[name]
        )
        np.testing.assert_array_equal(values, expected, strict=True)

    brain = dict(safetensors.deserialize((tmp_path / "bf16.safetensors").read_bytes()))
    assert brain["w"]["dtype"] == "BF16"
    checkpoint("import", tmp_path / "bf16.safetensors", tmp_path / "back")
    back = read_checkpoint.read_variable(tmp_path / "back", "w", [5, 2])
    np.testing.assert_allclose(back, exact["w"], rtol=2**-8)
    assert not (back.view(np.uint32) & 0xFFFF).any()
    assert read_checkpoint.read_manifest(tmp_path / "back")["metadata"] == {"note": "format 1"}


def test_an_int8_export_has_a_scale_for_each_row_and_imports_again(tmp_path):
    vectors = np.float32([[127, -3.4, 0.6], [0, 0, 0], [-3e38, 1e38, 0], [1e-44, 0, 0]])
    tensors = {"t/keys": np.array([-9, 0, 4, 5]), "t/vectors": vectors, "w": VECTORS}
    save_file(tensors, tmp_path / "in.safetensors")
    checkpoint("import", tmp_path / "in.safetensors", tmp_path / "saved")
    checkpoint("export", tmp_path / "saved", tmp_path / "out", "--dtype", "int8")
    assert [each.name for each in (tmp_path / "out").iterdir()] == ["model.safetensors"]
    exported = load_file(tmp_path / "out/model.safetensors")
    assert exported["t/vectors"].dtype == np.int8
    assert exported["t/vectors"].tolist() == [[127, -3, 1], [0, 0, 0], [-127, 42, 0], [0, 0, 0]]
    assert exported["t/scales"][0] == 1
    np.testing.assert_array_equal(exported["w"], VECTORS, strict=True)
    checkpoint("import", tmp_path / "out", tmp_path / "back")
    rows = by_key(exported["t/keys"], exported["t/vectors"] * exported["t/scales"][:, None])
    assert imported_rows(tmp_path / "back", "t", 3) == rows

    for scales, problem in ((np.ones(3), "scales have shape"), (np.full(4, 1e38), "too large")):
        save_file(exported | {"t/scales": scales}, tmp_path / "bad.safetensors")
        assert problem in checkpoint(
            "import", tmp_path / "bad.safetensors", tmp_path / "no", status=2
        )


def test_an_export_leaves_out_training_state_and_refuses_overflow(tmp_path):
    tensors = {"big": np.array([1e6], np.float32), "training/moments": VECTORS}
    save_file(tensors, tmp_path / "in.safetensors")
    checkpoint("import", tmp_path / "in.safetensors", tmp_path / "saved")
    out = tmp_path / "out"
    checkpoint("export", tmp_path / "saved", out)
    assert "'big' holds 1000000" in checkpoint(
        "export", tmp_path / "saved", out, "--dtype", "fp16", status=2
    )
    assert [path.name for path in out.iterdir()] == ["model.safetensors"]
    assert load_file(out / "model.safetensors") == {"big": 1e6}


@pytest.mark.parametrize("other", ["safetensors", "text", "empty", "a link", "a link to nothing"])
def test_an_export_replaces_only_an_export(tmp_path, other):
    path, elsewhere = tmp_path / "out/model.safetensors", tmp_path / "elsewhere"
    for _ in range(2):
        checkpoint("export", SERIES, path.parent)
    path.unlink()
    if other == "safetensors":
        save_file({"w": VECTORS}, path, {"format": "pt"})
    elif other in ("text", "empty"):
        path.write_text("mine" * (other == "text"))
    else:
        path.symlink_to(elsewhere)
        if other == "a link":
            save_file({"w": VECTORS}, elsewhere)
    before = path.lstat()
    assert "is not replaced" in checkpoint("export", SERIES, path.parent, status=2)
    if not path.is_symlink():
        assert "is not replaced" in checkpoint("export", SERIES, path, status=2)
    assert (path.lstat().st_ino, path.lstat().st_size) == (before.st_ino, before.st_size)
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize(
    ("keys", "vectors"),
    [
        (KEYS, VECTORS),
        (KEYS.astype(np.uint64), VECTORS.astype(np.float64)),
        (KEYS.reshape(3, 1), VECTORS.astype(np.float16)),
        (KEYS, np.asfortranarray(VECTORS)),
    ],
)
def test_npy_files_import_as_numpy_saves_them(tmp_path, keys, vectors):
    np.save(tmp_path / "items.keys.npy", keys)
    np.save(tmp_path / "items.vectors.npy", vectors)
    checkpoint("import", tmp_path, tmp_path / "folder")
    assert imported_rows(tmp_path / "folder", "items") == by_key(KEYS, VECTORS)
    single = ["import", tmp_path / "items.vectors.npy", tmp_path / "file", "--table", "t"]
    assert "--keys" in checkpoint(*single, status=2)
    checkpoint(*single, "--keys", tmp_path / "items.keys.npy")
    assert imported_rows(tmp_path / "file", "t") == by_key(KEYS, VECTORS)


def write_npy(path, header, version=1):
    length = len(header).to_bytes(2 if version == 1 else 4, "little")
    start = b"\x93NUMPY" + bytes([version, 0]) + length
    path.write_bytes(start + header.encode() + VECTORS.tobytes())


@pytest.mark.filterwarnings("ignore:Reading `.npy`")
@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize(
    "header",
    [
        "{'shape': (3, 2), 'fortran_order': False, 'descr': '<f4'}\n",
        "{'descr': '<f4', 'fortran_order': False, 'shape': (3L, 2L), }  \n",
        "{u'descr': u'<f4', u'fortran_order': True, u'shape': (3, 2)}",
        '{"descr":"<f4","fortran_order":True,"shape":(2,3,)}',
        "{ 'descr' : '=f4' ,\n\t'fortran_order' : False ,\n\t'shape' : ( 3 , 2 ) }\n",
        "{'descr': 'f4', 'fortran_order': False, 'shape': (3, 2)}",
        "{'descr': '<u1', 'fortran_order': False, 'shape': (3, 8)}",
        "{'descr': '>i1', 'fortran_order': False, 'shape': (3, 8)}",
    ],
)
def test_other_writers_npy_headers_mean_what_they_do_to_numpy(tmp_path, header, version):
    write_npy(tmp_path / "t.npy", header, version)
    expected = np.load(tmp_path / "t.npy")
    checkpoint("import", tmp_path / "t.npy", tmp_path / "saved")
    found = imported_rows(tmp_path / "saved", "t", expected.shape[1])
    assert found == by_key(np.arange(len(expected)), expected)


@pytest.mark.parametrize(
    ("header", "problem"),
    [
        ("{'descr': '<f4', 'fortran_order': 1, 'shape': (3, 2)}", 'malformed at "1, '),
        ("{'descr': '<f4', 'fortran_order': False, 'shape': (3 2)}", 'malformed at "2)'),
        ("{'descr': '<f4', 'fortran_order': False, 'shape': (-3, -2)}", 'malformed at "-3'),
        ("{'descr': '<f4', 'fortran_order': False, 'shape': (3, 2)", 'malformed at ""'),
        ("{'descr': '<f4', 'shape': (3, 2)}", "has no fortran_order"),
        ("{'descr': '<f4', 'strides': (4, 12)}", "unexpected key, 'strides'"),
        ("{'descr': [('a', '<f4')], 'fortran_order': False, 'shape': (3, 2)}", "has fields"),
    ],
)
def test_an_npy_header_that_is_unclear_is_refused(tmp_path, header, problem):
    write_npy(tmp_path / "t.npy", header)
    assert problem in checkpoint("import", tmp_path / "t.npy", tmp_path / "saved", status=2)


def test_vectors_with_no_keys_are_numbered(tmp_path):
    vectors = np.random.default_rng(1).random((70_000, 16), np.float32)
    np.save(tmp_path / "words.npy", vectors)
    checkpoint("import", tmp_path / "words.npy", tmp_path / "saved")
    keys, weights = read_checkpoint.read_table(tmp_path / "saved", "words", 16)
    np.testing.assert_array_equal(weights[np.argsort(keys)], vectors)
    np.testing.assert_array_equal(np.sort(keys), np.arange(70_000))
    again = checkpoint("import", tmp_path / "words.npy", tmp_path / "saved", status=2)
    assert "already holds a checkpoint" in again


def test_safetensors_give_tables_and_variables(tmp_path):
    tensors = {
        "keys": KEYS[:2].astype(np.int32),
        "vectors": VECTORS[:2],
        "a/b/keys": KEYS,
        "a/b/vectors": VECTORS,
        "mask": np.array([True, False]),
        "nothing": np.empty(0),
    }
    save_file(tensors, tmp_path / "users.safetensors")
    checkpoint("import", tmp_path / "users.safetensors", tmp_path / "saved")
    assert imported_rows(tmp_path / "saved", "users") == by_key(KEYS[:2], VECTORS[:2])
    assert imported_rows(tmp_path / "saved", "a/b") == by_key(KEYS, VECTORS)
    assert read_checkpoint.read_variable(tmp_path / "saved", "mask", [2]).tolist() == [1, 0]


def test_a_named_matrix_becomes_a_table(tmp_path):
    save_file({"emb.weight": VECTORS}, tmp_path / "in.safetensors")
    checkpoint("import", tmp_path / "in.safetensors", tmp_path / "saved", "--table", "emb.weight")
    assert imported_rows(tmp_path / "saved", "emb.weight") == by_key(np.arange(3), VECTORS)


def save_with_dtype(tensors, path, dtype):
    """Those that are uint8 get that dtype, which NumPy may lack."""
    save_file(tensors, path)
    whole = path.read_bytes()
    end = 8 + int.from_bytes(whole[:8], "little")
    header = whole[8:end].replace(b'"U8"', f'"{dtype}"'.encode())
    path.write_bytes(len(header).to_bytes(8, "little") + header + whole[end:])


@pytest.mark.parametrize("dtype", ["F8_E4M3", "F4", "NOT_YET_INVENTED"])
def test_a_tensor_of_another_dtype_is_left_out_unless_a_table_needs_it(tmp_path, dtype):
    source, narrow = tmp_path / "in.safetensors", np.ones((3, 2), np.uint8)
    save_with_dtype({"emb": VECTORS, "w": narrow}, source, dtype)
    said = checkpoint("import", source, tmp_path / "saved", "--table", "emb")
    assert f"'w' in {source} has dtype {dtype}, which is not supported, so it is left out" in said
    assert imported_rows(tmp_path / "saved", "emb") == by_key(np.arange(3), VECTORS)
    assert read_checkpoint.read_manifest(tmp_path / "saved")["variables"] == []

    refused = ["import", source, tmp_path / "refused"]
    assert "convert it first" in checkpoint(*refused, "--table", "w", status=2)
    source.write_bytes(source.read_bytes()[:-1])
    assert "ends before tensor 'w'" in checkpoint(*refused, status=2)
    for tensors in ({"keys": KEYS, "vectors": narrow}, {"t/keys": narrow, "t/vectors": VECTORS}):
        save_with_dtype(tensors, source, dtype)
        assert "convert it first" in checkpoint(*refused, status=2)


@pytest.mark.parametrize(
    ("keys", "vectors", "problem"),
    [
        (KEYS[:2], VECTORS, "there are 3 vectors"),
        (KEYS.astype(float), VECTORS, "keys must be integers"),
        (np.array([1, 2, 1]), VECTORS, "key 1 more than once"),
        (KEYS, VECTORS[:, 0], "two dimensions"),
        (KEYS, VECTORS[:, :0], "dim must be"),
        (KEYS, np.where(VECTORS == 1, np.nan, VECTORS), "element 4 is NaN"),
        (KEYS, VECTORS.astype(float) * 1e300, "too large for a float"),
        (KEYS, VECTORS.astype(">f4"), "little-endian"),
        (np.array(["a", "b", "c"]), VECTORS, "'<U1'"),
    ],
)
def test_a_bad_import_names_its_cause_and_leaves_nothing(tmp_path, keys, vectors, problem):
    np.save(tmp_path / "keys.npy", keys)
    np.save(tmp_path / "vectors.npy", vectors)
    assert problem in checkpoint("import", tmp_path, tmp_path / "saved", status=2)
    assert not (tmp_path / "saved").exists()


@pytest.mark.parametrize("name", ["cut.npy", "cut.safetensors"])
def test_a_file_that_is_cut_off_is_refused(tmp_path, name):
    np.save(tmp_path / "cut.npy", VECTORS)
    save_file({"v": VECTORS}, tmp_path / "cut.safetensors")
    whole = (tmp_path / name).read_bytes()
    for size in (0, 5, 20, len(whole) - 1):
        (tmp_path / name).write_bytes(whole[:size])
        assert name in checkpoint("import", tmp_path / name, tmp_path / "saved", status=2)
