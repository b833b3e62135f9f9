"""Random graphs of stages: the shapes that plans have, and shapes that they may have one day."""

from asyncmr.wire.stages import Edge, StageSpec

_TASKS = [0, 1, 1, 1, 2, 2, 2, 3, 3, 4]
_KINDS = ["partition"] * 5 + ["broadcast", "summary"]


def random_stages(random, may_be_wide):
    """The name of a shape, and its stages."""
    shape = random.choice(_SHAPES)
    sources = shape(random)
    sizes = [random.choice(_TASKS) for _ in sources]
    if shape is job and random.random() < 0.3:
        sizes[-2:] = [random.choice([6, 6, 9, 24]), random.choice([3, 5, 9])][-len(sizes) :]
    stages = []
    for number, edges in enumerate(sources):
        kinds = [kind for later in sources for source, kind in later if source == number]
        only_prepares = bool(kinds) and random.random() < (0.7 if set(kinds) == {"summary"} else 0.1)
        stages.append(
            StageSpec(
                f"s{number}",
                sizes[number],
                tuple(Edge(source, sizes[source], kind) for source, kind in edges),
                counted=not only_prepares,
                shuffles=(1,) if set(kinds) - {"summary"} else (),
                cpus=random.choice([1, 1, 2]) if may_be_wide else 1,
                gpus=random.choice([0, 0, 1]) if may_be_wide else 0,
            )
        )
    return shape.__name__, stages


# Each shape gives, for each stage, the source and the kind of each of its edges.


def job(random):
    map_reduce, sampled = [[], [(0, "partition")]], [[], [(0, "summary")], [(1, "partition")]]
    return random.choice([[[]], map_reduce, map_reduce, map_reduce, sampled])


def chain(random):
    return [[], *([(source, random.choice(_KINDS))] for source in range(random.choice([2, 2, 3, 4])))]


def diamond(random):
    return [[(source, random.choice(_KINDS)) for source in each] for each in ([], [0], [0], [1, 2])]


def sort(random):
    """A stage whose files and summaries are both read: the boundaries come from the data being sorted."""
    return [[], [(0, "summary")], [(0, "partition"), (1, "summary")], [(2, "partition")]]


def tangle(random):
    """Any edges at all, even two between the same stages."""
    return [
        [(random.randrange(number), random.choice(_KINDS)) for _ in range(random.choice([0, 1, 1, 2, 2, 3]))]
        if number
        else []
        for number in range(random.choice([2, 3, 4, 5, 6]))
    ]


_SHAPES = [job, job, chain, chain, diamond, sort, tangle, tangle]
SHAPE_NAMES = {shape.__name__ for shape in _SHAPES}
