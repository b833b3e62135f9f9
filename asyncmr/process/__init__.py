"""State that belongs to a whole Python process, and so cannot be passed around as an argument.

- `inherited` gives a task the classes, settings and random seeds that it would have in the client.
- `at_import` remembers the environment as it was before a script changed it.
- `forks` keeps our locks and sockets out of the children that a user's program forks.
- `progress` is where the running attempt counts its work, to show that it is not stuck.
- `reads` tells listeners of the files and variables that the process reads.
- `software` says what is installed, and where.
- `tracebacks` formats an exception without asyncmr's own frames.

Nothing here knows about jobs or the cluster, so the client, the workers and the formats can all use it.
"""
