from collections import Counter
from random import Random

import pytest

from asyncmr.shuffle import keys
from asyncmr.shuffle.common_keys import common_keys


def estimates(values, reducers=4):
    column = keys.from_python(values)
    return {keys.key_at(column, row): rows for row, rows in common_keys(column, reducers)}


@pytest.mark.parametrize("key_of", [int, str, lambda number: (number, "x")])
@pytest.mark.parametrize("order", ["periodic", "sorted", "shuffled"])
def test_a_common_key_is_estimated_in_any_order(key_of, order):
    numbers = [number if number % 4 else 0 for number in range(512 * 16)]
    if order != "periodic":
        (list.sort if order == "sorted" else Random(1).shuffle)(numbers)
    assert estimates(list(map(key_of, numbers))) == {key_of(0): pytest.approx(2048, rel=0.2)}


def test_a_small_block_is_counted_exactly_and_distinct_keys_are_not_common():
    assert estimates(list("abracadabra")) == {key: n for key, n in Counter("abracadabra").items() if n > 1}
    assert estimates(list(range(10_000))) == {}


def test_with_many_reducers_a_smaller_share_is_found():
    numbers = [number if number % 100 else 0 for number in range(50_000)]
    assert estimates(numbers, reducers=200) == {0: pytest.approx(500, rel=0.4)}
