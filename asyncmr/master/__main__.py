"""`python -m asyncmr.master`"""

import asyncio
import logging
import signal
import sys
from contextlib import suppress

from asyncmr.daemon import Flags, port_number, positive, run_daemon
from asyncmr.master.server import MasterConfig, serve_master
from asyncmr.net.access import Access, find_or_make_token, state_home
from asyncmr.net.calling import DEFAULT_PORT
from asyncmr.storage import absolute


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
    flags = parser.parse()

    async def serve() -> None:
        access = Access(find_or_make_token(), flags.tls_cert, flags.tls_key, flags.tls_ca)
        state_dir = absolute(flags.state_dir or state_home() / f"master-{flags.port}")
        config = MasterConfig(access, state_dir, flags.host, flags.port, flags.worker_timeout)
        serving = asyncio.ensure_future(serve_master(config, announce))
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, serving.cancel)
        with suppress(asyncio.CancelledError):
            await serving

    def announce(url: str) -> None:
        logging.getLogger("asyncmr.master").info("master listening on %s", url)

    return run_daemon(serve)


if __name__ == "__main__":
    sys.exit(main())
