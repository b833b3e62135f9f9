"""Public data sets, kept beside the repository and never in it."""

from pathlib import Path

import pytest

SHARED = Path(__file__).resolve().parents[2] / "shared" / "data"


def shared(relative: str) -> Path:
    """A file or folder of the public data. Skips the test where it is absent."""
    path = SHARED / relative
    if not path.exists():
        pytest.skip(f"the public data set {relative} is not in ../shared/data")
    return path
