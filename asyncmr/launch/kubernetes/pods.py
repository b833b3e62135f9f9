"""What keeps a pod from running, read from its status."""

from dataclasses import dataclass
from typing import Any

from asyncmr.launch.programs import last_lines

_ON_ITS_WAY = (None, "ContainerCreating", "PodInitializing")
_IMAGE_REASONS = ("ErrImageNeverPull", "ErrImagePull", "ImagePullBackOff", "InvalidImageName")


@dataclass(frozen=True, slots=True)
class PodTrouble:
    """Each `kind` is said once. One that `may_pass` is waited out for longer: a cluster can grow a node."""

    kind: str
    detail: str
    may_pass: bool = False

    def __str__(self) -> str:
        return f"{self.kind}: {self.detail}"


def is_ready(pod: dict[str, Any]) -> bool:
    return _condition(pod, "Ready").get("status") == "True" and "deletionTimestamp" not in pod["metadata"]


def trouble_of(pod: dict[str, Any]) -> PodTrouble | None:
    if (scheduled := _condition(pod, "PodScheduled")).get("status") == "False":
        return PodTrouble("cannot be scheduled", scheduled.get("message", ""), may_pass=True)
    for container in pod["status"].get("containerStatuses", ()):
        state = container["state"]
        waiting = state.get("waiting", {})
        if waiting.get("reason") in _IMAGE_REASONS:
            return PodTrouble(f"cannot pull the image {container['image']}", waiting.get("message", ""))
        end = state.get("terminated") or container.get("lastState", {}).get("terminated")
        if end and end["exitCode"] and "running" not in state:
            said = last_lines(end.get("message", "").encode())
            return PodTrouble("has failed", f"{end.get('reason')}, exit code {end['exitCode']}{said}")
        if waiting.get("reason") not in _ON_ITS_WAY:
            return PodTrouble("cannot start", waiting.get("message", waiting["reason"]))
    return None


def _condition(pod: dict[str, Any], kind: str) -> dict[str, str]:
    return next((each for each in pod["status"].get("conditions", ()) if each["type"] == kind), {})
