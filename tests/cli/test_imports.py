"""What is imported on first use, to keep a small run quick."""

import ast
import subprocess
import sys
from pathlib import Path

import asyncmr as mr
from tests.fleet import WORKLOADS


def test_type_checkers_and_python_see_the_same_public_names():
    source = ast.parse(Path(mr.__file__).read_text())
    (branch,) = [node for node in source.body if isinstance(node, ast.If)]
    declared = {}
    exec(compile(ast.Module(branch.body, []), mr.__file__, "exec"), declared)
    public = {name: value for name, value in declared.items() if not name.startswith("_")}
    assert public == {name: getattr(mr, name) for name in dir(mr)}


def test_the_template_can_start_before_any_heavy_library_is_imported():
    code = "import sys, asyncmr.cli; print(*sys.modules)"
    imported = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "asyncmr.worker.launch" in imported
    assert not {"aiohttp", "asyncio", "msgspec", "numpy", "pyarrow"} & set(imported)


def test_the_client_of_a_job_imports_neither_numpy_nor_arrow(tmp_path):
    (tmp_path / "in").write_text("a b a\n")
    code = """if True:
        import sys, asyncmr.cli
        try:
            asyncmr.cli.main()
        finally:
            print(*sys.modules)"""
    arguments = ["run", WORKLOADS / "wordcount.py", tmp_path / "in", "-o", tmp_path / "out"]
    imported = subprocess.check_output([sys.executable, "-c", code, *arguments], text=True).split()
    assert (tmp_path / "out" / "_SUCCESS").exists() and "asyncmr.master.server" in imported
    assert not {"cryptography", "numpy", "pyarrow"} & set(imported)


def test_planning_a_dataset_does_not_make_arrow_import_pandas():
    code = f"import sys, asyncmr; asyncmr.read({__file__!r}).distinct().explain(); print(*sys.modules)"
    imported = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "asyncmr.task.joining.merging" in imported and "pandas" not in imported
