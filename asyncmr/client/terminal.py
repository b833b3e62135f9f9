"""Text for the user's terminal."""

import sys


def printable(text: str) -> str:
    """The text with its control characters escaped, so that it cannot give commands to a terminal."""
    return "".join(each if each.isprintable() or each in "\n\t" else ascii(each)[1:-1] for each in text)


def say(text: str) -> None:
    print(printable(text), file=sys.stderr, flush=True)
