"""The present state of what `depends_on=` names."""

from collections.abc import Collection, Iterator, Sequence

from asyncmr.client.fingerprint.pieces import reach
from asyncmr.client.fingerprint.values import Values
from asyncmr.plan.declared import Declared
from asyncmr.task.origin import Origin


class Declarations:
    def __init__(self, declared: Sequence[Declared], values: Values) -> None:
        self._values = values
        self._by_origin: dict[Origin | None, list[Declared]] = {}
        for each in declared:
            self._by_origin.setdefault(each.origin, []).append(each)

    def parts(self, origins: Collection[Origin]) -> set[tuple[str, bytes]]:
        return {
            ("a value in depends_on=", reach(self._values.root(each.depends_on, "")).digest)
            for each in self._of(origins)
        }

    def opted_out(self, origins: Collection[Origin]) -> str:
        names = (
            each.origin.call if each.origin else "the job" for each in self._of(origins) if not each.cache
        )
        return min(names, default="")

    def _of(self, origins: Collection[Origin]) -> Iterator[Declared]:
        for origin in (None, *origins):
            yield from self._by_origin.get(origin, ())
