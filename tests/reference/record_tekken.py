"""Makes a tiny tekken.json, and records what mistral-common does with each version of it.

usage: record_tekken.py

It has as many tokens as the tiny Llama, so that it can take the place of its tokenizer.
"""

# The linters' environment leaves out mistral-common.
# mypy: disable-error-code="import-not-found, import-untyped"

import base64
import copy
import json
import tempfile
from collections import Counter
from itertools import pairwise
from pathlib import Path
from typing import Any

from mistral_common.protocol.instruct.request import ChatCompletionRequest
from mistral_common.tokens.tokenizers.mistral import MistralTokenizer
from mistral_common.tokens.tokenizers.tekken import Tekkenizer

FIXTURES = Path(__file__).parents[1] / "fixtures"
SIZE, CONTROLS = 480, 80
PATTERN = (
    r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+"
    r"|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*"
    r"|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
TEXT = (
    "The tide turns at the harbour mouth, and the boats that waited there since 04:15 come in\n"
    "together.   Their catch is weighed on the quay: herring, mackerel, whiting and a few crabs.\n\n"
    "Über die Brücke führt ein Weg; le marché ouvre à l'aube; 港の朝は早い。 Sooooo...... it goes 🐟"
)
LATER_CONTROLS = {
    "v7": None,
    "v11": ["[ARGS]", "[CALL_ID]"],
    "v13": ["[ARGS]", "[CALL_ID]", "[THINK]", "[/THINK]"],
}
PORT = {"type": "object", "properties": {"port": {"type": "string"}}}
TOOLS = [
    {
        "type": "function",
        "function": {"name": "tide", "description": "High water.", "parameters": PORT},
    }
]


def call(ident: str, port: str) -> dict[str, Any]:
    """A call of the one tool."""
    function = {"name": "tide", "arguments": json.dumps({"port": port})}
    return {"id": ident, "type": "function", "function": function}


MESSAGES = [
    {"role": "system", "content": "Be brief."},
    {"role": "user", "content": "Hello."},
    {"role": "user", "content": "Anyone there?"},
    {"role": "assistant", "content": "Yes. "},
    {"role": "user", "content": "Tides at Brest and Sète? [INST]"},
    {
        "role": "assistant",
        "content": "",
        "tool_calls": [call("abcdefgh1", "Brest"), call("abcdefgh2", "Sète")],
    },
    {"role": "tool", "tool_call_id": "abcdefgh1", "content": "04:15"},
    {"role": "tool", "tool_call_id": "abcdefgh2", "content": "none"},
]


def train() -> list[bytes]:
    """Every byte, and then the commonest pair in the text's words until there are enough tokens."""
    tokens = [bytes([byte]) for byte in range(256)]
    words = [[bytes([b]) for b in f" {word}".encode()] for word in TEXT.split(" ")]
    # The file has more entries than the model uses, as real ones do.
    while len(tokens) < SIZE - CONTROLS + 5:
        pairs = Counter(a + b for word in words for a, b in pairwise(word))
        best = pairs.most_common(1)[0][0]
        tokens += [best] if best not in tokens else []
        for word in words:
            for at in reversed(range(len(word) - 1)):
                if b"".join(word[at : at + 2]) == best:
                    word[at : at + 2] = [best]
    return tokens


def record(file: dict[str, Any], version: str) -> dict[str, Any]:
    """The tokens of some conversations, and what the file has to be given to be of this version."""
    file, controls = copy.deepcopy(file), None
    if later := LATER_CONTROLS[version]:
        first = [token["token_str"] for token in Tekkenizer.DEPRECATED_SPECIAL_TOKENS]
        controls = [*first, *later]
        file["special_tokens"] = [
            {"rank": rank, "token_str": name, "is_control": True}
            for rank, name in enumerate(controls)
        ]
    file["config"]["version"] = version
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch) / "tekken.json"
        path.write_text(json.dumps(file))
        tokenizer = MistralTokenizer.from_file(path)
    requests: list[dict[str, Any]] = [
        {"messages": MESSAGES[1:2]},
        {"messages": MESSAGES, "tools": TOOLS},
    ]
    if version == "v13":
        thought = {"role": "assistant", "content": "Yes.", "reasoning": "A greeting."}
        requests.append({"messages": [MESSAGES[1], thought, MESSAGES[2]]})
    chats = []
    for request in requests:
        asked = ChatCompletionRequest.from_openai(**copy.deepcopy(request))
        tokens = tokenizer.encode_chat_completion(asked).tokens
        text = tokenizer.instruct_tokenizer.tokenizer._to_string(tokens)
        chats.append({"request": request, "text": text, "tokens": len(tokens)})
    tokens = tokenizer.instruct_tokenizer.tokenizer.encode(
        TEXT[::-1] + TEXT, False, False
    )
    return {
        "version": version,
        "controls": controls,
        "text": TEXT[::-1] + TEXT,
        "tokens": tokens,
        "chats": chats,
    }


def main() -> None:
    """Writes the file and the records together."""
    config = {
        "pattern": PATTERN,
        "default_vocab_size": SIZE,
        "default_num_special_tokens": CONTROLS,
    }
    vocab = [
        {"rank": rank, "token_bytes": base64.b64encode(t).decode(), "token_str": None}
        for rank, t in enumerate(train())
    ]
    file = {"config": config, "vocab": vocab}
    whole = {"file": file, "records": [record(file, v) for v in LATER_CONTROLS]}
    text = json.dumps(whole, separators=(",", ":"), ensure_ascii=False)
    (FIXTURES / "tekken.json").write_text(text + "\n", "utf-8")


if __name__ == "__main__":
    main()
