"""Jobs that bring packages, on real workers."""

import asyncio
import os
import shutil
import zipfile
from importlib.util import find_spec
from pathlib import Path

import pytest

import asyncmr as mr
from asyncmr.wire.jobs import Obstacle
from tests.fleet import asyncmr, is_alive, output_lines, wait_until
from tests.packages.wheels import wheel
from tests.user import write

pytestmark = pytest.mark.long

# The client of this one needs no packages.
STREAM = ["stream", "in", "--mapper", "tiny", "--requirements", "needs.txt", "--detach"]


def version_of(module):
    def look(_):
        try:
            return [__import__(module).VERSION]
        except ImportError:
            return ["absent"]

    return mr.Job(map=look)


def submit(fleet, output):
    done = fleet.cli(*STREAM, "-o", output)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


async def test_jobs_with_conflicting_versions_share_a_cluster(fleet, wheels):
    # asyncmr's slots load threadpoolctl only for wide tasks, but each of them loads xxhash.
    folder = Path(find_spec("xxhash").origin).parent
    files = {f"xxhash/{path.name}": path.read_bytes() for path in folder.iterdir() if path.is_file()}
    files["xxhash/__init__.py"] += b"\nVERSION = '99.0'\n"
    wheel(wheels, "xxhash", "99.0", files=files)
    needs = {"one": "tiny==1.0", "two": "tiny>1", "own": "xxhash==99.0"}
    write({name: f"--no-index\n-f wheels\n{line}" for name, line in needs.items()})
    async with fleet.start(workers=2).cluster() as cluster:
        results = await asyncio.gather(
            cluster.run(version_of("tiny"), "in", requirements="one"),
            cluster.run(version_of("tiny"), "in", requirements="two"),
            cluster.run(version_of("xxhash"), "in", requirements="own"),
        )
        results.append(await cluster.run(version_of("tiny"), "in"))
        assert [list(each.records()) for each in results] == [["1.0"], ["2.0"], ["99.0"], ["absent"]]


def test_a_slow_install_holds_up_nothing_and_is_done_once(fleet, index):
    write({"needs.txt": f"--extra-index-url {index.url}\ntiny\n", "plain.py": "job = mr.Job(map=str.split)"})
    fleet.start(workers=1, worker_timeout=3)
    index.gate.clear()
    job = submit(fleet, "out")
    fleet.wait_for(job, lambda status: status.obstacle is Obstacle.INSTALLING and index.downloads)
    wheel(index.folder, "tiny", "3.0")  # It comes too late for this job, and for this file of requirements.
    assert fleet.cli("run", "plain.py", "in", "-o", "plain").returncode == 0
    assert "waiting for its packages to be installed" in fleet.cli("status", job).stdout.lower()
    fleet.start_worker().wait_for_log("installing 2 packages")
    index.gate.set()
    assert fleet.wait_for(job).state == "succeeded"
    for worker in fleet.workers:
        assert "given this worker up" not in worker.log
        worker.kill()
    restarted = fleet.start_worker(name="w0")
    assert fleet.wait_for(submit(fleet, "again")).state == "succeeded"
    assert output_lines("out") == output_lines("again") == ["2.0"]
    assert "installing" not in restarted.log
    assert sorted(index.downloads) == ["tinier-1.0-py3-none-any.whl", "tiny-2.0-py3-none-any.whl"]

    pages = [fleet.get(path) for path in ("/status", f"/status/jobs/{job}", f"/api/jobs/{job}")]
    kept = [path.read_bytes() for path in fleet.folder.parent.rglob("*") if _is_ours(path)]
    assert not [text for text in [*pages, *kept] if b"open-sesame" in text]


def _is_ours(path):
    return path.is_file() and not path.is_symlink() and path.parent.name != "here"


def test_a_failed_install_shows_what_uv_said_once(fleet, index):
    write({"needs.txt": f"--extra-index-url {index.url}\ntiny==1.0\n"})
    index.refuses_downloads = True
    done = fleet.start(workers=1).cli(*STREAM[:-1], "-o", "out")
    assert done.returncode == 1
    assert "cannot install the job's packages" in done.stderr
    for text in (done.stderr, fleet.workers[0].log):
        assert text.count("403 Forbidden") == 1
        assert "open-sesame" not in text


def test_what_a_killed_worker_half_built_is_not_used(fleet, index, tmp_path):
    write({"needs.txt": f"--extra-index-url {index.url}\ntiny==1.0\n"})
    fleet.start(workers=1, worker_timeout=2)
    index.gate.clear()
    job = submit(fleet, "out")
    wait_until(lambda: index.downloads)
    fleet.workers[0].kill()
    (half_built,) = tmp_path.glob("environments/*/venv")
    (half_built / "left-over").touch()
    index.gate.set()
    fleet.start_worker()
    assert fleet.wait_for(job).state == "succeeded"
    assert output_lines("out") == ["1.0"]
    assert not (half_built / "left-over").exists()


def test_cancelling_a_job_ends_its_install(fleet, index):
    write({"needs.txt": f"--extra-index-url {index.url}\ntiny==1.0\n"})
    index.gate.clear()
    job = submit(fleet.start(workers=1), "out")
    wait_until(lambda: index.downloads)
    (uv,) = [each for each in fleet.workers[0].descendants() if each.name() == "uv"]
    assert fleet.cli("cancel", job).returncode == 0
    wait_until(lambda: not is_alive(uv))


def test_a_worker_takes_wheels_from_its_own_index(fleet, index, wheels):
    shutil.copytree(wheels, "only-here")
    write({"needs.txt": "-f only-here\ntiny==1.0\n"})
    fleet.start_master()
    job = submit(fleet, "out")
    shutil.rmtree("only-here")
    fleet.start_worker(env={"UV_DEFAULT_INDEX": index.url})
    assert fleet.wait_for(job).state == "succeeded"
    assert output_lines("out") == ["1.0"]


def test_workers_get_the_version_that_the_client_has_and_a_broken_one_gives_way(fleet, index, wheels):
    for version, folder in (("1.0", "client"), ("2.0", "worker")):
        for name in (f"tiny-{version}", "tinier-1.0"):
            with zipfile.ZipFile(wheels / f"{name}-py3-none-any.whl") as archive:
                archive.extractall(f"{folder}/site-packages")
    source = f"""
        # /// script
        # dependencies = ["tiny"]
        # tool.uv.index = [{{ url = "{index.url}" }}]
        # ///
        import tiny
        job = mr.Job(map=lambda line: [(tiny.VERSION, 1)], reduce=mr.sum)
    """
    write({"job.py": source, "in": "line\n" * 8, "a file": ""})
    fleet.start_master()
    broken = fleet.start_worker(env={"ASYNCMR_ENVIRONMENTS_DIR": os.path.abspath("a file/environments")})
    fleet.start_worker(env={"PYTHONPATH": os.path.abspath("worker/site-packages")})
    arguments = [
        "run",
        "job.py",
        "in",
        "-o",
        "out",
        "--maps",
        4,
        "--master",
        fleet.url,
        "--report",
        "a/r.html",
    ]
    os.mkdir("a")
    done = asyncmr(*arguments, env=fleet.env | {"PYTHONPATH": os.path.abspath("client/site-packages")})
    assert done.returncode == 0, done.stderr
    assert output_lines("out") == ["1.0\t8"]
    assert index.downloads == ["tiny-1.0-py3-none-any.whl"]
    assert "set ASYNCMR_ENVIRONMENTS_DIR" in broken.log
    kept = [path for path in fleet.folder.parent.rglob("*") if _is_ours(path)]
    assert not [path for path in kept if b"open-sesame" in path.read_bytes()]
