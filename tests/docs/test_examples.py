"""Runs each page's examples from top to bottom, in a folder with `books/`, `workloads/` and the docs.

python     with `# NAME.py` as its first line, it is saved as that file and imported. Any other is
           executed in the page's one namespace, which has `mr`; it may use `await`.
console    each `$ command` must succeed and print the lines below it, in which `...` is anything.
sh         not run; test_references.py checks its flags.

`<!-- not run -->` above a block leaves it out, but for a check of Python's syntax.
"""

import ast
import asyncio
import inspect
import os
import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import asyncmr as mr
from tests.docs.pages import PAGES, blocks_of, commands_of
from tests.fleet import ROOT
from tests.user import write

BOOKS = {
    "books/cat.txt": "the cat sat on the mat\nthe cat ran\n",
    "books/dog.txt": "the dog sat\na dog and a cat\n",
}
WITH_EXAMPLES = [page for page in PAGES if {"python", "console"} & {b.language for b in blocks_of(page)}]


@pytest.mark.parametrize(
    "page",
    [pytest.param(page, marks=[pytest.mark.long] * (page.name != "README.md")) for page in WITH_EXAMPLES],
    ids=lambda page: page.name,
)
def test_the_examples_work(page, here, monkeypatch):
    write(BOOKS)
    shutil.copy(ROOT / "README.md", here)
    for name in ("docs", "workloads"):
        shutil.copytree(ROOT / name, name, ignore=shutil.ignore_patterns("images", "__pycache__"))
    monkeypatch.setenv("PATH", os.path.dirname(sys.executable), prepend=os.pathsep)
    monkeypatch.syspath_prepend(here)
    namespace = {"__name__": "page", "mr": mr}
    try:
        for block in blocks_of(page):
            if block.language == "python":
                run_python(block, namespace)
            elif block.language == "console" and block.runs:
                for command, printed in commands_of(block):
                    run_command(block, command, printed)
    finally:
        for path in here.glob("*.py"):
            if getattr(sys.modules.get(path.stem), "__file__", None) == str(path):
                del sys.modules[path.stem]


def run_python(block, namespace):
    code = compile(block.text, block.place, "exec", flags=ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
    if not block.runs:
        return
    if named := re.match(r"# ([\w/-]+\.py)\n", block.text):
        Path(named[1]).parent.mkdir(exist_ok=True)
        Path(named[1]).write_text(block.text)
        sys.path_importer_cache.pop(os.getcwd(), None)
        runpy.run_path(named[1])
    elif inspect.iscoroutine(running := eval(code, namespace)):
        asyncio.run(running)


def run_command(block, command, printed):
    done = subprocess.run(
        ["bash", "-c", command],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    assert done.returncode == 0, f"{block.place}: {command}\n{done.stdout}"
    pieces = (piece.split() for line in printed for piece in line.split("..."))
    pattern = ".*?".join(re.escape(" ".join(words)) for words in pieces)
    assert re.search(pattern, " ".join(done.stdout.split())), f"{block.place}: {command}\n{done.stdout}"
