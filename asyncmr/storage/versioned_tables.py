"""Refuses Delta, Iceberg and Hudi tables as input.

Their folders keep the files of earlier versions, and only their logs say which rows still count.
"""

import os
import re
from collections.abc import Iterable, Mapping

from asyncmr.errors import UsageError
from asyncmr.storage import is_url
from asyncmr.storage.base import Entries, Store, join

_FORMATS_BY_LOG_FOLDER = {"_delta_log": "a Delta", ".hoodie": "a Hudi", "metadata": "an Iceberg"}
_ICEBERG_LOG = re.compile(r"(v\d+|\d+-[0-9a-f-]{36})(\.gz)?\.metadata\.json(\.gz)?")


def refuse_versioned_tables(
    store: Store, folders: Iterable[str], listed: Mapping[str, Entries | None]
) -> None:
    """Raise `UsageError` if one of the folders is a table or is inside one. `listed` is a cache."""
    logs, unknown = set(), []
    for folder in _with_those_above(folders):
        if entries := listed.get(folder):
            logs |= {join(folder, name) for name in _FORMATS_BY_LOG_FOLDER if name in entries.folders}
        else:
            unknown += [join(folder, name) for name in _FORMATS_BY_LOG_FOLDER]
    for log in sorted(logs | store.folders_among(unknown)):
        table, _, name = log.rpartition("/")
        if name != "metadata" or _holds_iceberg_log(store, log):
            raise UsageError(
                f"{table} is {_FORMATS_BY_LOG_FOLDER[name]} table, which asyncmr cannot read: its files "
                "also hold rows that were deleted or replaced. Export the table to plain Parquet first."
            )


def _holds_iceberg_log(store: Store, folder: str) -> bool:
    try:
        return any(map(_ICEBERG_LOG.fullmatch, (store.entries(folder) or Entries()).files))
    except PermissionError:
        return False


def _with_those_above(folders: Iterable[str]) -> set[str]:
    found = set()
    for given in folders:
        for folder in (given,) if is_url(given) else (given, os.path.realpath(given)):
            while folder and folder not in found and not folder.endswith(":/"):
                found.add(folder)
                folder = folder.rpartition("/")[0]
    return found
