"""Named outputs: which names are allowed, and when a folder of them cannot be an input."""

import unicodedata
from collections.abc import Iterable, Sequence

from asyncmr.errors import UsageError
from asyncmr.output.receipt import NAME
from asyncmr.output.written import read_written
from asyncmr.storage import store_for

_MAX_NAME_BYTES = 255


def check_output_names(names: Iterable[object]) -> None:
    """Raise `UsageError` unless each name can be a folder of its own, on every kind of store."""
    seen: dict[str, str] = {}
    for name in names:
        if not isinstance(name, str):
            raise UsageError(f"an output's name is text, such as 'kept', not {name!r:.100}")
        if problem := _problem_with(name):
            raise UsageError(
                f"{name!r:.100} cannot be an output's name: {problem}. "
                "Give a plain folder name, such as 'kept'"
            )
        folded = unicodedata.normalize("NFD", name).casefold()
        if folded in seen:
            raise UsageError(
                f"the outputs {seen[folded]!r} and {name!r} would share one folder on a disk that "
                "ignores case: rename one"
            )
        seen[folded] = name


def _problem_with(name: str) -> str | None:
    if not name:
        return "it is empty"
    if "/" in name or "\\" in name:
        return "it has a slash"
    if name.startswith(("_", ".")):
        return f"it starts with {name[0]!r}, and such folders are hidden from readers"
    if "=" in name:
        return "it has '=', so readers would take it for a partition"
    if not name.isprintable():
        return "it has a character that cannot be printed"
    if name != name.strip():
        return "it starts or ends with a space"
    if len(name.encode()) > _MAX_NAME_BYTES:
        return f"it is longer than {_MAX_NAME_BYTES} bytes"
    return None


def choose_one(output: str, names: Sequence[str], example: str) -> UsageError:
    """The error for reading all named outputs as one. `example` shows how to read the first."""
    return UsageError(f"{output} holds the named outputs {', '.join(names)}: choose one, such as {example}")


def incomplete_names(folder: str) -> set[str]:
    """The named outputs in `folder` that a commit has begun to change and has not finished."""
    paths = read_written(folder).names
    if not paths or store_for(folder).stat(f"{folder}/{NAME}"):
        return set()
    return set(filter(None, map(output_of_receipt, paths)))


def output_of_receipt(path: str) -> str | None:
    """`kept` for `kept/_SUCCESS`, and None for a path in OUT that is not a named output's receipt."""
    name, _, rest = path.partition("/")
    return name if rest == NAME else None
