import os

import pytest

from asyncmr.client.requirements import activating
from tests.packages.wheels import serving, wheel
from tests.user import call, here  # noqa: F401


@pytest.fixture(autouse=True)
def private_uv(private_environment, tmp_path, monkeypatch):
    """uv's default index is an empty folder, so that no test reaches a real one."""
    for name in [name for name in os.environ if name.startswith("UV_")]:
        monkeypatch.delenv(name)
    (tmp_path / "no-packages").mkdir()
    (tmp_path / "uv.toml").write_text(f'index-url = "{(tmp_path / "no-packages").as_uri()}"')
    monkeypatch.setenv("UV_CONFIG_FILE", str(tmp_path / "uv.toml"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("ASYNCMR_ENVIRONMENTS_DIR", str(tmp_path / "environments"))
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    monkeypatch.setattr(activating, "_held", {})


@pytest.fixture
def wheels(here):  # noqa: F811
    """`tiny` 1.0 and 2.0, in the folder `wheels`. Both need `tinier`."""
    for version in ("1.0", "2.0"):
        wheel("wheels", "tiny", version, "import tinier", requires=["tinier"])
    wheel("wheels", "tinier", "1.0")
    (here / "in").write_text("a\n")
    return here / "wheels"


@pytest.fixture
def index(wheels):
    with serving(wheels, login="me:open-sesame") as running:
        yield running
