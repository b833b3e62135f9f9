"""Turns a dataset's records into the shuffle's blocks, by a key and values that are selected from each."""

from collections.abc import Generator, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice
from typing import Any

import numpy as np
import pyarrow as pa

from asyncmr import columns
from asyncmr.columns.short_keys import MAX_CHARACTERS, ShortKeys
from asyncmr.errors import ContractError
from asyncmr.shuffle import key_rule, keys
from asyncmr.shuffle.block import Block
from asyncmr.task.attempt import RunningAttempt
from asyncmr.task.call_site import NO_RECORD, CallMark, CallSite
from asyncmr.task.origin import Origin
from asyncmr.task.program import Operator, UserParts
from asyncmr.task.selectors import Selector, compile_selection
from asyncmr.task.sources.table_fields import with_fields
from asyncmr.task.streams import BlockStream, RecordStream, Stream, blocks_of

_TEXTS_AT_ONCE = 8192


@dataclass(frozen=True, slots=True)
class KeyBy(Operator):
    """Gives `(key, value)` for each record. With no `key`, all records have the key 0.

    The value is what `value` selects, a tuple if that is a tuple of selectors, or None if it is None.
    `rank` selects what the values of a key are sorted by.
    """

    origin: Origin
    key: Selector | None
    value: Selector | tuple[Selector, ...] | None
    rank: Selector | None = None

    def apply(self, attempt: RunningAttempt, stream: Stream) -> Stream:
        selectors = self._selectors()
        fields = dict.fromkeys(field for each in selectors for field in each.fields)

        def blocks() -> Iterator[Block]:
            parts = (
                with_fields(stream, fields) if fields and all(each.fields for each in selectors) else [stream]
            )
            return chain.from_iterable(self._blocks(attempt, part) for part in parts)

        return BlockStream(blocks)

    def _blocks(self, attempt: RunningAttempt, stream: Stream) -> Iterator[Block]:
        if not stream.is_columnar or any(each.function for each in self._selectors()):
            yield from self._from_records(attempt, stream)
            return
        for batch in filter(len, stream.batches()):
            column = columns.from_arrow(batch) if isinstance(batch, pa.RecordBatch) else batch
            if (block := self._from_column(column)) is None:
                yield from self._from_records(attempt, RecordStream(partial(columns.records, column)))
            else:
                yield block
            del batch, column, block  # Free them before the next ones are made.

    def user_parts(self) -> UserParts:
        return [(f"a function of {self.origin}", each.function) for each in self._selectors()]

    def _selectors(self) -> list[Selector]:
        values = self.value if isinstance(self.value, tuple) else (self.value,)
        return [each for each in (self.key, *values, self.rank) if each is not None]

    def _from_column(self, column: pa.Array) -> Block | None:
        """None if the column does not hold each selected field as a column of its own, or has a bad key."""
        names = pa.array(np.zeros(len(column), np.int64)) if self.key is None else self.key.key_column(column)
        ranks = None if self.rank is None else self.rank.key_column(column)
        if isinstance(self.value, tuple):
            members = [each.value_column(column) for each in self.value]
            values = None if any(each is None for each in members) else columns.tuples(members)
        else:
            values = pa.nulls(len(column)) if self.value is None else self.value.value_column(column)
        if names is None or values is None or (self.rank is not None and ranks is None):
            return None
        try:
            return Block(keys.from_column(names), values, None if ranks is None else keys.from_column(ranks))
        except ContractError:
            return None

    def _from_records(self, attempt: RunningAttempt, records: Stream) -> Iterator[Block]:
        key = 0 if self.key is None else self.key.as_key()
        value = self.value if self.rank is None else (self.value, self.rank.as_key())
        site = CallSite(attempt, self.origin, records, self._selectors())
        if self.key == Selector() and value in (None, Selector()):
            rest = yield from _while_short_text(site.records(), are_values=value is not None)
            site = CallSite(attempt, self.origin, site.giving(lambda: rest), self._selectors())
        selection = compile_selection((key, value))
        if site.is_skipping:
            pairs = site.map(lambda record: self._checked(*selection.select(record))).records()
        else:
            pairs = selection.select_each(
                site.records(), lambda error, record: site.fail(error, site.mark(record))
            )
        blocks = _blaming_the_record(pairs)
        yield from blocks if self.rank is None else map(partial(self._with_ranks, site), blocks)

    def _checked(self, key: Any, value: Any) -> tuple[Any, Any]:
        """A key that cannot be one has to fail within the call, for its record to be skipped."""
        if self.rank is not None:
            key_rule.plain(value[1])
        return key_rule.plain(key), value

    def _with_ranks(self, site: CallSite, block: Block) -> Block:
        """From a block whose values are `(value, rank)`."""
        values, ranks = (Selector(fields=(place,)).values_of(block.values) for place in (0, 1))
        try:
            ranks = keys.from_column(ranks)
        except ContractError as error:
            refusal = ContractError(f"records are sorted as keys are, and {error}")
            site.fail(refusal, CallMark(self.origin, NO_RECORD, None), can_skip=False)
        return Block(block.keys, values, ranks)


def _while_short_text(records: Iterator[Any], are_values: bool) -> Generator[Block, None, Iterator[Any]]:
    """A fast path for records that are their own keys, such as words.

    It yields blocks until a record is not a short `str`, and returns the remaining records.
    """
    while True:
        gathered, others = ShortKeys(), []
        add_length, write = gathered.append, gathered.text.write
        for record in islice(records, _TEXTS_AT_ONCE):
            if type(record) is str and len(record) <= MAX_CHARACTERS:
                add_length(write(record))
            else:
                others.append(record)
                break
        if gathered:
            texts = gathered.take(len(gathered))
            yield Block(keys.from_column(texts), texts if are_values else pa.nulls(len(texts)))
        if len(gathered) < _TEXTS_AT_ONCE:
            return chain(others, records)


def _blaming_the_record(pairs: Iterator[Any]) -> Iterator[Block]:
    """`blocks_of(pairs)`, but a refusal of a key or a value is thrown into the generator of the pairs.

    That is still paused at the record which gave the pair, so it can name the record.
    """
    try:
        yield from blocks_of(pairs)
    except ContractError as error:
        if isinstance(pairs, Generator):
            pairs.throw(error)
        raise
