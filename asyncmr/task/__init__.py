"""One attempt at a task, inside a slot.

What a stage computes is its `StageCode` (`program`): a source, operators and a sink.

    sources/    where records come from: splits of files, or a partition of earlier stages' shuffle files
    operators/  what is done to them, such as a map or a reduce; each makes a stream from a stream
    sinks/      where they go: into a shuffle, or into an output

A stream (`streams`) is lazy. The sink pulls on the last one, so each record passes through all the operators
before the next is read, and nothing is stored in between. That is what it means for operators to be *fused*.
The algorithms of two larger operators are in `aggregates/` and `joining/`.

With a cache, an attempt may take its result from there instead (`caching/`).

`execute` runs an attempt, whose state is in `attempt`, and says whose fault a failure was. To name the record
at fault, and to skip it (`bad_records`, `call_site`, `crash_note`), the code uses these words:

    position  a record's number in the task's input, from 0; for a reducer, a key's number
    stretch   a range of positions
    in hand   the record that was read last, and is being worked on
    cursor    the object by which a source tells which record is in hand
    mark      a cheap reference to a record, which is turned into text only if an error needs it
    origin    the line of the user's program that added a dataset's operator

A *place* is an index into a list, such as a stage's edges. Only in `BadRecord` is it a text for people.

`plan/nodes/__init__.py` has the steps for adding an operator.
"""
