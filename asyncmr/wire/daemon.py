"""What `python -m asyncmr.master` and `python -m asyncmr.worker` share: flags, logs and exit codes."""

import argparse
import json
import logging
import os
import re
import resource
from collections.abc import Callable, Coroutine
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any, NoReturn

import uvloop

from asyncmr.errors import AsyncmrError, UsageError, first_cause
from asyncmr.wire.http.access import Access

_CONTEXT_FIELDS = ("job", "task", "attempt")
_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029]")


class Flags(argparse.ArgumentParser):
    """Every flag can also be set by a variable: `--state-dir` by `ASYNCMR_STATE_DIR`."""

    def __init__(self, prog: str, description: str, epilog: str) -> None:
        super().__init__(
            prog=prog, description=description, epilog=epilog, allow_abbrev=False, exit_on_error=False
        )
        self._variables: dict[str, str] = {}

    def flag(self, name: str, metavar: str, help: str, default: Any = None, **more: Any) -> None:
        variable = "ASYNCMR_" + name[2:].replace("-", "_").upper()
        shown = "" if default is None else f" (default {default})"
        given = os.environ.get(variable, "")
        # For a Service called asyncmr, Kubernetes sets ASYNCMR_PORT=tcp://... in every pod.
        if not given or (name == "--port" and given.startswith("tcp://")):
            given = default
        else:
            self._variables[name] = variable
        text = f"{help}{shown} [{variable}]".replace("%", "%%")
        self.add_argument(name, metavar=metavar, default=given, help=text, **more)

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {message}\n`{self.prog} --help` lists the flags\n")

    def parse(self) -> argparse.Namespace:
        """Add the flags that both servers have, parse the command line, and set up logging."""
        self.flag("--tls-cert", "FILE", "serve this certificate chain, and not the token's identity")
        self.flag("--tls-key", "FILE", "the certificate's private key, if it is in a file of its own")
        self.flag("--tls-ca", "FILE", "trust this authority for the other machines' certificates")
        self.flag("--tls-name", "NAME", "the name in those certificates (default: each machine's address)")
        self.flag("--log-format", "FORMAT", "text or json", "text", type=_log_format)
        try:
            flags = self.parse_args()
        except argparse.ArgumentError as error:
            if variable := self._variables.get(error.argument_name or ""):
                self.error(f"argument {error.argument_name} (or {variable}): {error.message}")
            self.error(str(error))
        handler = logging.StreamHandler()
        handler.setFormatter(flags.log_format)
        logging.basicConfig(level=logging.INFO, handlers=[handler])
        logging.captureWarnings(True)
        return flags


def access_from(flags: argparse.Namespace, token: str) -> Access:
    return Access(token, flags.tls_cert, flags.tls_key, flags.tls_ca, flags.tls_name)


def positive(kind: Callable[[str], Any]) -> Callable[[str], Any]:
    def parse(text: str) -> Any:
        with suppress(ValueError):
            if 0 < (number := kind(text)) < float("inf"):
                return number
        wanted = "a whole number" if kind is int else "a number"
        raise argparse.ArgumentTypeError(f"{text!r} is not {wanted} above 0")

    return parse


def port_number(text: str) -> int:
    if not (text.isascii() and text.isdigit() and int(text) < 2**16):
        raise argparse.ArgumentTypeError(f"{text!r} is not a port: give 0 to 65535")
    return int(text)


def raise_file_limit() -> None:
    with suppress(ValueError, OSError):  # A master holds two connections for each worker.
        resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)


def run_daemon(serve: Callable[[], Coroutine[Any, Any, None]]) -> int:
    """Run a server to its end, and return the exit code."""
    raise_file_limit()
    try:
        uvloop.run(serve())
    except Exception as group:
        error = first_cause(group)
        if not isinstance(error, AsyncmrError):
            logging.getLogger("asyncmr").exception("this is a fault in asyncmr itself: please report it")
            return 1
        logging.getLogger("asyncmr").error("%s", error)
        return 2 if isinstance(error, UsageError) else 1
    return 0


def _context(record: logging.LogRecord) -> dict[str, Any]:
    return {name: getattr(record, name) for name in _CONTEXT_FIELDS if hasattr(record, name)}


class _TextFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        context = "".join(f" {name}={value}" for name, value in _context(record).items())
        # Indented, so that a user's text cannot pass for a line of the log.
        message = super().format(record).replace("\n", "\n    ")
        message = _CONTROL_CHARACTERS.sub(lambda found: ascii(found[0])[1:-1], message)
        return f"{self.formatTime(record)} {record.levelname}{context} {message}"


class _JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        head = {"time": time, "level": record.levelname.lower()}
        return json.dumps(head | _context(record) | {"message": super().format(record)})


def _log_format(name: str) -> logging.Formatter:
    if name not in ("text", "json"):
        raise argparse.ArgumentTypeError(f"{name!r} is neither text nor json")
    return _JsonFormatter() if name == "json" else _TextFormatter()
