"""Reading Parquet a bounded number of bytes at a time."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, BinaryIO, Protocol

import numpy as np
import pyarrow as pa

from asyncmr.columns import dicts, pieces, to_values
from asyncmr.columns.arrow_values import HasNanoseconds, Nanoseconds
from asyncmr.columns.widening import ColumnTypeError, arrays_in, common_type
from asyncmr.errors import InputError
from asyncmr.formats.base import Batch, Split, brief
from asyncmr.formats.parquet.batches import decoded, parquet_file

# The Arrow data that becomes Python objects at once, which are several times as large. Rows with many
# columns get more, since each column costs a call into Arrow.
_CHUNK_BYTES = 256 << 10
_CHUNK_BYTES_PER_COLUMN = 4 << 10
_CHUNK_ROWS = 2048
_INT96_ROWS = 32 << 10
_PAST_ANY_PYTHON_TIME = 2**58


class ReadOptions(Protocol):
    @property
    def columns(self) -> Sequence[str] | None: ...

    @property
    def nanoseconds(self) -> Nanoseconds: ...


def splits(whole: Split, target_bytes: int, columns: Sequence[str] | None) -> Iterator[Split]:
    with _opened(whole, columns) as parquet:
        metadata = parquet.metadata
    groups = [metadata.row_group(number) for number in range(metadata.num_row_groups)]
    total_rows = max(1, sum(group.num_rows for group in groups))
    start = rows_before = rows = 0
    for end, group in enumerate(groups, 1):
        rows += group.num_rows
        size_bytes = whole.size_bytes * rows // total_rows
        if size_bytes >= target_bytes or end == len(groups):
            yield Split(whole.file, start, end, size_bytes, detail=rows_before)
            start, rows_before, rows = end, rows_before + rows, 0


def schema_of(splits: Iterable[Split], columns: Sequence[str] | None) -> bytes | None:
    """One serialized schema with the columns of all the files. If types conflict, the earlier file wins."""
    fields: dict[str, pa.Field] = {}
    for split in splits:
        # A file that cannot be read is for the task that reads it to report.
        with suppress(InputError), _opened(split, None, "ns") as parquet:
            for field in parquet.schema_arrow:
                known = fields.setdefault(field.name, field)
                with suppress(ColumnTypeError):
                    kind = common_type(known.type, field.type)
                    fields[field.name] = pa.field(field.name, kind, known.nullable or field.nullable)
    chosen = [fields[name] for name in columns or fields if name in fields]
    return bytes(pa.schema(chosen).serialize().to_pybytes()) if chosen else None


def names_and_row_count(split: Split) -> tuple[list[str], int]:
    """The names of the file's columns, and the number of rows in the split."""
    with _opened(split, ()) as parquet:
        groups = range(parquet.num_row_groups)[split.start : split.end]
        return parquet.schema_arrow.names, sum(parquet.metadata.row_group(each).num_rows for each in groups)


def batches(options: ReadOptions, split: Split, target_bytes: int) -> Iterator[Batch]:
    for batch in _decoded(options, split):
        yield from pieces(batch, target_bytes, len(batch))


def chunks(options: ReadOptions, split: Split) -> Iterator[list[dict[str, Any]]]:
    for batch in _decoded(options, split):
        names = batch.schema.names
        for piece in pieces(batch, max(_CHUNK_BYTES, _CHUNK_BYTES_PER_COLUMN * len(names)), _CHUNK_ROWS):
            members = zip(names, piece.columns, strict=True)
            yield dicts(names, [_values(options, split, name, member) for name, member in members])


def _decoded(options: ReadOptions, split: Split) -> Iterator[Batch]:
    if not split.file.size_bytes:
        return
    int96_unit = "ns" if options.nanoseconds == "numpy" else "us"
    with _opened(split, options.columns, int96_unit) as parquet, split.open() as ahead:
        groups = range(parquet.num_row_groups)[split.start : split.end]
        if groups and options.nanoseconds != "drop":
            _check_int96(options, split, parquet, ahead, groups)
        yield from decoded(parquet, ahead, groups, options.columns)


def _check_int96(options: ReadOptions, split: Split, parquet: Any, stream: BinaryIO, groups: range) -> None:
    """Refuse INT96 times, as older Spark writes them, if reading would change them.

    They have nanoseconds and any year. Arrow silently loses the digits when it reads microseconds, and
    wraps the year when it reads nanoseconds. So the column is read both ways, and the results are compared.
    """
    leaves = map(parquet.schema.column, range(len(parquet.schema)))
    paths = [leaf.path for leaf in leaves if leaf.physical_type == "INT96"]
    if options.columns is not None:
        paths = [path for path in paths if any(f"{path}.".startswith(f"{name}.") for name in options.columns)]
    if not paths:
        return
    readers = (
        parquet_file(stream, unit).iter_batches(_INT96_ROWS, groups, paths, False) for unit in ("us", "ns")
    )
    for both in zip(*readers, strict=True):
        for (path, coarse), (_, fine) in zip(
            *(arrays_in(each.to_struct_array()) for each in both), strict=True
        ):
            if not pa.types.is_timestamp(coarse.type):
                continue
            micro, nano = (each.drop_null().view(pa.int64()).to_numpy() for each in (coarse, fine))
            if options.nanoseconds == "numpy" and (nano // 1000 != micro).any():
                raise InputError(
                    f"{split.path}: the column {path[0]!r} holds a time outside the years 1678 to 2261, "
                    'which NumPy cannot give in nanoseconds. Read with mr.parquet(nanoseconds="drop").'
                )
            finer = nano[(nano != micro * 1000) & (np.abs(micro) < _PAST_ANY_PYTHON_TIME)]
            if options.nanoseconds == "refuse" and len(finer):
                raise _has_nanoseconds(split, path[0], str(finer.view("M8[ns]")[0]))


def _has_nanoseconds(split: Split, name: str, example: str) -> InputError:
    return InputError(
        f"{split.path}: the column {name!r} holds nanoseconds ({example}), which Python's times cannot. "
        'Read with mr.parquet(nanoseconds="numpy") to keep them, or nanoseconds="drop".'
    )


def _values(options: ReadOptions, split: Split, name: str, column: Batch) -> list[Any]:
    try:
        return to_values(column, options.nanoseconds)
    except HasNanoseconds as error:
        raise _has_nanoseconds(split, name, error.example) from None
    except (ValueError, OverflowError, pa.ArrowException) as error:
        raise InputError(
            f"{split.path}: the column {name!r} holds a value that Python cannot ({error}). "
            "Leave it out with columns=, or use map_batches."
        ) from None


@contextmanager
def _opened(split: Split, columns: Sequence[str] | None, int96_unit: str = "us") -> Iterator[Any]:
    with split.open() as stream:
        try:
            parquet = parquet_file(stream, int96_unit)
            if parquet.num_row_groups:
                _check_columns(split.path, parquet.schema_arrow.names, columns)
            yield parquet
        except (pa.ArrowException, OSError) as error:
            # An errno means that reading failed, not that the data is bad.
            if getattr(error, "errno", None) or isinstance(error, MemoryError):
                raise
            raise InputError(
                f"{split.path} is cut short, damaged or not Parquet ({str(error).strip()}). "
                "Copy it again, or give the job the reader that fits it."
            ) from None


def _check_columns(path: str, names: list[str], columns: Sequence[str] | None) -> None:
    for name in names if columns is None else columns:
        if name not in names:
            raise InputError(
                f"{path} has no column {name!r}. Choose columns= from {brief(', '.join(names))}."
            )
        if names.count(name) > 1:
            raise InputError(f"{path} has several columns named {name!r}. Leave them out with columns=.")
