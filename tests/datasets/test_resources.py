"""`cpus=`, `gpus=` and lasting instances, in real slots. The GPUs are declared ones: no real one is used."""

import os
import random
import time
from functools import partial
from pathlib import Path

import pyarrow as pa
import pytest
import pytest_asyncio
from threadpoolctl import threadpool_info

import asyncmr as mr
from tests.datasets.running import computed
from tests.fleet import asyncmr, output_lines

pytestmark = pytest.mark.asyncio(loop_scope="module")


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def cluster(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ASYNCMR_SCRATCH_DIR", str(tmp_path_factory.mktemp("scratch")))
        patch.setenv("CUDA_VISIBLE_DEVICES", "5,3")
        for name in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"):
            patch.delenv(name, raising=False)
        async with mr.Cluster.local(3, no_backups=True) as running:
            yield running


@pytest.fixture
def lines(tmp_path):
    (tmp_path / "lines").write_text("".join(f"{number}\n" for number in range(8)))
    return mr.read(tmp_path / "lines")


async def records(cluster, dataset, maps=1):
    return list((await cluster.compute(dataset, maps=maps)).records())


async def test_a_task_has_the_threads_that_it_asks_for_whatever_the_client_has_set(
    cluster, lines, monkeypatch
):
    def threads(_):
        pools = {pool["num_threads"] for pool in threadpool_info()}
        return os.environ["OMP_NUM_THREADS"], *pools, pa.cpu_count(), os.environ["CUDA_VISIBLE_DEVICES"]

    assert set(await records(cluster, lines.map(threads, cpus=2))) == {("2", 2, 2, "5,3")}
    assert set(await records(cluster, lines.map(threads))) == {("1", 1, 1, "5,3")}
    monkeypatch.setenv("OMP_NUM_THREADS", "9")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "9")
    (seen,) = set(await records(cluster, lines.map(threads, cpus=2, gpus=1)))
    assert seen in {("2", 2, 2, "5"), ("2", 2, 2, "3")}


async def test_no_two_tasks_share_a_gpu_and_no_process_changes_its_gpu(cluster, lines, tmp_path):
    def use_gpus(meeting, _):
        devices = os.environ["CUDA_VISIBLE_DEVICES"].split(",")
        for device in devices:
            (tmp_path / f"in-use-{device}").mkdir()  # This fails if another task has it.
            (tmp_path / f"{meeting}-{device}").touch()
        while len(list(tmp_path.glob(f"{meeting}-*"))) < 2:  # Both GPUs are at work at once.
            time.sleep(0.01)
        for device in devices:
            (tmp_path / f"in-use-{device}").rmdir()
        return os.getpid(), tuple(sorted(devices))

    used = []
    for meeting, gpus in (("first", 1), ("second", 2), ("third", 1)):
        dataset = lines.map(partial(use_gpus, meeting), gpus=gpus)
        used.append(set((await cluster.compute(dataset, maps=8, max_attempts=1)).records()))
    assert [sorted(devices for _, devices in each) for each in used] == [
        [("3",), ("5",)],
        [("3", "5")],
        [("3",), ("5",)],
    ]
    assert len({pid for each in used for pid, _ in each}) == 5
    assert not any(os.path.exists(f"/proc/{pid}") for pid, _ in used[0] | used[1])


@pytest.mark.parametrize(
    ("needs", "message"),
    [
        ({"cpus": 4}, "asks for cpus=4, but this run has 3 slots"),
        ({"gpus": 3}, "gpus=3, but this run has 2 GPUs"),
    ],
)
async def test_more_than_the_machine_has_is_refused_but_runs_sequentially(cluster, lines, needs, message):
    with pytest.raises(mr.UsageError, match=message):
        await cluster.compute(lines.map(int, **needs))
    assert computed(lines.map(int, **needs)) == list(range(8))


def model_class(load):
    class Model:
        def __init__(self):
            global loaded
            loaded = type(self).loaded = load()
            self.build = os.urandom(8).hex()

        def __call__(self, batch):
            return [(self.build, self.loaded, loaded)]

    return Model


async def predict(cluster, lines, model):
    """Always in the same process, since it is the only one with three threads."""
    ((build, loaded, same),) = await records(cluster, lines.map_batches(model, format="list", cpus=3))
    assert loaded == same
    return build, loaded


async def test_an_instance_lasts_until_a_value_that_its_class_refers_to_changes(cluster, lines):
    weights = [1]
    model = model_class(lambda: weights[0])
    first = await predict(cluster, lines, model)
    await records(cluster, lines.map(int), maps=4)
    random.random()  # This changes the seeds that tasks get, which are no part of the class.
    assert await predict(cluster, lines.map(int), model) == first
    weights[0] = 2
    assert (await predict(cluster, lines, model))[1] == 2


@pytest.mark.parametrize("reader", ["Python", "C"])
async def test_an_instance_is_built_again_when_its_file_changes(cluster, lines, tmp_path, reader):
    (folder := tmp_path / "model").mkdir()
    reversed_path = str(folder / "weights")[::-1]  # No string of the class names the file.

    def load_in_python():
        return Path(reversed_path[::-1]).read_bytes()

    def load_in_c():
        return pa.OSFile(f"{folder}/weights").read()

    model = model_class(load_in_c if reader == "C" else load_in_python)
    (folder / "weights").write_text("old")
    first = await predict(cluster, lines, model)
    (tmp_path / "neighbour").touch()
    assert await predict(cluster, lines, model) == first
    (folder / "weights").write_text("newer")
    assert (await predict(cluster, lines, model))[1] == b"newer"


async def test_a_per_slot_value_still_ends_with_its_job(cluster, lines):
    model = model_class(mr.per_slot(lambda: os.urandom(8)))
    assert (await predict(cluster, lines, model))[1] != (await predict(cluster, lines, model))[1]


async def test_a_slot_keeps_the_four_instances_that_it_used_last(cluster, lines):
    models = [type(f"Model{number}", (model_class(int),), {}) for number in range(5)]
    builds = [await predict(cluster, lines, model) for model in models]
    assert await predict(cluster, lines, models[1]) == builds[1]
    assert await predict(cluster, lines, models[0]) != builds[0]


@pytest.mark.long
async def test_a_command_takes_its_gpus_from_a_flag(tmp_path, monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    (tmp_path / "job.py").write_text(
        "import os, asyncmr as mr\n"
        "pipeline = lambda: mr.items([1]).map(lambda _: os.environ['CUDA_VISIBLE_DEVICES'], gpus=2)"
    )
    done = asyncmr("run", "job.py", "-o", "out", "--gpus", 2, cwd=tmp_path)
    assert output_lines(tmp_path / "out") == ["0,1"], done.stderr
