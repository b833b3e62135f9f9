"""What a finding consists of."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True, slots=True)
class Diagnosis:
    """One finding. `kind` is a name for programs, and `attempt` names the attempt to look at.

    `record` and `detail` are shown with their line breaks.
    """

    kind: str
    level: Literal["error", "warning", "note"]
    title: str
    advice: str = ""
    detail: str = ""
    attempt: str | None = None
    record: str = ""


def sentence(text: str) -> str:
    return text[:1].upper() + text[1:]
