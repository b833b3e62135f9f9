"""Which store holds a job's local paths. A job without `--serve-files` imports no more of this package."""

from asyncmr.storage import Store
from asyncmr.wire.jobs import ServedFiles


def disk_of(served: ServedFiles | None) -> Store | None:
    """The client's disk, or None for this machine's own."""
    if served is None:
        return None
    from asyncmr.served.store import served_store

    return served_store(served)
