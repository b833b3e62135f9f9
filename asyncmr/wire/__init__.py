"""The messages that clients, the master, workers and slots exchange. Each is defined once, here.

    jobs       a client submits a job, and asks how it is going
    stages     the graph of stages in that job
    workers    a worker joins, gets orders, sends heartbeats and reports, and fetches from other workers
    attempts   what those carry: an attempt's assignment, its progress and its outcome
    execution  what a slot is given to run an attempt, and gives back
    slot       the rest of what a worker says to its slots, and to the process that forks them
    caching    how a job uses a cache, with `fingerprints` and `lookup`
    tables     the extra tasks that give the parts of a table one schema

`messages` encodes them, `http` carries them between machines, and `daemon` has the flags and the logging that
both servers share.

The rules:

1. A message is immutable data. Its fields are sent by name and left out if they have their default, so a
   field can be added if it has a default. Any other change needs a new `PROTOCOL_VERSION`. The master's
   journal stores some of these messages, and old journals must keep opening.
2. A message is checked against its types as it is decoded.
3. Users' code and data travel as bytes, which only a slot unpickles. The master and the worker never do.
4. Any request may be lost, repeated or delayed, and must do no harm then.
"""
