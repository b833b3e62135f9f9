"""Datasets in Jupyter, on a real kernel."""

import sys
from pathlib import Path
from textwrap import dedent

import psutil
import pytest
from jupyter_client import KernelManager

from tests.fleet import is_alive, wait_until

pytestmark = pytest.mark.long


class Notebook:
    def __init__(self, manager):
        self.manager, self.client = manager, manager.client()
        self.client.start_channels()
        self.client.wait_for_ready(60)

    def run(self, code, on_output=lambda text: None):
        """All that the kernel shows under this cell."""
        shown = []

        def hear(message):
            content = message["content"]
            if text := content.get("text") or content.get("data", {}).get("text/plain"):
                shown.append(text.removesuffix("\n"))
            elif "ename" in content:
                shown.append(f"{content['ename']}: {content['evalue']}")
            on_output("\n".join(shown))

        self.client.execute_interactive(dedent(code), output_hook=hear, timeout=120, stop_on_error=False)
        return "\n".join(shown)

    def value(self, code):
        return self.run(code).splitlines()[-1]


@pytest.fixture
def notebook(here, monkeypatch):
    monkeypatch.setenv("IPYTHONDIR", str(here / "ipython"))
    monkeypatch.setenv("ASYNCMR_SCRATCH_DIR", str(here / "scratch"))
    manager = KernelManager(connection_file=str(here / "kernel.json"))
    manager.kernel_spec.argv = [sys.executable, "-m", "ipykernel_launcher", "-f", "{connection_file}"]
    manager.start_kernel()
    try:
        notebook = Notebook(manager)
        yield notebook
        children = psutil.Process(manager.provisioner.pid).children(recursive=True)
        notebook.client.stop_channels()
    finally:
        manager.shutdown_kernel()
    wait_until(lambda: not any(map(is_alive, children)) and not any((here / "scratch").iterdir()))


DEFINITIONS = """
from dataclasses import dataclass

@dataclass
class Box:
    n: int
    def size(self):
        return self.n * {0}

def boxed(n):
    return Box(n + {0})
"""

HELD = """
def held(n):
    print("holding", n)
    while not os.path.exists("gate"):
        time.sleep(0.01)
    return n
"""


def test_a_session_in_a_notebook(notebook):
    notebook.run("import os, time, asyncmr as mr" + HELD)
    assert "cannot be computed now" in notebook.run("mr.read('missing/').map(held)")
    plan = notebook.run("mr.items([1]).map(held).explain()")
    assert plan.splitlines()[:3] == ["stage-1", "  items(1 record)", "  map(held)"]
    assert notebook.run("mr.items([1]).map(held)").endswith(plan)

    template = "mr.items([0]).map(lambda _: os.getppid()).collect()"
    first = notebook.value(template)
    for factor, expected in ((2, "[(True, 6), 2]"), (10, "[(True, 110), 10]")):
        notebook.run(DEFINITIONS.format(factor))
        cell = """
            (box,) = mr.items([1]).map(boxed).collect()
            [(type(box) is Box, box.size()), *mr.items([Box(1)]).map(lambda box: box.size())]
        """
        assert notebook.value(cell) == expected

    notebook.run("boxes = mr.items([Box(1)]).persist(); boxes.count()")
    notebook.run(DEFINITIONS.format(3))
    assert notebook.value("boxes.map(lambda box: box.size()).collect()") == "[3]"

    for start in ("", "import asyncio; await asyncio.sleep(0); "):
        interrupted = []

        def interrupt(text, interrupted=interrupted):
            if "holding 7" in text and "stage-1 " in text and not interrupted:
                interrupted.append(notebook.manager.interrupt_kernel())

        shown = notebook.run(f"{start}mr.items([7]).map(held).write('out')", interrupt)
        assert "cancelled" in shown
        assert "KeyboardInterrupt" in shown
        assert not Path("out").exists()

    def open_gate(text):
        if "holding 8" in text and "stage-1 " in text:
            Path("gate").touch()

    shown = notebook.run("mr.items([8]).map(held).collect(no_backups=True)", open_gate)
    assert (shown.count("holding"), shown.splitlines()[-1]) == (1, "[8]")
    assert "1 record" in shown
    assert notebook.value(template) == first
