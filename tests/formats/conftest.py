import itertools

import pytest


@pytest.fixture
def save(tmp_path):
    """Saves text or bytes as a new file, so that no cache can mistake it for an earlier one."""
    numbers = itertools.count()

    def save(data, name="input.txt"):
        path = tmp_path / f"{next(numbers)}-{name}"
        path.write_bytes(data.encode() if isinstance(data, str) else data)
        return path

    return save
