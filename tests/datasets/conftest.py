from tests.user import cluster, here, running  # noqa: F401
