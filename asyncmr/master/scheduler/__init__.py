"""The scheduler: a state machine with no I/O and no clock. Events and the time go in, effects come out.

`core` takes the events. `recovery` decides what follows from an attempt's end or a loss, and `dispatch`
what starts next. `ledger` records each decision as a fact, and `job` is the only place where a fact
changes a job. A restart applies the journal's facts through the same code.
"""
