"""`--on kubernetes`: a master's pod and workers' pods, which this machine reaches by `kubectl port-forward`.

One object, the anchor, owns all the others (`objects`). The anchor of a run has a deadline, which the keeper
keeps moving ahead. If the keeper dies, Kubernetes therefore deletes everything by itself.
"""

import asyncio
import json
import socket
import time
from collections.abc import Callable
from contextlib import suppress

from msgspec.structs import replace

from asyncmr.errors import UsageError
from asyncmr.launch.base import Launcher, LaunchError, Wanted
from asyncmr.launch.kubernetes.kubectl import Kubectl
from asyncmr.launch.kubernetes.objects import CLUSTER_LABEL, MASTER_PORT, Manifest, Manifests, owned
from asyncmr.launch.kubernetes.settings import PodSettings
from asyncmr.launch.kubernetes.watching import PodWatch
from asyncmr.launch.oversight import joined_slots
from asyncmr.launch.programs import keep_end, last_lines, require_programs, started

_KINDS = "deployment,statefulset,service,secret,persistentvolumeclaim"
_LEASE_SECONDS, _RENEWAL_SECONDS = 300, 30
_BINDING_SECONDS = 3
_FORWARD_TRIES = 10
_REMOVAL_SECONDS = 90


class Kubernetes(Launcher):
    def __init__(self, wanted: Wanted, token: str, say: Callable[[str], None]) -> None:
        super().__init__(wanted, token, say)
        if not wanted.image:
            raise UsageError("--on kubernetes needs --image: build one from deploy/Dockerfile")
        settings = PodSettings.parse(wanted.options)
        require_programs("kubernetes", "kubectl")
        self._kubectl = Kubectl(settings.context, settings.namespace)
        if not (settings.context and settings.namespace):
            self._kubectl = self._kubectl.pinned()
            where = {"context": self._kubectl.context, "namespace": self._kubectl.namespace}
            self.wanted = replace(wanted, options=[*wanted.options, *(it for it in where.items() if it[1])])
        self._manifests = Manifests(wanted, settings)
        self._watch = PodWatch(self._kubectl, wanted, int(settings.wait), say)
        self._was_refused = False
        self.workers = wanted.workers or 1

    def check_files(self, paths: list[str], served: bool) -> None:
        if served or paths:
            what = paths[0] if paths else "what --serve-files serves"
            raise UsageError(f"pods cannot reach {what} on this machine: use an object store, such as s3://")

    async def run(self, on_master: Callable[[str], None]) -> None:
        manifests, began_at = self._manifests, time.time()
        try:
            anchor = await self._kubectl.create(
                manifests.anchor(None if self.wanted.stays else _LEASE_SECONDS)
            )
        except LaunchError:
            self._was_refused = True
            raise
        has_claim = await self._claim_journal(anchor)
        parts = manifests.secret(self.access.token), manifests.service(), manifests.master(has_claim)
        await self._kubectl.create(*(owned(each, anchor) for each in (*parts, manifests.workers())))
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._watch.run())
            if not self.wanted.stays:
                tasks.create_task(self._keep_alive(began_at))
            tasks.create_task(self.outlasting(self._forward(port)))
            await self._watch.master_is_ready.wait()
            on_master(url := f"http://127.0.0.1:{port}")
            await joined_slots(url, self.access, lambda: 1)
            self._watch.has_worked = True

    async def remove(self) -> None:
        if self._was_refused:
            return
        await self._kubectl("delete", "job", self.wanted.name, "--ignore-not-found")
        # The rest would follow the anchor, but only this shows when it has gone.
        flags = f"--selector={CLUSTER_LABEL}={self.wanted.name}", f"--timeout={_REMOVAL_SECONDS}s"
        for kinds in (_KINDS, "pod"):
            await self._kubectl("delete", kinds, "--ignore-not-found", *flags)

    async def _claim_journal(self, anchor: Manifest) -> bool:
        """Whether the master gets a volume. With no storage class, only one that is free now will do."""
        claim = await self._kubectl.create(owned(self._manifests.journal_claim(), anchor))
        if claim["spec"].get("storageClassName"):
            return True
        with suppress(LaunchError):
            bound = "--for=jsonpath={.status.phase}=Bound"
            await self._kubectl("wait", f"pvc/{self.wanted.name}", bound, f"--timeout={_BINDING_SECONDS}s")
            return True
        await self._kubectl("delete", "pvc", self.wanted.name, "--wait=false")
        self.say(
            "Note: there is no default storage class, so jobs will not survive the loss of the master's pod. "
            "To give its journal a volume: --on-option storage-class=NAME"
        )
        return False

    async def _keep_alive(self, began_at: float) -> None:
        """By the wall clock, which goes on while this machine sleeps, as the anchor's age does."""
        while True:
            await asyncio.sleep(_RENEWAL_SECONDS)
            patch = {"spec": {"activeDeadlineSeconds": int(time.time() - began_at) + _LEASE_SECONDS}}
            with suppress(LaunchError, TimeoutError):
                async with asyncio.timeout(_RENEWAL_SECONDS):
                    await self._kubectl("patch", "job", self.wanted.name, f"--patch={json.dumps(patch)}")

    async def _forward(self, port: int) -> None:
        """kubectl exits when its pod is replaced."""
        target = f"pod/{self.wanted.name}-master-0", f"{port}:{MASTER_PORT}", "--address=127.0.0.1"
        clock, failures = asyncio.get_running_loop().time, 0
        while await self._watch.master_is_ready.wait():
            log, began_at = bytearray(), clock()
            async with started(*self._kubectl.command("port-forward", *target)) as kubectl:
                assert kubectl.stdout and kubectl.stderr
                await asyncio.gather(keep_end(kubectl.stdout, bytearray()), keep_end(kubectl.stderr, log))
            failures = failures + 1 if clock() - began_at < _RENEWAL_SECONDS else 0
            if failures > _FORWARD_TRIES and not self._watch.has_worked:
                raise LaunchError(f"kubectl port-forward keeps failing:{last_lines(log)}")
            await asyncio.sleep(min(0.2 * failures, 3))
