"""Makes a tiny random-weight model of each family that reads images, in tests/fixtures/vision.

usage: make_vision.py LLAMA_CPP_SOURCE [NAME...]

Each gets a folder as its makers publish it, NAME.gguf and mmproj-NAME.gguf from llama.cpp's own
converter, and NAME.json with what transformers computes for it in float32. Where an mmproj file
lacks a setting of the processor, `ggufCases` are recorded under the real models' setting.
"""

# The linters' environment leaves out torch and transformers, which are gigabytes.
# mypy: disable-error-code="import-not-found, import-untyped"

import copy
import json
import shutil
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import transformers
from family_tokenizers import train, write_settings
from make_families import build, convert, randomise
from make_tiny_models import FIXTURES, write_json
from record_logits import HARBOUR
from record_vision import Message, image, load, prepare, record_case, user, write_record
from safetensors.torch import save_file
from tokenizers import AddedToken, Tokenizer
from vision_configs import SEEING, Seeing

FOLDER = FIXTURES / "vision"
WIDE, TALL, SQUARE, TINY = (
    image(f"blots-{name}.png") for name in ("wide", "tall", "square", "tiny")
)
# A conversation that ends in some text.
Case = Callable[[str], list[Message]]
CASES: list[Case] = [
    lambda text: [user(WIDE, text)],
    lambda text: [user("Look at this:\n", TALL, text)],
    lambda text: [user(SQUARE, WIDE, text)],
    lambda text: [
        user(TALL, "What is it?"),
        {"role": "assistant", "content": "A harbour."},
        user("And this?", SQUARE, text),
    ],
    lambda text: [user(TINY, text)],
]
ONE_TILE: Case = lambda text: [user(WIDE | {"detail": "low"}, text)]


def smollm_tokenizer(folder: Path) -> Tokenizer:
    """That of tiny-llama, with a token for the two line ends that follow an image's last tile."""
    saved = json.loads((FIXTURES / "tiny-llama" / "tokenizer.json").read_text("utf-8"))
    vocabulary = saved["model"]["vocab"]
    if "ĊĊ" not in vocabulary:
        vocabulary["ĊĊ"] = len(vocabulary)
        saved["model"]["merges"].append(["Ċ", "Ċ"])
    write_settings(folder, "GPT2Tokenizer", add_prefix_space=False)
    return Tokenizer.from_str(json.dumps(saved))


def write_tokenizer(folder: Path, seeing: Seeing) -> Tokenizer:
    """Writes the family's tokenizer with its control tokens, and the chat template."""
    kind = seeing.tiny.tokenizer
    tokenizer = smollm_tokenizer(folder) if kind == "smollm" else train(folder, kind)
    if seeing.tiny.config["model_type"] == "gemma3":
        # The line ends round an image join those of the text beside it.
        tokenizer.add_tokens([AddedToken("\n" * n, normalized=False) for n in (2, 3)])
    tokenizer.add_special_tokens(seeing.tokens)
    tokenizer.save(str(folder / "tokenizer.json"), pretty=False)

    path = folder / "tokenizer_config.json"
    settings = json.loads(path.read_text("utf-8")) | seeing.names
    settings.pop("chat_template", None)
    settings["eos_token"] = seeing.tokens[0]
    settings["added_tokens_decoder"] = {
        index: {"content": token.content, "special": token.special, "normalized": False}
        for index, token in tokenizer.get_added_tokens_decoder().items()
    }
    if kind == "gemma":
        extra = {key: t for key, t in seeing.names.items() if key != "pad_token"}
        settings["extra_special_tokens"] = extra
    if kind == "smollm":
        settings["chat_template"] = seeing.template
        write_json(folder / "chat_template.json", {"chat_template": seeing.template})
    else:
        (folder / "chat_template.jinja").write_text(seeing.template, "utf-8")
    write_json(path, settings)
    return tokenizer


def configure(seeing: Seeing, tokenizer: Tokenizer) -> dict[str, Any]:
    """The model's `config.json`."""
    tiny = seeing.tiny
    config = copy.deepcopy(tiny.config)
    config["architectures"] = [tiny.architecture]
    config |= {key: tokenizer.token_to_id(token) for key, token in seeing.ids.items()}
    text = config["text_config"]
    text["vocab_size"] = tokenizer.get_vocab_size()
    text["bos_token_id"] = 1 if tiny.tokenizer in ("gemma", "smollm") else 0
    text["eos_token_id"] = tokenizer.token_to_id(seeing.tokens[0])
    text["pad_token_id"] = tokenizer.token_to_id(seeing.names["pad_token"])
    if "hidden_size_per_layer_input" in text:
        text["vocab_size_per_layer_input"] = text["vocab_size"]
    return config


def randomise_encoder(model: Any) -> None:
    """Draws again what `randomise` would leave without effect, or let drown the rest."""
    generator = torch.Generator().manual_seed(2)
    for name, tensor in model.state_dict().items():
        noise = torch.randn(tensor.shape, generator=generator)
        if "position_embedding" in name or "pos_embed" in name:
            values = 0.6 * noise
        elif "patch" in name and tensor.ndim > 1:
            values = 1.5 * noise / tensor[0].numel() ** 0.5
        elif name.endswith(("put_min", "put_max")):
            # These cut off about a fifth of the values.
            values = (1.3 + 0.2 * noise) * (-1 if name.endswith("min") else 1)
        elif name.endswith("std_bias"):
            values = 3 * noise
        elif name.endswith("std_scale"):
            values = 0.2 + 0.06 * noise
        else:
            continue
        tensor.copy_(values.bfloat16())


def write_weights(folder: Path, seeing: Seeing, model: Any) -> None:
    """Saves the tensors under their published names, and a tied matrix once."""
    tensors = {}
    for name, tensor in model.state_dict().items():
        if name == "lm_head.weight" and model.config.tie_word_embeddings:
            continue
        start = next((old for old in seeing.renames if name.startswith(old)), "")
        published = seeing.renames.get(start, "") + name.removeprefix(start)
        tensors[published] = tensor.bfloat16().contiguous()
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})


def record(model: Any, processor: Any, case: Case, **settings: Any) -> dict[str, Any]:
    """Records the case with the first text that gets a reply of some length."""
    for start in range(0, 200, 5):
        messages = case(HARBOUR[start : start + 24].strip())
        inputs = prepare(processor, messages, **settings)
        found = record_case(
            model, processor.tokenizer, inputs, most=8, tie=0.05, stride=3
        )
        if len(found["reply"]) >= 4:
            return {"messages": messages, **found}
    raise ValueError("every reply is too short")


def use_stated_masks() -> None:
    """Has Gemma 4 Unified see ahead in an image only in its layers with a window.

    transformers states that rule, and keeps it with a static cache, as llama.cpp does. But its
    plain `forward` lets every layer see ahead.
    """
    module = transformers.models.gemma4_unified.modeling_gemma4_unified
    module.create_masks_for_generate = module.create_masks_for_vision_model


def make(source: Path, name: str, seeing: Seeing) -> None:
    """Writes one model's four parts."""
    folder = FOLDER / name
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    config = configure(seeing, write_tokenizer(folder, seeing))
    for file, settings in {"config.json": config, **seeing.files}.items():
        write_json(folder / file, settings)
    model = build(seeing.tiny, config)
    randomise(model)
    randomise_encoder(model)
    write_weights(folder, seeing, model)

    convert(source, folder, seeing.tiny)
    convert(source, folder, seeing.tiny, encoder=True)
    (folder / "tokenizer.model").unlink(missing_ok=True)

    model, processor = load(folder)
    cases = CASES + ([ONE_TILE] if name == "smolvlm" else [])
    records = {"cases": [record(model, processor, case) for case in cases]}
    if lost := seeing.lost_in_gguf:
        records["ggufCases"] = [record(model, processor, c, **lost) for c in cases]
    write_record(FOLDER / f"{name}.json", **records)


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    llama_cpp, names = Path(sys.argv[1]), sys.argv[2:] or list(SEEING)
    use_stated_masks()
    with torch.no_grad():
        for each in names:
            make(llama_cpp, each, SEEING[each])
