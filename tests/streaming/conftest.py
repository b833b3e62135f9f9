import itertools
import json
from dataclasses import dataclass
from pathlib import Path

import pytest

from asyncmr.cli import main


@dataclass
class Ran:
    code: int
    stderr: str
    output: Path

    @property
    def parts(self):
        assert self.code == 0, self.stderr
        return [part.read_bytes() for part in sorted(self.output.glob("part-*"))]

    @property
    def receipt(self):
        return json.loads((self.output / "_SUCCESS").read_text())


@pytest.fixture
def stream(tmp_path, capfd, monkeypatch):
    """Runs `asyncmr stream --sequential` in this process, on a file of `data` or a dict of such files."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("LC_ALL", "C")
    monkeypatch.setattr("signal.signal", lambda *_: None)
    numbers = itertools.count()

    def run(data, *flags):
        source, output = (tmp_path / f"{name}-{next(numbers)}" for name in ("in", "out"))
        source.mkdir()
        for name, content in (data if isinstance(data, dict) else {"data": data}).items():
            (source / name).write_bytes(content)
        code = main(["stream", str(source), "-o", str(output), "--sequential", *map(str, flags)])
        return Ran(code, capfd.readouterr().err, output)

    return run
