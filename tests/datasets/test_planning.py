"""What the planner fuses and shares."""

import pytest

from tests.datasets.running import LAYOUTS, computed, from_files


@pytest.mark.parametrize("layout", LAYOUTS)
def test_two_outputs_are_written_from_one_read(layout, tmp_path):
    records = [{"n": number} for number in range(100)]
    both = from_files(tmp_path / "in", records)
    assert computed({"a": both, "b": both}, **layout) == {"a": records, "b": records}
