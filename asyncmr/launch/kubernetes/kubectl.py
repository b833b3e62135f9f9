"""The user's kubectl, for one context and namespace."""

import json
import subprocess
from dataclasses import dataclass
from typing import Any

from asyncmr.launch.programs import output_of


@dataclass(frozen=True, slots=True)
class Kubectl:
    context: str
    namespace: str

    def pinned(self) -> Kubectl:
        """With the defaults filled in, since the user may switch to others while a cluster is up."""
        command = self.command("config", "view", "--minify", "--output=json")
        shown = subprocess.run(command, capture_output=True, stdin=subprocess.DEVNULL)
        if shown.returncode:  # A pod has no context, and kubectl still works there.
            return self
        (current,) = json.loads(shown.stdout)["contexts"]
        return Kubectl(current["name"], self.namespace or current["context"].get("namespace") or "default")

    def command(self, *arguments: str) -> list[str]:
        where = {"--context": self.context, "--namespace": self.namespace}
        return ["kubectl", *(f"{flag}={value}" for flag, value in where.items() if value), *arguments]

    async def __call__(self, *arguments: str) -> str:
        return await output_of(*self.command(*arguments))

    async def get(self, *arguments: str) -> list[dict[str, Any]]:
        items: list[dict[str, Any]] = json.loads(await self("get", *arguments, "--output=json"))["items"]
        return items

    async def create(self, *manifests: dict[str, Any]) -> dict[str, Any]:
        """Gives the first as the server has it. Not `apply`, which would copy a Secret into an annotation."""
        command = self.command("create", "--filename=-", "--validate=false", "--output=json")
        shown = await output_of(*command, stdin="\n".join(map(json.dumps, manifests)))
        first: dict[str, Any] = json.JSONDecoder().raw_decode(shown)[0]
        return first
