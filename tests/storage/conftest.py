import os

import pytest

from tests.s3_server import s3_server


@pytest.fixture(scope="session")
def s3_bucket():
    with s3_server() as server:
        yield server


@pytest.fixture
def s3_folder(s3_bucket, monkeypatch):
    for name, value in s3_bucket.env.items():
        monkeypatch.setenv(name, value)
    return f"{s3_bucket.url}/{os.urandom(4).hex()}"


@pytest.fixture(params=["local", "s3"])
def root(request, tmp_path):
    """An empty folder in each kind of store."""
    return str(tmp_path) if request.param == "local" else request.getfixturevalue("s3_folder")
