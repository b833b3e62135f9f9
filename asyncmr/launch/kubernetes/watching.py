"""Follows a cluster's pods. It says what keeps them from running, and fails if that leaves no way to work."""

import asyncio
import time
from collections.abc import Callable

from asyncmr.launch.base import LaunchError, Wanted
from asyncmr.launch.kubernetes.kubectl import Kubectl
from asyncmr.launch.kubernetes.objects import CLUSTER_LABEL, ROLE_LABEL, Manifest
from asyncmr.launch.kubernetes.pods import PodTrouble, is_ready, trouble_of

_BUSY_PAUSE_SECONDS, _CALM_PAUSE_SECONDS = 1, 5
# A trouble that lasts less is not worth a word, and one that will not pass is given this long.
_BRIEF_SECONDS, _HOPELESS_SECONDS = 3, 10
_POD_OF = {"master": "the master's pod", "worker": "a worker's pod"}


class PodWatch:
    def __init__(
        self, kubectl: Kubectl, wanted: Wanted, wait_seconds: int, say: Callable[[str], None]
    ) -> None:
        self._kubectl, self._wanted, self._wait_seconds, self._say = kubectl, wanted, wait_seconds, say
        self.master_is_ready = asyncio.Event()
        self.has_worked = False
        """Whether a worker has ever joined. The image and the settings are then known to be sound."""
        self._since: dict[tuple[str, str], float] = {}
        self._told: set[tuple[str, str]] = set()

    async def run(self) -> None:
        while True:
            try:
                found = await self._kubectl.get("job,pod", f"--selector={CLUSTER_LABEL}={self._wanted.name}")
            except LaunchError:  # The pods do not need the API server.
                await asyncio.sleep(_CALM_PAUSE_SECONDS)
                continue
            if not any(each["kind"] == "Job" for each in found):
                raise LaunchError(f"the cluster {self._wanted.name} has been deleted from Kubernetes")
            masters = await self._count_ready("master", 1, found)
            workers = await self._count_ready("worker", self._wanted.workers or 1, found)
            if masters:
                self.master_is_ready.set()
            else:
                self.master_is_ready.clear()
            is_all_told = self._told.issuperset(self._since)
            is_calm = self.has_worked and masters and workers and is_all_told
            await asyncio.sleep(_CALM_PAUSE_SECONDS if is_calm else _BUSY_PAUSE_SECONDS)

    async def _count_ready(self, role: str, count: int, found: list[Manifest]) -> int:
        pods = [each for each in found if each["metadata"]["labels"].get(ROLE_LABEL) == role]
        ready = sum(map(is_ready, pods))
        troubles = [trouble for pod in pods if (trouble := trouble_of(pod))]
        if len(pods) < count:
            troubles += await self._refusals(role)
        if ready == count and self.has_worked:  # Not before: a pod that keeps failing is ready in between.
            self._since = {key: since for key, since in self._since.items() if key[0] != role}
        for trouble in troubles:
            self._note(role, trouble, is_blocking=not ready)
        return ready

    def _note(self, role: str, trouble: PodTrouble, is_blocking: bool) -> None:
        key, text = (role, trouble.kind), f"{_POD_OF[role]} {trouble}"
        if not is_blocking and key in self._told:
            self._since.pop(key, None)
            return
        seconds = time.monotonic() - self._since.setdefault(key, time.monotonic())
        limit_seconds = self._wait_seconds
        if not (trouble.may_pass or self.has_worked):
            limit_seconds = min(limit_seconds, _HOPELESS_SECONDS)
        if is_blocking and seconds > limit_seconds and not (self.has_worked and self._wanted.stays):
            raise LaunchError(text)
        if seconds > _BRIEF_SECONDS and key not in self._told:
            self._told.add(key)
            self._say(f"Note: {text}")

    async def _refusals(self, role: str) -> list[PodTrouble]:
        """A pod that a quota or a policy refuses leaves only an event."""
        try:
            events = await self._kubectl.get("events", "--field-selector=reason=FailedCreate")
        except LaunchError:
            return []
        ours = [it for it in events if it["involvedObject"]["name"].startswith(f"{self._wanted.name}-{role}")]
        return [PodTrouble("is refused", each["message"]) for each in ours[-1:]]
