"""Pickles the values that no Arrow type can hold, and reports failures as the user's."""

import pickle
import reprlib
from collections.abc import Sequence
from typing import Any

import cloudpickle

from asyncmr.errors import ContractError, InputError
from asyncmr.process.inherited import local_classes
from asyncmr.process.tracebacks import format_user_frames

# Stored in mr.pairs() files, so it does not follow the interpreter's default.
PROTOCOL = 5


def snapshot(value: object) -> bytes:
    """The pickle of a value as it is now.

    Never raises StopIteration, which a caller's `map(snapshot, ...)` would take for the end of the values.
    """
    try:
        return pickle.dumps(value, PROTOCOL)
    except RecursionError:
        raise ContractError(
            f"a {type(value).__name__} value is nested too deeply to pickle: flatten it"
        ) from None
    except pickle.PicklingError, AttributeError, TypeError, StopIteration:
        pass  # A lambda, or an instance of a local class, which cloudpickle can still take.
    try:
        return bytes(cloudpickle.dumps(value, PROTOCOL))
    except (pickle.PicklingError, TypeError, StopIteration) as error:
        raise ContractError(
            f"the value {reprlib.repr(value)} cannot be pickled ({error}): yield plain data instead"
        ) from None


def restore(pickles: Sequence[bytes]) -> list[Any]:
    """Unpickle values.

    A failure is an `InputError`, so that it is not blamed on the record being processed.
    """
    loads = local_classes.loader()
    try:
        values = list(map(loads, pickles))
        # If unpickling raised StopIteration, `map` has ended early. Trying that value again raises it here.
        return values + [loads(data) for data in pickles[len(values) :]]
    except ImportError, MemoryError:
        raise
    except Exception as error:
        raise InputError(
            "a value was pickled but cannot be unpickled: mend its class, or yield plain data instead\n"
            + format_user_frames(error)
        ) from None
