"""Records the probabilities that transformers' logits processors give, in recorded.json.

usage: record.py (with torch and transformers installed)
"""

import json
import random
from pathlib import Path
from typing import Any

import torch
import transformers as hf

SIZE = 40
SETTINGS: list[dict[str, Any]] = [
    {"temperature": 1.0},
    {"temperature": 0.4},
    {"temperature": 3.0, "top_k": 5},
    {"temperature": 1.0, "top_k": 1000},
    {"temperature": 1.0, "top_p": 0.7},
    {"temperature": 2.0, "top_p": 0.0},
    {"temperature": 1.5, "min_p": 0.2},
    {"temperature": 2.0, "top_k": 12, "top_p": 0.8, "min_p": 0.15},
    {"temperature": 1.0, "repeat_penalty": 1.8},
    {"temperature": 1.0, "repeat_penalty": 2.0, "logit_bias": [[3, 6.0], [34, -4.0]], "top_k": 9},
]


def processors(settings: dict[str, Any], forbidden: list[int]) -> hf.LogitsProcessorList:
    """The processors in the order that `generate` runs them."""
    chain = hf.LogitsProcessorList()
    if "logit_bias" in settings:
        biases = {(token,): bias for token, bias in settings["logit_bias"]}
        chain.append(hf.SequenceBiasLogitsProcessor(biases))
    if "repeat_penalty" in settings:
        chain.append(hf.RepetitionPenaltyLogitsProcessor(settings["repeat_penalty"]))
    if forbidden:
        chain.append(hf.SuppressTokensLogitsProcessor(forbidden))
    for name, warper in [
        ("temperature", hf.TemperatureLogitsWarper),
        ("top_k", hf.TopKLogitsWarper),
        ("top_p", hf.TopPLogitsWarper),
        ("min_p", hf.MinPLogitsWarper),
    ]:
        if name in settings:
            chain.append(warper(settings[name]))
    return chain


def main() -> None:
    rng = random.Random(1)
    lines = []
    for settings in SETTINGS:
        for forbidden in [[], sorted(rng.sample(range(SIZE), SIZE // 2))]:
            logits = [value / 100 for value in rng.sample(range(-250, 250), SIZE)]
            generated = [3, *rng.choices(range(SIZE), k=15)]
            chain = processors(settings, forbidden)
            scores = chain(torch.tensor([generated]), torch.tensor([logits]))
            case = {
                **settings,
                "logits": logits,
                "forbidden": forbidden,
                "generated": generated,
                "probabilities": [float(f"{p:.5g}") for p in scores.softmax(-1)[0].tolist()],
            }
            lines.append(json.dumps(case))
    Path(__file__).with_name("recorded.json").write_text("[\n" + ",\n".join(lines) + "\n]\n")


if __name__ == "__main__":
    main()
