"""The scheduler: a state machine with no I/O and no clock. Events and the time go in, effects come out.

A job is a graph of stages, and a stage is a set of tasks. The scheduler does not know what they compute.
Its rules:

1. A task can run once every task of the stages that it reads has finished. A task that reads a partition
   may start earlier, to fetch, and holds no slot until then.
2. The first attempt at a task to finish wins. Its result *stands*: it is the one to be read and committed.
3. Shuffle files can be lost. Their task runs again only if a later task still has to read them, and it may
   need lost files itself: so recovery goes back as far as it has to.
4. If a task that ran again leaves something different, the stages that read it are *outdated*: none of
   their results stands. They run again and may differ in turn: so recovery goes forward as far as it has to.
5. Once all that read a stage have finished, it is *released*: its shuffle files are deleted. If a loss makes
   them needed after all, it is *reopened*: all its tasks run again. Their files are then kept until the job
   ends, so that a second loss costs only what was lost.
6. The job is complete when every task's result stands.

Deciding and recording are apart. `core` takes the events, and these modules decide what follows:

    recovery   from the end of an attempt, or the loss of files or of a worker
    retries    whose fault a failure was, which records to skip, and when to give up
    lineage    which stages have to run, and which files can go
    reuse      which stages come from a cache
    finishing  whether the outputs need more work before the commit
    dispatch   which worker starts which task, with `placement` and `stragglers`

Each job is a step of one of the `runs`. `clients` notices whose client has gone, and `retention` bounds the
history.

Each decision becomes one of the `facts`. `ledger` hands the fact to the journal and to `job`, the only
place where a fact changes a job. A restart applies the journal's facts there again, and decides nothing.
"""
