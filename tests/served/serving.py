"""A file server on a thread, and a cluster whose machines do not see the client's folder."""

import socket
import subprocess
import threading
from contextlib import contextmanager
from types import SimpleNamespace

import pytest

import asyncmr as mr
from asyncmr.served.grants import Grant, GrantedFiles
from asyncmr.served.server import Responder
from asyncmr.served.store import ServedStore
from asyncmr.storage import store_for
from asyncmr.wire.jobs import ServedFiles
from tests.fleet import TOKEN, Fleet


@contextmanager
def serving(inputs=(), folders=(), single_file=""):
    """What is given is granted to the job called "job"."""
    files = GrantedFiles()
    listed = [store_for("/").stat(str(path)) for path in inputs]
    versions = [(file.path, file.version) for file in listed]
    files.grant(Grant("job", versions, list(map(str, folders)), str(single_file)))
    responder = Responder(files)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=responder.serve, args=[listener], daemon=True).start()
        served = ServedFiles(
            f"127.0.0.1:{listener.getsockname()[1]}", responder.certificate, responder.secret
        )
        yield SimpleNamespace(files=files, served=served, store=ServedStore(served), inputs=listed)
        listener.shutdown(socket.SHUT_RDWR)


class DistantFleet(Fleet):
    """Its master and workers find an empty folder, which they cannot write, in place of `laptop`."""

    def __init__(self, folder):
        super().__init__(folder / "fleet")
        self.laptop = folder / "laptop"
        self.laptop.mkdir()
        hide = 'mount -t tmpfs -o ro none "$0" && exec "$@"'
        self._apart = ["unshare", "--map-root-user", "--mount", "sh", "-c", hide, self.laptop]
        if subprocess.run(["env", *self._apart, "true"], capture_output=True).returncode:
            pytest.skip("cannot make mount namespaces")

    def spawn(self, name, arguments, env=None, **options):
        return super().spawn(
            name, arguments if name == "client" else [*self._apart, *arguments], env, **options
        )

    def cluster(self, **keywords):
        return mr.Cluster.connect(self.url, token=TOKEN, serve_files=True, temp_dir=self.laptop, **keywords)
