"""HTTP between the parts of a cluster: the token, TLS, and msgpack requests and replies."""
