"""The client's part in reusing work. `task/caching/` explains the mechanism.

An entry can be reused only by a task that reads the same splits, or the same partition. Those normally depend
on the cluster's size and on all the other files. So the client notes in the cache how it laid each stage out,
and does the same again for whatever has not changed. These notes are the *memos*. Losing one costs at most
the reuse, and never changes an answer.

    steps       lays a plan out for a cache
    grouping    cuts files into tasks that stay the same when other files come and go
    identities  what counts as the same file, and the same splits
    memos       the notes
    explaining  what they tell about why a stage has to run
"""
