"""Hadoop's properties: their names, and those that cannot be honoured here.

A property that would change Hadoop's answer is either read in `settings.py` or refused here. The
others, such as memory sizes and queues, only become variables.
"""

import re
from collections.abc import Mapping
from fnmatch import fnmatchcase

from asyncmr.errors import UsageError

NAME = "mapreduce.job.name"
MAPS = "mapreduce.job.maps"
REDUCERS = "mapreduce.job.reduces"
SMALLEST_SPLIT = "mapreduce.input.fileinputformat.split.minsize"
KEY_FIELDS = "stream.num.map.output.key.fields"
MAPPER_SEPARATOR = "stream.map.output.field.separator"
REDUCER_SEPARATOR = "stream.reduce.input.field.separator"
KEY_SEPARATOR = "mapreduce.map.output.key.field.separator"
PARTITION_KEYS = "mapreduce.partition.keypartitioner.options"
PARTITION_FIELDS = "num.key.fields.for.partition"
SORT_KEYS = "mapreduce.partition.keycomparator.options"
CHECK_EXIT_STATUS = "stream.non.zero.exit.is.failure"
REPORTER_PREFIX = "stream.stderr.reporter.prefix"
VARIABLES = "stream.addenvironment"
TASK_VARIABLES = "mapred.child.env"
LONGEST_VARIABLE = "stream.jobconf.truncate.limit"
TIMEOUT = "mapreduce.task.timeout"
ATTEMPTS = ("mapreduce.map.maxattempts", "mapreduce.reduce.maxattempts")
BACKUPS = ("mapreduce.map.speculative", "mapreduce.reduce.speculative")
_PARTITIONER = "mapreduce.job.partitioner.class"
_RECURSIVE = "mapreduce.input.fileinputformat.input.dir.recursive"

OLD_NAMES = {
    "mapred.job.name": NAME,
    "mapred.map.tasks": MAPS,
    "mapred.reduce.tasks": REDUCERS,
    "mapred.min.split.size": SMALLEST_SPLIT,
    "map.output.key.field.separator": KEY_SEPARATOR,
    "mapred.text.key.partitioner.options": PARTITION_KEYS,
    "mapred.text.key.comparator.options": SORT_KEYS,
    "mapred.task.timeout": TIMEOUT,
    "mapred.map.max.attempts": ATTEMPTS[0],
    "mapred.reduce.max.attempts": ATTEMPTS[1],
    "mapred.map.tasks.speculative.execution": BACKUPS[0],
    "mapred.reduce.tasks.speculative.execution": BACKUPS[1],
    "mapred.map.child.env": "mapreduce.map.env",
    "mapred.reduce.child.env": "mapreduce.reduce.env",
    "mapred.partitioner.class": _PARTITIONER,
    "mapred.input.dir.recursive": _RECURSIVE,
    "mapred.job.id": "mapreduce.job.id",
    "mapred.tip.id": "mapreduce.task.id",
    "mapred.task.id": "mapreduce.task.attempt.id",
    "mapred.task.is.map": "mapreduce.task.ismap",
    "mapred.task.partition": "mapreduce.task.partition",
    "mapred.work.output.dir": "mapreduce.task.output.dir",
    "map.input.file": "mapreduce.map.input.file",
    "map.input.start": "mapreduce.map.input.start",
    "map.input.length": "mapreduce.map.input.length",
    "mapred.output.key.comparator.class": "mapreduce.job.output.key.comparator.class",
    "mapred.output.compress": "mapreduce.output.fileoutputformat.compress",
}

SEPARATOR_ADVICE = "the output is what the last command prints, so have it print that separator"
_TEXT_ONLY = "commands read and write lines of text"
_NO_JAVA = "a Java class cannot run here"
_SUBFOLDERS = "a folder is read with its subfolders, so name the files with a glob"
_NO_SKIPPING = "no record or task is left out, so skip bad lines in the command"
_TAB = r"\t|\\t"
_NEVER = "(?!)"

# Each entry has: property names, as globs; a regular expression for the values that are accepted, because
# they ask for what asyncmr does anyway; and what to tell the user about any other value.
_REFUSALS = (
    ("stream.reduce.output.field.separator mapred*.textoutputformat.separator", _TAB, SEPARATOR_ADVICE),
    ("mapreduce.output.fileoutputformat.compress", "false", "use --compress"),
    ("stream.map.input.ignoreKey", "true", "a mapper gets lines without their offsets"),
    ("textinputformat.record.delimiter", r"\n|\\n", _TEXT_ONLY),
    ("stream.map.input stream.map.output stream.reduce.input stream.reduce.output", "text", _TEXT_ONLY),
    ("stream.*.input.writer.class stream.*.output.reader.class", r".*\.Text(In|Out)put\w+", _TEXT_ONLY),
    ("stream.recordreader.* stream.io.identifier.resolver.class", _NEVER, _TEXT_ONLY),
    ("mapred.input.format.class mapreduce.*inputformat.class", r"(.*\.)?TextInputFormat", _TEXT_ONLY),
    ("mapred.output.format.class mapreduce.*outputformat.class", r"(.*\.)?TextOutputFormat", _TEXT_ONLY),
    (
        "mapred.*output.key.class mapred.*output.value.class "
        "mapreduce.*.output.key.class mapreduce.*.output.value.class",
        r".*\.Text",
        _TEXT_ONLY,
    ),
    (
        "mapreduce.input.keyvaluelinerecordreader.* key.value.separator.in.input.line",
        _TAB,
        "a mapper gets each line as it is",
    ),
    (
        "mapreduce.input.lineinputformat.linespermap mapred.line.input.format.linespermap",
        _NEVER,
        "input is cut by bytes; a mapper runs for each file, so cut it with `split -l` first",
    ),
    (
        "mapreduce.input.linerecordreader.line.maxlength mapred.linerecordreader.maxlength",
        "2147483647",
        _NO_SKIPPING,
    ),
    (
        "mapreduce.map.skip.maxrecords mapred.skip.map.max.skip.records mapreduce.reduce.skip.maxgroups "
        "mapred.skip.reduce.max.skip.groups mapreduce.job.skiprecords mapred.skip.on "
        "mapreduce.*.failures.maxpercent mapred.max.*.failures.percent",
        "0|false",
        _NO_SKIPPING,
    ),
    ("stream.minRecWrittenToEnableSkip_", _NEVER, _NO_SKIPPING),
    (_RECURSIVE, "true", _SUBFOLDERS),
    ("mapreduce.input.fileinputformat.input.dir.nonrecursive.ignore.subdirs", "false", _SUBFOLDERS),
    (
        "mapreduce.input.fileinputformat.inputdir mapred.input.dir mapred*.input.pathFilter.class "
        "mapreduce.input.multipleinputs.* mapred.input.dir.mappers mapred.input.dir.formats "
        "mapred*.join.expr",
        _NEVER,
        "give the inputs as arguments, which may be globs",
    ),
    (
        "fs.defaultFS fs.default.name mapreduce.job.working.dir mapred.working.dir",
        "file:/*",
        "give the inputs and the output as whole paths or URLs",
    ),
    (
        "mapreduce.job.cache.files mapreduce.job.cache.archives mapred.cache.files mapred.cache.archives "
        "tmpfiles tmparchives",
        "",
        "use --include",
    ),
    ("stream.*.streamprocessor", _NEVER, "use --mapper, --combiner or --reducer"),
    (
        "mapred.mapper.class mapred.combiner.class mapred.reducer.class mapred.map.runner.class "
        "mapreduce*.map.class mapreduce*.combine.class mapreduce*.reduce.class mapreduce.fieldsel.* "
        "mapred.data.field.separator *.output.key.value.fields.spec",
        _NEVER,
        f"{_NO_JAVA}: give a command",
    ),
    ("mapreduce.job.output.key.comparator.class", ".*KeyFieldBasedComparator", f"{_NO_JAVA}: use --sort-key"),
    (
        "mapreduce.job.*.group.comparator.class mapred.output.value.groupfn.class",
        _NEVER,
        f"{_NO_JAVA}: use --partition-key",
    ),
    (
        f"{_PARTITIONER} mapreduce.partitioner.class",
        ".*(KeyFieldBased|Hash)Partitioner",
        f"{_NO_JAVA}: use --partition-key",
    ),
    ("mapreduce.totalorderpartitioner.* total.order.partitioner.*", _NEVER, "use --reducers 1 for one order"),
    ("mapreduce.output.lazyoutputformat.* mapred.lazy.output.format", _NEVER, "every task writes its part"),
    ("*aggregate.max.num.unique.values", _NEVER, "UniqValueCount counts every value"),
)


def accepted(given: Mapping[str, str]) -> dict[str, str]:
    """The properties under their current names, with `${other.property}` expanded.

    Raises `UsageError` for one that cannot be honoured.
    """
    properties = {OLD_NAMES.get(name, name): value for name, value in given.items()}
    properties = {name: _expanded(value, properties, (name,)) for name, value in properties.items()}
    for typed in given:
        name = OLD_NAMES.get(typed, typed)
        for globs, harmless, advice in _REFUSALS:
            is_named = any(fnmatchcase(name, glob) for glob in globs.split())
            if is_named and not re.fullmatch(harmless, properties[name], re.IGNORECASE):
                raise UsageError(f"-D {typed}={properties[name]} is not supported: {advice}")
    if PARTITION_FIELDS in properties:
        properties[PARTITION_KEYS] = f"-k1,{whole(properties, PARTITION_FIELDS, 1)}"
    # That partitioner ignores the key options.
    if properties.get(_PARTITIONER, "").endswith("HashPartitioner"):
        properties.pop(PARTITION_KEYS, None)
    return properties


def whole(properties: Mapping[str, str], name: str, least: int, most: int = 999_999) -> int:
    """A property's value as an integer from `least` to `most`. `least` is also the default."""
    text = properties.get(name, str(least)).strip()
    if not re.fullmatch(r"-?[0-9]{1,30}", text) or not least <= int(text) <= most:
        raise UsageError(f"{name} must be a whole number from {least} to {most:,}, not {text!r}")
    return int(text)


def is_false(properties: Mapping[str, str], name: str) -> bool:
    return properties.get(name, "").strip().lower() == "false"


def _expanded(value: str, properties: Mapping[str, str], within: tuple[str, ...]) -> str:
    def fill(found: re.Match[str]) -> str:
        name = OLD_NAMES.get(found[1], found[1])
        if name not in properties or name in within:
            return found[0]
        return _expanded(properties[name], properties, (*within, name))

    return re.sub(r"\$\{([^}$ ]+)\}", fill, value)
