import ast
from collections import defaultdict

from tests.fleet import ROOT


def test_no_two_classes_share_a_name():
    homes = defaultdict(list)
    for path in (ROOT / "asyncmr").rglob("*.py"):
        for node in ast.parse(path.read_text()).body:
            if isinstance(node, ast.ClassDef):
                homes[node.name].append(str(path.relative_to(ROOT)))
    assert {name: paths for name, paths in homes.items() if len(paths) > 1} == {}
