"""Starts the template process, from which slots are forked.

This is apart from `template`, which imports Arrow, so that a command can start the process at once.
"""

import os
import socket
import subprocess
import sys
from collections.abc import Mapping

from asyncmr.process.forks import no_forks, withhold
from asyncmr.wire.http.secrecy import environment_without_token

# The package's own parent goes last on the path, for a checkout that is not installed.
_BOOT = """\
import gc, sys
gc.disable()
sys.path.append(sys.argv[1])
from asyncmr.worker.template import main
main(int(sys.argv[2]))"""
THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")
_EXIT_SECONDS = 10


class TemplateProcess:
    """Ends, with every slot and whatever those started, when `channel` is closed or this process dies."""

    def __init__(self, python: str = sys.executable, variables: Mapping[str, str] | None = None) -> None:
        # A fixed hash seed gives sets of strings one order in every attempt.
        environment = {
            **dict.fromkeys(THREAD_VARIABLES, "1"),
            **environment_without_token(),
            **(variables or {}),
            "PYTHONHASHSEED": "0",
        }
        root = os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__))))
        with no_forks:
            self.channel, theirs = socket.socketpair()
            withhold(self.channel)
            with theirs:
                self._process = subprocess.Popen(
                    [python, "-P", "-c", _BOOT, root, str(theirs.fileno())],
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.DEVNULL,
                    pass_fds=[theirs.fileno()],
                    env=environment,
                    start_new_session=True,
                )
        self.used = False
        """Until it is sent a request, it has nothing to clean up, and `close` need not wait for it."""

    def close(self) -> None:
        self.channel.close()
        try:
            self._process.wait(_EXIT_SECONDS if self.used else 0)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()
