"""Renders the templates. Each page contains its style and script, and a security policy bars all else."""

import re
import time
from base64 import b64encode
from functools import cache
from hashlib import sha256
from importlib.resources import files
from typing import TYPE_CHECKING, Any

from aiohttp import web

from asyncmr import units
from asyncmr.master.status import charts, lanes
from asyncmr.master.status.encoding import utf8
from asyncmr.master.status.timeline import MAX_LANES

if TYPE_CHECKING:
    from jinja2 import Environment

PRIVATE_HEADERS = {
    "Cache-Control": "no-store",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}
# Splitting on this puts commands and flags at the odd places.
_CODE = re.compile(r"(`[^`]+`|(?<!\S)--[a-z][a-z-]+)")
# What a program prints to colour its text, move the cursor, or make a link or a title in a terminal.
_TERMINAL_CODE = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\)|[ -/]*[0-~])?")


def page(template: str, **values: Any) -> web.Response:
    text = _environment().get_template(f"{template}.html").render(values)
    headers = PRIVATE_HEADERS | {"Content-Security-Policy": f"{_policy()}; frame-ancestors 'none'"}
    return web.Response(body=utf8(text), content_type="text/html", charset="utf-8", headers=headers)


def compile_templates() -> None:
    for name in _environment().list_templates():
        _environment().get_template(name)


@cache
def _environment() -> Environment:
    from jinja2 import Environment, PackageLoader, StrictUndefined

    environment = Environment(
        loader=PackageLoader("asyncmr.master.status"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.globals |= {
        "asset": _asset,
        "policy": _policy(),
        "charts": charts,
        "lanes": lanes,
        "max_lanes": MAX_LANES,
        "saved": False,
    }
    environment.filters |= {
        "size": units.size,
        "duration": units.duration,
        "counted": units.counted,
        "number": units.number,
        "roughly": units.roughly,
        "percent": units.percent,
        "clip": _clip,
        "plain": lambda text: _TERMINAL_CODE.sub("", text),
        "around_code": _CODE.split,
        "utc": lambda at: time.strftime("%Y-%m-%d %H:%M:%S UTC", time.gmtime(at)),
    }
    return environment


@cache
def _asset(name: str) -> str:
    return (files("asyncmr.master.status") / "assets" / name).read_text("utf-8")


@cache
def _policy() -> str:
    style, script = (b64encode(sha256(utf8(_asset(it))).digest()).decode() for it in ("style.css", "live.js"))
    return (
        f"default-src 'none'; style-src 'sha256-{style}'; script-src 'sha256-{script}'; img-src data:; "
        "connect-src 'self'; form-action 'self'; base-uri 'none'"
    )


def _clip(text: str, most: int = 200) -> str:
    """Both ends, since a path or a traceback says most at its end."""
    return text if len(text) <= most else f"{text[: most // 2]}…{text[-(most // 2) :]}"
