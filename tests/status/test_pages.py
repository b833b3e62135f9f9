import msgspec
import pytest

from asyncmr.master.status.encoding import json_bytes
from asyncmr.master.status.metrics import exposition
from asyncmr.master.status.pages import page
from asyncmr.wire.stages import TaskInput
from tests.status.stage import Stage

SHAPES = {
    "no input": {"maps": 0, "reducers": 0},
    "no input, with reducers": {"maps": 0, "reducers": 2},
    "map-only": {"maps": 2, "reducers": 0},
    "sampled": {"maps": 2, "reducers": 3, "sample": TaskInput(b"", 1, "/in")},
}


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("step_seconds", [0, 1e5, -5])
def test_a_job_can_be_shown_at_every_moment_of_its_life(shape, step_seconds):
    """Also when it takes no time or days, or when a restart has set the clock back."""
    stage, name = Stage(), "caf\udce9 <b>"
    stage.submit(**SHAPES[shape], name=name)

    def show():
        document = stage.document()
        assert b"caf\\udce9 &lt;b&gt;" in page("job", now=stage.now, job=document, form_proof="").body
        assert msgspec.json.decode(json_bytes(document))["state"] == stage.job.state
        assert b"asyncmr_job_tasks" in exposition(stage.scheduler, {stage.job: stage.statistics}, stage.now)

    show()
    while stage.job.running:
        attempt = next(each for phase in stage.job.stage_named for each in stage.running(phase))
        stage.advance(attempt, fraction=0.5)
        stage.now += step_seconds
        show()
        stage.finish(attempt, input_bytes=0, shuffle_bytes=0, seconds=max(0, step_seconds))
        show()
    stage.decide(stage.scheduler.closed, stage.job.id, "")
    show()
    assert stage.job.state == "succeeded"
