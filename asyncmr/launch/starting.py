"""Starts a keeper. This imports little, so that the keeper loads while the command still does."""

import socket
import subprocess
import sys
from pathlib import Path

from asyncmr.launch.base import Wanted
from asyncmr.launch.messages import Begin
from asyncmr.process.forks import no_forks, withhold
from asyncmr.wire.http.secrecy import environment_without_token


def start_keeper(
    wanted: Wanted, token: str, listener: socket.socket | None = None, log_path: Path | None = None
) -> socket.socket:
    """Gives the connection to it. Only a cluster that stays has a `listener` and a log."""
    with no_forks:
        ours, theirs = socket.socketpair()
        withhold(ours)
        descriptors = [each.fileno() for each in (theirs, listener) if each]
        with theirs, open(log_path or "/dev/null", "ab") as log:
            keeper = subprocess.Popen(
                [sys.executable, "-P", "-m", "asyncmr.launch.keeper", *map(str, descriptors)],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=descriptors,
                env=environment_without_token(),
                start_new_session=True,
            )
    keeper.returncode = 0  # It is meant to outlive this object, which would else warn of that.
    ours.sendall(Begin(wanted, token).encode())
    return ours
