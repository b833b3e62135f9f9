"""Prepare a text corpus from documents with a `text`, and perhaps a `lang`.

`kept/` has one document of each cluster of copies, shuffled, as Parquet by language. `near_copies/` has the
others of a cluster, unless their text is the same. `rejected/` has those that are too short.
The lesson: one read feeds several outputs. MinHash puts two texts in a cluster with a chance of
1 - (1 - similarity ** ROWS) ** BANDS: 99.97% at a similarity of 0.9, and 6% at 0.5.
"""

from collections.abc import Iterator
from hashlib import sha1, shake_128
from typing import Any

import numpy as np

import asyncmr as mr

BANDS, ROWS = 14, 8

Document = dict[str, Any]


def clean(document: Document) -> Document:
    words = (document["text"] or "").split()
    text, lang = " ".join(words), document.get("lang") or "und"
    return document | {
        "text": text,
        "lang": lang,
        "words": len(words),
        "digest": sha1(text.encode()).hexdigest(),
    }


def bands(document: Document) -> Iterator[tuple[bytes, str]]:
    words = document["text"].lower().split()
    shingles = {" ".join(words[start : start + 3]) for start in range(max(1, len(words) - 2))}
    hashes = b"".join(shake_128(shingle.encode()).digest(4 * BANDS * ROWS) for shingle in shingles)
    for rows in np.frombuffer(hashes, "<u4").reshape(-1, BANDS, ROWS).min(axis=0):
        yield rows.tobytes(), document["digest"]


def links(band: bytes, digests: Iterator[str]) -> Iterator[tuple[str, str]]:
    first = next(digests)
    for other in digests:
        yield first, other


def clusters(pairs: Iterator[tuple[str, str]]) -> Iterator[tuple[str, str]]:
    """Each linked digest with the least of its cluster. Links are few, so one task can hold them."""
    parents: dict[str, str] = {}

    def root(digest: str) -> str:
        while parents.setdefault(digest, digest) != digest:
            parents[digest] = parents[parents[digest]]  # Halves the way for the next search.
            digest = parents[digest]
        return digest

    for one, other in pairs:
        least, most = sorted((root(one), root(other)))
        parents[most] = least
    return ((digest, root(digest)) for digest in list(parents))


def labelled(match: tuple[Document, tuple[str, str] | None]) -> Document:
    document, cluster = match
    return document | {"cluster": cluster[1] if cluster else document["digest"]}


def pipeline(inputs: list[str], min_words: int = 50, seed: int = 0) -> dict[str, Any]:
    good, short = mr.read(inputs).map(clean).split(lambda document: document["words"] >= min_words)
    unique = good.distinct("digest")
    cluster_of = unique.flat_map(bands).group_by(0).reduce(links, value=1).repartition(1).map_split(clusters)
    documents = unique.join(cluster_of, on="digest", right_on=0, how="left").map(labelled)
    kept, near_copies = documents.split(lambda document: document["cluster"] == document["digest"])
    return {
        "kept": kept.shuffle(seed).to(mr.parquet(partition_by=["lang"])),
        "near_copies": near_copies.to(mr.jsonl(compression="zstd")),
        "rejected": short.to(mr.jsonl(compression="zstd")),
    }
