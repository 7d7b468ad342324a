"""Data in a real S3 server, in a network namespace that has only loopback."""

import gzip
import os
import subprocess
import sys
from pathlib import Path

import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
from commands import PATIENCE, refusal, run, train

MINIO = Path(__file__).parents[2] / "build/minio/bin/minio"
SECRET = "the-secret-of-this-test"
UPLOAD = """
import sys, time, pyarrow.fs as fs
for attempt in range(300):
    try:
        s3 = fs.S3FileSystem(endpoint_override="http://127.0.0.1:9000", allow_bucket_creation=True)
        s3.create_dir("logs")
        break
    except OSError:
        time.sleep(0.2)
for folder in sys.argv[1:]:
    fs.copy_files(folder, "logs", destination_filesystem=s3, use_threads=False)
"""


@pytest.fixture(scope="module")
def bucket(tmp_path_factory):
    """Gives a local folder, and the options for a command that finds a copy of it in s3://logs."""
    if not MINIO.exists():
        pytest.skip("there is no MinIO, which scripts/test installs if there is micromamba")
    space = f"hotrow-{os.getpid()}-s3"
    if subprocess.run(["ip", "netns", "add", space], check=False).returncode != 0:
        pytest.skip("network namespaces need root and iproute2")
    folder = tmp_path_factory.mktemp("logs")
    rows = 220_000
    table = pa.table({"y": [0, 1] * (rows // 2), "user": [row % 999 for row in range(rows)]})
    pyarrow.csv.write_csv(table, folder / "100% plain.csv")
    (folder / "packed.gz").write_bytes(gzip.compress((folder / "100% plain.csv").read_bytes()))
    for day in (1, 2):
        (folder / f"table/day={day}").mkdir(parents=True)
        pq.write_table(table, folder / f"table/day={day}/part", row_group_size=50_000)
    (folder / "table/_SUCCESS").write_text("junk")

    wrapper = ["ip", "netns", "exec", space]
    environment = os.environ | {
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_ENDPOINT_URL": "http://127.0.0.1:9000",
        "AWS_ACCESS_KEY_ID": "tester",
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "MINIO_ROOT_USER": "tester",
        "MINIO_ROOT_PASSWORD": SECRET,
        "MINIO_BROWSER": "off",
        "MINIO_UPDATE": "off",
    }
    store = tmp_path_factory.mktemp("store")
    serve = [MINIO, "server", store / "data", "--certs-dir", store, "--address=127.0.0.1:9000"]
    subprocess.run(["ip", "-n", space, "link", "set", "lo", "up"], check=True)
    with subprocess.Popen([*wrapper, *serve, "--quiet"], env=environment) as server:
        try:
            upload = [*wrapper, sys.executable, "-c", UPLOAD, folder]
            subprocess.run(upload, env=environment, check=True, timeout=PATIENCE)
            yield folder, {"wrapper": wrapper, "env": environment}
        finally:
            server.kill()
            subprocess.run(["ip", "netns", "delete", space], check=True)


@pytest.mark.parametrize("name", ["100% plain.csv", "packed.gz", "table/"])
def test_a_bucket_gives_what_the_same_files_do(tmp_path, bucket, name):
    folder, inside = bucket
    job = ["--model=lr", "--batch-size=8192", "--workers=2", "--checkpoint-dir", tmp_path / "run"]
    train(f"s3://logs/{name}", "--epochs=1", *job, **inside)
    # The job goes on from the local copy.
    resumed = train(folder / name, "--epochs=2", *job)
    assert resumed["resumed_steps"] != 0
    assert resumed["digest"] == train(folder / name, "--epochs=2", *job[:3])["digest"]
    predict = ["predict", "--checkpoint", tmp_path / "run"]
    assert (
        run(*predict, f"s3://logs/{name}", **inside).stdout == run(*predict, folder / name).stdout
    )


def test_what_cannot_be_read_is_named_and_no_secret_is_shown(bucket):
    _, inside = bucket
    assert "s3://logs/gone: there is no such object" in refusal("train", "s3://logs/gone", **inside)
    wrong = inside | {"env": inside["env"] | {"AWS_SECRET_ACCESS_KEY": "wrong"}}
    assert "ACCESS_DENIED" in refusal("train", "s3://logs/packed.gz", **wrong)
    log = refusal("train", f"s3://tester:{SECRET}@logs/packed.gz", **inside)
    assert "AWS_SECRET_ACCESS_KEY" in log
    assert SECRET not in log
    for address in (
        "s3://logs/packed.gz?endpoint_override=127.0.0.1:9&scheme=http",
        "gs://anonymous@logs/x?endpoint_override=127.0.0.1:9&scheme=http&retry_limit_seconds=1",
    ):
        assert f"cannot read {address.split('?')[0]}: " in refusal("train", address, **inside)
