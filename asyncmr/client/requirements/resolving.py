"""Chooses one version of each package, once, for the client and all the workers.

If what the client has installed meets the requirements, those versions are the answer, and no index is asked.
Otherwise uv chooses, within the versions that asyncmr itself can run with. It prefers its last choice for the
same requirements, so that a new release neither spoils a cache nor stops a resume. Next it prefers what is
installed.

asyncmr itself is always left out: every machine has it, and a package of that name on an index is not ours.
"""

import json
import logging
import os
import re
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from importlib.metadata import Distribution
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from msgspec.structs import replace
from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name
from xxhash import xxh3_128_hexdigest

from asyncmr.client.blocking import run_aside
from asyncmr.client.requirements.declared import Declaration
from asyncmr.errors import UsageError
from asyncmr.storage import store_for
from asyncmr.wire.messages import PYTHON_VERSION
from asyncmr.wire.packages import JobPackages, Pin
from asyncmr.worker.environments import base
from asyncmr.worker.environments.folders import OWN_NAME, root
from asyncmr.worker.environments.uv import (
    ADDRESS,
    InstallFailed,
    default_index_option,
    expanded,
    run_uv,
    secrets_in,
    without_login,
)

log = logging.getLogger("asyncmr.client")

_ASYNCMR = "asyncmr"
_COMPILE = f"""
    pip compile --format requirements.txt --universal --python-version {PYTHON_VERSION} --generate-hashes
    --no-header --no-annotate --emit-index-url --emit-find-links --emit-build-options
""".split()
_NO_INDEX = re.compile(r"^\s*--no-index\b", re.MULTILINE)
_REMEMBERED_CHOICES = 256

type _Installed = Mapping[str, Distribution]


def resolve(declared: Declaration) -> JobPackages:
    installed = base.installed()
    pins = None if declared.plain is None else _installed_pins(declared.plain, installed)
    if pins == []:
        return JobPackages(())
    try:
        lines = run_aside(_compile(declared, installed, only_options=pins is not None))
        default_index = run_aside(default_index_option())
    except InstallFailed as error:
        own = ", ".join(str(each) for each in _requirements_of(installed.get(_ASYNCMR)) if not each.marker)
        raise UsageError(
            f"cannot resolve the requirements of {declared.path.name}\n{error}\n"
            f"Besides those, asyncmr itself requires {own}"
        ) from None
    # A worker's own configuration may name a mirror in place of uv's default index.
    options = [_option(line, declared) for line in lines if line.startswith("--") and line != default_index]
    options += ["--no-index"] if _NO_INDEX.search(declared.text) else []  # uv does not repeat this one.
    if pins is None:
        pins = [_pin(line) for line in lines if not line.startswith("--")]
        _remember(declared, pins)
    return _set_logins_apart(pins, options)


def warn_of_other_versions(packages: JobPackages, modules: Iterable[str]) -> None:
    """For a script, which has imported what it has before it names its requirements. A job uses `modules`."""
    loaded = {module.partition(".")[0] for module in modules} & sys.modules.keys()
    installed = base.installed() if loaded else {}
    for pin in base.lacking(packages.pins) if loaded else ():
        if own := installed.get(pin.name):
            files = {str(own.locate_file(file)) for file in own.files or ()}
            if any(getattr(sys.modules[name], "__file__", None) in files for name in loaded):
                log.warning(
                    "Note: this program has %s %s, and its tasks get %s. `asyncmr run` gives both the same",
                    *(pin.name, own.version, pin.version),
                )


def _installed_pins(requirements: Iterable[Requirement], installed: _Installed) -> list[Pin] | None:
    """None unless the installed packages meet the requirements, and all that those require in turn."""
    pins = {}
    for requirement in _with_dependencies(requirements, installed):
        name = canonicalize_name(requirement.name)
        found = installed.get(name)
        if not (found and requirement.specifier.contains(found.version, prereleases=True)):
            return None
        origin = json.loads(found.read_text("direct_url.json") or "{}")
        if origin.get("dir_info", {}).get("editable"):
            continue  # Its modules travel as files.
        # A package that came from an address must not be looked for by its name.
        line = f"{name} @ {_address_of(origin)}" if origin else f"{name}=={found.version}"
        pins[name] = Pin(name, found.version, "", line)
    return [pins[name] for name in sorted(pins)]


def _address_of(origin: dict[str, Any]) -> str:
    address: str = origin["url"]
    if control := origin.get("vcs_info"):
        address = f"{control['vcs']}+{address}@{control['commit_id']}"
    return f"{address}#subdirectory={origin['subdirectory']}" if "subdirectory" in origin else address


def _with_dependencies(requirements: Iterable[Requirement], installed: _Installed) -> Iterator[Requirement]:
    """Those that apply on this machine, and what the installed packages among them require, at any depth."""
    waiting, seen = [(each, "") for each in requirements], set()
    while waiting:
        requirement, of_extra = waiting.pop()
        name = canonicalize_name(requirement.name)
        if name == _ASYNCMR or (requirement.marker and not requirement.marker.evaluate({"extra": of_extra})):
            continue
        yield requirement
        for extra in ("", *requirement.extras):
            if name in installed and (name, extra) not in seen:
                seen.add((name, extra))
                waiting += [(each, extra) for each in _requirements_of(installed[name])]


def _requirements_of(package: Distribution | None) -> Iterator[Requirement]:
    for line in (package and package.requires) or ():
        with suppress(InvalidRequirement):
            yield Requirement(line)


async def _compile(declared: Declaration, installed: _Installed, only_options: bool) -> list[str]:
    """The lines that uv gives. Even with nothing to resolve, it says which indexes the user has set."""
    needs = _with_dependencies(_requirements_of(installed.get(_ASYNCMR)), installed)
    limits = sorted({f"{each.name}{each.specifier}" for each in needs if each.specifier})
    choices = {name: each.version for name, each in installed.items()} | _last_choices(declared)
    files = {
        "given": declared.options if only_options else declared.text,
        "excluded": _ASYNCMR,
        "limits": "\n".join(limits),
        "chosen": "\n".join(f"{name}=={version}" for name, version in choices.items()),
    }
    with TemporaryDirectory(prefix="asyncmr-requirements-") as folder:
        for name, text in files.items():
            Path(folder, name).write_text(text, "utf-8")
        # In its own place, a file can refer to its neighbours. A pipe can be read only once.
        is_in_place = declared.path.is_file() and not (only_options or declared.is_block)
        arguments = [*_COMPILE, str(declared.path) if is_in_place else f"{folder}/given"]
        arguments += ["--python", sys.executable, "--excludes", f"{folder}/excluded"]
        arguments += ["--output-file", f"{folder}/chosen"]
        arguments += ["--constraints", f"{folder}/limits"]
        await run_uv(arguments, secrets=secrets_in(declared.text))
        text = Path(folder, "chosen").read_text("utf-8")
    return [line for line in re.sub(r"\s*\\\n\s*", " ", text).splitlines() if line and line[0] != "#"]


def _option(line: str, declared: Declaration) -> str:
    """The line with any folder in it made absolute. uv looks beside the file first."""
    name, _, value = line.partition(" ")
    if name not in ("--find-links", "--index-url", "--extra-index-url") or "://" in expanded(value):
        return line
    beside = declared.path.parent / expanded(value)
    return f"{name} {(beside if beside.exists() else Path(expanded(value))).resolve().as_uri()}"


def _pin(line: str) -> Pin:
    """From a line of uv's: `name==version`, `name @ address` or a bare address, and a marker and hashes."""
    head, has_hashes, hashes = line.partition(" --hash=")
    what, has_marker, marker = head.partition(" ; ")
    if exact := re.fullmatch(r"([\w.-]+)==(\S+)", what):
        return Pin(canonicalize_name(exact[1]), exact[2], marker, line)
    name, has_name, address = what.removeprefix("-e ").rpartition(" @ ")
    if "://" not in expanded(address):
        address = Path(expanded(address)).resolve().as_uri()
    if address.startswith("file:") and Path.from_uri(address).is_dir():
        raise UsageError(
            f"the requirement {what} is a folder, whose files may change: build a wheel of it, or leave it "
            "out, since the job's own modules travel by themselves"
        )
    return Pin("", "", marker, f"{name}{has_name}{address}{has_marker}{marker}{has_hashes}{hashes}")


def _set_logins_apart(pins: Iterable[Pin], options: Iterable[str]) -> JobPackages:
    logins = {}

    def set_apart(match: re.Match[str]) -> str:
        if (bare := without_login(match[0])) != (whole := expanded(match[0])):
            logins[bare] = whole
        return bare

    bare_pins = tuple(replace(pin, line=ADDRESS.sub(set_apart, pin.line)) for pin in pins)
    return JobPackages(bare_pins, tuple(ADDRESS.sub(set_apart, line) for line in options), logins)


def _choices_path(declared: Declaration) -> Path:
    return root() / "choices" / xxh3_128_hexdigest(ascii((declared.path, declared.text)).encode())


def _last_choices(declared: Declaration) -> dict[str, str]:
    try:
        return dict(json.loads(_choices_path(declared).read_bytes()))
    except OSError, ValueError:
        return {}


def _remember(declared: Declaration, pins: Iterable[Pin]) -> None:
    path, versions = _choices_path(declared), {pin.name: pin.version for pin in pins if pin.name}
    with suppress(OSError):  # A client that cannot write there can still send a job.
        path.parent.mkdir(parents=True, exist_ok=True)
        store_for(str(path)).put(str(path), json.dumps(versions).encode())
        for old in sorted(path.parent.glob(OWN_NAME), key=os.path.getmtime)[:-_REMEMBERED_CHOICES]:
            old.unlink()
