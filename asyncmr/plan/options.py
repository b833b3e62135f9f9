"""The options of a run, as keywords and as flags."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, TypedDict

from asyncmr.errors import UsageError
from asyncmr.wire.jobs import MAX_MAPS, MAX_REDUCERS, Settings

PathName = str | os.PathLike[str]

_DEFAULTS = Settings()
_SIZE = re.compile(r"\s*(\d+(?:\.\d*)?)\s*(?:([KMGT])I?B?|B?)\s*", re.IGNORECASE)
_MIN_BUDGET_BYTES = 1024


class Keywords(TypedDict, total=False):
    maps: int | None
    reducers: int | None
    memory: int | str
    overwrite: bool
    overwrite_partitions: bool
    single_file: bool
    max_attempts: int
    task_timeout: float
    no_backups: bool
    skip_bad_records: int
    include: PathName | Sequence[PathName]
    temp_dir: PathName | None


@dataclass(frozen=True, slots=True)
class Options:
    maps: int | None = None
    reducers: int | None = None
    memory: int | str = _DEFAULTS.budget_bytes
    overwrite: bool = False
    overwrite_partitions: bool = False
    single_file: bool = False
    max_attempts: int = _DEFAULTS.max_attempts
    task_timeout: float = _DEFAULTS.task_timeout_seconds
    no_backups: bool = False
    skip_bad_records: int = 0
    include: PathName | Sequence[PathName] = ()
    temp_dir: PathName | None = None

    def __post_init__(self) -> None:
        for name, least, most in (
            ("maps", 1, MAX_MAPS),
            ("reducers", 1, MAX_REDUCERS),
            ("max_attempts", 1, 1000),
            ("skip_bad_records", 0, 2**62),
        ):
            number = getattr(self, name)
            if not (number is None and name in ("maps", "reducers")):
                check_whole(name, number, least, most)
        if not isinstance(self.task_timeout, int | float) or not self.task_timeout > 0:
            raise UsageError(f"--task-timeout must be seconds above 0, not {self.task_timeout!r}")
        parse_size(self.memory)

    def updated(self, keywords: Mapping[str, Any]) -> "Options":
        known = [spec.name for spec in fields(self)]
        for name in keywords.keys() - known:
            raise UsageError(f"there is no option {name}= here; there are {', '.join(known)}")
        return replace(self, **keywords)

    @property
    def includes(self) -> list[str]:
        given = [self.include] if isinstance(self.include, str | os.PathLike) else self.include
        return [os.fspath(path) for path in given]

    @property
    def settings(self) -> Settings:
        return Settings(
            budget_bytes=parse_size(self.memory),
            max_attempts=self.max_attempts,
            task_timeout_seconds=float(self.task_timeout),
            backups=not self.no_backups,
            skip_bad_records=self.skip_bad_records,
            overwrite=bool(self.overwrite),
            overwrite_partitions=bool(self.overwrite_partitions),
        )


def check_whole(name: str, number: object, least: int, most: int) -> None:
    if not isinstance(number, int) or isinstance(number, bool) or not least <= number <= most:
        limit = f"from {least} to {most:,}" if most < 2**62 else f"of at least {least}"
        raise UsageError(f"--{name.replace('_', '-')} must be a whole number {limit}, not {number!r}")


def parse_size(size: int | str) -> int:
    """Bytes from a number, or from text such as `256MB`, in which K, M, G and T are powers of 1024."""
    match = _SIZE.fullmatch(str(size))
    size_bytes = int(float(match[1]) * 1024 ** " KMGT".index((match[2] or " ").upper())) if match else 0
    if not _MIN_BUDGET_BYTES <= size_bytes < 2**60:
        raise UsageError(f"--memory must be a size of at least 1KB, such as 256MB or 2GB, not {size!r}")
    return size_bytes
