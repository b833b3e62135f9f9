"""What the pages name exists, and the reference names all that there is."""

import re
import subprocess
import sys
from dataclasses import fields
from functools import cache

import pytest

import asyncmr as mr
from tests.docs.pages import PAGES, blocks_of, commands_of, prose_of
from tests.fleet import ROOT

FLAG = re.compile(r"(?<![\w-])--[a-z][a-z-]*")
REFERENCE = ROOT / "docs" / "reference.md"

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@cache
def daemon_help(name):
    return subprocess.check_output([sys.executable, "-m", f"asyncmr.{name}", "--help"], text=True)


@each_page
def test_links_resolve(page):
    for path, anchor in re.findall(r"\]\((?!\w+:)([^)#\s]*)#?([^)\s]*)\)", prose_of(page)):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors_of(target), f"{path}#{anchor}"


@each_page
def test_names_exist(page):
    assert set(re.findall(r"(?<![\w./-])mr\.(\w+)", page.read_text())) <= set(dir(mr))


@each_page
def test_commands_that_are_not_run_have_those_flags(page, call):
    blocks = [b for b in blocks_of(page) if b.language == "sh" or (b.language == "console" and not b.runs)]
    for line in (command for block in blocks for command, _ in commands_of(block)):
        for daemon, name, rest in re.findall(
            r"(?:-m asyncmr\.(\w+)|(?:^|/|-m |[;&] )asyncmr ([a-z]+))([^|;&#]*)", line
        ):
            job_file = re.findall(r"^ (workloads/\w+\.py)", rest)
            status, text = (
                (0, daemon_help(daemon)) if daemon else call(name, *(ROOT / f for f in job_file), "-h")
            )
            given = FLAG.findall(re.sub(r"'[^']*'|\"[^\"]*\"", "", rest))
            assert status == 0 and set(given) <= set(FLAG.findall(text)), line


def test_the_reference_is_complete(call):
    names = [f"mr.{name}" for name in dir(mr)] + [f"`{field.name}`" for field in fields(mr.Job)]
    names += FLAG.findall(call("run", "--help")[1])
    text = REFERENCE.read_text()
    assert [name for name in names if name not in text] == []


def test_the_guide_lists_every_workload():
    guide = (ROOT / "docs" / "guide.md").read_text()
    assert [path.name for path in (ROOT / "workloads").glob("*.py") if f"/{path.name})" not in guide] == []
