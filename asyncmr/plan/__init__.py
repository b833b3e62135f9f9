"""Turns what a user asks for into what the master is given.

    graph      a plan: stages, each with its code, and the edges between them
    inputs     the files that a stage reads, with `partitions` for Hive folders, `result` for outputs
    splitting  cuts those files into tasks
    layout     gives every stage its number of tasks, for a cluster of some size
    options    the options of a run

A job's plan is two stages, "map" and "reduce", with "sample" before them if it partitions by range.
"""
