"""One attempt at a task, inside a slot.

What a stage computes is its `StageCode`: a source, operators and a sink.

    sources/    where records come from: splits of files, or a partition of earlier stages' shuffle files
    operators/  what is done to them, such as a map or a reduce; each makes a stream from a stream
    sinks/      where they go: into a shuffle, or into an output

A stream is lazy. The sink pulls on the last one, so each record passes through all the operators before the
next is read, and nothing is stored in between. That is what it means for operators to be *fused*.

To add an operator, subclass `Operator` in `operators/`, and have something in `api/` put it into a plan.
`execute` runs an attempt and says whose fault a failure was; `bad_records` finds the records to skip.
"""
