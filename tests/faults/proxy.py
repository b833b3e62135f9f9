"""An HTTP proxy on loopback that loses, repeats and delays the requests that it is told to."""

import asyncio
from contextlib import suppress

import aiohttp
from aiohttp import web

from tests.fleet import Background

_DELAY_SECONDS = 0.3


class Proxy:
    """`rule(path)` gives a request's fate: None, "drop", "drop reply", "repeat", "delay" or "ignore"."""

    def __init__(self, rule, host="127.0.0.1"):
        self.rule, self.target, self._host = rule, None, host
        self._background = Background()

    def __enter__(self):
        self.port = self._background.start(self._listen()).result()
        self.url = f"http://{self._host}:{self.port}"
        return self

    def __exit__(self, *_):
        self._background.start(self._close()).result()
        self._background.close()

    async def _listen(self):
        self._session, self._echoes = aiohttp.ClientSession(), []
        server = web.Server(self._handle, access_log=None, handler_cancellation=True)
        self._runner = web.ServerRunner(server, shutdown_timeout=0.01)
        await self._runner.setup()
        await web.TCPSite(self._runner, self._host, 0).start()
        return self._runner.addresses[0][1]

    async def _close(self):
        for echo in self._echoes:
            echo.cancel()
        await self._runner.cleanup()
        await self._session.close()

    async def _handle(self, request):
        body, fate = await request.read(), self.rule(request.path)
        if fate == "ignore":
            await asyncio.Future()
        if fate == "repeat":
            self._echoes.append(asyncio.create_task(self._forward(request, body, _DELAY_SECONDS)))
        reply = (
            None if fate == "drop" else await self._forward(request, body, _DELAY_SECONDS * (fate == "delay"))
        )
        if reply is None or fate == "drop reply":
            request.transport.abort()
            return web.Response()
        return reply

    async def _forward(self, request, body, seconds):
        await asyncio.sleep(seconds)
        headers = {"Authorization": request.headers.get("Authorization", "")}
        with suppress(aiohttp.ClientError):
            url = self.target + request.path_qs
            async with self._session.request(request.method, url, data=body, headers=headers) as answer:
                return web.Response(status=answer.status, body=await answer.read())
        return None
