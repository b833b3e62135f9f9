"""Checks a job on a sample before it runs, and its output afterwards."""
