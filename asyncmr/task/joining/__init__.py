"""What the tasks of a join do. `plan/nodes/joining.py` chooses how the two sides meet.

One side is the task's own stream. The other comes over edges of the stage, and is sorted by its keys' hashes.

- If the stream is in that order too, the two are *merged*. Keys come out in hash order.
- If it is not, the other side is small and was *broadcast* to every task. Each record of the stream looks its
  key up there, so the result is in the stream's order.

Either way, the matches of one record come in the order of the other side.

    operators  the two ways, as operators
    merging    walks two sorted sides, a few blocks at a time
    table      matches whole columns against rows that fit in memory
    one_key    matches one key's records in Python, however many or large they are; `mr.join` uses this too
    key_checks keys that hold None, and sides whose keys could never be equal
"""
