"""Splitting, reading and writing, a file a format."""
