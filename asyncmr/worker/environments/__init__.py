"""Environments: where a machine installs the packages that jobs bring.

An environment is a virtual environment in front of the one that asyncmr runs in, its *base*. It holds only
those of a job's packages that the base lacks, or has in another version. So it needs no copy of asyncmr, and
a job whose packages are all in the base needs no environment. Workers and clients on one machine share them.

- `base` says what is installed already.
- `folders` keeps the environments on disk: their locks, the mark of a whole one, and the limit on their size.
- `building` makes one.
- `uv` runs uv, and keeps credentials out of what it prints.

Only a job with requirements imports this package.
"""
