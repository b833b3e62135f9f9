"""A corpus pipeline whose first function is costly: it takes a MinHash signature of each document."""

from hashlib import sha1
from zlib import crc32

import asyncmr as mr

_PRIME, _HASHES = 2**61 - 1, 32


def clean(document):
    words = document["text"].split()
    shingles = {crc32(" ".join(words[start : start + 3]).encode()) for start in range(max(1, len(words) - 2))}
    signature = [
        min((shingle * (2**40 * seed + 12345) + seed) % _PRIME for shingle in shingles)
        for seed in range(1, _HASHES + 1)
    ]
    return document | {
        "text": " ".join(words),
        "words": len(words),
        "digest": sha1(repr(signature).encode()).hexdigest(),
    }


def tidy(document):
    return document | {"title": document["text"][:40]}


def pipeline(inputs):
    good, short = mr.read(inputs).map(clean).split(lambda document: document["words"] >= 50)
    return {
        "kept": good.distinct("digest").map(tidy).to(mr.parquet(partition_by=["lang"])),
        "rejected": short.to(mr.jsonl(compression="zstd")),
    }
