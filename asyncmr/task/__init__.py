"""One attempt at a map or reduce task, around the user's code."""
