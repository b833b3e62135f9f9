"""Sessions and daily figures from Apache access logs. `--clients` is a table of `client` and `country`.

`daily/` has each country's sessions, clients and requests, partitioned by the day in UTC on which a session
began. `sessions/` has the sessions, and `bad_lines/` what could not be parsed, with the reason.
The lesson: `try_map` keeps what fails, a small table is broadcast, and `sort_by` orders each group.
"""

from collections.abc import Iterator
from datetime import UTC
from functools import partial
from typing import Any

import access_log

import asyncmr as mr

Row = dict[str, Any]


def parse(line: str) -> Row:
    if (hit := access_log.parse(line)) is None:
        raise ValueError("this is not in the combined log format")
    return {"client": hit.client, "time": hit.time.astimezone(UTC)}


def located(match: tuple[Row, Row | None]) -> Row:
    hit, known = match
    return hit | {"country": known["country"] if known else "unknown"}


def session(first: Row, last: Row, requests: int) -> Row:
    seconds = (last["time"] - first["time"]).total_seconds()
    return first | {"day": first["time"].date(), "seconds": seconds, "requests": requests}


def sessions_of(gap: int, client: str, hits: Iterator[Row]) -> Iterator[Row]:
    first = last = next(hits)
    requests = 1
    for hit in hits:
        if (hit["time"] - last["time"]).total_seconds() > gap:
            yield session(first, last, requests)
            first, requests = hit, 0
        last, requests = hit, requests + 1
    yield session(first, last, requests)


def pipeline(inputs: list[str], clients: str, gap: int = 1800) -> dict[str, Any]:
    hits, bad_lines = mr.read(inputs, mr.lines(errors="replace")).try_map(parse)
    hits = hits.join(mr.read(clients).distinct("client"), on="client", how="left").map(located)
    sessions = hits.group_by("client").reduce(partial(sessions_of, gap), sort_by="time")
    daily = sessions.group_by(["day", "country"]).aggregate(
        sessions=mr.agg.count(),
        clients=mr.agg.count_distinct("client"),
        requests=mr.agg.sum("requests"),
        median_seconds=mr.agg.quantile("seconds", 0.5),
    )
    return {
        "daily": daily.to(mr.parquet(partition_by=["day"])),
        "sessions": sessions.to(mr.parquet()),
        "bad_lines": bad_lines.to(mr.jsonl()),
    }
