"""Copies the client's logging setup to a slot, where every handler writes to the attempt's log."""

import logging
import sys
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Literal

_Style = Literal["%", "{", "$"]
_STYLES: dict[type, _Style] = {logging.StrFormatStyle: "{", logging.StringTemplateStyle: "$"}


@dataclass(frozen=True, slots=True)
class _HandlerSetup:
    level: int
    format: str | None
    date_format: str | None
    style: _Style
    to_stdout: bool

    @staticmethod
    def of(handlers: list[logging.Handler]) -> _HandlerSetup | None:
        """Describe only the handler with the lowest level, or a slot would log each line several times."""
        real = [handler for handler in handlers if not isinstance(handler, logging.NullHandler)]
        if not real:
            return None
        handler = min(real, key=lambda each: each.level)
        # A subclass may use fields that only it can fill in.
        formatter = handler.formatter if type(handler.formatter) is logging.Formatter else logging.Formatter()
        style: _Style = _STYLES.get(type(formatter._style), "%")
        to_stdout = getattr(handler, "stream", None) is sys.stdout
        format = None if handler.filters else formatter._fmt
        return _HandlerSetup(handler.level, format, formatter.datefmt, style, to_stdout)

    def build(self) -> logging.Handler:
        handler = logging.StreamHandler(sys.stdout if self.to_stdout else sys.stderr)
        handler.setLevel(self.level)
        handler.setFormatter(logging.Formatter(self.format, self.date_format, self.style, validate=False))
        return handler


@dataclass(frozen=True, slots=True)
class _LoggerSetup:
    level: int
    propagates: bool
    handler: _HandlerSetup | None


@dataclass(frozen=True, slots=True)
class LogSetup:
    """`loggers` has those that the program has configured, by name. The root's name is empty."""

    loggers: Mapping[str, _LoggerSetup] = field(default_factory=dict)
    disabled_level: int = logging.NOTSET

    @staticmethod
    def now() -> LogSetup:
        known = logging.root.manager.loggerDict.copy() | {"": logging.root}
        loggers = {
            name: _LoggerSetup(logger.level, logger.propagate, _HandlerSetup.of(logger.handlers))
            for name, logger in known.items()
            if isinstance(logger, logging.Logger)
        }
        unconfigured = _LoggerSetup(logging.NOTSET, True, None)
        return LogSetup(
            {name: each for name, each in loggers.items() if each != unconfigured},
            logging.root.manager.disable,
        )

    @contextmanager
    def in_place(self) -> Iterator[None]:
        with ExitStack() as undo:
            undo.callback(logging.disable, logging.root.manager.disable)
            logging.disable(self.disabled_level)
            for name, wanted in self.loggers.items():
                logger = logging.getLogger(name)
                undo.callback(logger.setLevel, logger.level)
                undo.callback(setattr, logger, "propagate", logger.propagate)
                logger.setLevel(wanted.level)
                logger.propagate = wanted.propagates
                if wanted.handler and not _HandlerSetup.of(logger.handlers):
                    logger.addHandler(handler := wanted.handler.build())
                    undo.callback(logger.removeHandler, handler)
            yield
