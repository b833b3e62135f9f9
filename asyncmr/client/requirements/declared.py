"""What a user asks for, as the text of a requirements file."""

import logging
import re
import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from asyncmr.errors import UsageError
from asyncmr.worker.environments.uv import expanded, without_logins

log = logging.getLogger("asyncmr.client")

MAX_BYTES = 4 << 20
_BLOCK = re.compile(r"^# /// script\r?\n((?:#(?: .*|\r)?\n)*?)# ///\r?$", re.MULTILINE)
_COMMENT = re.compile(r"(^|\s)#.*")


@dataclass(frozen=True, slots=True)
class Declaration:
    """`text` comes from the file `path`, and is the whole of it unless that is a job file.

    `plain` has the requirements, if installed packages can be held against them: if they are only names and
    versions. `options` are then the lines that say where packages come from.
    """

    path: Path
    text: str
    plain: list[Requirement] | None
    options: str = ""
    is_block: bool = False


def from_file(given: str) -> Declaration:
    path = Path(given).expanduser().absolute()
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        shown = without_logins(given)
        raise UsageError(f"--requirements: cannot read the file {shown}: {error.strerror}") from None
    if len(data) > MAX_BYTES:
        raise UsageError(
            f"--requirements: {given} is over {MAX_BYTES >> 20} MB, so it is no list of packages"
        )
    text = data.decode("utf-8-sig", "replace")
    lines = filter(None, (_COMMENT.sub("", line).strip() for line in text.splitlines()))
    try:
        plain = list(map(Requirement, lines))
    except InvalidRequirement:  # An option or a path, or else a mistake that uv will explain.
        return Declaration(path, text, None)
    is_plain = not any(each.url or each.name.endswith((".whl", ".tar.gz", ".zip")) for each in plain)
    return Declaration(path, text, plain if is_plain else None)


def from_job_file(path: Path, source: bytes) -> Declaration | None:
    """A block that is malformed is passed over, since the job's packages may well be installed."""
    if not (match := _BLOCK.search(source.decode("utf-8-sig", "replace"))):
        return None
    try:
        block = tomllib.loads("\n".join(line[2:] for line in match[1].splitlines()))
        if not isinstance(dependencies := block.get("dependencies", []), list):
            raise TypeError("`dependencies` is not a list")
        plain = list(map(Requirement, dependencies))
        settings = block.get("tool", {}).get("uv", {})
        options = "".join(_index_option(index, path) for index in settings.get("index", []))
        sources = {canonicalize_name(name): each for name, each in settings.get("sources", {}).items()}
        sourced = [_with_source(each, sources.get(canonicalize_name(each.name), {}), path) for each in plain]
    except (ValueError, TypeError, KeyError, AttributeError) as error:
        # Only the first line: the next would quote the requirement, with any password in it.
        reason = str(error).partition("\n")[0]
        log.warning("Note: the `/// script` block of %s is malformed, and not used: %s", path.name, reason)
        return None
    is_plain = not any(each.url for each in plain) and not any(map(_names_a_release, sourced))
    text = options + "\n".join(map(str, sourced))
    return Declaration(path, text, plain if is_plain else None, options, is_block=True)


def without_block_logins(source: bytes) -> bytes:
    """A job file as it may be sent to the master, which keeps it in its journal."""
    text = source.decode("latin-1")
    return _BLOCK.sub(lambda block: without_logins(block[0]), text).encode("latin-1")


def _index_option(index: dict[str, Any], job_file: Path) -> str:
    url = index["url"]
    if "://" not in expanded(url):
        url = (job_file.parent / expanded(url)).resolve().as_uri()
    if index.get("format") == "flat":
        return f"--find-links {url}\n"
    # As an extra one too, since a default index in uv's configuration would take its place.
    extra = f"--extra-index-url {url}\n"
    return f"--index-url {url}\n{extra}" if index.get("default") else extra


def _names_a_release(requirement: Requirement) -> bool:
    """Whether it has an address that an installed copy cannot stand in for, as one can for a folder."""
    url = requirement.url
    if not url or canonicalize_name(requirement.name) == "asyncmr":
        return False
    return not (url.startswith("file:") and Path.from_uri(url.partition("#")[0]).is_dir())


def _with_source(requirement: Requirement, source: Any, job_file: Path) -> Requirement:
    """A dependency with the address of its entry in `tool.uv.sources`, which `uv pip` does not read."""
    if isinstance(source, list):
        raise UsageError(
            f"{job_file.name} has several sources for {requirement.name}: give one, or use --requirements"
        )
    if "git" in source:
        revision = source.get("rev") or source.get("tag") or source.get("branch")
        address = f"git+{source['git'].removeprefix('git+')}" + (f"@{revision}" if revision else "")
    elif "path" in source:
        address = (job_file.parent / source["path"]).resolve().as_uri()
    elif not (address := source.get("url")):
        return requirement
    if "subdirectory" in source:
        address += f"#subdirectory={source['subdirectory']}"
    extras = ",".join(sorted(requirement.extras))
    marker = f" ; {requirement.marker}" if requirement.marker else ""
    return Requirement(f"{requirement.name}[{extras}] @ {address}{marker}")
