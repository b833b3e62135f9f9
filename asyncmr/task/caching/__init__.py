"""Keeps what a task gave, and gives it again in place of running the task.

A task's *key* is a digest of its stage's code and of its input: the versions of its files, or the checksums
of the segments and summaries that earlier stages left for it. The *entry* under that key holds the task's
outcome, shuffle files and parts, and lists what else it read, such as a file that it opened. An entry is
*valid* while all of those read the same.

Keys follow from data, not from how it was made. So nothing has to be invalidated, and two runs that share a
cache cannot mislead each other. If an edited stage gives the same bytes as before, later ones are reused.

Entries are used in three ways:

1. Every attempt looks for its own entry before it runs, and saves one after (`attempts`).
2. A job starts with a *lookup*, which follows keys through the plan and finds the stages that the cache holds
   whole (`lookup`). They count as finished, and their shuffle files are not even copied.
3. If a later stage needs those files after all, their tasks *restore* them, with no input of their own. If
   an entry has gone meanwhile, the master runs the stage in the first way (`master/scheduler/reuse.py`).

`shapes` has all in which two runs of one task may differ, such as the number of reducers. `entries` defines
what is stored, and `saving` and `restoring` move the data. The client's part is in `plan/caching/`.
"""
