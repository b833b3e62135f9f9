"""A worker: an event loop that leases, fetches and serves, and the slot processes that run tasks."""
