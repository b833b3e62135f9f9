"""`--on kubernetes`, and the files in deploy/kubernetes, on a real cluster of one node."""

import json
import os
import re
import shutil

import pytest

from tests import s3_server
from tests.clusters import corpus, images, kubernetes
from tests.clusters.box import ADDRESS, SYSTEM_PATH, Box, require, require_control_groups
from tests.clusters.client import User
from tests.fleet import ROOT, WORKLOADS, output_lines, wait_until

pytestmark = pytest.mark.timeout(1800)  # The first test builds the image.

_S3_PORT = 9000
S3 = {name: value.replace("127.0.0.1", ADDRESS) for name, value in s3_server.environment(_S3_PORT).items()}
ON = ("--on", "kubernetes", "--on-option", "namespace=jobs", "--on-option", "cpu=700m")
ON += ("--image", images.IMAGE)
COUNTS = ["a\t2", "b\t1", "c\t1"]
_COPY = """
import sys, pathlib, boto3
s3, (way, name) = boto3.client("s3"), sys.argv[1:]
if way == "put":
    for path in pathlib.Path(name).iterdir():
        s3.upload_file(str(path), "bucket", str(path))
else:
    for each in s3.list_objects_v2(Bucket="bucket", Prefix=name + "/").get("Contents", ()):
        pathlib.Path(each["Key"]).parent.mkdir(parents=True, exist_ok=True)
        s3.download_file("bucket", each["Key"], each["Key"])
"""
SLOW_JOB = """
import time
import asyncmr as mr
job = mr.Job(map=lambda line: time.sleep(600), reduce=mr.sum)
"""


@pytest.fixture(scope="module")
def node():
    require(
        *images.PROGRAMS,
        *kubernetes.PROGRAMS,
        "curl",
        "micromamba",
        path=f"{SYSTEM_PATH}:{os.environ['PATH']}",
    )
    require_control_groups()
    kubernetes.download()
    archive = images.archive()
    with Box(control_groups=True) as box:
        started = kubernetes.OneNode(box, archive)
        started.kubectl("create", "namespace", "jobs")
        started.kubectl("label", "namespace", "jobs", "pod-security.kubernetes.io/enforce=restricted")
        (box.folder / "s3/bucket").mkdir(parents=True)
        keys = {
            "MINIO_ROOT_USER": S3["AWS_ACCESS_KEY_ID"],
            "MINIO_ROOT_PASSWORD": S3["AWS_SECRET_ACCESS_KEY"],
        }
        server = ("minio", "server", f"--address={ADDRESS}:{_S3_PORT}", "s3")
        box.start("minio", *server, env=keys | {"MINIO_UPDATE": "off", "MINIO_BROWSER": "off"})
        health = f"{S3['AWS_ENDPOINT_URL']}/minio/health/cluster"
        box.run("curl", "-sf", "--retry", 8, "--retry-all-errors", health)
        yield started


@pytest.fixture
def user(node, request):
    """Afterwards nothing may be left anywhere."""
    folder = node.box.folder / re.sub(r"\W", "_", request.node.name)
    user = User(node.box, folder, folder, S3)
    (folder / "words").mkdir()
    (folder / "words/in.txt").write_text("a b\nc a\n")
    (folder / "slow.py").write_text(SLOW_JOB)
    user.python(_COPY, "put", "words")
    yield user
    user.leave()
    wait_for_nothing_left(node, user)


def objects(node, kinds="job,deployment,statefulset,replicaset,pod,service,secret,pvc"):
    return node.kubectl("get", kinds, "--namespace=jobs", "--output=name").split()


def wait_for_nothing_left(node, user):
    wait_until(lambda: not (objects(node) or user.own_processes()), 150, "the end of every object")


def count_words(user, output, *flags, check=True):
    paths = "s3://bucket/words", "-o", f"s3://bucket/{output}"
    done = user.run("run", WORKLOADS / "wordcount.py", *paths, *flags, check=check)
    if check:
        user.python(_COPY, "get", output)
        assert sorted(output_lines(user.folder / output)) == COUNTS
    return done


def start_slow_job(user, output):
    run = user.start("run", "slow.py", "s3://bucket/words", "-o", f"s3://bucket/{output}", *ON)
    run.wait_for_workers(lambda it: it["busy_slots"], "a task")
    return run


def test_corpus_is_right_though_a_worker_is_killed_and_the_masters_pod_is_deleted(node, user):
    expected = corpus.write_input(user.folder / "raw")
    user.python(_COPY, "put", "raw")
    node.add_volume()
    run = user.start("run", corpus.JOB, "s3://bucket/raw", "-o", "s3://bucket/corpus", *ON, "--workers", 2)
    name = run.busy_worker()
    for process in user.own_processes():
        if "asyncmr.worker" in process.cmdline() and process.environ()["ASYNCMR_NAME"] == name:
            process.kill()
    run.wait_for_loss(name)
    run.busy_worker()
    (master,) = (each for each in objects(node, "pod") if each.endswith("-master-0"))
    node.kubectl("delete", master, "--namespace=jobs")
    assert "answers again" in run.succeed()
    assert objects(node) == []
    user.python(_COPY, "get", "corpus")
    assert corpus.read_output(user.folder / "corpus") == expected


def test_nothing_stays_after_kill_9_and_only_the_secret_has_secrets(node, user):
    run = start_slow_job(user, "killed")
    assert "no default storage class" in run.daemon.log
    worker = next(each for each in user.own_processes() if "asyncmr.worker" in each.cmdline())
    shown = node.kubectl("get", "all", "--namespace=jobs", "--output=json") + run.daemon.log
    shown += "".join(node.kubectl("logs", pod, "--namespace=jobs") for pod in objects(node, "pod"))
    shown += " ".join(word for each in user.own_processes() for word in each.cmdline())
    assert worker.environ()["ASYNCMR_TOKEN"] not in shown and S3["AWS_SECRET_ACCESS_KEY"] not in shown
    run.process.kill()
    wait_for_nothing_left(node, user)
    user.python(_COPY, "get", "killed")
    assert not (user.folder / "killed").exists()


def test_kubernetes_deletes_everything_if_the_keeper_is_killed_too(node, user):
    run = start_slow_job(user, "orphaned")
    (anchor,) = objects(node, "job")

    def deadline():
        return int(
            node.kubectl("get", anchor, "--namespace=jobs", "-ojsonpath={.spec.activeDeadlineSeconds}")
        )

    wait_until(lambda: deadline() > 300, 120, "a later deadline")
    user.keeper().kill()
    run.process.kill()
    # As if its five minutes were nearly over.
    patch = {"spec": {"activeDeadlineSeconds": deadline() - 300 + 10}}
    node.kubectl("patch", anchor, "--namespace=jobs", f"--patch={json.dumps(patch)}")
    wait_for_nothing_left(node, user)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--image", "localhost/absent:1"], "cannot pull the image localhost/absent:1"),
        (["--on-option", "cpu=999", "--on-option", "wait=8"], "cannot be scheduled: .*Insufficient cpu"),
        (["--on-option", "service-account=absent"], 'is refused: .*"absent" not found'),
        (["--on-option", "namespace=absent"], 'namespaces "absent" not found'),
    ],
    ids=["image", "room", "account", "namespace"],
)
def test_a_cluster_that_cannot_start_fails_with_the_cause(node, user, flags, cause):
    done = count_words(user, "none", *ON, *flags, check=False)
    assert done.returncode == 1 and re.search(f"asyncmr: .*{cause}", done.stderr), done.stderr
    assert objects(node) == []


def test_up_with_more_workers_than_fit_and_down_without_the_keeper(node, user):
    said = user.run("up", *ON, "--workers", 2 * os.cpu_count()).stderr
    assert "a worker's pod cannot be scheduled" in said
    count_words(user, "on-up")
    assert "succeeded" in user.run("jobs").stdout
    assert "pods cannot reach" in user.run("run", "slow.py", "words", "-o", "out", check=False).stderr
    user.keeper().kill()
    user.run("down")
    assert objects(node) == []


def test_the_files_in_deploy_run_a_job_from_their_client_pod(node, user):
    files = shutil.copytree(ROOT / "deploy/kubernetes", user.folder / "files")
    (line,) = re.findall(r"^\(umask 077.*", (ROOT / "docs/deploying.md").read_text(), re.MULTILINE)
    environment = S3 | {"ASYNCMR_TOKEN": "a-token-for-tests"}
    node.box.run("sh", "-c", line.replace("deploy/kubernetes", str(files)), env=environment)
    assert "AWS_ENDPOINT_URL_S3" in (files / "secrets.env").read_text()
    name, tag = images.IMAGE.split(":")
    listing = (files / "kustomization.yaml").read_text().replace("# - client.yaml", "- client.yaml")
    listing = re.sub("newTag: .*", f"newTag: {tag}", re.sub("newName: .*", f"newName: {name}", listing))
    (files / "kustomization.yaml").write_text(listing + "replicas: [{name: asyncmr-worker, count: 1}]\n")
    (files / "workers.yaml").write_text((files / "workers.yaml").read_text().replace('"4"', "500m"))
    node.add_volume()
    node.kubectl("apply", "--kustomize", files)
    try:
        for part in ("statefulset/asyncmr-master", "deployment/asyncmr-client"):
            node.kubectl("rollout", "status", part, "--namespace=asyncmr")
        script = "cat > /tmp/job.py; asyncmr run /tmp/job.py s3://bucket/words -o s3://bucket/deployed"
        inside = "exec", "--namespace=asyncmr", "--stdin", "deploy/asyncmr-client", "--", "sh", "-c", script
        node.kubectl(*inside, input=(WORKLOADS / "wordcount.py").read_text())
        user.python(_COPY, "get", "deployed")
        assert sorted(output_lines(user.folder / "deployed")) == COUNTS
        log = node.kubectl("logs", "asyncmr-master-0", "--namespace=asyncmr")
        assert "dashboard at http://127.0.0.1:7420/status?key=" in log
    finally:
        node.kubectl("delete", "--kustomize", files)
