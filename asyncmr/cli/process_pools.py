"""Lets a driver give `multiprocessing` the functions and classes of a job file that cannot be imported.

A pool's processes are not forks of the driver, so they import a function's module by its name. That fails for
a file such as `my-job.py` or `csv.py`. They are given its path instead.
"""

import sys
from functools import reduce
from importlib.machinery import SourceFileLoader
from importlib.util import module_from_spec, spec_from_file_location
from multiprocessing.reduction import ForkingPickler
from types import FunctionType, ModuleType
from typing import Any


def send_by_path(module: ModuleType) -> None:
    def reducer_override(_: ForkingPickler, value: Any) -> Any:
        is_definition = issubclass(type(value), type | FunctionType)
        if not is_definition or value.__module__ != module.__name__ or "<" in value.__qualname__:
            return NotImplemented
        return _definition, (module.__name__, module.__file__, value.__qualname__)

    ForkingPickler.reducer_override = reducer_override  # type: ignore[method-assign,assignment]


def _definition(module: str, path: str, name: str) -> Any:
    if module not in sys.modules:
        spec = spec_from_file_location(module, path, loader=(loader := SourceFileLoader(module, path)))
        assert spec is not None
        sys.modules[module] = module_from_spec(spec)
        loader.exec_module(sys.modules[module])
    return reduce(getattr, name.split("."), sys.modules[module])
