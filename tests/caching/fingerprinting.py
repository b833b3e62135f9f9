"""Takes the fingerprints of a job file, as `asyncmr run` would. As a script, it prints those of `job.py`."""

import json
import sys
from contextlib import chdir, contextmanager
from importlib import import_module, invalidate_caches
from pathlib import Path

import asyncmr as mr
from asyncmr.api.dataset_plan import by_name, plan_of_datasets
from asyncmr.api.job_plan import inputs_of, plan_of
from asyncmr.client.shipping import Shipper
from asyncmr.plan.options import Options


@contextmanager
def job_file(folder):
    """The module `job` in the folder. It and its neighbours are forgotten afterwards."""
    before, sys.dont_write_bytecode = sys.dont_write_bytecode, True
    sys.path.insert(0, str(folder))
    invalidate_caches()
    try:
        with chdir(folder):
            yield import_module("job")
    finally:
        sys.path.remove(str(folder))
        sys.dont_write_bytecode = before
        for name, module in list(sys.modules.items()):
            if (vars(module).get("__file__") or "").startswith(str(folder)):
                del sys.modules[name]


def plan_for(what, inputs=("in",), output="out"):
    if isinstance(what, mr.Job):
        return plan_of(what, inputs_of(what, list(inputs)), what.write, "")
    return plan_of_datasets(by_name(what), output, Options(), "")[0]


def take(shipper, plan, includes=(), in_process=False):
    return shipper.fingerprints(plan, shipper.pack(plan.program, includes), in_process)


def fingerprints(folder, in_process=False):
    """The module has a `job`, which may be a dataset. It may have `INPUTS`, `OUTPUT` and `INCLUDE`."""
    with job_file(folder) as module:
        plan = plan_for(module.job, getattr(module, "INPUTS", ["in"]), getattr(module, "OUTPUT", "out"))
        return take(Shipper("job"), plan, getattr(module, "INCLUDE", ()), in_process)


if __name__ == "__main__":
    print(json.dumps([(each.digest, each.parts) for each in fingerprints(Path.cwd())]))
