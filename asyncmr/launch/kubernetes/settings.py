"""The values of `--on-option` for Kubernetes."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from asyncmr.errors import UsageError

_NAME = r"[a-z0-9]([a-z0-9.-]*[a-z0-9])?"
_LABEL = r"[\w./-]+=[\w.-]*"
_FORMS = {
    "context": (r"[^\x00-\x1f]+", "a context of kubectl"),
    "namespace": (_NAME, "a namespace"),
    "cpu": (r"\d{1,7}(m|\.\d+)?", "a quantity such as 4 or 500m"),
    "memory": (r"\d+(\.\d+)?([kMGT]|[KMGT]i)?", "a quantity such as 8Gi"),
    "node-selector": (rf"{_LABEL}(,{_LABEL})*", "labels such as pool=batch,disk=ssd"),
    "service-account": (_NAME, "a service account"),
    "storage-class": (_NAME, "a storage class"),
    "wait": (r"\d{1,7}", "a number of seconds"),
}


@dataclass(frozen=True, slots=True)
class PodSettings:
    """A value that was not given is empty."""

    context: str = ""
    namespace: str = ""
    cpu: str = ""
    memory: str = ""
    node_selector: str = ""
    service_account: str = ""
    storage_class: str = ""
    wait: str = "180"

    @staticmethod
    def parse(options: Iterable[tuple[str, str | None]]) -> PodSettings:
        given = {}
        for name, value in options:
            if name not in _FORMS:
                raise UsageError(f"--on kubernetes has no option {name!r}: there are {', '.join(_FORMS)}")
            pattern, what = _FORMS[name]
            if value is None or not re.fullmatch(pattern, value, re.ASCII):
                raise UsageError(f"--on-option {name} takes {what}, not {value!r:.100}")
            given[name.replace("-", "_")] = value
        return PodSettings(**given)
