"""The scheduler: a state machine with no I/O and no clock. Events and the time go in, effects come out.

`core` decides and records each decision as a fact; `job` is the only place where a fact changes a
job. A restart applies the journal's facts through the same code.
"""
