"""Models in a bucket of a real S3 server, rclone's, on loopback."""

import os
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest

from tests.support.engines import need
from tests.support.models import model_path
from tests.support.running import assert_passes, cli, finding, run
from validator import UsageError, validate
from validator.core.progress import silent
from validator.storage.store import Store

KEY, SECRET = "test-key", "test-secret-value"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@pytest.fixture(scope="module")
def endpoint(tmp_path_factory):
    need(shutil.which("rclone"), "no rclone")
    root = tmp_path_factory.mktemp("s3")
    bucket, port = root / "data" / "bucket", free_port()
    for version in ("9", "10"):
        shutil.copytree(model_path("affine") / "1", bucket / "models" / "affine" / version)
    shutil.copytree(model_path("lookup"), bucket / "models" / "affine-words")
    shutil.make_archive(bucket / "job" / "model", "gztar", model_path("affine"))
    command = [
        "rclone",
        "serve",
        "s3",
        bucket.parent,
        f"--addr=127.0.0.1:{port}",
        f"--auth-key={KEY},{SECRET}",
    ]
    with subprocess.Popen(
        [*command, "--config=/dev/null", "--quiet"], env={"PATH": os.environ["PATH"]}
    ) as server:
        try:
            while server.poll() is None:
                with socket.socket() as probe:
                    if probe.connect_ex(("127.0.0.1", port)) == 0:
                        break
                time.sleep(0.05)
            yield f"http://127.0.0.1:{port}"
        finally:
            server.kill()


@pytest.fixture(autouse=True)
def only_loopback(endpoint, monkeypatch, tmp_path):
    """With all of these set, the client asks no other host for credentials or a region."""
    for name in [name for name in os.environ if name.startswith(("AWS_", "FSSPEC_"))]:
        monkeypatch.delenv(name)
    settings = {
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_ACCESS_KEY_ID": KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "AWS_MAX_ATTEMPTS": "1",
        "NO_PROXY": "127.0.0.1",
        "no_proxy": "127.0.0.1",
    }
    for name, value in settings.items():
        monkeypatch.setenv(name, value)
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("url", "every_version", "models"),
    [
        ("s3://bucket/models/affine", False, {"s3://bucket/models/affine": ["10"]}),
        ("s3://bucket/models/affine/", True, {"s3://bucket/models/affine": ["10", "9"]}),
        ("s3://bucket/models/affine/9/saved_model.pb", False, {"s3://bucket/models/affine/9": ["9"]}),
        ("s3://bucket/job/model.tar.gz", False, {"s3://bucket/job/model.tar.gz": ["1"]}),
        (
            "s3://bucket/models",
            False,
            {"s3://bucket/models/affine": ["10"], "s3://bucket/models/affine-words": ["1"]},
        ),
    ],
)
def test_what_is_copied(url, every_version, models):
    with Store(silent, every_version=every_version) as store:
        assert models == {
            store.as_given(str(model.path)): sorted(
                pb.parent.name for pb in model.path.rglob("saved_model.pb")
            )
            for model in store.find([Path(url)]).separate
        }


@pytest.mark.engine
def test_a_model_and_its_baseline_are_validated_from_a_bucket(image):
    report = run(Path("s3://bucket/models/affine"), image, baseline="s3://bucket/job/model.tar.gz")
    assert_passes(report)
    assert report.target.model == "s3://bucket/models/affine"
    assert finding(report, "model.baseline").subject == "model/10/serving_default"


def test_the_configuration_takes_a_url(tmp_path):
    (tmp_path / "own.toml").write_text('model = "s3://bucket/absent"')
    outcome = cli("--config", tmp_path / "own.toml")
    assert (outcome.code, outcome.stderr.splitlines()[-2]) == (
        2,
        "error: There is nothing at s3://bucket/absent.",
    )


@pytest.mark.parametrize("url", ["s3://bucket/models/aff", "s3://absent/model", "s3://absent"])
def test_nothing_there_is_misuse(url):
    with pytest.raises(UsageError, match=f"There is nothing at {url}"):
        validate(url)


@pytest.mark.parametrize("trouble", ["secret", "server"])
def test_a_bucket_that_cannot_be_read_is_unverified(trouble, monkeypatch):
    if trouble == "secret":
        monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "another-secret")
    else:
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{free_port()}")
    report = validate("s3://bucket/models/affine")
    assert (report.exit_code, report.target.model) == (3, "s3://bucket/models/affine")
    assert finding(report, "model.format").summary == "Cannot read s3://bucket/models/affine"


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "gcsfs", None)
    report = validate("gs://bucket/model")
    assert (report.exit_code, finding(report, "model.format").fix) == (3, "Run: pip install gcsfs")


def test_another_scheme_is_misuse():
    with pytest.raises(UsageError, match="only s3:// and gs://"):
        validate("hdfs://models/model")
