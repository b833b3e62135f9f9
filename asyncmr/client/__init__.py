"""What runs in the user's own process: shipping a job's code, submitting its plan, and following it.

An `mr.Cluster` hands each `step` to an `engine`, of which there are three:

    remote      talks to a master over HTTP
    embedded    the same, with a master and a worker of its own in this process
    sequential  calls the tasks one after another, with no servers

The other modules serve those:

    shipping     packs the job's code, with `pickling` and `local_modules`
    fingerprint  a digest of that code, to tell whether earlier work can be reused
    caching      what a step needs to use a cache
    run          the run that steps belong to; `kept_work` is the cache by which it can be resumed
    portal       an event loop on its own thread; `blocking` waits for it, and `cancelling` stops a job
    progress     what a run shows, with `prints`, `outage` and `terminal`
    free_memory  how much a result may take in this process
"""
