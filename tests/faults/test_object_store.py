import json
from collections import Counter

import pytest

from asyncmr.storage import store_for
from tests.fleet import Fleet, command, wait_until
from tests.s3_server import s3_server

STEPS = """
import os, time
import asyncmr as mr

async def main(cluster, inputs, output, gates: str = ""):
    def hold(gate):
        while not os.path.exists(f"{gates}/{gate}"):
            open(f"{gates}/{gate}-{os.environ['FLEET_WORKER']}", "w").close()
            time.sleep(0.01)

    def count(word, ones):
        hold("first")
        yield word, sum(ones)

    def tally(times, words):
        hold("second")
        yield times, len(list(words))

    counts = await cluster.run(mr.Job(map=lambda line: [(w, 1) for w in line.split()], reduce=count), inputs)
    await cluster.run(mr.Job(map=lambda pair: [pair[::-1]], reduce=tally), counts, output)
"""


@pytest.mark.long
def test_two_steps_from_s3_to_s3_while_a_worker_and_the_master_are_killed(tmp_path, monkeypatch):
    texts = [" ".join(f"w{n * n % (97 + file)}" for n in range(500)) + "\n" for file in range(4)]
    (tmp_path / "steps.py").write_text(STEPS)
    with s3_server() as s3, Fleet(tmp_path / "fleet", s3.env) as fleet:
        for name, value in s3.env.items():
            monkeypatch.setenv(name, value)
        store, inputs = store_for(s3.url), [f"{s3.url}/in/{number}.txt" for number in range(4)]
        for path, text in zip(inputs, texts, strict=True):
            store.put(path, text.encode())
        fleet.start()
        flags = ["--master", fleet.url, "--maps", 4, "--reducers", 4, "--no-backups", "--gates", tmp_path]
        run = fleet.spawn(
            "run", command("run", tmp_path / "steps.py", f"{s3.url}/in", "-o", f"{s3.url}/out", *flags)
        )
        wait_until(lambda: (tmp_path / "first-w0").exists() or run.process.poll())
        fleet.workers[0].kill()
        fleet.master.wait_for_log("w0 is lost")
        (tmp_path / "first").touch()
        wait_until(lambda: (tmp_path / "second-w1").exists() or run.process.poll())
        fleet.master.kill()
        (tmp_path / "second").touch()
        fleet.start_master()
        assert run.process.wait(120) == 0, run.log
        parts = [
            f"{s3.url}/out/{file['name']}"
            for file in json.loads(store.get(f"{s3.url}/out/_SUCCESS"))["files"]
        ]
        rows = [line.split() for part in parts for line in store.get(part).splitlines()]
        expected = Counter(Counter("".join(texts).split()).values())
        assert sorted((int(times), int(words)) for times, words in rows) == sorted(expected.items())
        assert [file.path for file in store.walk(s3.url)] == [*inputs, f"{s3.url}/out/_SUCCESS", *parts]
