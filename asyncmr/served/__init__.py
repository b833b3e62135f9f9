"""`--serve-files`: the client's disk as a `Store`, for a master and workers that do not share it.

Paths are never rewritten. A job's `JobSpec.served` says where the client's file server is, and wherever that
job is worked on, `storage.store_for` gives a `ServedStore` for every local path. So errors, receipts and
fingerprints hold the user's own paths.

The server is a process of its own (`client/file_server.py`), with a thread for each connection. It makes a
TLS identity and a secret as it starts. A caller trusts only that identity, and its first frame is the secret.

    choosing  from a job to its store
    protocol  the requests and replies, and their frames
    store     the caller's side
    server    the server's side of one connection
    grants    what a caller may touch: the inputs of the client's jobs, their outputs and their cache
"""
