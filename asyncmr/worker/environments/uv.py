"""Runs uv with the user's own configuration, and keeps credentials out of what it prints."""

import asyncio
import os
import re
import signal
import subprocess
import sys
from collections.abc import Iterable, Mapping, Sequence
from tempfile import TemporaryFile
from urllib.parse import unquote

from uv import find_uv_bin

from asyncmr.errors import MachineError
from asyncmr.wire.http.secrecy import environment_without_token

ADDRESS = re.compile(r"[a-z][a-z0-9+.-]*://\S+", re.IGNORECASE)
_LOGIN = re.compile(r"(?<=://)([^/\s]+)@")
_QUERY = re.compile(r"\?[^\s#`'\")]+")
_VARIABLE = re.compile(r"\$\{([A-Z0-9_]+)\}")
_SECRET_VARIABLE = re.compile(r"UV_\w*(PASSWORD|TOKEN)")
# A shorter one would match ordinary words. In an address it is removed all the same.
_SHORTEST_SECRET_CHARACTERS = 6
_MESSAGE_CHARACTERS = 6000
_POLL_SECONDS = 0.01


class InstallFailed(MachineError):
    """The message is that of uv, or of the program that failed."""


def without_login(address: str) -> str:
    """The address less its user, password and query. The user of ssh is no secret, and is needed."""
    return _QUERY.sub("", address if "ssh://" in address else _LOGIN.sub("", address))


def without_logins(text: str) -> str:
    return ADDRESS.sub(lambda match: without_login(match[0]), text)


def expanded(text: str) -> str:
    """With each `${NAME}` filled in, as in a requirements file."""
    return _VARIABLE.sub(lambda match: os.environ.get(match[1], match[0]), text)


def secrets_in(text: str) -> set[str]:
    """What must not be shown of a requirements file: its logins, and the values of its variables."""
    logins = [login.rpartition(":")[2] for login in _LOGIN.findall(expanded(text))]
    return {*logins, *map(unquote, logins), *(os.environ.get(name, "") for name in _VARIABLE.findall(text))}


def masked(text: str, secrets: Iterable[str]) -> str:
    text, hidden = without_logins(text), set(secrets)
    for name, value in os.environ.items():
        if name.startswith("UV_"):
            hidden |= {value} if _SECRET_VARIABLE.fullmatch(name) else secrets_in(value)
    for secret in sorted(hidden, key=len, reverse=True):
        if len(secret) >= _SHORTEST_SECRET_CHARACTERS:
            text = text.replace(secret, "****")
    return text


async def run_uv(
    arguments: Sequence[str], given: str = "", secrets: Iterable[str] = (), keep_open: Sequence[int] = ()
) -> str:
    """What uv prints to its standard output. Its input is `given`, so no credential is in `ps`."""
    command = [find_uv_bin(), *arguments, "--quiet", "--color=never", "--no-python-downloads"]
    return await run_program(command, given, secrets, keep_open)


async def default_index_option() -> str:
    """The line by which uv names the index that it uses when nobody has chosen one."""
    arguments = ["pip", "compile", "-", "--no-config", "--offline", "--emit-index-url", "--no-header"]
    unset = dict.fromkeys(["UV_DEFAULT_INDEX", "UV_INDEX_URL"], "")
    printed = await run_program([find_uv_bin(), *arguments, "--python", sys.executable], variables=unset)
    return printed.partition("\n")[0]


async def run_program(
    command: Sequence[str],
    given: str = "",
    secrets: Iterable[str] = (),
    keep_open: Sequence[int] = (),
    variables: Mapping[str, str] | None = None,
) -> str:
    """Cancelling this kills the program and all that it has started. It inherits `keep_open`.

    This is not asyncio's subprocess, which under uvloop runs Python's fork hooks, and so loses those locks.
    """
    with TemporaryFile() as stdin, TemporaryFile() as stdout, TemporaryFile() as stderr:
        stdin.write(given.encode())
        stdin.seek(0)
        with subprocess.Popen(
            command,
            stdin=stdin,
            stdout=stdout,
            stderr=stderr,
            env={**environment_without_token(), **(variables or {})},
            pass_fds=keep_open,
            start_new_session=True,
        ) as process:
            try:
                while process.poll() is None:
                    await asyncio.sleep(_POLL_SECONDS)
            finally:
                if process.returncode is None:
                    os.killpg(process.pid, signal.SIGKILL)
        printed = stderr if process.returncode else stdout
        printed.seek(0)
        text = printed.read().decode(errors="replace")
    if process.returncode:
        text = masked(text.strip(), {*secrets, *secrets_in(given)})
        if len(text) > _MESSAGE_CHARACTERS:
            text = f"{text[: _MESSAGE_CHARACTERS // 2]}\n...\n{text[-_MESSAGE_CHARACTERS // 2 :]}"
        raise InstallFailed(text or f"{os.path.basename(command[0])} ended with status {process.returncode}")
    return text
