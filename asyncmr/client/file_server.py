"""The client's handle on the process that serves its files: see `asyncmr.served`."""

import os
import socket
import subprocess
import sys
import threading
from contextlib import suppress
from typing import Any

from yarl import URL

from asyncmr.client.file_process import Admit, Command, Dismiss, TempFolder
from asyncmr.client.step import Step
from asyncmr.errors import JobFailed, UsageError
from asyncmr.process.forks import no_forks, withhold
from asyncmr.served.grants import Grant
from asyncmr.served.protocol import Channel
from asyncmr.storage import File, is_url
from asyncmr.storage.cache import own_folder
from asyncmr.wire.http.accepting import bind
from asyncmr.wire.http.calling import is_loopback, master_url
from asyncmr.wire.http.secrecy import environment_without_token
from asyncmr.wire.jobs import JobSpec, ServedFiles
from asyncmr.worker.machine import address_towards

ADDRESS_VARIABLE = "ASYNCMR_FILES_ADDRESS"

# The package's own parent goes last on the path, for a checkout that is not installed.
_BOOT = """\
import sys
sys.path.append(sys.argv[1])
from asyncmr.client.file_process import main
main(*map(int, sys.argv[2:]))"""


class FileServer:
    """It listens on `port` from the start. Others are told to connect to `address`. Every method blocks."""

    def __init__(self, host: str, port: int = 0) -> None:
        try:
            self._listeners = bind(host, port)
        except (OSError, UnicodeError) as error:
            raise UsageError(
                f"cannot serve files on {host or '*'}:{port} ({error}): see {ADDRESS_VARIABLE}"
            ) from None
        self.port: int = self._listeners[0].getsockname()[1]
        self.address = f"[{host}]:{self.port}" if ":" in host else f"{host}:{self.port}"
        self._process: subprocess.Popen[bytes] | None = None
        self._asking = threading.Lock()

    @staticmethod
    def for_master(master: str) -> FileServer:
        """A server at the address that the user has set, or else at the one that leads to the master."""
        if given := os.environ.get(ADDRESS_VARIABLE):
            host, port = _host_and_port(given)
            # The interface behind a name or a forwarded port is not known.
            server = FileServer(host if is_loopback(host) else "", port)
            server.address = f"{given.rpartition(':')[0]}:{server.port}"
            return server
        url = URL(master_url(master))
        try:
            return FileServer(address_towards(url.host or "", url.port or 0))
        except OSError as error:
            raise UsageError(
                f"cannot reach the master at {url} ({error.strerror}): check the address"
            ) from None

    def start(self) -> None:
        """The process ends when this one does, however that comes about."""
        root = os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__))))
        with no_forks:
            ours, theirs = socket.socketpair()
            withhold(ours)
            passed = [theirs, *self._listeners]
            numbers = [each.fileno() for each in passed]
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-c", _BOOT, root, *map(str, numbers)],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                pass_fds=numbers,
                env=environment_without_token(),
                start_new_session=True,  # After Ctrl-C, the master still needs it to abort the job.
            )
            for each in passed:
                each.close()
        self._channel = Channel(ours)

    def stop(self) -> None:
        for listener in self._listeners:
            listener.close()
        if self._process:
            with self._asking:
                self._channel.close()
            self._process.wait()

    def admit(self, spec: JobSpec, step: Step) -> ServedFiles:
        """Let a job reach its files until `dismiss`."""
        certificate, secret = self._ask(Admit(grant_for(spec, step), spec.output), tuple[str, str])
        return ServedFiles(self.address, certificate, secret)

    def dismiss(self, job: str, has_succeeded: bool) -> None:
        with suppress(JobFailed):
            self._ask(Dismiss(job, has_succeeded))

    def delete_at_exit(self, folder: str) -> None:
        self._ask(TempFolder(folder))

    def _ask(self, command: Command, answer: Any = None) -> Any:
        try:
            with self._asking:
                self._channel.send(command)
                return self._channel.receive(answer)
        except OSError:
            raise JobFailed("the process that serves this machine's files has ended: run again") from None


def grant_for(spec: JobSpec, step: Step) -> Grant:
    """All that a job may touch on this machine."""
    files = (file for each in step.plan.inputs if not isinstance(each.origin, File) for file in each.files)
    folders = [spec.output, own_folder(spec.settings.cache.path) if spec.settings.cache else ""]
    return Grant(
        spec.id,
        [(file.path, file.version) for file in files if not is_url(file.path)],
        [folder for folder in folders if folder and not is_url(folder)],
        "" if is_url(step.single_file) else step.single_file,
        tuple(path for path in step.captured_results if not is_url(path)),
    )


def _host_and_port(text: str) -> tuple[str, int]:
    with suppress(ValueError):
        url = URL(f"tcp://{text}")
        if url.host and url.port is not None and text.endswith(f":{url.port}"):
            return url.host, url.port
    raise UsageError(f"{ADDRESS_VARIABLE} is {text!r}: give HOST:PORT, where a port of 0 is any free one")
