"""The dashboard, the JSON API and the metrics. All of it only reads the scheduler's state.

`statistics` follows each job's history. `jobs`, `workers` and `attempts` turn that into documents,
which are both the API's answers and what the pages show.
"""
