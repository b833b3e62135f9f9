"""Where the user added an operator to a dataset, so that an error can say so however much was fused."""

import os
import sys
from dataclasses import dataclass
from types import FrameType

from asyncmr.process.tracebacks import PACKAGE_FOLDER


@dataclass(frozen=True, slots=True)
class Origin:
    """`call` is the operator as the user wrote it, in short: `map(tidy)`."""

    call: str
    file: str = ""
    line: int = 0

    @staticmethod
    def of_caller(call: str) -> Origin:
        frame: FrameType | None = sys._getframe()
        while frame and frame.f_code.co_filename.startswith(PACKAGE_FOLDER):
            frame = frame.f_back
        return (
            Origin(call, os.path.basename(frame.f_code.co_filename), frame.f_lineno)
            if frame
            else Origin(call)
        )

    @property
    def place(self) -> str:
        return f"{self.file}, line {self.line}" if self.file else ""

    def __str__(self) -> str:
        return f"{self.call} at {self.place}" if self.file else self.call
