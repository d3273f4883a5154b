"""Records what transformers computes in float32 for ten pictures, tiled and as one small view.

usage: record_vision.py SMOLVLM_FOLDER OUTPUT
"""

# The linters' environment leaves out torch and transformers, which are gigabytes.
# mypy: disable-error-code="import-not-found, import-untyped"

import json
import sys
from pathlib import Path
from typing import Any

import torch
import transformers
from make_pictures import PICTURES
from PIL import Image, ImageOps

Message = dict[str, Any]
QUESTIONS = {
    "receipt.png": "What is the name of the shop, and what is the total?",
    "screenshot.png": "What does the dialog say?",
    "chart.png": "Describe this chart.",
    "sign.webp": "What is written on the sign?",
    "shapes.png": "Name the shapes and their colours.",
    "scene.jpg": "Describe this picture.",
    "note.png": "What is on the list?",
    "logo.png": "Describe this logo.",
    "lights.gif": "Describe this picture.",
    "flag.png": "Which colours do you see?",
}


def image(file: str, **detail: str) -> dict[str, str]:
    """The part of a message that names a picture."""
    return {"type": "image", "file": file, **detail}


def user(*parts: str | dict[str, str]) -> Message:
    """A message of texts and images."""
    content = [{"type": "text", "text": p} if isinstance(p, str) else p for p in parts]
    return {"role": "user", "content": content}


def as_seen(file: str) -> Image.Image:
    """The picture upright, and on white."""
    upright = ImageOps.exif_transpose(Image.open(PICTURES / file)).convert("RGBA")
    white = Image.new("RGBA", upright.size, "white")
    return Image.alpha_composite(white, upright).convert("RGB")


def prepare(processor: Any, messages: list[Message], **settings: Any) -> Any:
    """The model's inputs."""
    loaded = []
    for message in messages:
        parts = message["content"]
        if isinstance(parts, str):
            parts = [{"type": "text", "text": parts}]
        if any(part.get("detail") == "low" for part in parts):
            settings["do_image_splitting"] = False
        content = [
            {"type": "image", "image": as_seen(p["file"])} if "file" in p else p
            for p in parts
        ]
        loaded.append(message | {"content": content})
    return processor.apply_chat_template(
        loaded,
        add_generation_prompt=True,
        tokenize=True,
        return_dict=True,
        return_tensors="pt",
        processor_kwargs=settings,
    )


def record_case(
    model: Any, tokenizer: Any, inputs: Any, *, most: int, tie: float, stride: int
) -> dict[str, Any]:
    """Continues greedily, with each token's log-probability, until a near tie or a control token."""
    steps = model.generate(
        **inputs,
        do_sample=False,
        max_new_tokens=most,
        output_logits=True,
        return_dict_in_generate=True,
    ).logits
    control = {i for i, t in tokenizer.added_tokens_decoder.items() if t.special}
    reply = []
    for logits in steps:
        best = logits[0].log_softmax(0).topk(2)
        token = int(best.indices[0])
        if token in control or best.values[0] - best.values[1] < tie:
            break
        reply.append([token, round(float(best.values[0]), 4)])
    return {
        "tokens": inputs["input_ids"][0].tolist(),
        "reply": reply,
        "logits": [round(x, 5) for x in steps[0][0, ::stride].tolist()],
        "stride": stride,
    }


def load(folder: Path) -> tuple[Any, Any]:
    """A folder's model in float32, and its processor."""
    model, report = transformers.AutoModelForImageTextToText.from_pretrained(
        folder,
        dtype=torch.float32,
        attn_implementation="eager",
        output_loading_info=True,
    )
    if any(report.values()):
        raise ValueError(f"{folder} is not the model of its config.json: {report}")
    return model, transformers.AutoProcessor.from_pretrained(folder)


def write_record(path: Path, **record: Any) -> None:
    """Writes compact JSON that says what computed it."""
    source = f"transformers {transformers.__version__}, torch {torch.__version__}"
    text = json.dumps({"source": source, **record}, separators=(",", ":"))
    path.write_text(text + "\n", "utf-8")


def record_pictures(folder: Path) -> list[dict[str, Any]]:
    """Asks each question. The prompts are long, so only their lengths are kept."""
    (model, processor), cases = load(folder), []
    for file, question in QUESTIONS.items():
        for part in (image(file), image(file, detail="low")):
            messages = [user(part, question)]
            inputs = prepare(processor, messages)
            case = record_case(
                model, processor.tokenizer, inputs, most=16, tie=0.05, stride=193
            )
            length = len(case.pop("tokens"))
            text = processor.decode([token for token, _ in case["reply"]])
            print(part, length, repr(text), flush=True)
            cases.append(
                {"messages": messages, "promptTokens": length, "text": text, **case}
            )
    return cases


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    write_record(Path(sys.argv[2]), cases=record_pictures(Path(sys.argv[1])))
