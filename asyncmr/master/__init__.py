"""The master: a pure scheduler, with a journal, an output commit and an HTTP server around it."""
