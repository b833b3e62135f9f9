"""A random graph of dataset operators as the storm runs it, with a stage that is not deterministic."""

import os
import time
from dataclasses import dataclass

import asyncmr as mr
from tests.datasets.chains import Graph, check_each_step
from tests.datasets.running import computed


def _slowly(record):
    if record["n"] % 4 == 0:
        time.sleep(0.01)
    return record


def _tagged(record):
    return os.urandom(8).hex(), record["n"]


@dataclass(frozen=True)
class Pipeline:
    graph: Graph
    expected: dict[str, list[dict]]

    @staticmethod
    def drawn(seed):
        """This runs the graph sequentially, so it has to be called before the storm's threads start."""
        graph = Graph.drawn(seed)
        found = list(map(computed, _datasets(graph, lambda record: record)))
        check_each_step(graph, found)
        return Pipeline(graph, graph.written(found))

    async def run_and_check(self, cluster, folder, random):
        """Two outputs get the same random tags by ways of different lengths, and have to agree on them."""
        datasets = _datasets(self.graph, _slowly)
        tags = datasets[0].map(_tagged).sort(0)
        far = tags.group_by(0).sum(1).map(lambda pair: _slowly({"n": pair[1], "tag": pair[0]})).sort("tag")
        written = self.graph.written(datasets) | {"near": tags, "far": far}
        result = await cluster.compute(
            {name: dataset.to(mr.pairs()) for name, dataset in written.items()},
            folder,
            maps=random.randint(1, 5),
            reducers=random.randint(1, 4),
            max_attempts=50,
        )
        found = {name: list(result[name].records()) for name in written}
        near, far = found.pop("near"), found.pop("far")
        assert found == self.expected, self.graph
        assert sorted(n for _, n in near) == sorted(record["n"] for record in self.graph.sources[0])
        assert near == [(record["tag"], record["n"]) for record in far], "two runs of one stage were mixed"
        assert result.counters["output_records"] == sum(map(len, [near, far, *found.values()]))
        assert not (folder / "_temporary").exists()


def _datasets(graph, pace):
    return graph.datasets([mr.items(records).map(pace) for records in graph.sources])
