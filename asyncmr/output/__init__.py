"""A job's output folder: who holds it, how it is committed, and its receipt."""
