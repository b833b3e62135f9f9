"""What users write programs with. `asyncmr/__init__.py` lists the public names.

jobs      `job` is `mr.Job`, which `job_plan` compiles to a plan; `joins` is `mr.join`
datasets  `reading` starts one, `dataset` and `agg` add to it, and `dataset_plan` compiles it;
          `job_nodes` applies a job to one, and `computable` pairs one with its writer
actions   `actions` runs a dataset, and `fetching` brings its records back; `persisting` keeps them
          for later actions, and `temporary` deletes them
clusters  `cluster` is `mr.Cluster` and `mr.run`; `current` and `enclosing` find an action's cluster
"""
