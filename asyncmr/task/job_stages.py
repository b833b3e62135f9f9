"""The stages of an `mr.Job`, as a client describes them. A slot makes their code with `job_code`.

Sources, operators and sinks need NumPy and Arrow. A client that only submits jobs needs neither, and
importing them would make a small run take half as long again.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, fields
from typing import Any, Literal

from msgspec import Struct

from asyncmr.formats.base import Reader
from asyncmr.task.batched import Partitioning
from asyncmr.task.functions import function_name

_Function = Callable[..., Any] | None


@dataclass(frozen=True, slots=True)
class JobFunctions:
    """As in `mr.Job`."""

    map: _Function
    map_split: _Function
    map_batches: _Function
    combine: _Function
    partition: _Function | Partitioning
    sort_values: bool | Callable[[Any], Any]
    reduce: _Function
    concurrency: int


class JobStage(Struct, frozen=True):
    """`feeds` has each reader of the input, with the map that it has in place of the job's, if any."""

    role: Literal["sample", "map", "reduce"]
    functions: JobFunctions
    feeds: tuple[tuple[Reader, _Function], ...]

    def describe(self) -> str:
        """The user's functions that it calls, such as `map(words) > combine(add)`."""
        job = self.functions
        used: list[tuple[str, object]] = [("reduce", job.reduce)]
        if self.role != "reduce":
            used = [("map", own_map or job.map) for _, own_map in self.feeds]
            used += [("map_split", job.map_split), ("map_batches", job.map_batches)]
        if self.role == "map":
            used.append(("combine", job.combine))
        calls = (f"{role}({function_name(function)})" for role, function in used if function is not None)
        return " > ".join(dict.fromkeys(calls))[:300]

    def user_parts(self) -> Iterator[tuple[str, object]]:
        for role in fields(self.functions):
            yield f"the {role.name} function", getattr(self.functions, role.name)
        for reader, own_map in self.feeds:
            yield "the map function", own_map
            yield "the reader", reader
