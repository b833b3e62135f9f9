"""HTTP between the parts of a cluster.

Clients and workers call the master. Workers also call each other, to fetch shuffle files. The rules:

- Every request carries the cluster's shared token, and only `/healthz` is open to all. The master lets a
  browser sign in to the dashboard instead (`access`, `serving`).
- Our own requests always go over TLS, even to an `http://` address: the server then has to show an identity
  that only a holder of the token can make (`identity`). The same port takes plain HTTP from probes, browsers
  and proxies (`accepting`). Only an embedded cluster, which is one process, encrypts nothing.
- Our own requests also carry the protocol's version, and a server refuses any other version.
- Under `/v1/`, a request or a reply is a msgpack message (`bodies`).
- Every request to the master is safe to repeat. After a network error or a 5xx status, the caller sends it
  again until its own deadline (`calling`).
- Other statuses are final. 410 means that the master does not know the worker or the job, and raises `Gone`.
  422 carries the message of a `UsageError`, which is raised again in the caller.
- Tasks do not get the token, and it is masked in what they print (`secrecy`).
"""
