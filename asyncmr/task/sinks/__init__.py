"""Where a stage's records go: into a shuffle for a later stage, or into an output."""
