"""A worker: the program on each machine that runs tasks for a master.

It is three kinds of process:

    the worker    one event loop. It talks to the master, and fetches and serves shuffle files. It runs
                  no user code, so a task that crashes or hangs cannot stop it.
    the template  has the libraries imported, and forks a slot process whenever the worker asks.
    slots         each runs one attempt at a time, and is kept for the next one.

The life of an attempt (`attempts`): the master assigns it; the worker gets the job's code (`job_store`),
fetches what earlier stages have left for it (`fetcher`), waits for free slots and GPUs (`resources`), runs it
in a slot process (`pool`), and reports how it ended. If the job brings packages, those are installed first
(`installation`, `environments`), and its slots come from a template that has them.

The rules:

1. Each reply from the master lists all the attempts and shuffle files that the worker should have. The
   worker starts what it lacks and drops the rest, so a lost reply needs no retry (`membership`).
2. An attempt takes a slot only once it has all its input. Tasks that fetch never hold up those that they
   wait for.
3. A slot process loads the files of one client only, and keeps its threads and GPUs for life.
4. A slot process that stops making progress, or whose attempt is no longer wanted, is killed.
5. If the master has declared the worker lost, it deletes its files and joins again under a new id
   (`server`).
6. When the worker is gone, however that happened, the template kills the slots and all that they started.
"""
