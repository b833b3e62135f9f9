"""Memory as the allocators count it, which does not depend on the machine."""

import tracemalloc

import pyarrow as pa

# Arrow's buffers may outlive a test, and their pool has to outlive them.
POOLS = []


def with_peak_bytes(work):
    """What `work()` returns, and the most memory that it has held."""
    usual = pa.default_memory_pool()
    POOLS.append(pool := pa.proxy_memory_pool(usual))
    pa.set_memory_pool(pool)
    tracemalloc.start()
    try:
        return work(), tracemalloc.get_traced_memory()[1] + pool.max_memory()
    finally:
        tracemalloc.stop()
        pa.set_memory_pool(usual)
