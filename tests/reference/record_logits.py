"""Records what transformers computes in float32 for a model folder.

usage: record_logits.py MODEL_FOLDER OUT.json [STRIDE]

For each conversation the record holds the prompt's token ids, the greedy continuation, and some
logits at some positions of the two together: the 20 largest, and every STRIDE-th of the vocabulary.
"""

# The linters' environment leaves out torch and transformers, which are gigabytes.
# mypy: disable-error-code="import-not-found, import-untyped"

import json
import sys
from pathlib import Path
from typing import Any

import tokenizers
import torch
import transformers

GREEDY_TOKENS = 32
TOP = 20

HARBOUR = (
    "The harbour at Vardø opened in 1789, and for two centuries its 14 piers served the cod "
    "fleet. In winter the boats left before dawn, came back after dark, and sold their catch by "
    "lamplight. When the stocks fell in the 1980s, the town lost a third of its 3,600 people. "
    "Those who stayed turned the warehouses into workshops, and the old ice house into a museum. "
    "Today most visitors come for the birds: about 100,000 of them nest on the cliffs across the "
    "sound, and a ferry runs there twice a day from March to September."
)
CONVERSATIONS = [
    [{"role": "user", "content": "Explain why the sky is blue."}],
    [
        {"role": "system", "content": "You are a careful programmer."},
        {
            "role": "user",
            "content": "Write a Python function that adds 17 to each item of a list.",
        },
    ],
    [
        {
            "role": "user",
            "content": f"{HARBOUR}\n\nRetell this story at length, in your own words.",
        }
    ],
]


def continue_greedily(model: Any, prompt: list[int]) -> list[int]:
    """Takes the largest logit each time, with none of `generate`'s processors."""
    generated: list[int] = []
    cache = None
    for _ in range(GREEDY_TOKENS):
        # Some models' configurations turn the cache off.
        tokens = torch.tensor([generated[-1:] or prompt])
        output = model(tokens, past_key_values=cache, use_cache=True)
        cache = output.past_key_values
        generated.append(int(output.logits[0, -1].argmax()))
    return generated


def sample_logits(logits: torch.Tensor, position: int, stride: int) -> dict[str, Any]:
    """Picks the logits to keep of one position."""
    row = logits[position]
    top = row.topk(TOP).indices.tolist()
    return {
        "position": position,
        "top": [[token, round(float(row[token]), 5)] for token in top],
        "strided": [round(value, 5) for value in row[::stride].tolist()],
    }


def record_case(
    folder: Path, model: Any, messages: list[dict[str, str]], stride: int
) -> dict[str, Any]:
    """Runs one conversation."""
    template = transformers.PreTrainedTokenizerFast.from_pretrained(folder)
    text = template.apply_chat_template(
        messages, add_generation_prompt=True, tokenize=False
    )
    tokenizer = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
    prompt = tokenizer.encode(text, add_special_tokens=False).ids
    greedy = continue_greedily(model, prompt)
    if model.config.eos_token_id in greedy:
        sys.exit(
            f"the reply to {messages} ends early: choose a prompt with a longer one"
        )

    logits = model(torch.tensor([prompt + greedy[:-1]])).logits[0]
    best_two = logits[len(prompt) - 1 :].topk(2).values
    # Both sides of the usual batch sizes, and of the change from prompt to reply.
    wanted = {0, 1, 7, 63, 64, 127, 128, len(prompt) - 1, len(prompt), len(logits) - 1}
    positions = sorted(position for position in wanted if position < len(logits))
    return {
        "messages": messages,
        "prompt": prompt,
        "greedy": greedy,
        "greedyText": tokenizer.decode(greedy),
        "greedyMargin": round(float((best_two[:, 0] - best_two[:, 1]).min()), 5),
        "logits": [sample_logits(logits, position, stride) for position in positions],
    }


def record(folder: Path, target: Path, stride: int) -> None:
    """Writes the record, one conversation to a line."""
    model = transformers.AutoModelForCausalLM.from_pretrained(
        folder, dtype=torch.float32, attn_implementation="eager"
    )
    with torch.inference_mode():
        cases = [
            record_case(folder, model, messages, stride) for messages in CONVERSATIONS
        ]
    source = (
        f"transformers {transformers.__version__}, torch {torch.__version__}, float32"
    )
    lines = ",\n".join(json.dumps(case, separators=(",", ":")) for case in cases)
    head = f'"version":1,"source":{json.dumps(source)},"stride":{stride}'
    target.write_text(f'{{{head},"cases":[\n{lines}\n]}}\n', "utf-8")


if __name__ == "__main__":
    if len(sys.argv) not in (3, 4):
        sys.exit(__doc__)
    record(
        Path(sys.argv[1]), Path(sys.argv[2]), int(sys.argv[3]) if sys.argv[3:] else 499
    )
