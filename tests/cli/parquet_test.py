"""Jobs on Parquet files that Arrow has written."""

import datetime
import decimal
import os
import random
import subprocess
import uuid
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from commands import HOTROW, PATIENCE, refusal, run, train

ROWS = 5000


def clicks(rows=ROWS):
    draw = random.Random(0)

    def column(value, kind=None):
        return pa.array([None if draw.random() < 0.1 else value() for _ in range(rows)], kind)

    def some(value):
        return lambda: [value() for _ in range(draw.randrange(5))]

    def when():
        return datetime.datetime(2024, 1, 1) + datetime.timedelta(seconds=draw.randrange(10**7))

    return pa.table(
        {
            "click": [draw.random() < 0.3 for _ in range(rows)],
            "user_id": column(lambda: draw.randrange(-50, 10**6)),
            "big_id": column(lambda: 2**64 - 1 - draw.randrange(9), pa.uint64()),
            "shop_id": column(lambda: float(draw.randrange(99))),
            "size": column(lambda: draw.randrange(2**32 - 5, 2**32), pa.uint32()),
            "City": column(lambda: draw.choice(["Bern", "New York", "Z\u00fcrich", "007", "7"])),
            "brand": column(lambda: f"b{draw.randrange(9)}").dictionary_encode(),
            "joined": column(lambda: "|".join(some(lambda: f"j{draw.randrange(9)}")())),
            "price": column(lambda: draw.uniform(-5, 500), pa.float32()),
            "cost": column(lambda: decimal.Decimal(draw.randrange(-999, 9999)) / 100),
            "liked": column(lambda: float(draw.randrange(2))),
            "deal_id": column(
                lambda: decimal.Decimal(draw.randrange(-1, 3)), pa.decimal128(38, 10)
            ),
            "seen": column(when, pa.timestamp("ms")),
            "day": column(lambda: when().date()),
            "tags": column(some(lambda: f"it's {draw.randrange(20)}")),
            "history": column(some(lambda: draw.randrange(500))),
            "vector": column(lambda: [draw.gauss(0, 1) for _ in range(3)]),
        }
    )


def write_csv(table, path):
    def cell(value):
        text = "" if value is None else str(value).replace("0E-10", "0")
        return '"' + text.replace('"', '""') + '"'

    rows = [table.column_names, *(row.values() for row in table.to_pylist())]
    path.write_text("".join(",".join(map(cell, row)) + "\n" for row in rows))
    return path


def write(table, path, **options):
    pq.write_table(pa.table(table), path, **options)
    return path


@pytest.fixture(scope="module")
def as_csv(tmp_path_factory):
    folder = tmp_path_factory.mktemp("csv")
    path = write_csv(clicks(), folder / "clicks.csv")
    result = train(path, "--numeric=seen,day", "--checkpoint-dir", folder / "run")
    scores = run("predict", "--checkpoint", folder / "run", path).stdout
    return result | {"scores": scores}


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"row_group_size": 700, "compression": "zstd", "data_page_size": 500},
        {"use_dictionary": False, "data_page_version": "2.0", "compression": "gzip"},
        {"dictionary_pagesize_limit": 40, "write_batch_size": 50, "store_decimal_as_integer": True},
        {"use_deprecated_int96_timestamps": True, "use_compliant_nested_type": False},
    ],
    ids=["plain", "groups", "version 2", "small dictionaries", "as Spark's"],
)
def test_a_table_trains_and_scores_as_its_csv_does(tmp_path, as_csv, options):
    path = write(clicks(), tmp_path / "no extension", **options)
    result = train(path)
    assert result["digest"] == as_csv["digest"]
    assert (
        "numeric: cost, day, price, seen; vector of 3: vector; categorical: big_id, brand, city, "
        "deal_id, liked, shop_id, size, user_id; multi-valued by '|': history, joined, tags"
    ) in result["log"]
    assert run("predict", "--checkpoint", as_csv["checkpoint"], path).stdout == as_csv["scores"]


def test_a_pipe_is_read_too(tmp_path, as_csv):
    path = write(clicks(), tmp_path / "clicks")
    with path.open() as file:
        assert train("-", stdin=file)["digest"] == as_csv["digest"]
    with path.open() as file:
        scores = run("predict", "--checkpoint", as_csv["checkpoint"], "-", stdin=file).stdout
    assert scores == as_csv["scores"]


def test_criteos_ids_have_the_keys_of_their_text(tmp_path):
    draw = np.random.default_rng(0)
    columns = {"label": draw.integers(2, size=300)}
    columns |= {f"I{i}": draw.integers(-2, 99, size=300) for i in range(1, 14)}
    columns |= {f"C{i}": draw.integers(-1, 10 ** min(i, 18), size=300) for i in range(1, 26)}
    columns["C26"] = [f"{key:08x}" if key else None for key in draw.integers(9, size=300)]
    table = pa.table(columns)
    digests = [train(each(table, tmp_path / "log"))["digest"] for each in (write, write_csv)]
    assert digests[0] == digests[1]


def test_kinds_come_from_types_and_not_from_the_first_rows(tmp_path):
    late = [0.0] * 3000 + [0.5] * 2000
    columns = {
        "y": [0.0, 1.0] * 2500,
        "spend": late,
        "half": pa.array(np.array(late, np.float16)),
        "zip": [f"{row * 7}" for row in range(5000)],
        "is_new": [True, False] * 2500,
        "user": [{"age": 0.5, "pets": [["cat"], ["dog", None]]}] * 5000,
        "device": pa.array([uuid.UUID(int=row % 3).bytes for row in range(5000)], pa.uuid()),
        "__index_level_0__": range(5000),
    }
    result = train(write(columns, tmp_path / "types"), "--model=lr")
    assert (
        "numeric: half, spend, user.age; categorical: device, is_new, zip; "
        "multi-valued by '|': user.pets"
    ) in result["log"]
    assert result["rows"] == 3 + 2 + 5000 + 2


def test_guesses_are_checked_and_doubts_need_a_flag(tmp_path):
    def refused(name, values, *flags):
        columns = {"y": [0, 1] * 3000, "user": [1, 2] * 3000, name: values}
        return refusal("train", write(columns, tmp_path / "f"), *flags)

    assert "could be ids, amounts or times" in refused("n", range(6000))
    assert "could be ids, amounts or times" in refused("n", [0] * 2000 + [*range(4000)])
    assert "row 3001: column 3 (t) has lists" in refused("t", ["a", "b"] * 1500 + ["a|b"] * 3000)
    assert "row 3001: column 3 (aid) has fractions" in refused("aid", [1.0] * 3000 + [1.5] * 3000)
    assert "lost its last digits" in refused("aid", pa.array([2.0**25] * 6000, pa.float32()))
    assert "holds lists" in refused("t", [[1]] * 6000, "--categorical=t")


def test_a_folder_is_read_as_spark_and_hive_write_it(tmp_path):
    table = pa.table(
        {
            "user": range(90),
            "country": ["a/b", "Z\u00fcrich", None] * 30,
            "label": [0, 1] * 45,
        }
    )
    folder = tmp_path / "run=3/country=outer/table"
    pq.write_to_dataset(table, folder, partition_cols=["country", "label"])
    write(table.slice(0, 0), folder / "empty.parquet")
    for name in ("_SUCCESS", ".part-0.crc"):
        (folder / name).write_text("junk")
    result = train(folder, "--test", folder / "country=a%2Fb", "--checkpoint-dir", tmp_path / "run")
    assert "categorical: country, user" in result["log"]
    assert (result["samples"], result["test_samples"]) == (90, 30)
    text = write_csv(table, tmp_path / "table.csv")
    scores = [run("predict", "--checkpoint", tmp_path / "run", each) for each in (folder, text)]
    assert sorted(map(float, scores[0].stdout.split())) == pytest.approx(
        sorted(map(float, scores[1].stdout.split()))
    )


def test_bad_rows_are_named_or_skipped(tmp_path):
    good = {"y": [0, 1, 1], "user": ["a", "b", "c"], "x": [0.5, 1.5, None]}
    bad = {"y": [0, 7, 1, 0, 1], "user": ["a", "q", "b", "r", "c"]}
    bad["x"] = [0.5, 0.5, 1.5, float("inf"), float("nan")]
    path = write(bad, tmp_path / "bad", row_group_size=2)
    flags = ["--positive=1", "--negative=0"]
    assert "bad, row 2: column 1 (y) should be a label" in refusal("train", path, *flags)
    result = train(path, *flags, "--skip-bad-lines", "--checkpoint-dir", tmp_path / "run")
    assert result["skipped_lines"] == 2
    assert result["digest"] == train(write(good, tmp_path / "good"))["digest"]
    scores = run("predict", "--checkpoint", tmp_path / "run", path, "--skip-bad-lines").stdout
    assert [score == "nan" for score in scores.split()] == [False, True, False, True, False]


def test_only_the_columns_in_use_are_read(tmp_path):
    columns = {"y": [0, 1] * 50, "user": range(100), "notes": ["x" * 999] * 100}
    path = write(columns, tmp_path / "table", compression="none")
    train(path, "--ignore=notes", "--checkpoint-dir", tmp_path / "run")
    chunk = pq.ParquetFile(path).metadata.row_group(0).column(2)
    with path.open("r+b") as file:
        file.seek(chunk.dictionary_page_offset)
        file.write(b"\xff" * chunk.total_compressed_size)
    assert len(run("predict", "--checkpoint", tmp_path / "run", path).stdout.split()) == 100


def test_damage_is_named_or_changes_nothing(tmp_path, as_csv):
    path = write(clicks(300), tmp_path / "part-7", row_group_size=100, write_page_checksum=True)
    whole = path.read_bytes()
    predict = ["predict", "--checkpoint", as_csv["checkpoint"], path, "--skip-bad-lines"]
    expected = run(*predict).stdout
    for size in (5, 100, len(whole) // 2, len(whole) - 1):
        path.write_bytes(whole[:size])
        assert "part-7: the Parquet data is damaged, cut off" in refusal(*predict)
    draw = random.Random(0)
    pages = len(whole) - 8 - int.from_bytes(whole[-8:-4], "little")
    for at in draw.sample(range(5, pages), 20) + draw.sample(range(pages, len(whole)), 20):
        path.write_bytes(whole[:at] + bytes([whole[at] ^ 1 << draw.randrange(8)]) + whole[at + 1 :])
        result = subprocess.run(
            [HOTROW, *predict], capture_output=True, text=True, timeout=PATIENCE
        )
        if result.returncode == 0:
            assert at >= pages or result.stdout == expected  # The footer has no checksum.
        else:
            assert (result.returncode, "part-7" in result.stderr) == (2, True), result.stderr


@pytest.mark.skipif(not os.environ.get("HOTROW_TEST_DATA"), reason="HOTROW_TEST_DATA is not set")
def test_files_of_other_writers_score_as_pyarrow_reads_them(tmp_path):
    data = Path(os.environ["HOTROW_TEST_DATA"])
    for index, path in enumerate(sorted(data.glob("parquet-testing/*.parquet"))):
        table = pq.read_table(path).flatten()
        # None of them has a label, which their folder's name supplies.
        folder = tmp_path / f"{index}/y=1/shop=a"
        folder.mkdir(parents=True)
        (folder / "part").symlink_to(path)
        table = table.append_column("y", [[1] * len(table)]).append_column(
            "shop", [["a"] * len(table)]
        )
        flags = ["--ignore=id"] if "id" in table.column_names else []
        flags += ["--categorical=int32_field"] if "int32_field" in table.column_names else []
        result = train(tmp_path / f"{index}", *flags, "--checkpoint-dir", tmp_path / f"run{index}")
        again = write(table, tmp_path / "again")
        predict = ["predict", "--checkpoint", result["checkpoint"]]
        assert run(*predict, again).stdout == run(*predict, folder).stdout, path
    assert index == 9
