"""Turns what a user asks for into what the master is given. All of this runs in the client.

From a dataset to a plan:

    nodes/      a dataset as a graph, with a node for each call that the user made
    building    turns those nodes into stages, and fuses operators
    explaining  the stages as text, for `explain()`

`api/job_plan.py` makes the plan of an `mr.Job` directly: "map" and "reduce", with "sample" before them if it
partitions by range.

From a plan to tasks:

    graph       a plan: stages, each with its code, and the edges between them
    inputs      the files that a stage reads, with `partitions` for Hive folders and `items` for `mr.items`
    splitting   cuts those files into tasks
    layout      gives every stage its number of tasks, for a cluster of some size
    caching/    the same, so that tasks find their earlier results in a cache

Around a run:

    options                         the options of a run
    default_reader, default_writer  the formats to use where the user names none
    destination                     checks the output, and fits the writer to it
    result                          a finished output, which can be an input again
"""
