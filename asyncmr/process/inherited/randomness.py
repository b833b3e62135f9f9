"""Gives each task random numbers of its own, and the same ones at each attempt.

A generator that a job captures would start from one state in every slot, so tasks would repeat each
other's numbers. Instead the client draws a seed from it for the step, and each task seeds its copy from
that seed and its own name. The shared generators of `random` and `numpy.random` are treated alike.
"""

import pickle
import random
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from xxhash import xxh3_128_intdigest

_SHARED = (("random", "_inst"), ("numpy.random.mtrand", "_rand"))


def shared_generators() -> dict[tuple[str | int, ...], Any]:
    """The generators behind functions such as `random.random`, by module and name, if they are imported."""
    found = {(module, name): getattr(sys.modules.get(module), name, None) for module, name in _SHARED}
    return {place: generator for place, generator in found.items() if generator is not None}


def is_generator(value: object) -> bool:
    # Not `isinstance`, which would make a lazy proxy build its object.
    if issubclass(type(value), random.Random):
        return not isinstance(value, random.SystemRandom)
    numpy = sys.modules.get("numpy.random")
    kinds = tuple(getattr(numpy, name, ()) for name in ("Generator", "RandomState", "BitGenerator"))
    return issubclass(type(value), kinds)


class _Unseeded:
    """While `random` has this state, only `draw_seed` has used it, so the program has not seeded it."""

    state = random.getstate()


def _is_unseeded(generator: Any) -> bool:
    """Whether this is a shared generator that the program has certainly not seeded."""
    if generator is vars(random)["_inst"]:
        return random.getstate() == _Unseeded.state
    is_shared = any(generator is each for each in shared_generators().values())
    return is_shared and _bits_of(generator).seed_seq is not None  # `numpy.random.seed` clears it.


def draw_seed(generator: Any) -> int:
    """This moves the generator on, so the next step gets other numbers."""
    if isinstance(generator, random.Random):
        was_unseeded, seed = _is_unseeded(generator), generator.getrandbits(128)
        if was_unseeded:
            _Unseeded.state = generator.getstate()
        return seed
    return int.from_bytes(_bits_of(generator).random_raw(4).tobytes())


@dataclass(frozen=True, slots=True)
class Seeding:
    """A step's generators with their seeds, and its `per_slot` values in an order that every slot shares."""

    generators: Sequence[Any] = ()
    seeds: Sequence[int] = ()
    factories: Sequence[object] = ()

    def chosen_seeds(self) -> dict[int, int]:
        """The seeds that the program may have fixed, by their generators' ids. Any other is random."""
        pairs = zip(self.generators, self.seeds, strict=True)
        return {id(generator): seed for generator, seed in pairs if not _is_unseeded(generator)}

    @contextmanager
    def for_task(self, task: str) -> Iterator[None]:
        with self._seeded([task] * len(self.seeds)):
            yield

    @contextmanager
    def for_factory(self, factory: object, origin: str, task: str) -> Iterator[None]:
        """Seed the generators while a `per_slot` value is built, so that it is the same in every slot.

        Only the shared generators still differ by task. Afterwards the task that built the value goes on
        with the numbers that it would have had anyway. A factory in an imported module is not among
        `factories`, so its seed comes from `origin`, its place in that module.
        """
        name = str(self.factories.index(factory)) if factory in self.factories else origin
        shared = set(map(id, shared_generators().values()))
        with self._seeded([f"{name} {task}" if id(each) in shared else name for each in self.generators]):
            yield

    def states(self) -> bytes:
        return pickle.dumps([_stateful(generator).__getstate__() for generator in self.generators])

    def rewind(self, states: bytes) -> None:
        for generator, state in zip(self.generators, pickle.loads(states), strict=True):
            _stateful(generator).__setstate__(state)

    @contextmanager
    def _seeded(self, names: list[str]) -> Iterator[None]:
        states = self.states()
        try:
            for generator, seed, name in zip(self.generators, self.seeds, names, strict=True):
                _seed(generator, xxh3_128_intdigest(f"{seed} {name}".encode()))
            yield
        finally:
            self.rewind(states)


def _seed(generator: Any, seed: int) -> None:
    if isinstance(generator, random.Random):
        generator.seed(seed)
        return
    fresh = type(_bits_of(generator))(seed)
    if hasattr(generator, "set_state"):  # A `RandomState` also caches the second of a pair of normal draws.
        generator.set_state(fresh.state | {"has_gauss": 0, "gauss": 0.0})
    else:
        _bits_of(generator).__setstate__(fresh.__getstate__())


def _bits_of(generator: Any) -> Any:
    """The `BitGenerator` inside any of NumPy's generators."""
    return getattr(generator, "_bit_generator", generator)


def _stateful(generator: Any) -> Any:
    return getattr(generator, "bit_generator", generator)
