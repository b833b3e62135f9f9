"""A job file: what it holds, and its parameters as flags."""

import argparse
import inspect
import os
import re
import sys
import types
import typing
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib.machinery import SourceFileLoader
from importlib.util import find_spec, module_from_spec, spec_from_file_location
from itertools import pairwise
from pathlib import Path
from typing import Any

from xxhash import xxh3_64_hexdigest

from asyncmr.errors import AsyncmrError, UsageError
from asyncmr.job import Job
from asyncmr.tracebacks import format_user_frames

_DRIVER_ARGUMENTS = 3
_PARAMETER = "parameter_"


@dataclass(frozen=True, slots=True)
class JobFile:
    """`entry` is the file's `main`, or else its `job`: an `mr.Job`, or a function that makes one."""

    path: str
    digest: str
    module: types.ModuleType
    entry: Any
    is_driver: bool

    @property
    def name(self) -> str:
        return os.path.basename(self.path)

    def add_flags(self, parser: argparse.ArgumentParser) -> None:
        group = parser.add_argument_group(f"parameters of {self.name}", inspect.getdoc(self.module))
        for parameter in self._parameters():
            flag = "--" + parameter.name.replace("_", "-")
            try:
                group.add_argument(flag, dest=_PARAMETER + parameter.name, **_flag_of(parameter))
            except argparse.ArgumentError:
                raise UsageError(
                    f"the parameter {parameter.name} of {self.entry.__name__}() in {self.name} would be "
                    f"the flag {flag}, which asyncmr has already: rename the parameter"
                ) from None

    def arguments(self, flags: argparse.Namespace) -> dict[str, Any]:
        return {each.name: getattr(flags, _PARAMETER + each.name) for each in self._parameters()}

    def job(self, flags: argparse.Namespace) -> Job[Any, Any]:
        try:
            made = self.entry if isinstance(self.entry, Job) else self.entry(**self.arguments(flags))
        except Exception as error:
            raise UsageError(f"job() in {self.name} failed\n{_explain(error)}") from None
        if not isinstance(made, Job):
            raise UsageError(f"job() in {self.name} returned {made!r:.100}: return an mr.Job")
        return made

    def _parameters(self) -> list[inspect.Parameter]:
        if isinstance(self.entry, Job):
            return []
        parameters = list(inspect.signature(self.entry).parameters.values())
        if self.is_driver and len(parameters) < _DRIVER_ARGUMENTS:
            raise UsageError(f"main() in {self.name} must take (cluster, inputs, output) first")
        named = [each for each in parameters[_DRIVER_ARGUMENTS * self.is_driver :] if str(each)[0] != "*"]
        return [each.replace(annotation=self._resolved(each)) for each in named]

    def _resolved(self, parameter: inspect.Parameter) -> Any:
        if not isinstance(parameter.annotation, str):
            return parameter.annotation
        try:
            return eval(parameter.annotation, vars(self.module))
        except NameError as error:
            raise UsageError(f"the type of the parameter {parameter.name} in {self.name}: {error}") from None


def parse_with_job_file(
    parser: argparse.ArgumentParser, argv: list[str]
) -> tuple[JobFile, argparse.Namespace]:
    """Load the job file first, since its parameters are flags. The parser has the argument `job_file`."""
    if argv and not argv[0].startswith("-"):
        path = argv[0]
    else:
        named = [word for before, word in pairwise(argv) if word.endswith(".py") and before != "--include"]
        path = named[0] if named else parser.parse_intermixed_args(argv).job_file
    job_file = load_job_file(path)
    job_file.add_flags(parser)
    return job_file, parser.parse_intermixed_args(argv)


def load_job_file(given: str) -> JobFile:
    path = os.path.abspath(given)
    try:
        source = Path(path).read_bytes()
    except OSError as error:
        raise UsageError(f"cannot read the job file {given}: {error.strerror}") from None
    # Appended, so that a neighbour called csv.py or select.py cannot replace what asyncmr imports.
    sys.path.append(os.path.dirname(os.path.realpath(path)))
    # Cached bytecode is judged by whole seconds, so a quick edit would be missed.
    sys.dont_write_bytecode = True
    spec = spec_from_file_location(
        _module_name(path), path, loader=SourceFileLoader(_module_name(path), path)
    )
    assert spec is not None
    module = sys.modules[spec.name] = module_from_spec(spec)
    try:
        exec(compile(source, path, "exec", dont_inherit=True), vars(module))
    except Exception as error:
        raise UsageError(f"the job file {given} does not import\n{_explain(error)}") from None
    main, job = vars(module).get("main"), vars(module).get("job")
    if inspect.iscoroutinefunction(main):
        return JobFile(path, xxh3_64_hexdigest(source), module, main, is_driver=True)
    if isinstance(job, Job) or callable(job):
        return JobFile(path, xxh3_64_hexdigest(source), module, job, is_driver=False)
    raise UsageError(
        f"{given} has no job: define `job = mr.Job(...)`, `def job(...)` or `async def main(...)`"
    )


def _module_name(path: str) -> str:
    """The file's own name, so that other files can import it, unless that means another module."""
    stem = Path(path).stem
    if stem.isidentifier() and stem not in sys.modules:
        found = find_spec(stem)
        if found and found.origin and os.path.samefile(found.origin if found.has_location else "/", path):
            return stem
    return "_job_" + re.sub(r"\W", "_", stem)


def _explain(error: Exception) -> str:
    return str(error) if isinstance(error, AsyncmrError) else format_user_frames(error)


def _flag_of(parameter: inspect.Parameter) -> dict[str, Any]:
    kind, default = parameter.annotation, parameter.default
    required = default is parameter.empty
    if kind is parameter.empty:
        kind = str if required or default is None else type(default)
    if typing.get_origin(kind) in (typing.Union, types.UnionType):
        kind = next(each for each in typing.get_args(kind) if each is not types.NoneType)
    flag: dict[str, Any] = {"required": required, "default": None if required else default}
    flag["help"] = "(required)" if required else f"(default {default!r})".replace("%", "%%")
    if kind is bool:
        return flag | {"action": argparse.BooleanOptionalAction}
    if (typing.get_origin(kind) or kind) in (list, tuple, set, Sequence):
        kind, flag["nargs"] = (*typing.get_args(kind), str)[0], "+"
    if typing.get_origin(kind) is typing.Literal:
        return flag | {"choices": typing.get_args(kind), "type": type(typing.get_args(kind)[0])}
    return flag | {"type": _converter(parameter.name, kind), "metavar": parameter.name.upper()}


def _converter(name: str, kind: Any) -> Callable[[str], Any]:
    if kind is Any or kind is bytes:
        return str if kind is Any else os.fsencode
    if not isinstance(kind, type) or kind is dict:
        raise UsageError(
            f"the parameter {name} cannot be a flag of type {kind}: use str, int, float, bool or a list"
        )
    converter: Callable[[str], Any] = getattr(kind, "fromisoformat", kind)
    return converter
