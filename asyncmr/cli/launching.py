"""Turns `--on` and its flags, or the cluster of `asyncmr up`, into an engine."""

import argparse
import os
import tempfile
from contextlib import suppress
from typing import TYPE_CHECKING

from asyncmr.client.terminal import say
from asyncmr.launch import standing
from asyncmr.launch.base import Launcher, Wanted
from asyncmr.launch.choosing import launcher_for
from asyncmr.launch.starting import start_keeper
from asyncmr.plan.options import check_whole
from asyncmr.storage import absolute, is_url
from asyncmr.wire.http.access import new_token

if TYPE_CHECKING:
    from asyncmr.launch.engine import Launched

_MAX_WORKERS = 10_000
_MAX_SLOTS = 4096
_STORE_PREFIXES = ("AWS_", "AZURE_STORAGE_")
# These name files or services of this machine, which would mislead another.
_LOCAL_SUFFIXES = ("_FILE", "_PROFILE", "_BUNDLE", "_URI", "_PATH")


def launcher_from(flags: argparse.Namespace, uses_stores: bool, stays: bool = False) -> Launcher:
    for name, least, most in (
        ("workers", 1, _MAX_WORKERS),
        ("slots", 1, _MAX_SLOTS),
        ("gpus", 0, _MAX_SLOTS),
    ):
        if getattr(flags, name) is not None:
            check_whole(name, getattr(flags, name), least, most)
    options = (each.removeprefix("--").partition("=") for each in flags.on_option or ())
    wanted = Wanted(
        name=f"asyncmr-{os.urandom(5).hex()}",
        on=flags.on,
        workers=flags.workers,
        slots=flags.slots,
        gpus=flags.gpus,
        image=flags.image,
        options=[(name, value if equals else None) for name, equals, value in options],
        variables=_store_variables() if uses_stores else {},
        stays=stays,
    )
    return launcher_for(wanted, new_token(), say)


def launched_engine(flags: argparse.Namespace, output: str, temp_dir: str) -> Launched:
    """For a run with `--on`, or else on the cluster of `asyncmr up`."""
    inputs = [each for each in flags.inputs if is_url(each) or _looks_like_path(each)]
    named = [*inputs, output, temp_dir, *filter(None, [getattr(flags, "cache", None)])]
    paths = [absolute(each) for each in named if not is_url(each)]
    if flags.on:
        # Credentials go only where they may be needed. A job without inputs can name a store itself.
        launcher = launcher_from(flags, uses_stores=not inputs or len(paths) < len(named))
        launcher.check_files(paths, flags.serve_files)
        keeper = start_keeper(launcher.wanted, launcher.access.token)
    else:
        record = standing.find()
        assert record is not None
        keeper = standing.require_keeper(record)
        launcher = launcher_for(record.wanted, record.token, say)
        launcher.check_files(paths, flags.serve_files)
        say(f"Running on {record.wanted.on}, the cluster of `asyncmr up`")
    if not is_url(output):
        _stir(os.path.dirname(output))
    if not inputs:
        paths.append(os.getcwd())
    from asyncmr.launch.engine import Launched, LocalFiles  # While the keeper starts.

    files = LocalFiles(paths, flags.serve_files, may_serve=not flags.detach)
    return Launched(keeper, launcher.access.token, files, owns_cluster=bool(flags.on))


def _looks_like_path(given: str) -> bool:
    """A driver may take any text as an input."""
    return "\0" not in given and (os.path.lexists(given) or any(sign in given for sign in "*?[{"))


def _stir(folder: str) -> None:
    """Give the folder a new change time, by which a clone of this machine's disk differs from it."""
    while not os.path.exists(folder):
        folder = os.path.dirname(folder)
    with suppress(OSError):
        tempfile.NamedTemporaryFile(dir=folder, prefix=".asyncmr-").close()


def _store_variables() -> dict[str, str]:
    return {
        name: value
        for name, value in os.environ.items()
        if name.startswith(_STORE_PREFIXES) and not name.endswith(_LOCAL_SUFFIXES)
    }
