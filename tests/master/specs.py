"""Jobs that have tasks and no code."""

from asyncmr.wire.jobs import Code, JobSpec, MapInput, Settings
from asyncmr.wire.messages import PYTHON_VERSION

_DEFAULTS = Settings()


def job_spec(name, maps, reducers, *, settings=_DEFAULTS, hosts=(), paths=(), output=None, **more):
    inputs = [
        MapInput(b"", 1, paths[number] if paths else "/in", hosts=hosts[number] if hosts else ())
        for number in range(maps)
    ]
    code = Code(b"program", {}, "0", PYTHON_VERSION)
    return JobSpec(name, name, "client", code, inputs, reducers, output or f"/out/{name}", settings, **more)
