"""The messages that clients, the master, workers and slots exchange, each defined once."""
