"""Starts a cluster with ssh, Slurm or Kubernetes, for `--on` and `asyncmr up`.

Those systems place and supervise the workers, through their own commands and the user's own configuration.

A command does not start the cluster itself. It starts a *keeper*: a process on the same machine, in a session
of its own, which does (`keeper`). The two talk over a socket (`messages`, `engine`). When a run's socket
closes, however its client ended, the keeper cancels the jobs and removes the cluster. The keeper of
`asyncmr up` stays until `asyncmr down`, and later commands find it through a private file (`standing`).
In case the keeper dies too, all that it starts elsewhere ends by itself once the keeper is silent.

To add a system, write a `Launcher` (`base`) and list it in `choosing`.
"""
