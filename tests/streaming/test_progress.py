import os

import pytest

import asyncmr as mr
from asyncmr.cli.streaming.process import Command


@pytest.mark.parametrize(
    ("text", "counts"),
    [("echo a", True), ("echo reporter:status:busy >&2", True), ("echo retrying >&2", True), ("true", False)],
)
def test_output_and_any_line_on_stderr_are_progress(text, counts):
    def signs(_):
        list(Command("mapper", text, os.environ, exit_matters=True).pipe([]))
        yield mr.current_task()._signs_of_life > 0

    assert mr.testing.run(mr.Job(map=signs), ["once"]) == [counts]
