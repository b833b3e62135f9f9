"""Keeps the token away from tasks, whose logs can be read with the dashboard's key alone.

This is apart from `access` because a command imports it first of all, to start the slots' template.
"""

import os

TOKEN_VARIABLE = "ASYNCMR_TOKEN"

_MASK = "[token]"
# A shorter token would match ordinary words and numbers, and a reader could guess it from what is masked.
_SHORTEST_MASKED_CHARACTERS = 8


def environment_without_token() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if name != TOKEN_VARIABLE}


class Mask:
    """Hides the token in what a task prints or raises. A task may find it in a file or another variable."""

    def __init__(self, token: str | None) -> None:
        self._token = token if token and len(token) >= _SHORTEST_MASKED_CHARACTERS else None

    def text(self, text: str) -> str:
        return text.replace(self._token, _MASK) if self._token else text

    def data(self, data: bytearray) -> bytearray:
        return data.replace(os.fsencode(self._token), _MASK.encode()) if self._token else data
