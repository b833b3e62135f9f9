"""`asyncmr cache`"""

import time
from collections.abc import Sequence
from itertools import groupby

from asyncmr.cli import printable
from asyncmr.cli.flags import Parser
from asyncmr.errors import UsageError
from asyncmr.plan.options import parse_size
from asyncmr.storage import absolute
from asyncmr.storage.cache import CacheFolder, KeptItem
from asyncmr.units import counted, size

_DESCRIPTION = """\
List what a cache holds, by the day of its last use, or trim it. Trimming is safe while jobs run:
they make again whatever they miss."""


def main(argv: list[str]) -> int:
    parser = Parser("cache", _DESCRIPTION)
    parser.add_argument("folder", metavar="DIR", help="as given to --cache")
    parser.add_argument(
        "--prune", metavar="SIZE", help="keep only this much of what was used last, such as 10GB, or 0"
    )
    flags = parser.parse_args(argv)
    limit_bytes = None if flags.prune is None else parse_size(flags.prune, "--prune", least_bytes=0)
    cache = CacheFolder(absolute(flags.folder))
    try:
        if cache.store.entries(cache.path) is None:
            raise UsageError(f"there is no cache at {flags.folder}")
        if limit_bytes is not None:
            print(f"Deleted {_described(cache.prune(limit_bytes))}")
        items = cache.items()
    except OSError as error:
        raise UsageError(f"cannot use the cache {flags.folder}: {error.strerror or error}") from error
    print(printable(f"{flags.folder} holds {_described(items)}"))
    for day, of_day in groupby(items, lambda item: time.strftime("%Y-%m-%d", time.localtime(item.used_at))):
        print(f"  last used on {day}: {_described(list(of_day))}")
    return 0


def _described(items: Sequence[KeptItem]) -> str:
    tasks = counted(sum(item.is_entry for item in items), "task")
    return f"the work of {tasks}, {size(sum(item.size_bytes for item in items))}"
