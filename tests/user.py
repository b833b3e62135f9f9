"""Fixtures for tests that use asyncmr as its users do. A folder's conftest imports those that it needs."""

import sys
from pathlib import Path
from textwrap import dedent

import pytest

from asyncmr import cli
from tests.fleet import Fleet


def write(files, folder="."):
    """Files by relative name. Python ones are dedented, and may use `mr` without importing it."""
    for name, text in files.items():
        path = Path(folder, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        uses_mr = name.endswith(".py") and "mr." in text and "import asyncmr" not in text
        path.write_text("import asyncmr as mr\n" * uses_mr + (dedent(text) if name.endswith(".py") else text))


@pytest.fixture
def here(tmp_path, monkeypatch):
    """An empty current folder."""
    (tmp_path / "here").mkdir()
    monkeypatch.chdir(tmp_path / "here")
    return tmp_path / "here"


@pytest.fixture(scope="session")
def running(tmp_path_factory):
    """A master and two one-slot workers that no test may harm. They cannot import a test's files."""
    with Fleet(tmp_path_factory.mktemp("shared") / "fleet") as processes:
        yield processes.start(workers=2)


@pytest.fixture
async def cluster(running, here):
    async with running.cluster() as opened:
        yield opened


@pytest.fixture
def call(here, capfd, monkeypatch):
    """Runs the command line in this process, which is quicker; returns its exit code and all it printed."""

    def run(*arguments):
        path, modules = sys.path[:], set(sys.modules)
        capfd.readouterr()
        try:
            code = cli.main(list(map(str, arguments)))
        except SystemExit as end:
            code = end.code
        finally:
            folders = tuple(set(sys.path) - set(path))
            sys.path[:] = path
            for name in set(sys.modules) - modules:
                if (getattr(sys.modules[name], "__file__", None) or "").startswith(folders):
                    del sys.modules[name]
            sys.path_importer_cache.clear()
        return code, "".join(capfd.readouterr())

    monkeypatch.setattr("signal.signal", lambda *_: None)  # A sequential run would keep Ctrl-C.
    return run
