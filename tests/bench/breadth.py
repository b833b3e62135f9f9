"""Other shapes of keys, values and files, each against PySpark."""

from tests.bench import inputs
from tests.bench.headline import side_by_side
from tests.bench.inputs import MB

EVENTS = ("events", 100 * MB)
# A shape's input, and what that is converted to.
SHAPES = {
    **dict.fromkeys(["integer-keys", "float-keys", "tuple-keys", "mixed-keys", "url-keys"], (EVENTS, None)),
    "non-ascii": (("cyrillic", 100 * MB), None),
    **dict.fromkeys(["dict-values", "dataclass-values"], (EVENTS, None)),
    "large-values": (("megabytes", 500 * MB), None),
    **dict.fromkeys(["distinct-keys", "hot-key", "sort-values", "join"], (EVENTS, None)),
    "sorted-input": (("records", 200 * MB), "sorted"),
    "python-combiner": (("text", 100 * MB), None),
    **{name: (EVENTS, name) for name in ("csv", "jsonl", "parquet")},
    "gzip": (EVENTS, "gz"),
}


def sources_of(work, shape):
    kind, conversion = SHAPES[shape]
    source = inputs.made(work, *kind)
    others = [inputs.made(work, "users", 4 * MB, 2)] if shape == "join" else []
    return [inputs.converted(source, conversion) if conversion else source, *others]


def run(work, only=SHAPES):
    for shape in only:
        side_by_side(work, shape, sources_of(work, shape), "spark", least=2)
