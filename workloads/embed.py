"""Embed each line with a sentence model, and cluster the lines by k-means: `cluster<TAB>line` out.

It needs onnxruntime and tokenizers 1.0 or later.
`--model` is a folder with the `tokenizer.json` and `onnx/model.onnx` of Xenova/all-MiniLM-L6-v2.
The lesson: a class loads its model once a slot, and `persist` keeps its results for a loop of actions.
"""

from functools import partial
from typing import Any
from zlib import crc32

import numpy as np
import onnxruntime
from tokenizers import Padding, Tokenizer

import asyncmr as mr


class Embedder:
    def __init__(self, model: str, threads: int) -> None:
        self.tokenizer = Tokenizer.from_file(f"{model}/tokenizer.json").compile()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        self.session = onnxruntime.InferenceSession(f"{model}/onnx/model.onnx", options)

    def __call__(self, texts: list[str]) -> dict[str, Any]:
        tokens = self.tokenizer.encode_batch(texts, padding=Padding())  # To the longest of the batch.
        ids = np.array([each.ids for each in tokens])
        mask = np.array([each.attention_mask for each in tokens])
        given = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
        (states,) = self.session.run(None, given)
        sums = (states * mask[:, :, None]).sum(axis=1, dtype=np.float32)
        return {"text": texts, "vector": sums / np.linalg.norm(sums, axis=1, keepdims=True)}


def assign(centres: Any, batch: dict[str, Any]) -> dict[str, Any]:
    distances = (centres**2).sum(axis=1) - 2 * batch["vector"] @ centres.T
    return batch | {"cluster": distances.argmin(axis=1)}


def pipeline(inputs: list[str], model: str, clusters: int = 8, rounds: int = 10, cpus: int = 1) -> Any:
    texts = mr.read(inputs, mr.lines()).filter(str.strip)
    points = texts.map_batches(partial(Embedder, model, cpus), 32, "list", cpus=cpus).persist()
    seeds = points.top(clusters, key=lambda point: crc32(point["text"].encode())).collect()
    centres = np.array([point["vector"] for point in seeds], np.float64)
    for _ in range(rounds):
        assigned = points.map_batches(partial(assign, centres), format="numpy")
        for cluster, mean in assigned.group_by("cluster").mean("vector").collect():
            centres[cluster] = mean
    assigned = points.map_batches(partial(assign, centres), format="numpy")
    return assigned.map(lambda point: (point["cluster"], point["text"]))
