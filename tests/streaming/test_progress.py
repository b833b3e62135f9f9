import os

import pytest

import asyncmr as mr
from asyncmr.cli.streaming.process import Command
from asyncmr.process import progress


@pytest.mark.parametrize(
    ("text", "counts"),
    [("echo a", True), ("echo reporter:status:busy >&2", True), ("echo retrying >&2", True), ("true", False)],
)
def test_output_and_any_line_on_stderr_are_progress(text, counts):
    def signs(_):
        before = progress.current.steps
        list(Command("mapper", text, os.environ, checks_exit_status=True).pipe([]))
        yield progress.current.steps > before

    assert mr.testing.run(mr.Job(map=signs), ["once"]) == [counts]
