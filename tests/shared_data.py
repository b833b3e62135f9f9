"""Public data sets and models, which are never kept in the repository."""

from pathlib import Path

import pytest

SHARED = Path(__file__).resolve().parents[2] / "shared" / "data"


def shared(relative: str) -> Path:
    """A file or folder of the public data. Skips the test where it is absent."""
    path = SHARED / relative
    if not path.exists():
        pytest.skip(f"the public data set {relative} is not in ../shared/data")
    return path


def downloaded_model() -> Path:
    """The folder of the model of `workloads/embed.py`, in the user's own cache of models."""
    from huggingface_hub import hf_hub_download

    hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    return Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", "tokenizer.json")).parent
