"""What to try after the commonest mistakes, where Python's own error does not point to the cure."""

import re
from collections.abc import Sequence

from asyncmr.formats.lines import Lines
from asyncmr.plan.inputs import ListedInput

_TABLE_READ_AS_TEXT = re.compile(r"TypeError: string indices|'str' object has no attribute|text is not utf-8")
_TABLE = re.compile(r"\.(csv|jsonl|parquet)(\.\w+)?, line \d")
_ITERATOR_AS_LIST = re.compile(
    r"TypeError: .*'(\w*iterator|generator|(itertools\.)?chain)'.*(len\(\)|subscriptable)"
)


def with_advice(error: str, sources: Sequence[ListedInput]) -> str:
    if error.startswith("reduce task") and _ITERATOR_AS_LIST.search(error):
        return f"{error}\nA reducer's values are an iterator: if they fit in memory, take list(values)"
    as_lines = any(type(source.feed.reader) is Lines for source in sources)
    if as_lines and _TABLE_READ_AS_TEXT.search(error) and (table := _TABLE.search(error)):
        return f"{error}\nIf the file should not be read as lines of text, give the job read=mr.{table[1]}()"
    return error
