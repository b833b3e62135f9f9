"""How a job's files become its output, all at once or not at all.

An output is a folder, OUT. It is complete exactly when `OUT/_SUCCESS` exists. That file is the *receipt*:
JSON that lists each file with its size and checksum. Tasks never write the output's files in place. They
*stage* them: write them in a folder of the job's own, from which the commit moves them.

    OUT/_temporary/_lock         held by the one job that may write OUT
    OUT/_temporary/_written      the old and the new files' names, while no receipt lists them
    OUT/_temporary/JOB/          the job's staging folder
    OUT/_temporary/JOB/_staging  a marker, which shows a worker that it sees the same OUT as the master
    OUT/_temporary/JOB/_plan     which staged files go where, and the receipts that will list them

Before any task runs, the master *claims* OUT: it takes the lock, refuses the job if something is in the way,
and makes the staging folder. Each attempt stages its files under names of its own, so two attempts at one
task never collide. When each task has one attempt that succeeded, the master commits:

1. Check that every staged file is there, and that nothing of the user's would be replaced.
2. Save the plan. From here on, the commit needs nothing that is not in OUT.
3. Save `_written`.
4. Delete the old receipt. This is the first change that a reader can see.
5. Delete the old files that have no new file of the same name.
6. Move the staged files into place.
7. Write the new receipt.
8. Delete `_temporary`.

A failure before step 4 leaves the old output whole. Every step can be repeated, so after a crash a restarted
master, or `asyncmr commit`, runs the saved plan from the start. Only files that a receipt or `_written` lists
are ever deleted or replaced.

There are four variations:

- *Named outputs*, such as `OUT/kept` and `OUT/rejected`, share the lock, the staging folder and the plan.
  Each has a receipt of its own, which step 4 deletes after that of OUT, and step 7 writes before it.
- With `--overwrite-partitions`, the plan's receipts also list the old partitions that stay. Between steps 4
  and 7 nothing else lists them, so the next such job finishes an unfinished commit before it starts.
- With `--single-file`, the job claims a hidden folder beside the file, and the commit is one move.
- A driver's steps may each commit an output inside one folder, which gets a receipt when the driver ends.

    commit       the claim, and the steps above
    commit_plan  the plan
    staging      writing a staged file
    skipped      the file of skipped records
    receipt      the format of `_SUCCESS`
    written      which files are asyncmr's to replace
    admission    whether a new job may write OUT
    contents     what is in OUT now, and whether it is in the way
    refusals     the errors for an output that a job may not write
    named        the rules for named outputs
    merging      `--overwrite-partitions`
    single_file  `--single-file`
    run_marks    how an output says that a run is done
    group        a driver's folder
    deleting     `Result.delete()`
"""
