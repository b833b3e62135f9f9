"""Tells the user when the master stops answering, and when it is back."""

import logging
import time

from asyncmr.client.terminal import printable
from asyncmr.units import duration

log = logging.getLogger("asyncmr.client")

# A request that works at the next try is not worth a line.
_QUIET_SECONDS = 2.0


class Outage:
    """It says nothing before `watch`, since a first contact that fails is an error of its own."""

    def __init__(self) -> None:
        self._url, self._patience_seconds = "", 0.0
        self._since: float | None = None
        self._is_told = False

    def watch(self, url: str, patience_seconds: float) -> None:
        self._url, self._patience_seconds = url, patience_seconds

    def note_trouble(self, why: str) -> None:
        now = time.monotonic()
        if self._since is None:
            self._since = now
        if self._url and not self._is_told and now - self._since >= _QUIET_SECONDS:
            self._is_told = True
            log.warning(
                "Note: lost the master at %s (%s). Trying again for up to %s; its jobs may still be running",
                self._url,
                printable(why),
                duration(self._patience_seconds),
            )

    def note_contact(self) -> None:
        if self._is_told:
            log.warning("Note: the master at %s answers again", self._url)
        self._since, self._is_told = None, False
