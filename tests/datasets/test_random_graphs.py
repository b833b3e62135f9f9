"""Random graphs of all the operators equal plain Python, at any layout, optimised or not."""

import pytest

from tests.datasets.chains import Graph, check_each_step
from tests.datasets.running import LAYOUTS, computed, from_files

SEEDS = [*range(6), *(pytest.param(seed, marks=pytest.mark.long) for seed in range(6, 60))]


def sources_of(graph, folder):
    return [from_files(folder / str(number), records) for number, records in enumerate(graph.sources)]


@pytest.mark.parametrize("seed", SEEDS)
def test_a_graph_equals_plain_python_at_any_layout(seed, tmp_path):
    graph = Graph.drawn(seed)
    datasets = graph.datasets(sources_of(graph, tmp_path))
    found = [computed(dataset, **LAYOUTS[0]) for dataset in datasets]
    check_each_step(graph, found)
    for layout in LAYOUTS[1:]:
        assert computed(graph.written(datasets), **layout) == graph.written(found), f"{graph} at {layout}"


@pytest.mark.parametrize("seed", SEEDS)
def test_an_optimised_plan_equals_a_plain_one(seed, tmp_path):
    """A join that broadcasts has an order of its own, so each join is followed by a sort."""
    graph = Graph.drawn(f"optimised {seed}")
    written = graph.written(graph.datasets(sources_of(graph, tmp_path), after_join=lambda data: data.sort()))
    assert computed(written, **LAYOUTS[1]) == computed(written, optimises=False, **LAYOUTS[1]), graph
