"""The cluster of `asyncmr up`: a folder that only its user can open, with a record and the keeper's socket.

Each machine has its own, since a home may be shared and a keeper is reached only from where it runs.
"""

import os
import shutil
import socket
from contextlib import chdir
from pathlib import Path

import msgspec

from asyncmr.errors import UsageError
from asyncmr.launch.base import Wanted
from asyncmr.wire.http.access import state_home

_RECORD, _SOCKET, _LOG = "cluster.json", "socket", "log"


class Standing(msgspec.Struct, frozen=True):
    """`url` is empty until the cluster is up. `wanted` has no variables."""

    wanted: Wanted
    token: str
    url: str = ""


def folder() -> Path:
    return state_home() / f"up-{socket.gethostname()}"


def log_path() -> Path:
    return folder() / _LOG


def find() -> Standing | None:
    try:
        return msgspec.json.decode((folder() / _RECORD).read_bytes(), type=Standing)
    except FileNotFoundError, NotADirectoryError:
        return None
    except (OSError, msgspec.DecodeError) as error:
        raise UsageError(f"cannot read the record of `asyncmr up` in {folder()}: {error}") from None


def claim() -> socket.socket:
    """Make the folder, which only one command can, and give the socket on which its keeper will listen."""
    try:
        state_home().mkdir(0o700, parents=True, exist_ok=True)
        folder().mkdir(0o700)
    except FileExistsError:
        raise UsageError("there is a cluster of `asyncmr up` already: run `asyncmr down` first") from None
    except OSError as error:
        raise UsageError(f"cannot keep the cluster's record in {folder()}: {error.strerror}") from None
    listener = socket.socket(socket.AF_UNIX)
    with chdir(folder()):  # A socket's whole path may have only about 100 bytes.
        listener.bind(_SOCKET)
    listener.listen()
    return listener


def save(record: Standing) -> None:
    draft = folder() / f"{_RECORD}.new"
    draft.touch(0o600)
    wanted = msgspec.structs.replace(record.wanted, variables={})
    draft.write_bytes(msgspec.json.encode(msgspec.structs.replace(record, wanted=wanted)))
    os.replace(draft, folder() / _RECORD)


def forget() -> None:
    shutil.rmtree(folder(), ignore_errors=True)


def dial() -> socket.socket | None:
    """A connection to the keeper, or None if it has died."""
    connection = socket.socket(socket.AF_UNIX)
    try:
        with chdir(folder()):
            connection.connect(_SOCKET)
    except FileNotFoundError, ConnectionError:
        connection.close()
        return None
    return connection


def require_keeper(record: Standing) -> socket.socket:
    if (connection := dial()) is None:
        raise UsageError(
            f"the cluster of `asyncmr up --on {record.wanted.on}` has ended, and {log_path()} may say why: "
            "run `asyncmr down`"
        )
    if not record.url:
        connection.close()
        raise UsageError("`asyncmr up` is still starting its cluster: wait for it, or run `asyncmr down`")
    return connection
