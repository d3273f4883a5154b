"""Cuts a text into passages, and records what sentence-transformers makes of each.

usage: passages.py MODEL TEXT COUNT OUT.json
"""

# The linters' environment leaves out torch and transformers, which are gigabytes.
# mypy: disable-error-code="import-not-found, import-untyped"

import itertools
import json
import sys
from pathlib import Path

import sentence_transformers

# The words in each passage, in turn.
LENGTHS = [20, 65, 35, 80, 50]


def main(folder: str, text: Path, count: int, target: Path) -> None:
    model = sentence_transformers.SentenceTransformer(folder, device="cpu")
    # Rules and tables' borders would be a token for each character.
    prose = text.read_text(encoding="utf-8").split()
    words = itertools.cycle(word for word in prose if any(map(str.isalnum, word)))
    passages: list[str] = []
    for length in itertools.cycle(LENGTHS):
        passage = " ".join(itertools.islice(words, length))
        # The libraries cut a text that is too long at different places.
        if len(model.tokenizer(passage).input_ids) <= model.max_seq_length:
            passages.append(passage)
        if len(passages) == count:
            break
    tokens = sum(map(len, model.tokenizer(passages).input_ids))
    vectors = model.encode(passages, normalize_embeddings=True).tolist()
    record = {"passages": passages, "tokens": tokens, "vectors": vectors}
    target.write_text(json.dumps(record))


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]), int(sys.argv[3]), Path(sys.argv[4]))
