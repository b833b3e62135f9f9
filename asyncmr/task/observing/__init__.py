"""Notes what a task's code reads through Python, so that its answer is reused only while that is unchanged.

    watching   stands in for the functions through which Python reads files, folders and variables
    callers    tells from the stack whether a read is the user's, or asyncmr's or a library's own affair
    states     the name and the state of what was read, and whether that state still holds
    memory     finds where a task has kept something, such as a table that it loaded on first use
    kept       the reads behind what was kept, for the later tasks that can reach it
    commands   the files and variables that a subprocess's command line mentions
    recording  the reads of one attempt, and those of earlier attempts that count for it

A slot outlives its tasks, and so do their `mr.per_slot` values, caches and globals. A read therefore counts
for its own task, and for each later one that can reach an object which changed after it. A function that
opens a file for each record changes no such object, so its reads count for their own task alone.
"""

from asyncmr.task.observing.recording import Reads, observing
from asyncmr.task.observing.states import Checker, describe

__all__ = ["Checker", "Reads", "describe", "observing"]
