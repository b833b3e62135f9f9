"""What a program can change in its whole process: variables, the working folder, libraries' settings."""

import os
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from importlib import import_module
from typing import Any

_LOCALE_CATEGORIES = ("LC_COLLATE", "LC_MONETARY", "LC_NUMERIC", "LC_TIME")
_DECIMAL_FIELDS = {"prec": 28, "rounding": "ROUND_HALF_EVEN", "Emin": -999999, "Emax": 999999}
_DECIMAL_FIELDS |= {"capitals": 1, "clamp": 0}
_PRINT_OPTIONS = {"precision": 8, "threshold": 1000, "edgeitems": 3, "linewidth": 75, "suppress": False}
_PRINT_OPTIONS |= {"legacy": False}


@dataclass(frozen=True, slots=True)
class _Setting:
    """`read` and `write` take the module first. While the module is not loaded, the default holds."""

    module: str
    default: Any
    read: Callable[[Any], Any]
    write: Callable[[Any, Any], object]

    def value(self) -> Any:
        try:
            return self.read(sys.modules[self.module])
        except KeyError, AttributeError:  # Another thread may be halfway through importing it.
            return self.default


def _read_decimal(decimal: Any) -> dict[str, Any]:
    context = decimal.getcontext()
    traps = sorted(signal.__name__ for signal, is_on in context.traps.items() if is_on)
    return {name: getattr(context, name) for name in _DECIMAL_FIELDS} | {"traps": traps}


def _write_decimal(decimal: Any, fields: dict[str, Any]) -> None:
    traps = [getattr(decimal, name) for name in fields["traps"]]
    decimal.setcontext(decimal.Context(**fields | {"traps": traps}))


def _locale_setting(category: str) -> _Setting:
    return _Setting(
        "locale",
        "C",
        lambda locale: locale.setlocale(getattr(locale, category)),
        lambda locale, name: locale.setlocale(getattr(locale, category), name),
    )


def _accessors(module: str, default: Any, getter: str, setter: str) -> _Setting:
    return _Setting(
        module,
        default,
        lambda found: getattr(found, getter)(),
        lambda found, value: getattr(found, setter)(value),
    )


_SETTINGS = {
    "decimal context": _Setting(
        "decimal",
        _DECIMAL_FIELDS | {"traps": ["DivisionByZero", "InvalidOperation", "Overflow"]},
        _read_decimal,
        _write_decimal,
    ),
    "NumPy errors": _Setting(
        "numpy",
        {"divide": "warn", "over": "warn", "under": "ignore", "invalid": "warn"},
        lambda numpy: numpy.geterr(),
        lambda numpy, actions: numpy.seterr(**actions),
    ),
    "NumPy printing": _Setting(
        "numpy",
        _PRINT_OPTIONS,
        lambda numpy: {name: numpy.get_printoptions()[name] for name in _PRINT_OPTIONS},
        lambda numpy, options: numpy.set_printoptions(**options),
    ),
    "recursion limit": _accessors("sys", 1000, "getrecursionlimit", "setrecursionlimit"),
    "digits of an int": _accessors(
        "sys", sys.int_info.default_max_str_digits, "get_int_max_str_digits", "set_int_max_str_digits"
    ),
    "CSV field limit": _accessors("csv", 131072, "field_size_limit", "field_size_limit"),
    "socket timeout": _accessors("socket", None, "getdefaulttimeout", "setdefaulttimeout"),
    **{category: _locale_setting(category) for category in _LOCALE_CATEGORIES},
}


@dataclass(frozen=True, slots=True)
class ProcessState:
    """A whole state, or only what differs from another. A variable that was removed is None."""

    variables: Mapping[str, str | None] = field(default_factory=dict, repr=False)
    folder: str | None = None
    settings: Mapping[str, Any] = field(default_factory=dict)

    @staticmethod
    def now() -> ProcessState:
        folder = None
        with suppress(OSError):  # It was deleted.
            folder = os.getcwd()
        return ProcessState(
            dict(os.environ), folder, {name: each.value() for name, each in _SETTINGS.items()}
        )

    def changes_since(self, before: ProcessState) -> ProcessState:
        names = sorted(self.variables.keys() | before.variables.keys())
        variables = {name: self.variables.get(name) for name in names}
        return ProcessState(
            {name: value for name, value in variables.items() if value != before.variables.get(name)},
            self.folder if self.folder != before.folder else None,
            {
                name: value
                for name, value in self.settings.items()
                if value != before.settings.get(name, _SETTINGS[name].default)
            },
        )

    def apply(self) -> None:
        for name, value in self.variables.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value
        if "TZ" in self.variables:
            time.tzset()
        if self.folder:
            with suppress(OSError):  # On a machine that lacks it, only a task that opens a file has to fail.
                os.chdir(self.folder)
        for name, value in self.settings.items():
            _SETTINGS[name].write(import_module(_SETTINGS[name].module), value)


@contextmanager
def changed(changes: ProcessState) -> Iterator[ProcessState]:
    """Apply the changes for a while, and then undo them and any others. Gives the state before."""
    before = ProcessState.now()
    try:
        changes.apply()
        yield before
    finally:
        before.changes_since(ProcessState.now()).apply()
