"""Records what sentence-transformers makes of texts in five scripts, with three real models.

usage: record_retrieval.py [FOLDER]

FOLDER holds each model under its id. Without it they are downloaded.
"""

# The linters' environment leaves out torch and transformers, which are gigabytes.
# mypy: disable-error-code="import-not-found, import-untyped"

import json
import sys
from pathlib import Path
from typing import Any

import sentence_transformers
import transformers
from make_tiny_models import FIXTURES
from record_logits import HARBOUR

FOLDER = FIXTURES / "retrieval"
# In Latin, Cyrillic, Han with kana, Arabic and Devanagari. The last is longer than any model reads.
TEXTS = [
    "The ferry to the island leaves at seven, and again at noon. Café déjà vu!",
    "Паром на остров отходит в семь утра, а потом ещё раз в полдень.",
    "島へのフェリーは朝７時に出ます。渡轮中午还有一班。",
    "تغادر العبّارة إلى الجزيرة في السابعة صباحًا، ثم مرة أخرى عند الظهر.",
    "द्वीप की नाव सुबह सात बजे चलती है, और फिर दोपहर में।",
    " ".join([HARBOUR] * 4),
]
QUERIES = [
    "When does the ferry leave?",
    "Когда отходит паром?",
    "フェリーは何時に出ますか",
    "متى تغادر العبّارة؟",
    "नाव कब चलती है?",
]
EMBEDDERS = [
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
    "sentence-transformers/all-mpnet-base-v2",
]
RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"

Case = dict[str, Any]


def embedded(model: Any, texts: list[str], digits: int, **request: Any) -> Case:
    """Takes the engine's `prompt` and `dimensions`."""
    name, dimensions = request.get("prompt"), request.get("dimensions")
    usual = name in ("query", "document")
    encode = getattr(model, f"encode_{name}") if usual else model.encode
    vectors = encode(
        texts,
        prompt_name=None if usual else name,
        truncate_dim=dimensions,
        normalize_embeddings=True,
    )
    results = [[round(x, digits) for x in vector] for vector in vectors.tolist()]
    return {"request": {"task": "embed", **request}, "results": results}


def ranked(model: Any, texts: list[str], query: str) -> Case:
    """As a `CrossEncoder` ranks."""
    results = [
        {"index": int(each["corpus_id"]), "score": round(float(each["score"]), 5)}
        for each in model.rank(query, texts)
    ]
    return {"request": {"task": "rerank", "query": query}, "results": results}


def classified(folder: Path, texts: list[str]) -> Case:
    """As transformers' pipeline classifies."""
    pipeline = transformers.pipeline(
        "text-classification", str(folder), dtype="float32"
    )
    results = [
        [{"label": it["label"], "score": round(it["score"], 5)} for it in labels]
        for labels in pipeline(texts, top_k=None, truncation=True)
    ]
    return {"request": {"task": "classify"}, "results": results}


def write(name: str, texts: list[str], cases: list[Case]) -> None:
    """Each case's request lacks only the texts, which may be truncated."""
    source = f"sentence-transformers {sentence_transformers.__version__}"
    record = {"source": source, "texts": texts, "cases": cases}
    text = json.dumps(record, separators=(",", ":"), ensure_ascii=False)
    (FOLDER / f"{name}.json").write_text(text + "\n", "utf-8")


def main(root: Path) -> None:
    """Writes a record for each model."""
    for name in EMBEDDERS:
        model = sentence_transformers.SentenceTransformer(str(root / name))
        write(Path(name).name, TEXTS, [embedded(model, TEXTS, 4)])
    model = sentence_transformers.CrossEncoder(str(root / RERANKER))
    write(Path(RERANKER).name, TEXTS, [ranked(model, TEXTS, it) for it in QUERIES])


if __name__ == "__main__":
    main(Path(*sys.argv[1:]))
