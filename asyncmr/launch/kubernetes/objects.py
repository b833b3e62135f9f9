"""The objects of one cluster. The pods meet the `restricted` level of Pod Security."""

from dataclasses import dataclass
from math import ceil
from typing import Any

from asyncmr.launch.base import Wanted
from asyncmr.launch.kubernetes.settings import PodSettings
from asyncmr.wire.http.secrecy import TOKEN_VARIABLE

type Manifest = dict[str, Any]

CLUSTER_LABEL = "app.kubernetes.io/instance"
ROLE_LABEL = "app.kubernetes.io/component"
MASTER_PORT = 7420
_USER = 10001


@dataclass(frozen=True, slots=True)
class Manifests:
    wanted: Wanted
    settings: PodSettings

    def anchor(self, deadline_seconds: int | None) -> Manifest:
        """A Job with no pods, which owns all the rest. At its deadline it fails, and is deleted with them."""
        spec = {
            "parallelism": 0,
            "completions": 1,
            "ttlSecondsAfterFinished": 0,
            "template": self._pod("anchor", {"command": ["true"]}, {}, restartPolicy="Never"),
        }
        deadline = {"activeDeadlineSeconds": deadline_seconds} if deadline_seconds else {}
        return self._object("batch/v1", "Job", spec=spec | deadline)

    def journal_claim(self) -> Manifest:
        spec: Manifest = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "2Gi"}}}
        if self.settings.storage_class:
            spec["storageClassName"] = self.settings.storage_class
        return self._object("v1", "PersistentVolumeClaim", spec=spec)

    def secret(self, token: str) -> Manifest:
        return self._object("v1", "Secret", stringData=self.wanted.variables | {TOKEN_VARIABLE: token})

    def service(self) -> Manifest:
        spec = {"selector": self._labels("master"), "ports": [{"port": MASTER_PORT}]}
        return self._object("v1", "Service", spec=spec)

    def master(self, has_claim: bool) -> Manifest:
        """A StatefulSet, since that never has two pods at once."""
        flags = ["--host=0.0.0.0", f"--port={MASTER_PORT}", f"--state-dir=/state/{self.wanted.name}"]
        container = {
            "command": ["python", "-m", "asyncmr.master", *flags],
            "resources": {"requests": {"cpu": "250m", "memory": "512Mi"}},
            "readinessProbe": {
                "httpGet": {"path": "/healthz", "port": MASTER_PORT},
                "periodSeconds": 1,
                "timeoutSeconds": 10,
            },
        }
        journal = (
            {"persistentVolumeClaim": {"claimName": self.wanted.name}} if has_claim else {"emptyDir": {}}
        )
        pod = self._pod("master", container, {"/state": journal})
        return self._replicated("StatefulSet", "master", 1, pod, serviceName=self.wanted.name)

    def workers(self) -> Manifest:
        """A worker takes its number of slots from its limits, unless `--slots` is given."""
        wanted, settings = self.wanted, self.settings
        cpu = settings.cpu or str(wanted.slots or 1)
        slots = wanted.slots or ceil(float(cpu.replace("m", "e-3")))
        limits = {"cpu": cpu, "memory": settings.memory or f"{slots}Gi"}
        flags = [f"--master=http://{wanted.name}:{MASTER_PORT}", "--port=7421", "--scratch-dir=/scratch"]
        if wanted.slots:
            flags.append(f"--slots={wanted.slots}")
        if wanted.gpus:
            limits["nvidia.com/gpu"] = str(wanted.gpus)
        container = {
            "command": ["python", "-m", "asyncmr.worker", *flags],
            "env": [{"name": "ASYNCMR_NAME", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}}],
            "resources": {"requests": limits, "limits": limits},
        }
        # The pod's pause process then reaps the processes that tasks leave behind.
        pod = self._pod("worker", container, {"/scratch": {"emptyDir": {}}}, shareProcessNamespace=True)
        return self._replicated("Deployment", "worker", wanted.workers or 1, pod)

    def _labels(self, role: str = "") -> dict[str, str]:
        """Not `app.kubernetes.io/name`, by which the Service of deploy/kubernetes would pick these pods."""
        labels = {"app.kubernetes.io/managed-by": "asyncmr", CLUSTER_LABEL: self.wanted.name}
        return labels | {ROLE_LABEL: role} if role else labels

    def _object(self, version: str, kind: str, suffix: str = "", **contents: Any) -> Manifest:
        metadata = {"name": self.wanted.name + suffix, "labels": self._labels()}
        return {"apiVersion": version, "kind": kind, "metadata": metadata, **contents}

    def _replicated(self, kind: str, role: str, replicas: int, pod: Manifest, **more: Any) -> Manifest:
        spec = {"replicas": replicas, "selector": {"matchLabels": self._labels(role)}, "template": pod}
        return self._object("apps/v1", kind, f"-{role}", spec=spec | more)

    def _pod(self, role: str, container: Manifest, volumes: dict[str, Any], **more: Any) -> Manifest:
        """`volumes` are by their paths."""
        settings, volumes = self.settings, volumes | {"/tmp": {"emptyDir": {}}}
        container = container | {
            "name": role,
            "image": self.wanted.image,
            "env": [{"name": "HOME", "value": "/tmp"}, *container.get("env", ())],
            "envFrom": [{"secretRef": {"name": self.wanted.name}}],
            "volumeMounts": [{"name": f"volume-{n}", "mountPath": path} for n, path in enumerate(volumes)],
            "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
            "terminationMessagePolicy": "FallbackToLogsOnError",
        }
        security = {
            **dict.fromkeys(("runAsUser", "runAsGroup", "fsGroup"), _USER),
            "runAsNonRoot": True,
            "seccompProfile": {"type": "RuntimeDefault"},
        }
        spec = {
            "containers": [container],
            "volumes": [{"name": f"volume-{n}", **source} for n, source in enumerate(volumes.values())],
            "nodeSelector": dict(each.split("=") for each in settings.node_selector.split(",") if each),
            "serviceAccountName": settings.service_account or "default",
            "automountServiceAccountToken": False,
            # Or every Service in the namespace becomes variables, among the ASYNCMR_* that the flags read.
            "enableServiceLinks": False,
            "securityContext": security,
        }
        return {"metadata": {"labels": self._labels(role)}, "spec": spec | more}


def owned(manifest: Manifest, anchor: Manifest) -> Manifest:
    """`anchor` is as the server has it."""
    owner = {name: anchor[name] for name in ("apiVersion", "kind")}
    owner |= {name: anchor["metadata"][name] for name in ("name", "uid")}
    return manifest | {"metadata": manifest["metadata"] | {"ownerReferences": [owner]}}
