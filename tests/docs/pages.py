"""The Markdown pages, and their code blocks."""

import re
from dataclasses import dataclass
from textwrap import dedent

from tests.fleet import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]

_BLOCK = re.compile(r"^(?: *(<!-- not run -->)\n+)?( *)```(\w*)\n(.*?)^\2```$", re.MULTILINE | re.DOTALL)


@dataclass(frozen=True)
class Block:
    place: str
    language: str
    text: str
    runs: bool


def blocks_of(page):
    text = page.read_text()
    for match in _BLOCK.finditer(text):
        line = text.count("\n", 0, match.start(4)) + 1
        yield Block(f"{page.name}:{line}", match[3], dedent(match[4]), runs=not match[1])


def prose_of(page):
    return _BLOCK.sub("", page.read_text())


def commands_of(block):
    """Each command of a shell block, with the lines that it is shown to print."""
    text = block.text.replace("\\\n", " ")
    if block.language != "console":
        return [(line, []) for line in text.splitlines()]
    sessions = [session.splitlines() for session in re.split(r"^\$ ", text, flags=re.MULTILINE)[1:]]
    return [(command, printed) for command, *printed in sessions]
