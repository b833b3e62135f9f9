"""The process as it was when asyncmr was imported. What a script changes later goes along with its jobs."""

import os
from contextlib import suppress

VARIABLES = dict(os.environ)
FOLDER: str | None = None
with suppress(OSError):  # It was deleted.
    FOLDER = os.getcwd()
