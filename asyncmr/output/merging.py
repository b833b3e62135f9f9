"""`--overwrite-partitions`: the receipt of a table in which one job has replaced some partitions."""

from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from asyncmr.errors import UsageError
from asyncmr.formats.hive.columns import NO_TYPE, Column, fields_of
from asyncmr.output.contents import Contents
from asyncmr.output.receipt import Receipt
from asyncmr.storage.listing import is_hidden
from asyncmr.wire.attempts import TableSchema

_CURE = "Nothing was changed. To replace the whole table, use --overwrite"


def merged(contents: Contents, old: Receipt, new: Receipt) -> Receipt:
    """`new`, with the old parts of each partition that it has none for. Raises `UsageError` on a misfit."""
    output = contents.output
    if new.files:
        names, dialect = [name for name, _ in new.partition_by], new.table.dialect if new.table else ""
        check_layout(output, old, names, new.files[0].name, dialect)
    if old.files and old.table:  # A job with no rows has no types to compare.
        new = replace(new, table=_common_table(output, old.table, new.table or old.table))
    listed = set(old.names)
    replaced = _equal_folders(_folders(entry.name for entry in new.files), _folders(listed), new)
    for name in contents.names:
        if name not in listed and _folder(name) in replaced and not is_hidden(name):
            raise contents.not_ours(name)  # Its rows would be read along with the new ones.
    # Deleting a partition's folder is how old data is dropped. A single missing part is for `verify` to show.
    staying = _folders(listed.intersection(contents.file_sizes)) - replaced
    kept = [replace(entry, job=entry.job or old.job) for entry in old.files if _folder(entry.name) in staying]
    return replace(new, files=tuple(sorted([*kept, *new.files], key=lambda entry: _folder(entry.name))))


def check_layout(
    output: str, old: Receipt, partition_by: Sequence[str], part_name: str, dialect: str
) -> None:
    """What can be compared before the job has run."""
    theirs = [name for name, _ in old.partition_by]
    if theirs != list(partition_by) and (old.files or old.outputs):
        has = f"is partitioned by {theirs}" if theirs else "was not written with partition_by="
        raise UsageError(f"{output} {has}, and this job's writer has {list(partition_by)}. {_CURE}")
    if old.files and (kind := _format(old.files[0].name)) != _format(part_name):
        raise UsageError(f"{output} holds .{kind} files, and this job writes .{_format(part_name)}. {_CURE}")
    if old.files and old.table and old.table.dialect != dialect:
        raise UsageError(
            f"{output} was written with {old.table.dialect or 'the default options'}, and this job's writer "
            f"has {dialect or 'the default options'}. {_CURE}"
        )


def _common_table(output: str, old: TableSchema, new: TableSchema) -> TableSchema:
    def misfit(name: str, problem: str) -> UsageError:
        return UsageError(f"the new partitions do not fit {output}: the column {name!r} {problem}. {_CURE}")

    partition_by = []
    for (name, theirs), (_, ours) in zip(old.partition_by, new.partition_by, strict=True):
        if theirs != ours and NO_TYPE not in (theirs, ours):
            raise misfit(name, f"is {theirs} there, and {ours} in this job")
        partition_by.append((name, ours if theirs == NO_TYPE else theirs))
    old_types, new_types = dict(old.columns), dict(new.columns)
    for name in old_types | new_types:
        if name not in old_types or name not in new_types:
            raise misfit(name, "is new" if name in new_types else "is missing")
        if old_types[name] != new_types[name]:
            types = f"is {old_types[name]} there, and {new_types[name]} in this job"
            raise misfit(name, f"{types}. If its values fit the table's type, give the writer that schema=")
    for theirs, ours in zip(old_types, new_types, strict=True):
        if theirs != ours:
            raise misfit(ours, f"comes where {theirs!r} is there: give the writer columns= in their order")
    return replace(old, partition_by=tuple(partition_by))


def _equal_folders(written: set[str], others: set[str], receipt: Receipt) -> set[str]:
    """`written`, and the others that spell the same values in another way, as `1.50` does for `1.5`."""

    def values(folder: str) -> tuple[object, ...]:
        texts = fields_of(folder)
        return tuple(Column(name, kind).value(texts.get(name), {}) for name, kind in receipt.partition_by)

    if not {"float", "Decimal", "datetime"}.intersection(kind for _, kind in receipt.partition_by):
        return written
    new_values = set(map(values, written))
    return written | {folder for folder in others if fields_of(folder) and values(folder) in new_values}


def _folder(name: str) -> str:
    return name.rpartition("/")[0]


def _folders(names: Iterable[str]) -> set[str]:
    return set(map(_folder, names))


def _format(name: str) -> str:
    """The first of a part's extensions, since compression may differ from part to part."""
    return name.rpartition("/")[2].partition(".")[2].partition(".")[0]
