import sys

from tests.fleet import output_lines

# Every way to load a pickle raises this audit event for the first class or function in it.
AUDITED_MASTER = """\
import runpy, sys
sys.addaudithook(lambda event, what: event == "pickle.find_class" and print("UNPICKLED", what, flush=True))
import fractions, pickle
pickle.loads(pickle.dumps(fractions.Fraction))
runpy.run_module("asyncmr.master", run_name="__main__")
"""

JOB = """\
import os
import asyncmr as mr

def note(trace):
    open(f"{trace}/{os.getpid()}", "w").close()
    return Value(trace)

class Value:
    def __init__(self, trace):
        self.trace = trace

    def __reduce__(self):
        return note, (self.trace,)

def job(trace: str):
    value = note(trace)
    return mr.Job(
        map=lambda line: [(line, value)],
        reduce=lambda key, values: [(key, sum(1 for _ in values))],
        partition=mr.by_range,
    )
"""


def test_the_master_loads_no_pickle_of_a_job_even_when_it_restarts(fleet, tmp_path):
    (tmp_path / "job.py").write_text(JOB)
    (tmp_path / "in.txt").write_text("b\na\nb\n")
    (trace := tmp_path / "trace").mkdir()

    def start_master():
        flags = ["--port", 0, "--state-dir", tmp_path / "state"]
        master = fleet.spawn("master", [sys.executable, "-c", AUDITED_MASTER, *flags])
        fleet.url = master.wait_for_log(r"listening on (\S+)")[1]
        return master

    first = start_master()
    job = fleet.detach(
        tmp_path / "job.py", tmp_path / "in.txt", "-o", tmp_path / "out", "--reducers", 2, "--trace", trace
    )
    first.kill()
    second = start_master()
    worker = fleet.start_worker()
    assert fleet.wait_for(job).state == "succeeded"
    assert output_lines(tmp_path / "out") == ["a\t1", "b\t2"]
    for page in ("/status", f"/api/jobs/{job}", "/metrics"):
        fleet.get(page)

    loaders = {int(path.name) for path in trace.iterdir()}
    assert loaders & {process.pid for process in worker.descendants()}
    assert not loaders & {daemon.process.pid for daemon in (first, second, worker)}
    for master in (first, second):
        assert [line for line in master.log.splitlines() if "UNPICKLED" in line] == [
            "UNPICKLED ('fractions', 'Fraction')"
        ]
