"""Parses Apache's combined log format. Not a job: it travels with the job files that import it."""

import re
from datetime import datetime
from typing import NamedTuple

import asyncmr as mr

QUOTED = r'"(?:[^"\\]|\\.)*"'
LINE = re.compile(rf'(\S+) \S+ \S+ \[([^]]+)\] "\S+ (\S+)[^"]*" \d+ \S+ {QUOTED} {QUOTED}')


class Hit(NamedTuple):
    client: str
    timestamp: str
    url: str

    @property
    def time(self) -> datetime:
        return datetime.strptime(self.timestamp, "%d/%b/%Y:%H:%M:%S %z")


def parse(line: str) -> Hit | None:
    if match := LINE.match(line):
        return Hit(*match.groups())
    mr.increment("malformed lines")
    return None
