"""How much is read at a time, and the largest records that are read at all."""

CHUNK_BYTES = 32 << 10
"""The input that makes one list of records: little enough for its objects to stay in the CPU's cache."""

PARSED_BYTES = 128 << 10
"""Used instead where a library parses the input, since each call to it has a fixed cost."""

MAX_RECORD_BYTES = 256 << 20
MAX_CSV_ROW_BYTES = 16 << 20
MAX_ZIP_DIRECTORY_BYTES = 32 << 20
MAX_NESTING = 100


def too_large(what: str, limit_bytes: int) -> str:
    return f"{what} is longer than {limit_bytes:,} bytes. If that is right, raise max_record_bytes=."
