"""The jobs that the dashboard's tests look at."""

MARKUP = "<img src=x onerror=alert(1)>"

SKEWED_TEXT = f"{MARKUP}\n" + "the\n" * 3000 + "".join(f"word{number}\n" for number in range(1000))

SKEWED = f"""
import asyncmr as mr

def pad(line):
    if line.startswith("<"):
        raise ValueError("markup")
    if line == "word1":
        mr.increment("undefined", float("nan"))
        mr.increment("odd \\udcff name")
    yield {MARKUP!r} if line == "word2" else line, (line * 500)[:500]

def count(key, values):
    yield key, sum(1 for _ in values)

job = mr.Job(map=pad, reduce=count, name="skewed {MARKUP}")
"""

FAILING = """
import sys
import asyncmr as mr

def refuse(line):
    print("looking at", line, "\\x1b[31m")
    print("about to fail", file=sys.stderr)
    raise ValueError(f"cannot take {line}")

job = mr.Job(map=refuse)
"""

# Each line of its input names a file that has to exist before the line is mapped.
GATED = """
import os, time
import asyncmr as mr

def wait(path):
    print("waiting at the gate", flush=True)
    while not os.path.exists(path):
        time.sleep(0.02)
    yield path

job = mr.Job(map=wait)
"""


def gates(folder, count):
    """An input folder for `GATED` with one task a gate, and the gates' paths."""
    (inputs := folder / "gated-input").mkdir()
    paths = [folder / f"gate-{number}" for number in range(count)]
    for path in paths:
        (inputs / path.name).write_text(f"{path}\n")
    return inputs, paths
