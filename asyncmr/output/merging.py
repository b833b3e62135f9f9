"""`--overwrite-partitions`: adds the partitions that a job does not write to its commit's plan."""

from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from asyncmr.errors import UsageError
from asyncmr.formats.hive.columns import NO_TYPE, Column, fields_of
from asyncmr.output.commit_plan import CommitPlan, with_named
from asyncmr.output.contents import Contents
from asyncmr.output.receipt import Entry, Receipt, read_receipt
from asyncmr.output.refusals import check_partitions_known
from asyncmr.storage.listing import is_hidden
from asyncmr.wire.attempts import TableSchema

_ADVICE = "Nothing was changed. To replace the whole table, use --overwrite"


def keeping_partitions(output: str, plan: CommitPlan) -> CommitPlan:
    """The plan, changed to keep all that the job does not replace. Raises `UsageError` on a mismatch."""
    contents, old = Contents.read(output), read_receipt(output)
    check_partitions_known(contents)
    if old:
        check_same_shape(output, old, list(plan.named))
    if not plan.named:
        return replace(plan, receipt=_merged(contents, old, plan.receipt)) if old else plan
    named = {name: _merged_named(f"{output}/{name}", new) for name, new in plan.named.items()}
    for name in old.output_names if old else ():
        if name not in named and (unwritten := read_receipt(f"{output}/{name}")):
            files, extra_files = (
                _as_kept(unwritten.files, unwritten),
                _as_kept(unwritten.extra_files, unwritten),
            )
            named[name] = replace(unwritten, files=files, extra_files=extra_files)
    return with_named(plan, named)


def check_same_shape(output: str, old: Receipt, names: Sequence[str]) -> None:
    """Partitions cannot be kept between a single table and named outputs. `names` are the new job's."""
    if old.output_names and not names:
        theirs = ", ".join(old.output_names)
        raise UsageError(f"{output} holds the named outputs {theirs}, and this job has no names. {_ADVICE}")
    if old.files and names:
        raise UsageError(f"{output} is a single output, and this job writes {', '.join(names)}. {_ADVICE}")


def _merged_named(folder: str, new: Receipt) -> Receipt:
    """A named output that has no partitions, before or after, is replaced whole."""
    old = read_receipt(folder)
    if old and (old.partition_by or new.partition_by):
        return _merged(Contents.read(folder), old, new)
    if new.partition_by:
        check_partitions_known(Contents.read(folder))
    return new


def _as_kept(entries: Iterable[Entry], old: Receipt) -> tuple[Entry, ...]:
    return tuple(replace(entry, job=entry.job or old.job) for entry in entries)


def _merged(contents: Contents, old: Receipt, new: Receipt) -> Receipt:
    """`new`, with the old parts of each partition that it has no parts for."""
    output = contents.output
    if new.files:
        names, dialect = [name for name, _ in new.partition_by], new.table.dialect if new.table else ""
        check_layout(output, old, names, new.files[0].name, dialect)
    else:  # Every part is an old one, so the old reader is the right one.
        new = replace(new, reader=old.reader or new.reader)
    if old.files and old.table:  # If the job wrote no rows it has no table, and the old one stays.
        new = replace(new, table=_common_table(output, old.table, new.table or old.table))
    listed = set(old.names)
    replaced = _equal_folders(_folders(entry.name for entry in new.files), _folders(listed), new)
    for name in contents.names:
        if name not in listed and _folder(name) in replaced and not is_hidden(name):
            raise contents.not_ours(name)  # Its rows would be read along with the new ones.
    # Users drop old data by deleting a partition's folder, so a partition with no file left is forgotten.
    # One that has lost only some of its files stays listed, and `asyncmr verify` reports them.
    staying = _folders(listed.intersection(contents.file_sizes)) - replaced
    kept = _as_kept((entry for entry in old.files if _folder(entry.name) in staying), old)
    return replace(new, files=tuple(sorted([*kept, *new.files], key=lambda entry: _folder(entry.name))))


def check_layout(
    output: str, old: Receipt, partition_by: Sequence[str], part_name: str, dialect: str
) -> None:
    """Compare the old table with all that is known of the new parts before the job has run."""
    theirs = [name for name, _ in old.partition_by]
    if theirs != list(partition_by) and (old.files or old.outputs):
        has = f"is partitioned by {theirs}" if theirs else "was not written with partition_by="
        raise UsageError(f"{output} {has}, and this job's writer has {list(partition_by)}. {_ADVICE}")
    if old.files and (kind := _format(old.files[0].name)) != _format(part_name):
        raise UsageError(
            f"{output} holds .{kind} files, and this job writes .{_format(part_name)}. {_ADVICE}"
        )
    if old.files and old.table and old.table.dialect != dialect:
        raise UsageError(
            f"{output} was written with {old.table.dialect or 'the default options'}, and this job's writer "
            f"has {dialect or 'the default options'}. {_ADVICE}"
        )


def _common_table(output: str, old: TableSchema, new: TableSchema) -> TableSchema:
    def mismatch(name: str, problem: str) -> UsageError:
        return UsageError(f"the new partitions do not fit {output}: the column {name!r} {problem}. {_ADVICE}")

    partition_by = []
    for (name, theirs), (_, ours) in zip(old.partition_by, new.partition_by, strict=True):
        if theirs != ours and NO_TYPE not in (theirs, ours):
            raise mismatch(name, f"is {theirs} there, and {ours} in this job")
        partition_by.append((name, ours if theirs == NO_TYPE else theirs))
    old_types, new_types = dict(old.columns), dict(new.columns)
    for name in old_types | new_types:
        if name not in old_types or name not in new_types:
            raise mismatch(name, "is new" if name in new_types else "is missing")
        if old_types[name] != new_types[name]:
            types = f"is {old_types[name]} there, and {new_types[name]} in this job"
            raise mismatch(name, f"{types}. If its values fit the table's type, give the writer that schema=")
    for theirs, ours in zip(old_types, new_types, strict=True):
        if theirs != ours:
            raise mismatch(ours, f"comes where {theirs!r} is there: give the writer columns= in their order")
    return replace(old, partition_by=tuple(partition_by))


def _equal_folders(written: set[str], others: set[str], receipt: Receipt) -> set[str]:
    """`written`, and those of `others` that stand for equal values, as `x=1.50` does for `x=1.5`."""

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
