"""`asyncmr check`, which looks for the mistakes that small tests miss, and `asyncmr verify` (`output`).

A small test runs one task once, so it cannot show that an answer depends on how the input is split, or on a
task running twice. `check` shows that by experiment:

1. `cluster` stands in for the real cluster. It takes a `sample` of each step's input, and runs the step on
   it, so that a driver can go on to its next step.
2. The step is taken apart into the user's functions: a job by `step`, and datasets by `pipeline`.
3. Each function is run in *trials*. A trial runs it on chosen records, through the real tasks and shuffle
   (`trials`, `replay`), in a process of its own (`isolation`).
4. Trials that should give the same answer are compared (`purity`, `combiner`). The order of records, and
   float rounding, are no difference (`comparing`, `rounding`). `skew` only counts.
5. A difference is cut down to a few records (`shrinking`), and shown as a *finding* (`findings`).

Nothing is written outside one temporary folder, apart from what the user's own functions write.
"""
