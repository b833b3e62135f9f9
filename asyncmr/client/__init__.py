"""What runs in the user's own process: planning a job, shipping its code, and following it."""
