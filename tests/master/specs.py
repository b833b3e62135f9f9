"""Jobs that have tasks and no code."""

from asyncmr.wire.jobs import Code, JobSpec, Settings
from asyncmr.wire.messages import PYTHON_VERSION
from asyncmr.wire.stages import Edge, StageSpec, TaskInput

_DEFAULTS = Settings()


def job_stages(maps, reducers, sample=None):
    """The stages and the inputs of an `mr.Job`. `maps` are its map tasks' inputs."""
    stages, inputs, edges = [], [], ()
    if sample:
        stages, inputs, edges = [StageSpec("sample", 1, counted=False)], [[sample]], (Edge(0, 1, "summary"),)
    stages.append(StageSpec("map", len(maps), edges))
    inputs.append(maps)
    if reducers:
        stages.append(StageSpec("reduce", reducers, (Edge(len(stages) - 1, len(maps)),)))
        inputs.append([])
    return stages, inputs


def graph_spec(name, stages, inputs=None, *, settings=_DEFAULTS, output=None, **more):
    code, inputs = Code(b"program", {}, "0", PYTHON_VERSION), inputs or [[] for _ in stages]
    return JobSpec(name, name, "client", code, stages, inputs, output or f"/out/{name}", settings, **more)


def job_spec(name, maps, reducers, *, hosts=(), paths=(), sample=None, **more):
    inputs = [
        TaskInput(b"", 1, paths[number] if paths else "/in", hosts=hosts[number] if hosts else ())
        for number in range(maps)
    ]
    return graph_spec(name, *job_stages(inputs, reducers, sample), **more)
