"""Jobs that go wrong, each in its own way."""

HOT_TEXT = "".join("hot\n" if number % 5 else f"cold{number}\n" for number in range(10_000))

HOT = """
import time
import asyncmr as mr

def pair(line):
    yield line, 1

def add(key, values):
    total = 0
    for value in values:
        time.sleep(0.1 if key == "hot" else 0)
        total += value
    yield key, total

job = mr.Job(map=pair, reduce=add)
"""

HOT_DATASET = """
import time
import asyncmr as mr

def slowly(key, rows):
    for row in rows:
        time.sleep(0.1 if key == "hot" else 0)
    yield key

async def main(cluster, inputs, output):
    await mr.read(inputs).group_by(lambda line: line).reduce(slowly).write(output)
"""

# The C library's `sleep`, called with the GIL held.
HUNG = """
import ctypes
import asyncmr as mr

def look_up(line):
    if line == "cold5000":
        ctypes.PyDLL(None).sleep(3600)
    yield line

job = mr.Job(map=look_up)
"""

CHATTY = """
import itertools, sys, time
import asyncmr as mr

def chat(line):
    print("\\x1b[1;31mred\\x1b[0m alert", file=sys.stderr)
    for number in itertools.count():
        print(f"line {number} " + "." * 200)
        time.sleep(0.02)
    yield line

job = mr.Job(map=chat)
"""

FAILS_TWO_WAYS = """
import os, signal
import asyncmr as mr

def parse(line):
    if line == "bad" and mr.current_task().attempt == 1:
        os.kill(os.getpid(), signal.SIGSEGV)
    if line == "bad":
        raise ValueError("2 fields are wrong\\n  id: missing\\nSee the manual")
    yield line

job = mr.Job(map=parse)
"""
