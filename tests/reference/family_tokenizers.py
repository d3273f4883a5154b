"""Trains a tiny tokenizer in the style of each family."""

# The linters' environment leaves out these packages, which are large.
# mypy: disable-error-code="import-not-found, import-untyped"

from pathlib import Path

import sentencepiece
import tokenizers
import transformers
from make_tiny_models import CORPUS, TEMPLATE, write_json
from record_logits import HARBOUR
from tokenizers import decoders, models, pre_tokenizers, processors, trainers

VOCABULARY = 320
TEXTS = [*CORPUS, HARBOUR]
CONTRACTIONS = "(?i:'s|'t|'re|'ve|'m|'ll|'d)"
UPPER, LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
LEAD, SPACES = r"[^\r\n\p{L}\p{N}]?", r"\s*[\r\n]+|\s+(?!\S)|\s+"
MARKS = r" ?[^\s\p{L}\p{N}]+"
LLAMA3 = rf"{CONTRACTIONS}|{LEAD}\p{{L}}+|\p{{N}}{{1,3}}|{MARKS}[\r\n]*|{SPACES}"
PATTERNS = {
    "llama-bpe": LLAMA3,
    "smaug-bpe": LLAMA3,
    "dbrx": LLAMA3,
    "lfm2": LLAMA3,
    "qwen2": LLAMA3.replace("{1,3}", ""),
    "qwen35": rf"{CONTRACTIONS}|{LEAD}[\p{{L}}\p{{M}}]+|\p{{N}}"
    rf"| ?[^\s\p{{L}}\p{{M}}\p{{N}}]+[\r\n]*|{SPACES}",
    "tekken": rf"{LEAD}{UPPER}*{LOWER}+|{LEAD}{UPPER}+{LOWER}*|\p{{N}}|{MARKS}[\r\n/]*|{SPACES}",
    "gpt-4o": rf"{LEAD}{UPPER}*{LOWER}+{CONTRACTIONS}?|{LEAD}{UPPER}+{LOWER}*{CONTRACTIONS}?"
    rf"|\p{{N}}{{1,3}}|{MARKS}[\r\n/]*|{SPACES}",
}


def write_settings(folder: Path, kind: str, **settings: object) -> None:
    """Writes tokenizer_config.json."""
    write_json(folder / "tokenizer_config.json", {"tokenizer_class": kind, **settings})


def byte_level(folder: Path, name: str) -> None:
    """Only Llama 3's, LFM2's and Mistral's take words whole and start with BOS."""
    is_llama = name in ("llama-bpe", "lfm2", "tekken")
    tokenizer = tokenizers.Tokenizer(models.BPE(ignore_merges=is_llama))
    split = pre_tokenizers.Split(tokenizers.Regex(PATTERNS[name]), "isolated")
    spell = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([split, spell])
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=VOCABULARY,
        special_tokens=["<|endoftext|>", "<|im_start|>", "<|im_end|>"],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator(TEXTS, trainer)
    if is_llama:
        start = [("<|endoftext|>", 0)]
        tokenizer.post_processor = processors.TemplateProcessing(
            "<|endoftext|> $A", special_tokens=start
        )
    tokenizer.save(str(folder / "tokenizer.json"), pretty=False)
    write_settings(
        folder,
        "GPT2Tokenizer" if name == "gpt-4o" else "PreTrainedTokenizerFast",
        bos_token="<|endoftext|>",
        eos_token="<|im_end|>",
        add_bos_token=is_llama,
        chat_template=TEMPLATE,
    )


def sentence_piece(folder: Path, is_gemma: bool) -> None:
    """Leaves tokenizer.model too, which llama.cpp's converter reads."""
    specials = ["<unk>", "<bos>", "<eos>"] if is_gemma else ["<unk>", "<s>", "</s>"]
    with (folder / "tokenizer.model").open("wb") as model:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(TEXTS),
            model_writer=model,
            model_type="bpe",
            vocab_size=VOCABULARY + 32,
            byte_fallback=True,
            character_coverage=0.98,
            add_dummy_prefix=not is_gemma,
            normalization_rule_name="identity",
            remove_extra_whitespaces=False,
            bos_piece=specials[1],
            eos_piece=specials[2],
            minloglevel=2,
        )
    kind = "GemmaTokenizer" if is_gemma else "LlamaTokenizer"
    names = dict(zip(["unk_token", "bos_token", "eos_token"], specials, strict=True))
    unused = {"pad_token": specials[0], "mask_token": specials[0]} if is_gemma else {}
    write_settings(folder, kind, add_bos_token=True, **names, **unused)
    loaded = getattr(transformers, kind).from_pretrained(folder)
    loaded.backend_tokenizer.save(str(folder / "tokenizer.json"), pretty=False)


def word_piece(folder: Path) -> None:
    """An uncased one."""
    tokenizer = tokenizers.BertWordPieceTokenizer()
    tokenizer.train_from_iterator(TEXTS, VOCABULARY, 1, show_progress=False)
    ends = [(name, tokenizer.token_to_id(name)) for name in ("[SEP]", "[CLS]")]
    tokenizer.post_processor = processors.BertProcessing(*ends)
    tokenizer.save(str(folder / "tokenizer.json"), pretty=False)
    names = {f"{name}_token": f"[{name.upper()}]" for name in ("cls", "sep", "unk")}
    write_settings(folder, "BertTokenizer", **names)


def train(folder: Path, kind: str) -> tokenizers.Tokenizer:
    """Writes the tokenizer's files."""
    if kind == "wordpiece":
        word_piece(folder)
    elif kind in ("spm", "gemma"):
        sentence_piece(folder, kind == "gemma")
    else:
        byte_level(folder, kind)
    return tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
