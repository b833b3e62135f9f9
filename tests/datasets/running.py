"""Computes datasets in this process, at a chosen layout, for comparing with plain Python."""

import pickle
from pathlib import Path
from unittest.mock import patch

import asyncmr as mr
from asyncmr.api import dataset_plan
from asyncmr.api.cluster import run_here
from asyncmr.plan.building import PlanBuilder

LAYOUTS = [
    {"maps": 1, "reducers": 1},
    {"maps": 3, "reducers": 4},
    {"maps": 7, "reducers": 2, "memory": "64KB"},
]


class OneAFile(mr.Reader):
    def read(self, split):
        return pickle.loads(Path(split.path).read_bytes())


def from_files(folder, records, files=8):
    """A dataset of the records, which can be cut into as many tasks as it has files."""
    folder.mkdir(parents=True)
    for number in range(files):
        share = records[number * len(records) // files : (number + 1) * len(records) // files]
        (folder / f"{number:04}").write_bytes(pickle.dumps(share))
    return mr.read(folder, OneAFile())


def computed(what, optimises=True, **keywords):
    """The records of a dataset, or of each in a dict."""

    async def compute():
        async with mr.Cluster.sequential(**keywords) as cluster:
            result = await cluster.compute(what)
            if isinstance(what, dict):
                return {name: list(result[name].records()) for name in what}
            return list(result.records())

    with patch.object(dataset_plan, "PlanBuilder", lambda **keywords: PlanBuilder(optimises, **keywords)):
        return run_here(compute())
