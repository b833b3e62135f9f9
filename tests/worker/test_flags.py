"""The flags and logs of both daemons."""

import json
import logging
import re
import sys
from importlib import import_module

import pytest

from asyncmr.wire.daemon import Flags
from tests.fleet import ROOT


class Parsed(Exception):
    pass


@pytest.fixture
def parse(monkeypatch):
    """Runs a daemon as far as its flags, and gives its parser and their values."""

    def stop(parser, parse_args=Flags.parse_args):
        raise Parsed(parser, parse_args(parser))

    def run(daemon, *arguments):
        monkeypatch.setattr(sys, "argv", [daemon, *arguments])
        with pytest.raises(Parsed) as parsed:
            import_module(f"asyncmr.{daemon}.__main__").main()
        return parsed.value.args

    monkeypatch.setattr(Flags, "parse_args", stop)
    return run


@pytest.mark.parametrize("daemon", ["master", "worker"])
def test_every_flag_is_a_variable_that_the_flag_overrides_and_the_docs_list(parse, monkeypatch, daemon):
    parser, _ = parse(daemon)
    flags = re.findall(r"\[(--[a-z-]+) ", parser.format_usage())
    assert {"--port", "--tls-cert", "--log-format"} <= set(flags)
    docs = (ROOT / "docs/operations.md").read_text()
    for flag in flags:
        name = flag[2:].replace("-", "_")
        first, second = ("json", "text") if name == "log_format" else ("7", "8")

        def value(*arguments, name=name):
            found = getattr(parse(daemon, *arguments)[1], name)
            return type(found) if name == "log_format" else found

        by_flag = value(flag, first), value(flag, second)
        monkeypatch.setenv(f"ASYNCMR_{name.upper()}", first)
        assert (value(), value(flag, second)) == by_flag
        assert by_flag[0] != by_flag[1]
        assert f"| `{flag} " in docs


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("SLOTS", "0"),
        ("SLOTS", "many"),
        ("PORT", "65536"),
        ("PORT", "²"),
        ("GRACE", "nan"),
        ("LOG_FORMAT", "xml"),
        ("ADVERTISE", "0.0.0.0"),
        ("ADVERTISE", "box:7421"),
    ],
)
def test_a_bad_variable_is_named(parse, monkeypatch, capsys, name, value):
    monkeypatch.setenv(f"ASYNCMR_{name}", value)
    with pytest.raises(SystemExit, match="2"):
        parse("worker")
    assert f"(or ASYNCMR_{name}): {value!r} is" in capsys.readouterr().err


def test_a_users_text_cannot_forge_a_line_of_the_log(parse):
    message = "bad\n2030-01-01 00:00:00,000 INFO forged\r\x1b[2J\udcff"
    context = {"job": "j", "task": "map-3", "attempt": 2}
    record = logging.makeLogRecord({"msg": message, "levelname": "WARNING", **context})
    text, as_json = (
        parse("worker", "--log-format", each)[1].log_format.format(record) for each in ("text", "json")
    )
    first, second = text.splitlines()
    assert first.endswith("WARNING job=j task=map-3 attempt=2 bad")
    assert second.startswith("    2030")
    assert "\x1b" not in text
    assert as_json.isascii() and as_json.isprintable()
    assert json.loads(as_json).items() >= (context | {"message": message, "level": "warning"}).items()
