"""The snapshot of a value that no Arrow type can hold."""

import pickle
import reprlib

import cloudpickle

from asyncmr.errors import ContractError

# Stored in mr.pairs() files, so it does not follow the interpreter's default.
PROTOCOL = 5


def snapshot(value: object) -> bytes:
    try:
        return pickle.dumps(value, PROTOCOL)
    except RecursionError:
        raise ContractError(
            f"a {type(value).__name__} value is nested too deeply to pickle: flatten it"
        ) from None
    except (pickle.PicklingError, AttributeError, TypeError):
        pass  # A lambda, or an instance of a local class, which cloudpickle can still take.
    try:
        return bytes(cloudpickle.dumps(value, PROTOCOL))
    except (pickle.PicklingError, TypeError) as error:
        raise ContractError(
            f"the value {reprlib.repr(value)} cannot be pickled ({error}): yield plain data instead"
        ) from None
