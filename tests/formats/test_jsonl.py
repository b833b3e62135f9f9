import datetime
import json

import numpy as np
import pyarrow as pa
import pytest

from asyncmr.errors import ContractError, InputError
from asyncmr.formats.jsonl import Jsonl
from asyncmr.formats.limits import MAX_NESTING
from tests.formats.files import WHOLE, positions, read, read_batches, written


def test_splits_of_any_size_add_up_to_the_file(save):
    text = '\ufeff{"a":"\u2028é"}\r\n\n [1, 2.5] \n  \nnull\n12345678901234567890123'
    path = save(text)
    for size in range(1, len(text) + 5):
        assert read(Jsonl(), path, size) == [{"a": "\u2028é"}, [1, 2.5], None, 12345678901234567890123]
        assert positions(Jsonl(), path, size) == ["line 1", "line 3", "line 5", "line 6"]


@pytest.mark.parametrize("bad", ["{", '{"a":1}{"a":2}', '{"a":1},', "{'a':1}", '{"a":\n1}'])
@pytest.mark.parametrize("reading", [read, read_batches])
def test_a_bad_line_is_named(save, bad, reading):
    with pytest.raises(InputError, match=r"input.txt, line 3: "):
        reading(Jsonl(), save(f'{{"a":0}}\n\n{bad}\n{{"a":3}}\n'))


@pytest.mark.parametrize("reading", [read, read_batches])
def test_nesting_has_a_limit_that_ignores_strings_and_siblings(save, reading):
    def nested(depth):
        return '{"a":' * depth + "1" + "}" * depth

    for line in (nested(MAX_NESTING), json.dumps({"a": '\\"[' * 999, "b": [[1]] * 999})):
        assert reading(Jsonl(), save(line)) == [json.loads(line)]
    for depth in (MAX_NESTING + 1, 100_000):
        with pytest.raises(InputError, match="line 2: the value is nested more than"):
            reading(Jsonl(), save("{}\n" + nested(depth)))


@pytest.mark.parametrize("size", [7, WHOLE])
def test_batches_hold_what_map_sees(save, size):
    rows = [{"day": "2024-01-02", "n": number, "in": {"days": ["2024-01-03"]}} for number in range(3)]
    assert read_batches(Jsonl(), save("\n\n".join(map(json.dumps, rows))), size) == rows


def test_objects_with_no_fields_are_still_rows(save):
    assert read_batches(Jsonl(), save("{}\n{}\n")) == [{}, {}]


def test_a_schema_settles_values_that_fit_no_table(save):
    path = save('{"a":1,"b":1}\n{"a":2,"b":"x"}\n')
    with pytest.raises(InputError, match="schema="):
        read_batches(Jsonl(), path)
    assert read_batches(Jsonl(schema=pa.schema({"a": pa.int8()})), path) == [{"a": 1}, {"a": 2}]
    with pytest.raises(InputError, match="line 2: map_batches needs a JSON object"):
        read_batches(Jsonl(), save("{}\nnull\n"))


def test_values_that_json_lacks():
    records = ["é\n", ("k", np.int64(1)), {"d": datetime.date(2024, 1, 2), "s": {2, 1}}]
    assert written(Jsonl(), records).decode() == '"é\\n"\n["k",1]\n{"d":"2024-01-02","s":[1,2]}\n'
    with pytest.raises(ContractError, match=r"object has no text form.*mr.pairs"):
        written(Jsonl(), [{"a": object()}])
