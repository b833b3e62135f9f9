"""What `kubectl kustomize` makes of deploy/kubernetes. No cluster is involved."""

import os
import re
import shutil
import socket
import subprocess

import pytest
import yaml
from kubernetes_validate import utils as schemas

from tests.fleet import ROOT
from tests.worker.gated import GatedJob

pytestmark = pytest.mark.skipif(
    shutil.which("kubectl") is None, reason="no `kubectl` on PATH (conda-forge's kubernetes-client)"
)
OLDEST = "1.30"


def kustomize(folder, secrets):
    shutil.copytree(
        ROOT / "deploy/kubernetes", folder / "files", ignore=shutil.ignore_patterns("secrets.env")
    )
    listing = folder / "files/kustomization.yaml"
    listing.write_text(listing.read_text().replace("# - autoscaler.yaml", "- autoscaler.yaml"))
    if secrets:
        (folder / "files/secrets.env").write_text(secrets)
    # Some builds of kubectl first ask the user's cluster for its version, so give them a closed port.
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        config = {
            "current-context": "none",
            "contexts": [{"name": "none", "context": {"cluster": "none"}}],
            "clusters": [
                {"name": "none", "cluster": {"server": f"http://127.0.0.1:{closed.getsockname()[1]}"}}
            ],
        }
        (folder / "config").write_text(yaml.safe_dump(config))
        env = {"PATH": os.environ["PATH"], "HOME": str(folder), "KUBECONFIG": str(folder / "config")}
        return subprocess.run(
            ["kubectl", "kustomize", folder / "files"], env=env, capture_output=True, text=True
        )


@pytest.fixture(scope="module")
def objects(tmp_path_factory):
    done = kustomize(tmp_path_factory.mktemp("kubernetes"), "ASYNCMR_TOKEN=a-token\n")
    assert done.returncode == 0, done.stderr
    return list(yaml.safe_load_all(done.stdout))


def of_kind(objects, kind):
    return [each for each in objects if each["kind"] == kind]


def test_there_is_no_default_token(tmp_path):
    done = kustomize(tmp_path, secrets=None)
    assert done.returncode != 0
    assert "secrets.env" in done.stderr


@pytest.mark.parametrize("version", [OLDEST, schemas.major_minor(schemas.latest_version())])
def test_every_object_fits_the_api_schema(objects, version):
    kinds = "Namespace Secret Service StatefulSet Deployment NetworkPolicy HorizontalPodAutoscaler"
    assert {each["kind"] for each in objects} == set(kinds.split())
    for each in objects:
        schemas.validate(each, version, strict=True)
    (workers,) = of_kind(objects, "Deployment")
    with pytest.raises(schemas.ValidationError):
        schemas.validate(workers | {"spec": workers["spec"] | {"replica": 1}}, version, strict=True)


def test_names_labels_and_ports_agree(objects):
    (secret,), (service,) = of_kind(objects, "Secret"), of_kind(objects, "Service")
    (master,), (worker,) = (
        [each["spec"]["template"] for each in of_kind(objects, kind)]
        for kind in ("StatefulSet", "Deployment")
    )
    assert service["spec"]["selector"] == master["metadata"]["labels"]
    for pod in (master, worker):
        (container,) = pod["spec"]["containers"]
        assert container["envFrom"] == [{"secretRef": {"name": secret["metadata"]["name"]}}]
        (rule,) = [
            policy["spec"]["ingress"][0]
            for policy in of_kind(objects, "NetworkPolicy")
            if policy["spec"]["podSelector"]["matchLabels"] == pod["metadata"]["labels"]
        ]
        assert rule["ports"] == [{"port": container["ports"][0]["containerPort"]}]
        for caller in (master, worker):
            assert (
                rule["from"][0]["podSelector"]["matchLabels"].items() <= caller["metadata"]["labels"].items()
            )
    env = {each["name"]: each.get("value") for each in container["env"]}
    assert (
        env["ASYNCMR_MASTER"] == f"http://{service['metadata']['name']}:{service['spec']['ports'][0]['port']}"
    )
    assert int(env["ASYNCMR_PORT"]) == container["ports"][0]["containerPort"]
    assert int(env["ASYNCMR_GRACE"]) + 5 <= worker["spec"]["terminationGracePeriodSeconds"]


@pytest.mark.long
def test_the_master_publishes_the_metrics_to_scale_on(objects, fleet, tmp_path):
    (autoscaler,) = of_kind(objects, "HorizontalPodAutoscaler")

    def values():
        names = (each["external"]["metric"]["name"] for each in autoscaler["spec"]["metrics"])
        return [float(re.search(rf"\n{name} (\S+)", fleet.get("/metrics").decode())[1]) for name in names]

    fleet.start_master()
    assert values() == [0, 0]
    job = GatedJob(tmp_path)
    fleet.detach(*job.arguments)
    assert values()[0] >= job.maps
    fleet.start_worker()
    assert values()[1] == 1
