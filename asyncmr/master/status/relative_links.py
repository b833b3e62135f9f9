"""Lets a proxy serve the dashboard below any path, without being told which.

Templates and handlers write the master's own paths, such as `/status`. Here they become relative.
"""

import re

from aiohttp import web
from aiohttp.typedefs import Handler

# Users' text cannot match, since its quotation marks are escaped.
_LINK = re.compile(rb'(\s(?:href|action)=")/')


@web.middleware
async def relative_links(request: web.Request, handler: Handler) -> web.StreamResponse:
    if request.path.startswith("/v1/"):
        return await handler(request)
    root = "../" * (request.rel_url.raw_path.count("/") - 1) or "./"
    try:
        response = await handler(request)
    except web.HTTPException as answer:
        _rebase(answer, root)
        raise
    if isinstance(response, web.Response):
        _rebase(response, root)
    return response


def _rebase(response: web.Response, root: str) -> None:
    if (location := response.headers.get("Location", "")).startswith("/"):
        response.headers["Location"] = root + location[1:]
    if response.content_type == "text/html" and isinstance(response.body, bytes):
        response.body = _LINK.sub(rb"\1" + root.encode(), response.body)
