"""What a streaming job runs and how it cuts lines, read from properties with Hadoop's names."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace

from asyncmr.cli.streaming import properties as names
from asyncmr.cli.streaming.key_spec import KeySpec, parse_key_specs
from asyncmr.cli.streaming.properties import accepted, is_false, whole
from asyncmr.errors import UsageError

_MAX_JAVA_LONG = 2**63 - 1
# In Hadoop a timeout of 0 means none. Here it becomes about thirty years.
_ENDLESS_SECONDS = 1e9


@dataclass(frozen=True, slots=True)
class KeyBoundary:
    """A line's key is what comes before its `fields`-th separator, or else all of it."""

    separator: bytes
    fields: int


@dataclass(frozen=True, slots=True)
class KeyRules:
    """How keys are partitioned and sorted. With no specs, a key counts as a whole, byte by byte."""

    separator: bytes
    partition: tuple[KeySpec, ...]
    order: tuple[KeySpec, ...]


@dataclass(frozen=True, slots=True)
class Commands:
    """The job's shell commands, and the environment `variables` that the user gave for them.

    With `shipped`, they run in a folder of files that came with the job. `nested_paths` are those of the
    files that are in subfolders, and are also linked under their base names.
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
    key_boundary: KeyBoundary
    reducer_separator: bytes
    key_rules: KeyRules
    checks_exit_status: bool
    budget_bytes: int
    smallest_split_bytes: int
    longest_variable_characters: int | None

    def for_fingerprint(self) -> object:
        """All that bears on the answer. A task that does use the number of reducers is seen to."""
        properties = {name: value for name, value in self.properties.items() if name != names.REDUCERS}
        same = replace(self, properties=properties, reducers=self.reducers == 0, budget_bytes=0)
        return [getattr(same, each.name) for each in fields(same)]

    @property
    def combiner_key_boundary(self) -> KeyBoundary:
        """Where the key ends in a combiner's output, which has the form of a reducer's input."""
        return (
            self.key_boundary
            if self.reducer_separator == self.key_boundary.separator
            else KeyBoundary(self.reducer_separator, 1)
        )


def read_settings(
    commands: Commands, given: Mapping[str, str], from_flags: Mapping[str, str], budget_bytes: int
) -> StreamSettings:
    """`given` has the properties of `-D`. `from_flags` has those that other flags stand for, which win."""
    properties = accepted(given) | dict(from_flags)
    key_rules = KeyRules(
        _separator(properties, names.KEY_SEPARATOR),
        parse_key_specs(properties.get(names.PARTITION_KEYS, "")),
        parse_key_specs(properties.get(names.SORT_KEYS, "")),
    )
    key_boundary = KeyBoundary(
        _separator(properties, names.MAPPER_SEPARATOR), whole(properties, names.KEY_FIELDS, 1)
    )
    _check_fields(key_rules, key_boundary)
    shuffles = commands.reducer or commands.combiner or key_rules.partition or key_rules.order
    reducers = whole(properties, names.REDUCERS, 0) if names.REDUCERS in properties or not shuffles else None
    if reducers == 0 and key_boundary.separator != b"\t" and names.MAPPER_SEPARATOR not in from_flags:
        raise UsageError(
            f"-D {names.MAPPER_SEPARATOR} is not supported without reducers, where Hadoop turns that "
            f"separator into a tab: {names.SEPARATOR_ADVICE}"
        )
    reducer_separator = _separator(properties, names.REDUCER_SEPARATOR)
    # `aggregate` appends each value to its key, to have the values sorted too. So the key alone must choose
    # the partition, and must sort first. A CR ends the key in a line, since no line holds one.
    if commands.aggregates:
        whole_key, reducer_separator = parse_key_specs("-k1"), b"\r"
        key_rules = replace(
            key_rules, partition=key_rules.partition or whole_key, order=key_rules.order + whole_key
        )
    longest_variable = whole(properties, names.LONGEST_VARIABLE, -1, _MAX_JAVA_LONG)
    return StreamSettings(
        commands,
        properties,
        reducers,
        key_boundary,
        reducer_separator,
        key_rules,
        not is_false(properties, names.CHECK_EXIT_STATUS),
        budget_bytes,
        whole(properties, names.SMALLEST_SPLIT, 0, _MAX_JAVA_LONG),
        None if longest_variable < 0 else longest_variable,
    )


def run_options(properties: Mapping[str, str]) -> dict[str, object]:
    """The run's options that properties set. Hadoop has some for maps and for reduces, where we have one."""
    options: dict[str, object] = {}
    if names.MAPS in properties:
        options["maps"] = whole(properties, names.MAPS, 0) or 1
    if names.TIMEOUT in properties:
        seconds = whole(properties, names.TIMEOUT, 0, _MAX_JAVA_LONG) / 1000
        options["task_timeout"] = min(seconds or _ENDLESS_SECONDS, _ENDLESS_SECONDS)
    if attempts := [whole(properties, name, 1, 1000) for name in names.ATTEMPTS if name in properties]:
        options["max_attempts"] = min(attempts)
    if any(is_false(properties, name) for name in names.BACKUPS):
        options["no_backups"] = True
    return options


def _check_fields(key_rules: KeyRules, key_boundary: KeyBoundary) -> None:
    """A spec that points past the key would quietly sort or partition by nothing."""
    wanted = max((spec.first_field for spec in key_rules.partition + key_rules.order), default=1)
    if key_rules.separator == key_boundary.separator and wanted > key_boundary.fields:
        raise UsageError(
            f"field {wanted} is to be sorted or partitioned by, but the key ends at field "
            f"{key_boundary.fields}: give --key-fields {wanted}"
        )


def _separator(properties: Mapping[str, str], name: str) -> bytes:
    separator = os.fsencode(properties.get(name, "\t").replace("\\t", "\t"))
    if not separator or b"\n" in separator or b"\r" in separator:
        raise UsageError(f"a separator cannot be empty or hold a line ending, as {properties[name]!r} does")
    return separator
