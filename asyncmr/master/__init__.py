"""The master: it decides which worker runs which task, and commits each job's output. It runs no user code.

    scheduler  makes every decision. It has no I/O and no clock, so tests can put it through any race
    runtime    gives the scheduler events and the time, and carries out what it decides
    journal    stores the decisions in SQLite, so that a new master can go on where this one stopped
    routes     turns the HTTP requests of workers and clients into events
    status     the dashboard, the JSON API and the metrics, which read the scheduler's state
    server     puts these together

Three rules make it safe to kill the master at any moment:

1. A decision is written to the journal before anybody hears of it. If that fails, the master stops.
2. Each reply to a worker lists all the attempts that it should be running and all the shuffle files that it
   should keep. So a lost reply needs no retry: the next one says the same, or something newer.
3. Each step of a commit can be repeated, so a new master finishes a commit by starting it again.
"""
