"""What a streaming job runs and how it cuts lines, read from properties with Hadoop's names."""

import os
from collections.abc import Mapping
from dataclasses import dataclass

from asyncmr.errors import UsageError
from asyncmr.streaming.key_spec import KeySpec, parse_key_specs

NAME = "mapreduce.job.name"
REDUCERS = "mapreduce.job.reduces"
KEY_FIELDS = "stream.num.map.output.key.fields"
MAPPER_SEPARATOR = "stream.map.output.field.separator"
REDUCER_SEPARATOR = "stream.reduce.input.field.separator"
KEY_SEPARATOR = "mapreduce.map.output.key.field.separator"
PARTITION_KEYS = "mapreduce.partition.keypartitioner.options"
SORT_KEYS = "mapreduce.partition.keycomparator.options"
EXIT_MATTERS = "stream.non.zero.exit.is.failure"
_PARTITION_FIELDS = "num.key.fields.for.partition"
_COMPARATOR = "mapreduce.job.output.key.comparator.class"
_COMPRESS = "mapreduce.output.fileoutputformat.compress"

OLD_NAMES = {
    "mapred.job.name": NAME,
    "mapred.reduce.tasks": REDUCERS,
    "map.output.key.field.separator": KEY_SEPARATOR,
    "mapred.text.key.partitioner.options": PARTITION_KEYS,
    "mapred.text.key.comparator.options": SORT_KEYS,
    "mapred.output.key.comparator.class": _COMPARATOR,
    "mapred.output.compress": _COMPRESS,
    "mapred.job.id": "mapreduce.job.id",
    "mapred.tip.id": "mapreduce.task.id",
    "mapred.task.id": "mapreduce.task.attempt.id",
    "mapred.task.is.map": "mapreduce.task.ismap",
    "mapred.task.partition": "mapreduce.task.partition",
    "mapred.work.output.dir": "mapreduce.task.output.dir",
    "map.input.file": "mapreduce.map.input.file",
    "map.input.start": "mapreduce.map.input.start",
    "map.input.length": "mapreduce.map.input.length",
}

_AS_PRINTED = "the output is what the last command prints, so have it print that separator"
_TEXT_ONLY = "commands read and write lines of text"
# Any other value of these would change Hadoop's output, so passing over it would give a wrong one.
_FIXED = {
    "stream.reduce.output.field.separator": ("\t", _AS_PRINTED),
    "mapreduce.output.textoutputformat.separator": ("\t", _AS_PRINTED),
    "mapred.textoutputformat.separator": ("\t", _AS_PRINTED),
    "textinputformat.record.delimiter": ("\n", _TEXT_ONLY),
    "stream.map.input": ("text", _TEXT_ONLY),
    "stream.map.output": ("text", _TEXT_ONLY),
    "stream.reduce.input": ("text", _TEXT_ONLY),
    "stream.reduce.output": ("text", _TEXT_ONLY),
    "stream.map.input.ignoreKey": ("true", "a mapper gets lines without their offsets"),
    _COMPRESS: ("false", "use --compress"),
}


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
    """Shell commands. With `shipped`, they run in a folder of files that came with the job."""

    mapper: str
    combiner: str | None
    reducer: str | None
    variables: Mapping[str, str]
    shipped: bool


@dataclass(frozen=True, slots=True)
class Settings:
    """`reducers` is 0 for a map-only job, and None if the run decides."""

    commands: Commands
    properties: Mapping[str, str]
    reducers: int | None
    cut: Cut
    reducer_separator: bytes
    keying: Keying
    exit_matters: bool
    budget_bytes: int

    @property
    def combiner_cut(self) -> Cut:
        """A combiner prints lines like those it reads, where a separator of its own follows the whole key."""
        return self.cut if self.reducer_separator == self.cut.separator else Cut(self.reducer_separator, 1)


def read_settings(commands: Commands, given: Mapping[str, str], budget_bytes: int) -> Settings:
    properties = {OLD_NAMES.get(name, name): value for name, value in given.items()}
    _refuse_unsupported(properties)
    if _PARTITION_FIELDS in properties:
        properties[PARTITION_KEYS] = f"-k1,{_whole(properties, _PARTITION_FIELDS, 1)}"
    keying = Keying(
        _separator(properties, KEY_SEPARATOR),
        parse_key_specs(properties.get(PARTITION_KEYS, "")),
        parse_key_specs(properties.get(SORT_KEYS, "")),
    )
    cut = Cut(_separator(properties, MAPPER_SEPARATOR), _whole(properties, KEY_FIELDS, 1))
    _check_fields(keying, cut)
    shuffles = commands.reducer or commands.combiner or keying.partition or keying.order
    return Settings(
        commands,
        properties,
        _whole(properties, REDUCERS, 0) if REDUCERS in properties else None if shuffles else 0,
        cut,
        _separator(properties, REDUCER_SEPARATOR),
        keying,
        properties.get(EXIT_MATTERS, "").lower() != "false",
        budget_bytes,
    )


def _refuse_unsupported(properties: Mapping[str, str]) -> None:
    for name, (only, cure) in _FIXED.items():
        if properties.get(name, only).lower() not in (only, ascii(only)[1:-1]):
            raise UsageError(f"-D {name}={properties[name]} is not supported: {cure}")
    if not properties.get(_COMPARATOR, "KeyFieldBasedComparator").endswith("KeyFieldBasedComparator"):
        raise UsageError(f"the Java class {properties[_COMPARATOR]} cannot run here: use --sort-key")


def _check_fields(keying: Keying, cut: Cut) -> None:
    """A spec that points past the key would quietly sort or partition by nothing."""
    wanted = max((spec.first_field for spec in keying.partition + keying.order), default=1)
    if keying.separator == cut.separator and wanted > cut.fields:
        raise UsageError(
            f"field {wanted} is to be sorted or partitioned by, but the key ends at field {cut.fields}: "
            f"give --key-fields {wanted}"
        )


def _whole(properties: Mapping[str, str], name: str, least: int) -> int:
    text = properties.get(name, str(least))
    if not text.isdecimal() or not least <= int(text) < 10**6:
        raise UsageError(f"{name} must be a whole number from {least} to 999,999, not {text!r}")
    return int(text)


def _separator(properties: Mapping[str, str], name: str) -> bytes:
    separator = os.fsencode(properties.get(name, "\t").replace("\\t", "\t"))
    if not separator or b"\n" in separator or b"\r" in separator:
        raise UsageError(f"a separator cannot be empty or hold a line ending, as {properties[name]!r} does")
    return separator
