"""Digests of all that a stage's answer depends on, apart from its input. They are the same in any process.

Two different answers must never share a fingerprint. The reverse only costs work that is done again.

Code and values form a graph of *pieces*: a function, a class, a global's value, a definition in a module.
Each piece is hashed once, with blanks where it refers to others. A stage's digest covers the pieces that it
reaches, and how they are joined, so a function's neighbours in its file play no part.

    pieces    the graph, and the digest of all that a piece reaches
    bytecode  what compiled code does and mentions, whatever its file and lines
    values    pieces for what travels by value: a script's functions and classes, and any data
    plain     a fast path for large data, and `callables` what is asked of functions and classes
    modules   pieces for what travels as source: the user's own modules
    live      what a sequential run sees in them, beyond that
    outline   which statements of such a module stand alone
    work      the parts of a stage's work that bear on its answer
    declared  the present state of what `depends_on=` names
    stages    which pieces, files, seeds and settings count for each stage of a plan

One of asyncmr's own objects may have a method `for_fingerprint`, whose result is hashed in its place.
What a task reads as it runs is not known here: see `task.observing`.
"""
