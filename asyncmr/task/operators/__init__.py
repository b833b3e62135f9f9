"""What a stage does to its records. Each operator makes a stream from the stream before it."""
