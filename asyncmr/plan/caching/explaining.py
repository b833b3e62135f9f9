"""What messages call each stage, and why it has to run. None of this bears on what is reused."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import partial

from asyncmr.formats.base import Reader, Writer
from asyncmr.plan.caching.memos import HistoryMemo, SeenStage
from asyncmr.plan.graph import PlannedStage
from asyncmr.shuffle import reducers
from asyncmr.task.functions import function_name
from asyncmr.task.job_stages import JobStage
from asyncmr.wire.fingerprints import SEQUENTIAL

_NAMED_CHANGES = 3


def labels(stages: Sequence[PlannedStage]) -> list[str]:
    """A dataset's stage goes by its first function, if that tells it from the others."""
    names = list(map(_first_function, stages))
    counts = Counter(names)
    return [
        name if name and counts[name] == 1 else stage.name for name, stage in zip(names, stages, strict=True)
    ]


def _first_function(stage: PlannedStage) -> str:
    if isinstance(stage.work, JobStage) or not stage.counted:
        return ""
    parts = (part for _, part in stage.work.user_parts() if not isinstance(part, Reader | Writer))
    functions = (part for part in parts if isinstance(part, partial) or hasattr(part, "__name__"))
    names = (function_name(each) for each in functions if callable(each) and each is not reducers.values)
    return next((name for name in names if name.isidentifier()), "")


class PastStages:
    """Compares the stages of the run `run` with those that the cache has seen."""

    def __init__(self, history: HistoryMemo, run: str) -> None:
        self._codes = {seen.code for seen in history.stages}
        self._by_origin = {seen.origin: seen for seen in history.stages}
        self._by_label = defaultdict[str, list[SeenStage]](list)
        for seen in history.stages:
            if seen.run != run:  # A driver's earlier step is no earlier version of this one.
                self._by_label[seen.label].append(seen)

    def has_code(self, stage: SeenStage) -> bool:
        return stage.code in self._codes

    def with_origin(self, origin: str) -> SeenStage | None:
        return self._by_origin.get(origin)

    def what_changed(self, stage: SeenStage) -> str:
        """For new code. It is compared with the latest of the stages most like it."""
        if not (earlier := self._by_label[stage.label]):
            return "not run before"
        now = stage.parts
        closest = max(reversed(earlier), key=lambda each: _likeness(each.parts, now)).parts
        names = [name for name in now if closest.get(name, now[name]) != now[name]]
        if (SEQUENTIAL in now) != (SEQUENTIAL in closest):
            names.append(SEQUENTIAL)
        names = names or [name for name in now if name not in closest] or ["its code"]
        more = f" and {len(names) - _NAMED_CHANGES} more" if len(names) > _NAMED_CHANGES else ""
        return f"{', '.join(names[:_NAMED_CHANGES])}{more} changed"


def _likeness(one: dict[str, str], other: dict[str, str]) -> tuple[int, int]:
    return len(one.items() & other.items()), -len(one.keys() ^ other.keys())
