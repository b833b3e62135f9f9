"""The options of a run.

Each is declared once, as a line of `Keywords`. That line gives the typed keyword of `cluster.run` and
`mr.run`, the attribute of `Options`, the check of its value, and the flag of `asyncmr run`. An option that
the master or the workers act on also names its field of `Settings`, the message that carries it to them.
"""

import operator
import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, make_dataclass, replace
from typing import Annotated, Any, Literal, Self, TypedDict

from asyncmr.errors import UsageError
from asyncmr.wire.jobs import MAX_MAPS, MAX_REDUCERS, Settings
from asyncmr.wire.packages import JobPackages

PathName = str | os.PathLike[str]

_DEFAULTS = Settings()
_SIZE = re.compile(r"\s*(\d+(?:\.\d*)?)\s*(?:([KMGT])I?B?|B?)\s*", re.IGNORECASE)
_MIN_BUDGET_BYTES = 1024
_NO_LIMIT = 2**62


def check_whole(name: str, number: object, least: int, most: int) -> None:
    if not isinstance(number, int) or isinstance(number, bool) or not least <= number <= most:
        limit = f"from {least:,} to {most:,}" if most < _NO_LIMIT else f"of at least {least}"
        raise UsageError(f"--{name.replace('_', '-')} must be a whole number {limit}, not {number!r}")


def parse_size(size: int | str, flag: str = "--memory", least_bytes: int = _MIN_BUDGET_BYTES) -> int:
    """Bytes from a number, or from text such as `256MB`, in which K, M, G and T are powers of 1024."""
    match = _SIZE.fullmatch(str(size))
    size_bytes = int(float(match[1]) * 1024 ** " KMGT".index((match[2] or " ").upper())) if match else -1
    if not least_bytes <= size_bytes < 2**60:
        least = f" of at least {least_bytes // 1024}KB" if least_bytes else ""
        raise UsageError(f"{flag} must be a size{least}, such as 256MB or 2GB, not {size!r}")
    return size_bytes


def _check_timeout(seconds: object) -> None:
    if not isinstance(seconds, int | float) or not seconds > 0:
        raise UsageError(f"--task-timeout must be seconds above 0, not {seconds!r}")


def _check_requirements(given: object) -> None:
    """A command resolves its file before the job file runs, and passes the result on."""
    if not isinstance(given, str | os.PathLike | JobPackages):
        raise UsageError(f"requirements= is the path of a requirements file, not a {type(given).__name__}")


def _check_cache(path: object) -> None:
    if not isinstance(path, str | os.PathLike):
        raise UsageError(f"cache= is a folder or a URL, not {path!r:.100}")


@dataclass(frozen=True, slots=True)
class Option:
    """All about one option but its name and type.

    An option whose default is False becomes a switch, and one whose default is () a flag that can be
    repeated.
    """

    default: Any
    help: str
    metavar: str | None = None
    section: Literal["main", "size", "failures"] = "main"
    """Where `--help` lists the flag."""
    parse: Callable[[str], Any] = str
    """Turns the flag's text into a value."""
    limits: tuple[int, int] | None = None
    """For a whole number, the least and the most that it may be."""
    check: Callable[[Any], object] | None = None
    """Raises `UsageError` for a wrong value."""
    setting: str | None = None
    """The field of `Settings` that gets the value, by way of `to_setting`."""
    to_setting: Callable[[Any], Any] = lambda value: value


class Keywords(TypedDict, total=False):
    maps: Annotated[
        int | None,
        Option(
            None, "map tasks (default: by the input's size)", "M", "size", parse=int, limits=(1, MAX_MAPS)
        ),
    ]
    reducers: Annotated[
        int | None,
        Option(
            None,
            "reduce tasks, and so output files (default: by size too)",
            "R",
            "size",
            parse=int,
            limits=(1, MAX_REDUCERS),
        ),
    ]
    memory: Annotated[
        int | str,
        Option(
            _DEFAULTS.budget_bytes,
            "each slot's budget for its buffers (default 256MB)",
            "SIZE",
            "size",
            check=parse_size,
            setting="budget_bytes",
            to_setting=parse_size,
        ),
    ]
    overwrite: Annotated[
        bool,
        Option(
            False,
            "replace an earlier output, once the new one is ready",
            setting="overwrite",
            to_setting=bool,
        ),
    ]
    overwrite_partitions: Annotated[
        bool,
        Option(
            False,
            "replace the partitions that this run writes, and keep the rest",
            setting="overwrite_partitions",
            to_setting=bool,
        ),
    ]
    single_file: Annotated[bool, Option(False, "write OUT as one file, not as a folder")]
    priority: Annotated[
        int,
        Option(
            0,
            "a free slot goes to the highest; equals share (default 0)",
            "N",
            parse=int,
            limits=(-1000, 1000),
            setting="priority",
        ),
    ]
    max_attempts: Annotated[
        int,
        Option(
            _DEFAULTS.max_attempts,
            "how often a task may fail (default 4)",
            "N",
            "failures",
            parse=int,
            limits=(1, 1000),
            setting="max_attempts",
        ),
    ]
    task_timeout: Annotated[
        float,
        Option(
            _DEFAULTS.task_timeout_seconds,
            "fail an attempt with no progress this long (default 600)",
            "SECONDS",
            "failures",
            parse=float,
            check=_check_timeout,
            setting="task_timeout_seconds",
            to_setting=float,
        ),
    ]
    no_backups: Annotated[
        bool,
        Option(
            False,
            "never start a second copy of a slow task",
            section="failures",
            setting="backups",
            to_setting=operator.not_,
        ),
    ]
    skip_bad_records: Annotated[
        int,
        Option(
            0,
            "leave out up to N records on which the job's code fails",
            "N",
            "failures",
            parse=int,
            limits=(0, _NO_LIMIT),
            setting="skip_bad_records",
        ),
    ]
    include: Annotated[
        PathName | Sequence[PathName], Option((), "ship this file or folder with the job", "PATH")
    ]
    requirements: Annotated[
        PathName | JobPackages | None,
        Option(None, "install these packages for the job, with uv", "FILE", check=_check_requirements),
    ]
    cache: Annotated[
        PathName | None,
        Option(None, "keep finished work here, and run only what has changed", "DIR", check=_check_cache),
    ]
    temp_dir: Annotated[
        PathName | None,
        Option(None, "where results between steps go (default: beside OUT)", "DIR", "size"),
    ]


OPTIONS: dict[str, Option] = {name: hint.__metadata__[0] for name, hint in Keywords.__annotations__.items()}


def _check_values(options: Any) -> None:
    for name, option in OPTIONS.items():
        value = getattr(options, name)
        if value is None and option.default is None:
            continue
        if option.limits:
            check_whole(name, value, *option.limits)
        if option.check:
            option.check(value)


_Values: Any = make_dataclass(
    "_Values",
    [(name, Any, option.default) for name, option in OPTIONS.items()],
    namespace={"__post_init__": _check_values},
    frozen=True,
)


class Options(_Values):  # type: ignore[misc]
    """The checked options of one run: a frozen dataclass with an attribute for each of `Keywords`."""

    def updated(self, keywords: Mapping[str, Any]) -> Self:
        for name in keywords.keys() - OPTIONS.keys():
            raise UsageError(f"there is no option {name}= here; there are {', '.join(OPTIONS)}")
        return replace(self, **keywords)

    @property
    def includes(self) -> list[str]:
        given = [self.include] if isinstance(self.include, str | os.PathLike) else self.include
        return [os.fspath(path) for path in given]

    @property
    def settings(self) -> Settings:
        return Settings(
            **{
                option.setting: option.to_setting(getattr(self, name))
                for name, option in OPTIONS.items()
                if option.setting
            }
        )
