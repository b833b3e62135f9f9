"""Programs in any language as a job's mapper, combiner and reducer: the Hadoop Streaming protocol."""
