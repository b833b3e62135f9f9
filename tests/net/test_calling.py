import asyncio
import socket

import pytest

from asyncmr.wire.http.access import Access
from asyncmr.wire.http.calling import Gone, MasterLink, open_session


async def test_a_request_that_outlasts_its_session_ends_as_gone():
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        refused = asyncio.Event()
        async with open_session(Access("token")) as session:
            link = MasterLink(f"127.0.0.1:{deaf.getsockname()[1]}", session, lambda _: refused.set())
            retrying = asyncio.create_task(link.call("/healthz"))
            await refused.wait()
        with pytest.raises(Gone, match="is closed"):
            await retrying
