"""A job file: what it holds, and its parameters as flags."""

import argparse
import inspect
import logging
import os
import re
import sys
import traceback
import types
from annotationlib import Format, ForwardRef
from bdb import BdbQuit
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from importlib.machinery import SourceFileLoader
from importlib.util import decode_source, find_spec, module_from_spec, spec_from_file_location
from io import StringIO
from itertools import pairwise, takewhile
from pathlib import Path
from typing import Any, Literal

from asyncmr.api.computable import What
from asyncmr.api.job import Job
from asyncmr.cli.flags import Parser
from asyncmr.cli.parameters import as_typed, flag_of, value_of
from asyncmr.client.local_modules import as_shipped, imports_of
from asyncmr.errors import AsyncmrError, JobFailed, Reason, UsageError
from asyncmr.process.inherited import pin_source
from asyncmr.process.tracebacks import format_user_frames
from asyncmr.storage import absolute
from asyncmr.wire.packages import JobPackages

log = logging.getLogger("asyncmr.cli")

_DRIVER_ARGUMENTS = 3
_DEST_PREFIX = "parameter_"
# The first release refused parameters with the names of its flags. Any other flag of asyncmr's gives way to
# a job's parameter, so that a new flag breaks no job file. This list therefore never grows.
_RESERVED_NAMES = """
    help output overwrite resume include report master tls_ca detach slots sequential only_maps maps reducers
    memory temp_dir max_attempts task_timeout no_backups skip_bad_records sample
""".split()  # noqa: SIM905


class BadJobFile(UsageError):
    reason = Reason.BAD_JOB_FILE


@dataclass(frozen=True, slots=True)
class JobFile:
    """`entry` is the file's `main`, `job` or `pipeline`. A `job` is an `mr.Job`, or makes one."""

    path: str
    module: types.ModuleType
    entry: Any
    kind: Literal["main", "job", "pipeline"]
    packages: JobPackages | None = None

    @property
    def is_driver(self) -> bool:
        return self.kind == "main"

    @property
    def name(self) -> str:
        return os.path.basename(self.path)

    def add_flags(self, parser: Parser) -> None:
        about = inspect.getdoc(self.module) or (
            self.entry.__doc__ if inspect.isfunction(self.entry) else None
        )
        group = parser.add_argument_group(f"parameters of {self.name}", about and inspect.cleandoc(about))
        parameters = self._parameters()
        for parameter in parameters:
            flag = "--" + parameter.name.replace("_", "-")
            group.conflict_handler = "error"
            if _may_replace_flag(parameter.name, {each.name for each in parameters}):
                group.conflict_handler = "resolve"
                # The command still reads the value of a flag that was replaced.
                parser.set_defaults(**{parameter.name: parser.get_default(parameter.name)})
            try:
                group.add_argument(flag, dest=_DEST_PREFIX + parameter.name, **flag_of(parameter))
            except argparse.ArgumentError:
                raise BadJobFile(
                    f"the parameter {parameter.name} of {self.entry.__name__}() in {self.name} would be "
                    f"the flag {flag}, which asyncmr has already: rename the parameter"
                ) from None
            except NameError as error:
                raise BadJobFile(
                    f"the type of the parameter {parameter.name} in {self.name}: {error}. "
                    "A flag is parsed by its type, so import that outside `if TYPE_CHECKING`"
                ) from None

    def parse(self, parser: Parser, argv: list[str]) -> argparse.Namespace:
        flags = self._parse(parser, argv)
        flags.requirements = self.packages
        return flags

    def _parse(self, parser: Parser, argv: list[str]) -> argparse.Namespace:
        if self.kind != "pipeline":
            return parser.parse_intermixed_args(argv)
        (inputs,) = (action for action in parser._actions if action.dest == "inputs")
        inputs.nargs, inputs.required = "*", False
        flags = parser.parse_intermixed_args(argv)
        self._check_inputs(parser, flags.inputs)
        return flags

    def has_parameter(self, name: str) -> bool:
        return any(each.name == name for each in self._parameters())

    def arguments(self, flags: argparse.Namespace) -> dict[str, Any]:
        parameters = self._parameters()
        return {each.name: value_of(each, getattr(flags, _DEST_PREFIX + each.name)) for each in parameters}

    def describe_arguments(self, flags: argparse.Namespace) -> str:
        """The arguments that were given, as text, which `--run-id` compares."""
        typed = {
            each.name: as_typed(each, getattr(flags, _DEST_PREFIX + each.name)) for each in self._parameters()
        }
        return ascii(sorted((name, words) for name, words in typed.items() if words is not None))

    def job(self, flags: argparse.Namespace) -> Job[Any, Any]:
        try:
            made = self.entry if isinstance(self.entry, Job) else self.entry(**self.arguments(flags))
        except Exception as error:
            raise BadJobFile(
                f"job() in {self.name} failed\n{_explain(error)}", reason=_reason_of(error)
            ) from None
        if not isinstance(made, Job):
            raise BadJobFile(f"job() in {self.name} returned {made!r:.100}: return an mr.Job")
        return made

    def pipeline(self, flags: argparse.Namespace) -> What:
        """Call it inside the cluster's block, since it may run actions of its own."""
        from asyncmr.api.dataset_plan import by_name

        arguments = self.arguments(flags) | ({"inputs": flags.inputs} if flags.inputs else {})
        try:
            made: What = self.entry(**arguments)
        except JobFailed, BdbQuit:
            raise
        except Exception as error:
            raise BadJobFile(
                f"pipeline() in {self.name} failed{_line_of(error, self.path)}\n{_explain(error)}",
                reason=_reason_of(error),
            ) from None
        try:
            by_name(made)
        except UsageError as error:
            raise BadJobFile(f"pipeline() in {self.name} returned the wrong thing: {error}") from None
        return made

    def _check_inputs(self, parser: Parser, inputs: list[str]) -> None:
        """A pipeline takes inputs if it has that parameter, and needs them unless it has a default."""
        parameter = _parameters_of(self.entry).get("inputs")
        if inputs and parameter is None:
            parser.error(
                f"pipeline() in {self.name} has no parameter `inputs`: add one, or leave {inputs[0]} out"
            )
        if not inputs and parameter and parameter.default is parameter.empty:
            parser.error("the following arguments are required: INPUT")

    def _parameters(self) -> list[inspect.Parameter]:
        if isinstance(self.entry, Job):
            return []
        parameters = list(_parameters_of(self.entry).values())
        if self.is_driver and len(parameters) < _DRIVER_ARGUMENTS:
            raise BadJobFile(f"main() in {self.name} must take (cluster, inputs, output) first")
        if self.is_driver:
            parameters = parameters[_DRIVER_ARGUMENTS:]
        if self.kind == "pipeline":
            parameters = [each for each in parameters if each.name != "inputs"]
        named = [each for each in parameters if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)]
        return [each.replace(annotation=self._annotation(each)) for each in named]

    def _annotation(self, parameter: inspect.Parameter) -> Any:
        """The parameter's annotation, which `from __future__ import annotations` leaves as text."""
        if not isinstance(parameter.annotation, str):
            return parameter.annotation
        return ForwardRef(parameter.annotation, owner=self.module)


def _parameters_of(function: Any) -> Mapping[str, inspect.Parameter]:
    """An annotation may name what is imported only for a type checker. That matters only for a flag."""
    return inspect.signature(function, annotation_format=Format.FORWARDREF).parameters


def _may_replace_flag(name: str, parameter_names: set[str]) -> bool:
    """A `bool` parameter also makes a `--no-` flag, which may be a reserved one or another parameter's."""
    related = {name, f"no_{name}"}
    if related.intersection(_RESERVED_NAMES):
        return False
    return (related | {name.removeprefix("no_")}) & parameter_names == {name}


def parse_with_job_file(parser: Parser, argv: list[str]) -> tuple[JobFile, argparse.Namespace]:
    job_file = find_job_file(parser, argv)
    return job_file, job_file.parse(parser, argv)


def find_job_file(parser: Parser, argv: list[str]) -> JobFile:
    """Load the job file first, since its parameters are flags. The parser has the argument `job_file`."""
    if not argv:
        parser.parse_args(argv)  # Unlike the intermixed parser, it names everything that is missing.
    if not argv[0].startswith("-"):
        path = argv[0]
        if not path.endswith(".py") and argv[1:] and argv[1].endswith(".py") and _is_data(path):
            parser.error(f"the job file comes first: put {argv[1]} before {path}")
    else:
        # argparse cannot tell the job file from a flag's value until it knows the job's own flags.
        named = [word for before, word in pairwise(argv) if word.endswith(".py") and before != "--include"]
        path = named[0] if named else parser.parse_intermixed_args(argv).job_file
    job_file = _load_with_packages(path, argv)
    job_file.add_flags(parser)
    parser.prog += f" {path}"  # The --help that an error points to then lists the file's parameters.
    return job_file


def _is_data(path: str) -> bool:
    return bool(Path(path).suffix) or os.path.isdir(path)


def _load_with_packages(given: str, argv: list[str]) -> JobFile:
    path = absolute(given)
    try:
        source = Path(path).read_bytes()
    except OSError as error:
        raise BadJobFile(f"cannot read the job file {given}: {error.strerror}") from None
    flag = _requirements_flag(argv)
    if flag is None and b"# /// script" not in source:
        return _load(given, path, source)
    from asyncmr.cli.job_packages import for_job_file, may_take_requirements

    if flag is not None and may_take_requirements(source):
        with suppress(UsageError):  # It may well need the packages.
            packages = for_job_file(path, source, None, argv)
            if (job_file := _load(given, path, source)).has_parameter("requirements"):
                return replace(job_file, packages=packages)
        if getattr(sys.modules.get(Path(path).stem), "__file__", None) == path:
            del sys.modules[Path(path).stem]
    packages = for_job_file(path, source, flag, argv)
    return replace(_load(given, path, source), packages=packages)


def _requirements_flag(argv: list[str]) -> str | None:
    """Its value, which is needed before the arguments can be parsed."""
    found = None
    for word, following in pairwise([*takewhile("--".__ne__, argv), None]):
        name, has_value, value = str(word).partition("=")
        if name == "--requirements":
            found = value if has_value else following
    return found


def _load(given: str, path: str, source: bytes) -> JobFile:
    # Last, so that a neighbour called csv.py or select.py cannot replace what asyncmr imports.
    folders = [os.path.dirname(os.path.realpath(path)), os.getcwd()]
    sys.path[:] = [entry for entry in sys.path if entry not in folders] + list(dict.fromkeys(folders))
    name = _module_name(path)
    spec = spec_from_file_location(name, path, loader=SourceFileLoader(name, path))
    assert spec is not None
    module = sys.modules[spec.name] = module_from_spec(spec)
    if name != Path(path).stem:
        from asyncmr.cli.process_pools import send_by_path

        send_by_path(module)
    _execute(source, path, module, given)
    main, job, pipeline = map(vars(module).get, ("main", "job", "pipeline"))
    has_job = isinstance(job, Job) or callable(job)
    # A main() with no parameters is the file's own way to run as a script.
    if inspect.iscoroutinefunction(main) and (_parameters_of(main) or not (has_job or callable(pipeline))):
        return JobFile(path, module, main, "main")
    if has_job:
        return JobFile(path, module, job, "job")
    if inspect.iscoroutinefunction(pipeline):
        raise BadJobFile(
            f"pipeline() in {given} only builds datasets, and awaits nothing: make it a plain `def`"
        )
    if callable(pipeline):
        return JobFile(path, module, pipeline, "pipeline")
    if pipeline is not None and job is None:
        raise BadJobFile(
            f"`pipeline` in {given} is no function: write `def pipeline(inputs):`, and return a dataset"
        )
    if job is not None:
        raise BadJobFile(f"`job` in {given} is of type {type(job).__name__}: make it an mr.Job")
    if inspect.isfunction(main) and _parameters_of(main):
        raise BadJobFile(f"main() in {given} awaits its steps: make it `async def main`")
    raise BadJobFile(
        f"{given} has no job: define `job = mr.Job(...)`, `def job(...)`, `def pipeline(inputs)` "
        "or `async def main(cluster, inputs, output)`"
    )


def _execute(source: bytes, path: str, module: types.ModuleType, given: str) -> None:
    # Cached bytecode is judged by whole seconds, so a quick edit of a local module would be missed.
    before, sys.dont_write_bytecode = sys.dont_write_bytecode, True
    try:
        code = compile(source, path, "exec", dont_inherit=True)
        pin_source(path, list(StringIO(decode_source(as_shipped(source)))))
        _warn_of_hidden_files(code, path)
        exec(code, vars(module))
    except (Exception, SystemExit) as error:
        raise BadJobFile(f"the job file {given} does not import\n{_explain(error)}") from None
    finally:
        sys.dont_write_bytecode = before


def _warn_of_hidden_files(code: types.CodeType, path: str) -> None:
    """Warn of each file beside the job file that an installed module of the same name hides."""
    for name in sorted({name.partition(".")[0] for name in imports_of(code)} - {Path(path).stem}):
        neighbour = Path(path).resolve().with_name(f"{name}.py")
        if neighbour.is_file() and (found := find_spec(name)) and found.origin != str(neighbour):
            log.warning("Note: `import %s` finds the installed module, not %s", name, neighbour)


def _module_name(path: str) -> str:
    """The file's own name, so that other files can import it, unless another module has that name."""
    stem = Path(path).stem
    if stem.isidentifier() and stem not in sys.modules:
        found = find_spec(stem)
        if found and found.origin and os.path.samefile(found.origin if found.has_location else "/", path):
            return stem
    return "_job_" + re.sub(r"\W", "_", stem)


def _line_of(error: BaseException, path: str) -> str:
    """Where in the job file one of our own errors arose. Any other is shown with its traceback."""
    lines = [
        line for frame, line in traceback.walk_tb(error.__traceback__) if frame.f_code.co_filename == path
    ]
    return f" at line {lines[-1]}" if lines and isinstance(error, AsyncmrError) else ""


def _reason_of(error: BaseException) -> Reason:
    return error.reason if isinstance(error, AsyncmrError) else Reason.BAD_JOB_FILE


def _explain(error: BaseException) -> str:
    return str(error) if isinstance(error, AsyncmrError) else format_user_frames(error)
