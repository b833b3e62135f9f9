"""What users write programs with: `mr.Job`, `mr.Cluster`, `mr.run` and `mr.join`."""
