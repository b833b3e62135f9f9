"""A job's requirements, in its client.

- `declared` reads what the user asks for: a requirements file, or a job file's PEP 723 block.
- `resolving` turns that into one version of each package, which every machine then installs.
- `activating` lets this process import those, since it runs the job file, and perhaps the tasks.

The environments themselves are `worker.environments`. Only a job with requirements imports this package.
"""
