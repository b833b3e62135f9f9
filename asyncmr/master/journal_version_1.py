"""Rewrites a job of a version 1 journal as version 2 has it.

Version 1 knew three fixed phases in place of stages. It also left out what followed from each fact, which
was worked out again at every start. Only what a job's history shows is worked out here: a job that was still
running cannot go on, since its code was pickled for tasks of another shape.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec

from asyncmr.master.scheduler import facts
from asyncmr.wire.attempts import BadRecord, Outcome
from asyncmr.wire.jobs import JobSpec, Note
from asyncmr.wire.messages import Malformed, unpack
from asyncmr.wire.stages import Edge, StageSpec

_SUBMIT_AGAIN = "asyncmr was upgraded while this job ran, so it cannot go on: submit it again"

_Fields = dict[str, Any]


def upgraded(
    stored_spec: bytes, submitted_at: float, stored_facts: Sequence[bytes]
) -> tuple[JobSpec, list[facts.Fact]]:
    try:
        spec = _spec(unpack(stored_spec, _Fields))
        return spec, list(
            _History(spec, submitted_at).upgraded([unpack(each, _Fields) for each in stored_facts])
        )
    except (KeyError, TypeError, msgspec.ValidationError) as error:
        raise Malformed(f"an entry of version 1 is damaged: {error!r}") from None


def _typed(fields: _Fields, kind: Any) -> Any:
    """Fields that version 2 does not have are ignored."""
    return msgspec.convert(fields, kind, builtin_types=(bytes,))


def _spec(old: _Fields) -> JobSpec:
    maps, reducers, sample = old["maps"], old["reducers"], old.get("sample")
    stages = [StageSpec("sample", 1, counted=False)] if sample else []
    inputs = [[sample], maps] if sample else [maps]
    stages.append(StageSpec("map", len(maps), (Edge(0, 1, "summary"),) if sample else ()))
    if reducers:
        stages.append(StageSpec("reduce", reducers, (Edge(len(stages) - 1, len(maps)),)))
        inputs.append([])
    notes = [Note(*note.partition(": ")[::2]) for note in old.get("notes", ())]
    spec: JobSpec = _typed(
        old | {"inputs": inputs} | msgspec.to_builtins({"stages": stages, "notes": notes}), JobSpec
    )
    return spec


class _History:
    def __init__(self, spec: JobSpec, submitted_at: float) -> None:
        self._stages = {stage.name: number for number, stage in enumerate(spec.stages)}
        self._last_time = submitted_at
        self._running: dict[int, tuple[str, int]] = {}  # Each attempt's phase and task.
        self._map_digests: dict[int, int] = {}
        self._accused: dict[tuple[str, int], dict[int, BadRecord]] = defaultdict(dict)
        self._last_failures: dict[tuple[str, int], tuple[int, str]] = {}  # The attempt, and its bad record.

    def upgraded(self, old_facts: list[_Fields]) -> Iterator[facts.Fact]:
        for old in old_facts:
            self._last_time = old["at"]
            if old["type"] == "Started":
                self._running[old["attempt"]] = old["phase"], old["number"]
                yield _typed(old | {"stage": self._stages[old["phase"]]}, facts.Started)
            elif old["type"] == "Ended":
                yield from self._ended(old)
            elif old["type"] == "Closing":
                yield facts.Closing(old["at"], old["result"], self._error(old.get("error", "")))
            else:
                yield _typed(old | {"stage": self._stages["map"]}, facts.Dropped | facts.Closed)
        if not any(old["type"] == "Closing" for old in old_facts):
            for attempt in self._running:
                yield facts.Ended(self._last_time, attempt, Outcome("withdrawn", "The job ended"))
            yield facts.Closing(self._last_time, "failed", _SUBMIT_AGAIN)

    def _error(self, text: str) -> str | facts.TaskFailure:
        """Version 1 kept only the text of a task's failure, so its parts are found in that."""
        first_line, has_detail, detail = text.partition("\n")
        for (phase, number), (attempt, record) in self._last_failures.items():
            if has_detail and first_line.startswith(f"{phase} task {number} failed"):
                headline = first_line.removesuffix(f": {record[:200]}")
                return facts.TaskFailure(headline, record if headline != first_line else "", detail, attempt)
        return text

    def _ended(self, old: _Fields) -> Iterator[facts.Fact]:
        phase, number = task = self._running.pop(old["attempt"])
        outcome = self._outcome(old["outcome"], phase, number)
        if outcome.verdict == "done":
            outcome = outcome.with_tracebacks(self._accused[task])
        elif outcome.verdict != "withdrawn":
            self._accused[task] |= {bad.position: bad for bad in outcome.accused()}
            culprit = outcome.culprit or next(reversed(outcome.bad_records), None)
            self._last_failures[task] = old["attempt"], culprit.record if culprit else ""
        yield facts.Ended(old["at"], old["attempt"], outcome)
        if outcome.verdict == "done" and phase == "map" and "reduce" in self._stages:
            if self._map_digests.get(number, outcome.digest) != outcome.digest:
                yield facts.Outdated(self._stages["reduce"])
            self._map_digests[number] = outcome.digest

    def _outcome(self, old: _Fields, phase: str, number: int) -> Outcome:
        parts = [file for file in old.get("files", ()) if not file["name"].startswith("_extra/")]
        is_shuffled = phase == "map" and "reduce" in self._stages
        renamed = {
            "written": [{"part": number, "files": parts}] if parts else [],
            "side_files": [file for file in old.get("files", ()) if file not in parts],
            "digest": old.get("digest", 0) if is_shuffled else 0,
            "shuffle_bytes": old.get("output_bytes", 0) if is_shuffled else 0,
            "activity_seconds": old.get("stage_seconds", {}),
        }
        outcome: Outcome = _typed(old | renamed, Outcome)
        return outcome
