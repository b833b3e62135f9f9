"""Casts an Arrow array to another type without changing any value, or says which value would change.

Arrow's own cast silently turns numbers into text, shifts times between naive and zoned, rounds, and drops
the fields that a struct's new type lacks.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from asyncmr.columns import containers, mixed
from asyncmr.columns.widening import (
    ITEM,
    KEY,
    NUMBERS,
    VALUE,
    ColumnTypeError,
    Path,
    example_of,
    family,
    inner_fields,
)

NO_FIELDS = "_empty"
"""Parquet cannot store a struct with no fields, so such a struct gets this one, which is always null."""


class ValueDoesNotFit(ColumnTypeError):
    def __init__(self, path: Path, value: str, kind: pa.DataType) -> None:
        super().__init__(path, f"holds {value}, which is not a value of type {kind}")
        self.value, self.kind = value, kind


class NullNotAllowed(ColumnTypeError):
    def __init__(self, path: Path) -> None:
        super().__init__(path, "holds None, but is not nullable")


def conformed(array: pa.Array, kind: pa.DataType, path: Path = (), rounds: bool = False) -> pa.Array:
    """The array in the type `kind`. Raises `ColumnTypeError`, naming `path`, if a value would change.

    With `rounds`, a float may become the nearest float of a narrower type.
    """
    if array.type == kind:
        return array
    if array.null_count == len(array):
        return _nulls(len(array), kind)
    if isinstance(array, pa.DictionaryArray):
        return conformed(array.dictionary_decode(), kind, path, rounds)
    if isinstance(array, pa.ExtensionArray):
        return conformed(array.storage, kind, path, rounds)
    if isinstance(kind, pa.BaseExtensionType):
        return pa.ExtensionArray.from_storage(kind, conformed(array, kind.storage_type, path, rounds))
    if pa.types.is_dictionary(kind):
        encoded = conformed(array, kind.value_type, path, rounds).dictionary_encode()
        if len(encoded.dictionary) > np.iinfo(kind.index_type.to_pandas_dtype()).max:
            raise ValueDoesNotFit(path, f"{len(encoded.dictionary)} different values", kind)
        return encoded.cast(kind)
    families = family(array.type), family(kind)
    if families == ("struct", "struct"):
        return _struct(array, kind, path, rounds)
    if families == ("struct", "map") and set(array.type.names) <= {NO_FIELDS}:
        return pa.array([[] if is_valid else None for is_valid in array.is_valid().to_pylist()], kind)
    if families in (("list", "list"), ("map", "map"), ("list", "map")):
        return _lists(array, kind, path, rounds)
    if (cast := _cast(array, kind, rounds)) is not None:
        return cast
    while len(array) > 1:  # Bisect to find the first value that does not fit.
        half = array[: len(array) // 2]
        is_here = half.null_count < len(half) and _cast(half, kind, rounds) is None
        array = half if is_here else array[len(half) :]
    raise ValueDoesNotFit(path, example_of(array), kind)


def _nulls(rows: int, kind: pa.DataType) -> pa.Array:
    if not pa.types.is_struct(kind) or all(field.nullable for field in kind):
        return pa.nulls(rows, kind)
    blanks = mixed.blank(kind).take(np.zeros(rows, np.int64))
    return pa.StructArray.from_arrays(blanks.flatten(), fields=list(kind), mask=pa.repeat(True, rows))


def _field(array: pa.Array, field: pa.Field, path: Path, rounds: bool) -> pa.Array:
    if array.null_count and not field.nullable:
        raise NullNotAllowed(path)
    return conformed(array, field.type, path, rounds)


def _struct(array: pa.Array, kind: pa.DataType, path: Path, rounds: bool) -> pa.Array:
    present = array.drop_null() if array.null_count else array
    given, fields = dict(zip(array.type.names, present.flatten(), strict=True)), inner_fields(kind)
    for name, member in given.items():
        if name not in fields and (name != NO_FIELDS or member.null_count < len(member)):
            raise ColumnTypeError((*path, name), f"holds {example_of(member)}, but is not among the schema's")
    absent = pa.nulls(len(present))
    members = [
        _field(given.get(name, absent), field, (*path, name), rounds) for name, field in fields.items()
    ]
    if not array.null_count:
        return pa.StructArray.from_arrays(members, fields=list(kind))
    # Parquet refuses a null in a required field even where the whole struct is null. So in those rows, such
    # a field repeats a neighbouring row's value.
    rows = np.maximum(np.cumsum(array.is_valid().to_numpy(zero_copy_only=False)) - 1, 0)
    padding = pa.array(rows, mask=array.is_null().to_numpy(zero_copy_only=False))
    members = [
        member.take(padding if field.nullable else rows) for member, field in zip(members, kind, strict=True)
    ]
    return pa.StructArray.from_arrays(members, fields=list(kind), mask=array.is_null())


def _lists(array: pa.Array, kind: pa.DataType, path: Path, rounds: bool) -> pa.Array:
    if array.null_count:
        is_null = array.is_null().to_numpy(zero_copy_only=False)
        present = _lists(array.drop_null(), kind, path, rounds)
        return present.take(pa.array(np.cumsum(~is_null) - 1, mask=is_null))
    if isinstance(array, pa.FixedSizeListArray):
        offsets, items = np.arange(len(array) + 1) * array.type.list_size, array.flatten()
    else:
        offsets, items = containers.offsets_and_items(array)
    fields = inner_fields(kind)
    if pa.types.is_map(kind):
        members = items.flatten() if pa.types.is_map(array.type) else _keys_and_values(items)
        if members is None:
            raise ValueDoesNotFit(path, example_of(array.filter(np.diff(offsets) > 0)), kind)
        steps = zip((KEY, VALUE), members, strict=True)
        keys, values = (_field(member, fields[step], (*path, step), rounds) for step, member in steps)
        return pa.MapArray.from_arrays(offsets, keys, values, kind)
    items = _field(items, fields[ITEM], (*path, ITEM), rounds)
    if not pa.types.is_fixed_size_list(kind):
        return (pa.LargeListArray if pa.types.is_large_list(kind) else pa.ListArray).from_arrays(
            offsets, items, kind
        )
    if len(wrong := np.flatnonzero(np.diff(offsets) != kind.list_size)):
        raise ValueDoesNotFit(path, example_of(array[wrong[0] :]), kind)
    return pa.FixedSizeListArray.from_arrays(items, type=kind)


def _keys_and_values(pairs: pa.Array) -> list[pa.Array] | None:
    """The first and the second members of lists of two; None for anything else."""
    if not len(pairs):
        return [pa.nulls(0)] * 2
    if (
        family(pairs.type) != "list"
        or pairs.null_count
        or (pc.list_value_length(pairs).to_numpy() != 2).any()
    ):
        return None
    return [pc.list_element(pairs, place) for place in (0, 1)]


def _cast(array: pa.Array, kind: pa.DataType, rounds: bool) -> pa.Array | None:
    """The array cast to a type that is not nested, or None if a value would change."""
    source, target = family(array.type), family(kind)
    if source != target and not {source, target} <= NUMBERS:
        return None
    try:
        if "float" in (source, target):
            return _cast_floats(array, kind, rounds)
        # Arrow casts integers only to a decimal type that could hold all of them.
        if source == "integer" and target == "decimal":
            array = array.cast(pa.decimal128(20, 0))
        return None if target == "decimal" and _is_too_large(array, kind) else array.cast(kind)
    except pa.ArrowInvalid, pa.ArrowNotImplementedError:
        return None


def _is_too_large(decimals: pa.Array, kind: pa.DataType) -> bool:
    """Whether a value has too many digits before its point for `kind`.

    Arrow's safe cast misses this: a decimal can overflow as it gains places, and only the result is
    checked.
    """
    whole_digits = kind.precision - kind.scale
    if decimals.type.precision - decimals.type.scale <= whole_digits:
        return False
    extremes = pc.min_max(decimals.cast(pa.decimal256(76, decimals.type.scale))).as_py().values()
    return any(value and value.adjusted() >= whole_digits for value in extremes)


def _cast_floats(array: pa.Array, kind: pa.DataType, rounds: bool) -> pa.Array | None:
    source, target = family(array.type), family(kind)
    if "decimal" in (source, target):  # Cast through text, so that the float 0.1 is the decimal 0.1.
        cast = array.cast(pa.string()).cast(kind)
        may_round = rounds and target == "float"
        return cast if may_round or cast.cast(pa.string()).cast(array.type) == array else None
    wide = array.cast(pa.float64(), safe=False)
    if target == "integer":
        return wide.cast(kind)
    cast = wide.cast(kind, safe=False)
    before, after = (each.drop_null().to_numpy() for each in (array, cast))
    with np.errstate(all="ignore"):
        if source == "integer":
            is_kept = (np.abs(after) < np.float64(np.iinfo(before.dtype).max + 1)) & (
                after.astype(before.dtype) == before
            )
        else:
            is_kept = np.isinf(after) == np.isinf(before) if rounds else (after == before) | np.isnan(before)
    return cast if is_kept.all() else None
