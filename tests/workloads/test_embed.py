"""`embed.py` with the real model, against each line embedded alone and k-means in plain Python."""

import csv
from collections import Counter
from math import dist
from zlib import crc32

import numpy as np
import pytest

from tests.fleet import WORKLOADS, asyncmr, output_lines
from tests.shared_data import downloaded_model, shared

pytestmark = pytest.mark.long

TOPICS = ("card_arrival", "exchange_rate", "passcode_forgotten")


@pytest.fixture
def model():
    try:
        return downloaded_model()
    except OSError as error:
        pytest.skip(f"the model cannot be downloaded: {error}")


def embedded_alone(model, texts):
    """With no batch, there is no padding to mask."""
    session = pytest.importorskip("onnxruntime").InferenceSession(model / "onnx/model.onnx")
    tokenizer = (
        pytest.importorskip("tokenizers", "1.0").Tokenizer.from_file(model / "tokenizer.json").compile()
    )
    for text in texts:
        ids = np.array([tokenizer.encode(text, padding=None).ids])
        given = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        mean = session.run(None, given)[0][0].mean(axis=0)
        yield (mean / np.linalg.norm(mean)).tolist()


def k_means(vectors, centres, rounds):
    for _ in range(rounds + 1):
        labels = [
            min(range(len(centres)), key=lambda each: dist(vector, centres[each])) for vector in vectors
        ]
        for label in set(labels):
            members = [vector for vector, its in zip(vectors, labels, strict=True) if its == label]
            centres[label] = [sum(numbers) / len(members) for numbers in zip(*members, strict=True)]
    return labels


def test_questions_to_a_bank_fall_into_their_topics(model, tmp_path):
    with shared("csv-real/banking77-train.csv").open(newline="") as file:
        rows = [row for row in csv.DictReader(file) if row["category"] in TOPICS][::2]
    topics = {" ".join(row["text"].split()): row["category"] for row in rows}
    texts, vectors = list(topics), list(embedded_alone(model, topics))
    seeds = sorted(range(len(texts)), key=lambda index: -crc32(texts[index].encode()))[:6]
    expected = k_means(vectors, [vectors[index] for index in seeds], rounds=4)

    (tmp_path / "in").write_text("\n\n".join(texts))
    flags = ("--model", model, "--clusters", 6, "--rounds", 4, "--maps", 3, "--slots", 2)
    done = asyncmr("run", WORKLOADS / "embed.py", tmp_path / "in", "-o", tmp_path / "out", *flags)
    assert done.returncode == 0, done.stderr
    found = [line.split("\t") for line in output_lines(tmp_path / "out")]
    assert found == [[str(label), text] for label, text in zip(expected, texts, strict=True)]

    # The data set's own labels: nearly every question shares its cluster's commonest topic.
    by_cluster = [Counter(topics[text] for label, text in found if label == str(each)) for each in range(6)]
    assert sum(max(counts.values(), default=0) for counts in by_cluster) >= 0.95 * len(texts)
