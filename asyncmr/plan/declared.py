"""What the user says of an operator or a job, where a fingerprint cannot see for itself."""

from dataclasses import dataclass
from typing import Any, TypedDict

from asyncmr.errors import UsageError
from asyncmr.task.origin import Origin


class Reuse(TypedDict, total=False):
    """The keywords of each operator that takes a function.

    depends_on  a path, a URL or any value, or a list of them: work is reused only while they are unchanged
    cache       False if its work must never be reused
    """

    depends_on: object
    cache: bool


@dataclass(frozen=True, slots=True)
class Declared:
    """It holds for the stages that run the operator added at `origin`, or with no origin for all stages."""

    origin: Origin | None
    depends_on: tuple[object, ...] = ()
    cache: bool = True


def declared(
    origin: Origin | None, depends_on: object = (), cache: object = True, **unknown: Any
) -> tuple[Declared, ...]:
    """Checks the keywords. Gives nothing if they are the defaults."""
    if unknown:
        raise TypeError(f"{origin} got an unexpected keyword argument {next(iter(unknown))!r}")
    if not isinstance(cache, bool):
        raise UsageError(
            f"here cache= is True or False, not {cache!r:.100}: the cache's folder goes to the run"
        )
    each = tuple(depends_on) if type(depends_on) is list or type(depends_on) is tuple else (depends_on,)
    return (Declared(origin, each, cache),) if each or not cache else ()
