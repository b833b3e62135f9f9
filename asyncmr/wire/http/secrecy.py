"""Keeps the token away from tasks, whose logs can be read with the dashboard's key alone.

This imports little, because the slots' template is started before anything else is loaded.
"""

import os

TOKEN_VARIABLE = "ASYNCMR_TOKEN"

_MASK = "[token]"
# A shorter token would match ordinary words and numbers, and the gaps would spell it out.
_SHORTEST_MASKED_CHARACTERS = 8


def environment_without_token() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if name != TOKEN_VARIABLE}


class Mask:
    """For what a task prints or raises: it may have come by the token in a file or another variable."""

    def __init__(self, token: str | None) -> None:
        self._token = token if token and len(token) >= _SHORTEST_MASKED_CHARACTERS else None

    def text(self, text: str) -> str:
        return text.replace(self._token, _MASK) if self._token else text

    def data(self, data: bytearray) -> bytearray:
        return data.replace(os.fsencode(self._token), _MASK.encode()) if self._token else data
