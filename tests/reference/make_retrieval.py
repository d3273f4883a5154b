"""Makes tiny random-weight embedders, rerankers and classifiers in tests/fixtures/retrieval.

usage: make_retrieval.py LLAMA_CPP_SOURCE [NAME...]

Each gets a folder, NAME.json with what sentence-transformers and transformers' pipeline make of
some texts, and NAME.gguf where llama.cpp's converter knows the model.
"""

# The linters' environment leaves out torch and transformers, which are gigabytes.
# mypy: disable-error-code="import-not-found, import-untyped"

import copy
import runpy
import shutil
import sys
import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import sentence_transformers
import sentencepiece
import tokenizers
import torch
from family_configs import GEMMA, SIZES, Tiny
from family_tokenizers import TEXTS as CORPUS
from family_tokenizers import VOCABULARY, train, write_settings
from make_families import build, randomise
from make_tiny_models import write_json
from record_logits import HARBOUR
from record_retrieval import FOLDER, Case, classified, embedded, ranked, write
from safetensors.torch import save_file
from sentencepiece import sentencepiece_model_pb2
from tokenizers import decoders, models, normalizers, pre_tokenizers, processors

# The last is longer than any of the models reads.
TEXTS = ["the cod fleet", "Ferry", "", HARBOUR[:60].strip(), HARBOUR[:600].strip()]
QUERIES = ["When does the boat go?", HARBOUR[100:500].strip()]
LENGTH = 140
ENCODER = {
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "max_position_embeddings": LENGTH,
    "layer_norm_eps": 1e-2,
}
ROBERTA = ENCODER | {
    "max_position_embeddings": LENGTH + 2,
    "pad_token_id": 1,
    "type_vocab_size": 1,
}
ONE_LABEL = {"id2label": {"0": "LABEL_0"}}
IDENTITY = "torch.nn.modules.linear.Identity"
TANH = "torch.nn.modules.activation.Tanh"
SPECIALS = ["<s>", "<pad>", "</s>", "<unk>"]


@dataclass(frozen=True)
class Retriever:
    """One model to make. Without a pooling mode it is a classifier."""

    tiny: Tiny
    pooling: str | None = None
    # The width, bias and activation of each Dense module.
    dense: list[tuple[int, bool, str]] = field(default_factory=list)
    prompts: dict[str, str] = field(default_factory=dict)
    default_prompt: str | None = None
    lowercases: bool = False
    converts: bool = True


MODELS = {
    "bert_reranker": Retriever(
        Tiny(
            "BertForSequenceClassification",
            "wordpiece",
            ENCODER
            | ONE_LABEL
            | {"model_type": "bert", "sbert_ce_default_activation_function": IDENTITY},
        )
    ),
    "roberta_classifier": Retriever(
        Tiny(
            "RobertaForSequenceClassification",
            "gpt-2",
            ROBERTA
            | {
                "model_type": "roberta",
                "id2label": {"0": "sour", "1": "plain", "2": "sweet"},
            },
        )
    ),
    "xlm_roberta_reranker": Retriever(
        Tiny(
            "XLMRobertaForSequenceClassification",
            "unigram",
            ROBERTA | ONE_LABEL | {"model_type": "xlm-roberta"},
        )
    ),
    # The converter would leave out its Dense module.
    "xlm_roberta": Retriever(
        Tiny("XLMRobertaModel", "unigram", ROBERTA | {"model_type": "xlm-roberta"}),
        "cls_token",
        dense=[(24, True, TANH)],
        prompts={"query": "query: ", "topic": "about: "},
        default_prompt="topic",
        lowercases=True,
        converts=False,
    ),
    "mpnet": Retriever(
        Tiny("MPNetModel", "wordpiece", ROBERTA | {"model_type": "mpnet"}),
        "mean_tokens",
        converts=False,
    ),
    "qwen3_embedding": Retriever(
        Tiny(
            "Qwen3Model",
            "qwen2",
            SIZES
            | {"model_type": "qwen3", "head_dim": 16, "tie_word_embeddings": True},
        ),
        "lasttoken",
        prompts={"query": "Instruct: find the answer\nQuery:", "document": ""},
    ),
    "embedding_gemma": Retriever(
        Tiny(
            "Gemma3TextModel",
            "gemma",
            GEMMA
            | {
                "model_type": "gemma3_text",
                "num_hidden_layers": 6,
                "intermediate_size": 32,
                "use_bidirectional_attention": True,
            },
        ),
        "mean_tokens",
        dense=[(64, False, IDENTITY), (32, False, IDENTITY)],
        prompts={"query": "task: search | query: ", "document": "text: "},
    ),
}


def byte_level() -> tokenizers.Tokenizer:
    """As RoBERTa's."""
    tokenizer = tokenizers.ByteLevelBPETokenizer()
    tokenizer.train_from_iterator(CORPUS, VOCABULARY, 1, False, SPECIALS)
    return tokenizers.Tokenizer.from_str(tokenizer.to_str())


def unigram(folder: Path) -> tokenizers.Tokenizer:
    """As XLM-RoBERTa's. Leaves SentencePiece's own file, which llama.cpp's converter reads."""
    file = folder / "sentencepiece.bpe.model"
    with tempfile.NamedTemporaryFile("w") as rules, file.open("wb") as model:
        # The usual rules take 237 kB.
        rules.write("A\t20\n")
        rules.flush()
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(CORPUS),
            model_writer=model,
            vocab_size=160,
            hard_vocab_limit=False,
            normalization_rule_tsv=rules.name,
            minloglevel=2,
        )
    trained = sentencepiece_model_pb2.ModelProto.FromString(file.read_bytes())
    pieces = [(it.piece, it.score) for it in trained.pieces[3:]]
    specials = [(name, 0.0) for name in SPECIALS]
    tokenizer = tokenizers.Tokenizer(models.Unigram(specials + pieces, 3))
    rules_map = trained.normalizer_spec.precompiled_charsmap
    tokenizer.normalizer = normalizers.Precompiled(rules_map)
    words = [pre_tokenizers.WhitespaceSplit(), pre_tokenizers.Metaspace()]
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(words)
    tokenizer.decoder = decoders.Metaspace()
    tokenizer.add_special_tokens(SPECIALS)
    return tokenizer


def write_tokenizer(folder: Path, kind: str) -> int:
    """Gives the size of its vocabulary."""
    settings: dict[str, Any] = {"model_max_length": LENGTH}
    if kind in ("gpt-2", "unigram"):
        tokenizer = byte_level() if kind == "gpt-2" else unigram(folder)
        tokenizer.post_processor = processors.RobertaProcessing(
            ("</s>", 2), ("<s>", 0), add_prefix_space=False
        )
        names = ["bos_token", "pad_token", "eos_token", "unk_token"]
        settings |= dict(zip(names, SPECIALS, strict=True))
        settings |= {"cls_token": "<s>", "sep_token": "</s>"}
    elif kind == "wordpiece":
        tokenizer = train(folder, kind)
        settings |= {f"{it}_token": f"[{it.upper()}]" for it in ("cls", "sep", "unk")}
        settings |= {"pad_token": "[PAD]"}
        settings["model_input_names"] = [
            "input_ids",
            "token_type_ids",
            "attention_mask",
        ]
    else:
        tokenizer = train(folder, kind)
        first, last = ("<bos>", "<eos>") if kind == "gemma" else ("", "<|endoftext|>")
        ends = [(it, tokenizer.token_to_id(it)) for it in (first, last) if it]
        template = f"{first} $A {last}".strip()
        tokenizer.post_processor = processors.TemplateProcessing(template, None, ends)
        settings |= {"eos_token": last, "pad_token": last}
        settings |= {"bos_token": first} if first else {}
    tokenizer.save(str(folder / "tokenizer.json"), pretty=False)
    write_settings(folder, "PreTrainedTokenizerFast", **settings)
    return int(tokenizer.get_vocab_size())


def write_modules(folder: Path, model: Retriever) -> None:
    """Describes an embedder to sentence-transformers."""
    width, generator = ENCODER["hidden_size"], torch.Generator().manual_seed(3)
    pooling = {
        "word_embedding_dimension": width,
        "pooling_mode_mean_tokens": False,
        f"pooling_mode_{model.pooling}": True,
    }
    paths = ["1_Pooling", *(f"{2 + i}_Dense" for i in range(len(model.dense)))]
    for path in paths:
        (folder / path).mkdir()
    write_json(folder / paths[0] / "config.json", pooling)
    for path, (rows, bias, activation) in zip(paths[1:], model.dense, strict=True):
        sizes = {"in_features": width, "out_features": rows}
        config = {**sizes, "bias": bias, "activation_function": activation}
        write_json(folder / path / "config.json", config)
        shapes = {"weight": [rows, width]} | ({"bias": [rows]} if bias else {})
        tensors = {
            f"linear.{name}": (0.2 * torch.randn(shape, generator=generator)).bfloat16()
            for name, shape in shapes.items()
        }
        save_file(tensors, folder / path / "model.safetensors")
        width = rows
    modules = [
        {
            "name": str(index),
            "path": path,
            "type": f"sentence_transformers.models.{path[2:] or 'Transformer'}",
        }
        for index, path in enumerate(["", *paths])
    ]
    write_json(folder / "modules.json", modules)
    prompts = {"prompts": model.prompts, "default_prompt_name": model.default_prompt}
    write_json(folder / "config_sentence_transformers.json", prompts)
    settings = {"max_seq_length": LENGTH, "do_lower_case": model.lowercases}
    write_json(folder / "sentence_bert_config.json", settings)


def record(folder: Path, model: Retriever) -> list[Case]:
    """An embedder's first case has no options."""
    floats = {"model_kwargs": {"dtype": torch.float32}}
    if model.pooling:
        embedder = sentence_transformers.SentenceTransformer(str(folder), **floats)
        requests: list[dict[str, Any]] = [{}, {"prompt": "query", "dimensions": 10}]
        requests += [{"prompt": name} for name in model.prompts if name != "query"]
        return [embedded(embedder, TEXTS, 5, **request) for request in requests]
    cases = [classified(folder, TEXTS)]
    reranker = sentence_transformers.CrossEncoder(str(folder), **floats)
    if reranker.num_labels == 1:
        cases += [ranked(reranker, TEXTS, query) for query in QUERIES]
    return cases


def convert(source: Path, folder: Path, kind: str) -> None:
    """Runs the converter, which knows pre-tokenizers only by real vocabularies and so is told."""
    sys.path[:0] = [str(source), str(source / "gguf-py")]
    from conversion.base import TextModel

    TextModel.get_vocab_base_pre = lambda *_: kind.replace("wordpiece", "bert-bge")
    sys.argv = ["", str(folder), "--outtype", "bf16", "--outfile", f"{folder}.gguf"]
    sys.argv.append("--sentence-transformers-dense-modules")
    runpy.run_path(str(source / "convert_hf_to_gguf.py"), run_name="__main__")


def make(source: Path, name: str, model: Retriever) -> None:
    """Writes one model's parts."""
    folder, tiny = FOLDER / name, model.tiny
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    config = tiny.config | {
        # Qwen3-Embedding names the class that writes text, and lacks its head.
        "architectures": [tiny.architecture.replace("Qwen3Model", "Qwen3ForCausalLM")],
        "vocab_size": write_tokenizer(folder, tiny.tokenizer),
    }
    built = build(tiny, config)
    randomise(built)
    if name == "mpnet":
        built.encoder.relative_attention_bias.weight *= 4
    with tempfile.TemporaryDirectory() as scratch:
        copy.deepcopy(built).bfloat16().save_pretrained(scratch)
        shutil.copy(Path(scratch) / "model.safetensors", folder)
    write_json(folder / "config.json", config)
    if model.pooling:
        write_modules(folder, model)
    write(name, TEXTS, record(folder, model))
    if model.converts:
        convert(source, folder, tiny.tokenizer)
    for file in folder.glob("*.model"):
        file.unlink()


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    llama_cpp, wanted = Path(sys.argv[1]), sys.argv[2:] or list(MODELS)
    with torch.no_grad():
        for each in wanted:
            make(llama_cpp, each, MODELS[each])
