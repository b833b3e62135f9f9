"""The cluster that runs an action: that of the enclosing `with`, else `mr.use`'s, else an embedded one."""

import concurrent.futures.thread  # noqa: F401 (see the end of this file)
import os
import threading
from weakref import WeakSet

from asyncmr.api.cluster import BLOCKS, Cluster
from asyncmr.errors import UsageError


class _Defaults:
    """What this process uses outside any `with`. `opened` are the clusters that it must close at its end."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.chosen: Cluster | None = None
        self.embedded: Cluster | None = None
        self.opened = WeakSet[Cluster]()

    def open(self, cluster: Cluster) -> Cluster:
        cluster.open_until_unused()
        self.opened.add(cluster)
        return cluster


# A forked child adds its own. It keeps its parent's, since freeing those would touch the parent's cluster.
_defaults = [_Defaults()]


def use(cluster: Cluster | None) -> None:
    """Run actions on this cluster from now on, and open it if need be. None goes back to the embedded one."""
    if not isinstance(cluster, Cluster | None):
        raise UsageError(f"mr.use needs a cluster, such as mr.Cluster.connect(url), not {cluster!r:.100}")
    defaults = _defaults[-1]
    with defaults.lock:
        defaults.chosen = cluster if cluster is None or cluster.is_open else defaults.open(cluster)


def cluster_if_open() -> Cluster | None:
    defaults = _defaults[-1]
    clusters = (BLOCKS.innermost(), defaults.chosen, defaults.embedded)
    return next((cluster for cluster in clusters if cluster and cluster.is_open), None)


def current_cluster() -> Cluster:
    defaults = _defaults[-1]
    with defaults.lock:
        if cluster := cluster_if_open():
            return cluster
        defaults.embedded = defaults.open(Cluster.local())
        return defaults.embedded


def _close_all() -> None:
    for cluster in list(_defaults[-1].opened):
        cluster.close()


os.register_at_fork(after_in_child=lambda: _defaults.append(_Defaults()))
# Closing needs thread pools, which refuse work by the time of `atexit`, and a child of `multiprocessing`
# never gets that far. These hooks run earlier, and in reverse order: ours, then the one imported above.
threading._register_atexit(_close_all)  # type: ignore[attr-defined]
