"""What a streaming job runs and how it cuts lines, read from properties with Hadoop's names."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace

from asyncmr.cli.streaming import properties as names
from asyncmr.cli.streaming.key_spec import KeySpec, parse_key_specs
from asyncmr.cli.streaming.properties import accepted, is_false, whole
from asyncmr.errors import UsageError

_LONGEST = 2**63 - 1
# What stands for Hadoop's timeout of 0, which is none: about thirty years.
_ENDLESS_SECONDS = 1e9


@dataclass(frozen=True, slots=True)
class Cut:
    """A line's key is what comes before its `fields`-th separator, or else all of it."""

    separator: bytes
    fields: int


@dataclass(frozen=True, slots=True)
class Keying:
    """How keys are partitioned and sorted. With no specs, a key counts as a whole, byte by byte."""

    separator: bytes
    partition: tuple[KeySpec, ...]
    order: tuple[KeySpec, ...]


@dataclass(frozen=True, slots=True)
class Commands:
    """Shell commands. With `shipped`, they run in a folder of files that came with the job.

    Those at `nested_paths` are found there by their last names too.
    """

    mapper: str
    combiner: str | None
    reducer: str | None
    variables: Mapping[str, str]
    shipped: bool
    nested_paths: tuple[str, ...] = ()

    @property
    def aggregates(self) -> bool:
        return (self.reducer or "").lower() == "aggregate"


@dataclass(frozen=True, slots=True)
class StreamSettings:
    """`reducers` is 0 for a map-only job, and None if the run decides."""

    commands: Commands
    properties: Mapping[str, str]
    reducers: int | None
    cut: Cut
    reducer_separator: bytes
    keying: Keying
    exit_matters: bool
    budget_bytes: int
    smallest_split_bytes: int
    longest_variable_characters: int | None

    @property
    def combiner_cut(self) -> Cut:
        """A combiner prints lines like those it reads, where a separator of its own follows the whole key."""
        return self.cut if self.reducer_separator == self.cut.separator else Cut(self.reducer_separator, 1)


def read_settings(
    commands: Commands, given: Mapping[str, str], from_flags: Mapping[str, str], budget_bytes: int
) -> StreamSettings:
    """`given` are the properties of `-D`, over which those `from_flags` win."""
    properties = accepted(given) | dict(from_flags)
    keying = Keying(
        _separator(properties, names.KEY_SEPARATOR),
        parse_key_specs(properties.get(names.PARTITION_KEYS, "")),
        parse_key_specs(properties.get(names.SORT_KEYS, "")),
    )
    cut = Cut(_separator(properties, names.MAPPER_SEPARATOR), whole(properties, names.KEY_FIELDS, 1))
    _check_fields(keying, cut)
    shuffles = commands.reducer or commands.combiner or keying.partition or keying.order
    reducers = whole(properties, names.REDUCERS, 0) if names.REDUCERS in properties or not shuffles else None
    if reducers == 0 and cut.separator != b"\t" and names.MAPPER_SEPARATOR not in from_flags:
        raise UsageError(
            f"-D {names.MAPPER_SEPARATOR} is not supported without reducers, where Hadoop turns that "
            f"separator into a tab: {names.AS_PRINTED}"
        )
    reducer_separator = _separator(properties, names.REDUCER_SEPARATOR)
    if commands.aggregates:  # Its lines are sorted by value too, after the whole key. No line holds a CR.
        whole_key, reducer_separator = parse_key_specs("-k1"), b"\r"
        keying = replace(keying, partition=keying.partition or whole_key, order=keying.order + whole_key)
    longest_variable = whole(properties, names.LONGEST_VARIABLE, -1, _LONGEST)
    return StreamSettings(
        commands,
        properties,
        reducers,
        cut,
        reducer_separator,
        keying,
        not is_false(properties, names.EXIT_MATTERS),
        budget_bytes,
        whole(properties, names.SMALLEST_SPLIT, 0, _LONGEST),
        None if longest_variable < 0 else longest_variable,
    )


def run_options(properties: Mapping[str, str]) -> dict[str, object]:
    """The options of a run that properties stand for. One option serves both of Hadoop's phases."""
    options: dict[str, object] = {}
    if names.MAPS in properties:
        options["maps"] = whole(properties, names.MAPS, 0) or 1
    if names.TIMEOUT in properties:
        seconds = whole(properties, names.TIMEOUT, 0, _LONGEST) / 1000
        options["task_timeout"] = min(seconds or _ENDLESS_SECONDS, _ENDLESS_SECONDS)
    if attempts := [whole(properties, name, 1, 1000) for name in names.ATTEMPTS if name in properties]:
        options["max_attempts"] = min(attempts)
    if any(is_false(properties, name) for name in names.BACKUPS):
        options["no_backups"] = True
    return options


def _check_fields(keying: Keying, cut: Cut) -> None:
    """A spec that points past the key would quietly sort or partition by nothing."""
    wanted = max((spec.first_field for spec in keying.partition + keying.order), default=1)
    if keying.separator == cut.separator and wanted > cut.fields:
        raise UsageError(
            f"field {wanted} is to be sorted or partitioned by, but the key ends at field {cut.fields}: "
            f"give --key-fields {wanted}"
        )


def _separator(properties: Mapping[str, str], name: str) -> bytes:
    separator = os.fsencode(properties.get(name, "\t").replace("\\t", "\t"))
    if not separator or b"\n" in separator or b"\r" in separator:
        raise UsageError(f"a separator cannot be empty or hold a line ending, as {properties[name]!r} does")
    return separator
