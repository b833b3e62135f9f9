"""The process that serves a client's files. It outlives the client just long enough to tidy up after it."""

import resource
import socket
import threading
from contextlib import suppress

from msgspec import Struct

from asyncmr.errors import AsyncmrError
from asyncmr.served.grants import Grant, GrantedFiles
from asyncmr.served.protocol import Channel
from asyncmr.served.server import Responder
from asyncmr.storage import store_for


class Admit(Struct, frozen=True, tag=True):
    """The answer is the server's certificate and secret."""

    grant: Grant
    output: str


class Dismiss(Struct, frozen=True, tag=True):
    job: str
    has_succeeded: bool


class TempFolder(Struct, frozen=True, tag=True):
    folder: str


type Command = Admit | Dismiss | TempFolder


def main(control: int, *listeners: int) -> None:
    """The arguments are descriptors. The client's commands come over `control`, which closes when it ends."""
    with suppress(ValueError, OSError):  # Each slot of the cluster has a few connections.
        resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    files, client = GrantedFiles(), Channel(socket.socket(fileno=control))
    responder = Responder(files)
    for number in listeners:
        listener = socket.socket(fileno=number)
        listener.setblocking(True)
        threading.Thread(target=responder.serve, args=[listener], daemon=True).start()
    outputs: dict[str, str] = {}
    temp_folders: set[str] = set()
    with suppress(ConnectionError):
        while True:
            answer = None
            match client.receive(Command):
                case Admit(grant, output):
                    files.grant(grant)
                    outputs[grant.job], answer = output, (responder.certificate, responder.secret)
                case Dismiss(job, has_succeeded) if job in outputs:
                    _end(files, job, outputs.pop(job), has_succeeded)
                case TempFolder(folder):
                    temp_folders.add(folder)
            client.send(answer)
    for job, output in outputs.items():
        _end(files, job, output, has_succeeded=False)
    for folder in temp_folders:
        with suppress(OSError):
            store_for(folder).delete_tree(folder)


def _end(files: GrantedFiles, job: str, output: str, has_succeeded: bool) -> None:
    """If the master has not let go of the output, abort for it: it cannot reach the output any more."""
    with suppress(AsyncmrError, OSError):
        if files.revoke(job, has_succeeded):
            from asyncmr.output.commit import Claim

            claim = Claim(output, job)
            claim.retake()
            claim.abort()
