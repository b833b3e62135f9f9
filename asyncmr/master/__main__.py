"""`python -m asyncmr.master`"""

import asyncio
import gc
import logging
import re
import signal
import socket
import sys
from contextlib import suppress
from functools import partial

from asyncmr.master.server import MasterConfig, serve_master
from asyncmr.master.status.sign_in import link
from asyncmr.storage import absolute
from asyncmr.wire.daemon import Flags, access_from, port_number, positive, run_daemon
from asyncmr.wire.http.access import find_or_make_token, state_home
from asyncmr.wire.http.calling import DEFAULT_PORT


def main() -> int:
    parser = Flags(
        prog="python -m asyncmr.master",
        description="Schedule jobs over workers, and serve the dashboard at /status.",
        epilog="The token is ASYNCMR_TOKEN. Unset, one is made for this user's workers and clients.",
    )
    parser.flag("--host", "HOST", "the address to listen on; 0.0.0.0 for other machines", "127.0.0.1")
    parser.flag("--port", "PORT", "the port to listen on", DEFAULT_PORT, type=port_number)
    parser.flag(
        "--state-dir", "DIR", "where the journal is kept (default ~/.local/state/asyncmr/master-PORT)"
    )
    parser.flag("--worker-timeout", "SECONDS", "give a silent worker up after this", 15, type=positive(float))
    parser.flag("--dashboard-url", "URL", "where browsers reach this master, for the link that it logs")
    flags = parser.parse()

    async def serve() -> None:
        gc.set_threshold(50_000, 20, 20)  # Collect rarely: a large job has a million live objects.
        access = access_from(flags, find_or_make_token())
        state_dir = absolute(flags.state_dir or state_home() / f"master-{flags.port}")
        config = MasterConfig(access, state_dir, flags.host, flags.port, flags.worker_timeout)
        announce = partial(_announce, access.token, flags.dashboard_url)
        serving = asyncio.ensure_future(serve_master(config, announce))
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, serving.cancel)
        with suppress(asyncio.CancelledError):
            await serving

    return run_daemon(serve)


def _announce(token: str, dashboard_url: str | None, url: str) -> None:
    log = logging.getLogger("asyncmr.master")
    log.info("master listening on %s", url)
    # "Every address" is not one that a browser can go to.
    reachable = re.sub(r"//(0\.0\.0\.0|\[::\]):", f"//{socket.gethostname()}:", url)
    log.info("dashboard at %s", link((dashboard_url or reachable).rstrip("/"), token))


if __name__ == "__main__":
    sys.exit(main())
