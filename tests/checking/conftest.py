import random
import sys
from textwrap import dedent

import pytest

from asyncmr.cli import main


@pytest.fixture
def check(tmp_path, capfd, monkeypatch):
    """Runs `asyncmr check` from this process on a job file or its source; gives the code and the report."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    known = set(sys.modules)
    rng = random.Random(1)
    lines = [f"k{rng.randrange(8)} {number}" for number in range(48)]
    (tmp_path / "in").write_text("\n".join(lines))

    def run(job, *arguments):
        if isinstance(job, str):
            (tmp_path / "checked.py").write_text("import asyncmr as mr\n" + dedent(job))
            job = "checked.py"
        code = main(["check", str(job), *map(str, arguments or ["in"])])
        return code, "".join(capfd.readouterr())

    yield run
    for name in set(sys.modules) - known:
        file = getattr(sys.modules[name], "__file__", None) or ""
        if file.startswith(str(tmp_path)) or "/workloads/" in file:
            del sys.modules[name]
