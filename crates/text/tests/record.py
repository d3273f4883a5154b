"""Records what Python's tokenizers and transformers do, in recorded/.

usage: record.py SMOLLM2_FOLDER (with sentencepiece, tokenizers and transformers installed)

The two small BPE vocabularies are trained on the test texts with no word boundaries, so that a cut in
the wrong place changes the ids.
"""

import io
import json
import sys
import tempfile
from pathlib import Path
from typing import Any

import sentencepiece
import tokenizers as tk
from sentencepiece.sentencepiece_model_pb2 import ModelProto
from transformers.utils.chat_template_utils import _compile_jinja_template

Json = dict[str, Any]

TEXTS = [
    "",
    " ",
    "Hello world",
    "  two spaces,   three\tand a tab  ",
    "lines\n\n  indented\r\n\r\n \n x \n",
    "I'm sure they'LL say it's 'fine'... isn't it?!",
    "12345678 + 3.14 = x\u00b2 \u00bd \u0663\u0664",
    'fn main() { let camelCase = HTTPServer::new("a/b");\n}',
    "caf\u00e9 cafe\u0301 \ufb01ne \u0130 \u03a3\u039f\u03a6\u039f\u03a3",
    "\u4f60\u597d\uff0c\u4e16\u754c\u3002\u041c\u0438\u0440 \U0001f980\u200d\U0001f525",
    "a\u00a0\u00a0b\u3000 c\u2028\u0085d\u0000\u0004\u001fe",
    "<s>one</s> <s> two <|im_start|>user\nhi<|im_end|>\n<|im_end",
    "a <think> b</think>c  <left>  d  <right>  e word sword word_ <0x41> \u2581x",
    " " * 37 + "aaaaaaaaaaa",
]
UNSEEN = "\u00ff\u0f00\u0f01 \U000e0001"
GPT2_LIKE = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
SENTENCES = [
    "a [SEP] b[CLS][MASK] [UNK] <s> </think>",
    "a" * 100 + " " + "a" * 101 + " " + "\u00e9" * 100,
    "he\u200bllo\ufffd wor\u00adld\ue000 hello\u00ffworld ##s",
]
BEHAVIORS = [
    "Isolated",
    "Removed",
    "MergedWithPrevious",
    "MergedWithNext",
    "Contiguous",
]
SPACES = {"type": "Replace", "pattern": {"String": " "}, "content": "\u2581"}

CONTEXT = {
    "value": {
        "z": [1, 2.5, 1e-7, 1e21, None, True],
        "a": {"é<'&\"\n\x7f🦀": []},
        "m": {},
    },
    "text": "  a-b-c Hello\n",
    "tools": None,
}
TEMPLATES = [
    "{{ value | tojson }}",
    "{{ value | tojson(indent=2) }}{{ value | tojson(indent=0) }}{{ [1] | tojson(indent='\t') }}",
    "{{ value | tojson(ensure_ascii=true, sort_keys=true, separators=(',', ':')) }}",
    "{{ 'é' | tojson(true) }} {{ {1: none, none: 1e15} | tojson(indent=none) }} {{ '<' + 1 | tojson }}",
    "{{ value.z[:2] }} {{ value.z[2] }} {{ value.z[3] | string }} {{ [text, \"it's\", {'k': 'é'}] }}",
    "{{ 'ok' | int }} {{ '7' | int }} {{ 'ok' | float }} {{ '' | int(3) }} {{ '' | float(default=1.5) }}",
    "{{ none }} {{ true }} {{ missing }} {{ 7 // 2 }} {{ 7 / 2 }} {{ 2.0 }} {{ -7 % 3 }}",
    (
        "  {% for n in [1, 2, 3, 4] %}\r\n  {% if n == 2 %}{% continue %}{% endif %}\r\n"
        "{{ n }}\r\n  {% if n == 3 %}{% break %}{% endif %}\r\n  {% endfor %}\r\nend\r\n"
    ),
    (
        "a\n  {% generation %}\nb{%- endgeneration -%}\n c {{ '{% generation %}' }}"
        "{# {% generation %} it's #}{% raw %}{% generation %}{% endraw %}{{ {'a': {'b': 1}} }}"
    ),
    (
        "{{ text.strip().split('-', 1) }} {{ text.rsplit('-', 1) }} {{ text.split() }}"
        "{{ text.partition('-')[2] }} {{ text.rpartition('+')[2] }} {{ text.removeprefix('  a') }}"
    ),
    (
        "{{ text.startswith(('x', ' ')) }} {{ text[::-1] }} {{ text.title() }} {{ text | title }}"
        "{{ text.replace('-', '+', 1) }} {{ '{}:{}'.format(1, 'b') }} {{ 'héé-'.find('-') }}"
    ),
    (
        "{% for k, v in value.items() %}{{ k }}{{ loop.nextitem is defined }}{% endfor %}"
        "{{ value.get('q', 0) }} {{ value.keys() | list }} {{ (value | dictsort)[0][0] }}"
    ),
    (
        "{% for v in [tools, text, value, value.z, value.z[1:], 1, missing] %}"
        "{{ v is iterable }}{{ v is sequence }}{{ v is mapping }}{{ v is string }} {% endfor %}"
    ),
    (
        "{% set ns = namespace(all=[]) %}{% for n in range(3) %}{% set ns.all = ns.all + [n] %}"
        "{% endfor %}{% set ns.text %}x{% endset %}{% set a, b = 1, 2 %}{{ ns.all }}{{ ns.text }}{{ b }}"
    ),
    "{{ tools | selectattr('a') | list }} {{ tools | map('upper') | list }} {{ tools | trim }}",
    (
        "{{ 2 * 3 + 4 * -5 }} {{ 7 // 2 * 3 % 4 }} {{ 2 * 3 ** 2 }} {{ 1e+2 * 2 }} {{ 1.5e-1 + 1 }}"
        "{{ 'a' ~ 2 * 3 ~ '-' * 2 }} {{ not 0 * 1 }} {{ 2 * 2 is not odd }} {{ 2 * 2 not in [4] }}"
        "{{- 3*[0]+[1]*2 -}} {{ 1 < 2 * 2 <= 4 }} {{ (1 + 2) * 3if text else(4) }} {{ 10 - 2 * 3 }}"
    ),
    (
        "{% macro f(a, b=[1, 2] * 2, c=none) %}{{ a }}{{ b }}{{ c }}{{ caller(1, 2) if caller }}"
        "{% endmacro %}{{ f(not text, c=(1, 2)) }}{{ f(*[1, 2], **{'c': 3}) }}"
        "{% call(x, y) f(text | trim) %}{{ x + y }}{% endcall %}"
    ),
    (
        "{% with a = 1, (b, c) = (2, 3) %}{{ a + b * c }}{% endwith %}"
        "{% for (a, b), c in [((1, 2), 3)] if c > 1 %}{{ a }}{{ b }}{{ c }}{% endfor %}"
        "{% for n in [[1, [2]], 3] recursive %}{{ loop(n) if n is iterable else n }}{% endfor %}"
        "{% filter upper | replace('A', 'b') %}ac{% endfilter %}{% set s | trim %} d {% endset %}{{ s }}"
    ),
    (
        "{% macro count(ns) %}{% set ns.n = ns.n + 1 %}{% endmacro %}{% set ns = namespace(n=0) %}"
        "{{ count(ns) }}{{ count(ns=ns) }}{{ ns.n }} {{ dict(a=1) }} {{ '%s-%d' | format('a', 2) }}"
        "{% for g in [{'k': 1}, {'k': 1}] | groupby('k') %}{{ g.grouper }}{{ g.list }}{% endfor %}"
        "{{ {'a': 1} | dictsort }} {{ value.z[1:][:1] }} {{ text[2:-1:2] }} {{ (1,) }} {{ [1, 2,] }}"
    ),
]


def byte_level(prefix: bool = False, regex: bool = False) -> Json:
    return {
        "type": "ByteLevel",
        "add_prefix_space": prefix,
        "trim_offsets": True,
        "use_regex": regex,
    }


def then_bytes(*steps: Json, regex: bool = False) -> Json:
    steps = (*steps, byte_level(regex=regex))
    return {"pre_tokenizer": {"type": "Sequence", "pretokenizers": steps}}


def split(regex: str, behavior: str = "Isolated", invert: bool = False) -> Json:
    return {
        "type": "Split",
        "pattern": {"Regex": regex},
        "behavior": behavior,
        "invert": invert,
    }


def metaspace(scheme: str, cut: bool) -> Json:
    step = {
        "type": "Metaspace",
        "replacement": "\u2581",
        "prepend_scheme": scheme,
        "split": cut,
    }
    return {"normalizer": None, "pre_tokenizer": step}


def train(pre_tokenizer: Any, **options: Any) -> Json:
    tokenizer = tk.Tokenizer(tk.models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizer
    trainer = tk.trainers.BpeTrainer(
        vocab_size=600, max_token_length=8, show_progress=False, **options
    )
    tokenizer.train_from_iterator(TEXTS, trainer)
    return dict(json.loads(tokenizer.to_str()))


def finish(file: Json, decoder: Any, *extra: tk.AddedToken) -> Json:
    tokenizer = tk.Tokenizer.from_str(json.dumps(file))
    tokenizer.decoder = decoder
    tokenizer.add_special_tokens(
        ["<s>", "</s>", "<|im_start|>", "<|im_end|>", "<|user|>"]
    )
    tokenizer.add_tokens([tk.AddedToken("</think>", normalized=False), *extra])
    return dict(json.loads(tokenizer.to_str()))


def byte_level_file() -> Json:
    alphabet = tk.pre_tokenizers.ByteLevel.alphabet()
    file = train(
        tk.pre_tokenizers.ByteLevel(False, use_regex=False), initial_alphabet=alphabet
    )
    return finish(file, tk.decoders.ByteLevel())


def sentence_piece_file() -> Json:
    """Lists every way to make each token, as a converted SentencePiece model does."""
    specials = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256))]
    file = train(tk.pre_tokenizers.Metaspace(split=False), special_tokens=specials)
    vocab = file["model"]["vocab"]
    cuts = [
        (t[:i], t[i:])
        for t in vocab
        if t not in specials
        for i in range(len(t) - 1, 0, -1)
    ]
    merges = [
        f"{left} {right}" for left, right in cuts if left in vocab and right in vocab
    ]
    file["model"].update(
        merges=merges, unk_token="<unk>", fuse_unk=True, byte_fallback=True
    )
    prepend = {"type": "Prepend", "prepend": "\u2581"}
    file["normalizer"] = {"type": "Sequence", "normalizers": [prepend, SPACES]}
    file.update(pre_tokenizer=None, added_tokens=file["added_tokens"][:3])
    bos = tk.processors.TemplateProcessing(single="<s> $A", special_tokens=[("<s>", 1)])
    file["post_processor"] = json.loads(bos.__getstate__())
    steps = [
        tk.decoders.Replace("\u2581", " "),
        tk.decoders.ByteFallback(),
        tk.decoders.Fuse(),
    ]
    return finish(file, tk.decoders.Sequence(steps))


def word_piece_file() -> Json:
    """Has each character of the texts but a few, and some longer pieces that overlap."""
    plain = tk.normalizers.BertNormalizer().normalize_str(" ".join(TEXTS))
    characters = sorted(
        {each for each in plain + "".join(TEXTS) if each.isprintable()} - {*" w4"}
    )
    longer = [
        "he",
        "hell",
        "hello",
        "Hello",
        "lo",
        "caf",
        "aa",
        "aaaaa",
        "in",
        "ine",
        "12",
    ]
    pieces = [prefix + piece for piece in characters + longer for prefix in ("", "##")]
    specials = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
    vocab = {token: index for index, token in enumerate(specials + pieces)}
    tokenizer = tk.Tokenizer(tk.models.WordPiece(vocab, unk_token="[UNK]"))
    tokenizer.normalizer = tk.normalizers.BertNormalizer()
    tokenizer.pre_tokenizer = tk.pre_tokenizers.BertPreTokenizer()
    tokenizer.post_processor = tk.processors.TemplateProcessing(
        single="[CLS] $A [SEP]",
        pair="[CLS] $A [SEP] $B:1 [SEP]:1",
        special_tokens=[("[CLS]", 2), ("[SEP]", 3)]
    )
    tokenizer.add_special_tokens(specials)
    tokenizer.add_tokens(["sword"])
    return dict(json.loads(tokenizer.to_str()))


def unigram_file() -> Json:
    """XLM-RoBERTa's shape, with a few rules of each kind in place of its thousands."""
    rules = {
        "\ufb01": "fi",
        "e\u0301": "\u00e9",
        "\u00bd": "1/2",
        "\uff0c": ",",
        "\u200d": " ",
        "\u00a0": " ",
        "\r": " ",
        "\n": " ",
        "\u0004": "",
    }

    def points(text: str) -> str:
        return " ".join(f"{ord(each):X}" for each in text)

    written = io.BytesIO()
    with tempfile.NamedTemporaryFile("w", suffix=".tsv") as table:
        table.writelines(f"{points(a)}\t{points(b)}\n" for a, b in rules.items())
        table.flush()
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter([text.replace("<", "") for text in TEXTS] * 3),
            model_writer=written,
            normalization_rule_tsv=table.name,
            vocab_size=300,
            hard_vocab_limit=False,
            minloglevel=2,
        )
    model = ModelProto.FromString(written.getvalue())
    vocab = [(each.piece, each.score) for each in model.pieces]
    tokenizer = tk.Tokenizer(tk.models.Unigram(vocab, unk_id=0))
    charsmap = model.normalizer_spec.precompiled_charsmap
    tokenizer.normalizer = tk.normalizers.Precompiled(charsmap)
    steps = [tk.pre_tokenizers.WhitespaceSplit(), tk.pre_tokenizers.Metaspace()]
    tokenizer.pre_tokenizer = tk.pre_tokenizers.Sequence(steps)
    tokenizer.post_processor = tk.processors.TemplateProcessing(
        single="<s> $A </s>",
        pair="<s> $A </s> </s> $B </s>",
        special_tokens=[("<s>", 1), ("</s>", 2)],
    )
    tokenizer.add_special_tokens(["<unk>"])
    return finish(json.loads(tokenizer.to_str()), tk.decoders.Metaspace())


def unigram_variants(file: Json) -> list[tuple[str, Json, bool]]:
    def squeezing(content: str) -> Json:
        rule = {"type": "Replace", "pattern": {"Regex": " {2,}"}, "content": content}
        normalizer = {"type": "Sequence", "normalizers": [file["normalizer"], rule]}
        return metaspace("always", True) | {"normalizer": normalizer}

    roberta = {"type": "RobertaProcessing", "cls": ["<s>", 1], "sep": ["</s>", 2]}
    roberta |= {"trim_offsets": True, "add_prefix_space": False}
    return [
        ("unigram", {}, True),
        ("unigram", {"post_processor": roberta}, True),
        ("unigram", metaspace("always", True), True),
        ("unigram", metaspace("never", True), True),
        ("unigram", metaspace("first", False), False),
        ("unigram", squeezing(" "), False),
        ("unigram", squeezing("\u2581"), False),
    ]


def family_variants(files: dict[str, Json]) -> list[tuple[str, Json, bool]]:
    """The shapes that Qwen's, Phi's, Gemma's and BERT's files have."""
    pieces = files["sentence-piece"]
    phi3 = [each | {"rstrip": each["id"] > 1} for each in pieces["added_tokens"]]
    phi4 = [
        each | {"lstrip": True, "rstrip": True}
        for each in files["byte-level"]["added_tokens"]
    ]
    runs = [
        tk.AddedToken(each, normalized=False)
        for each in ("\u2581" * 2, "\n\n", "<left>")
    ]
    gemma = finish(pieces, None, *runs)["added_tokens"]
    idle = split("", "MergedWithPrevious") | {"pattern": {"String": " "}}
    bert = files["word-piece"]["normalizer"]
    cases: list[Json] = [{"lowercase": False}, {"strip_accents": False}]
    cases.append({"lowercase": False, "strip_accents": True})
    steps = ("clean_text", "handle_chinese_chars")
    others: list[Json] = [{"normalizer": bert | {step: False}} for step in steps]
    others.append({"model": {"max_input_chars_per_word": 5}})
    return [
        (
            "byte-level",
            then_bytes(split(GPT2_LIKE)) | {"normalizer": {"type": "NFC"}},
            True,
        ),
        (
            "byte-level",
            then_bytes(split(GPT2_LIKE, "Removed", True)) | {"added_tokens": phi4},
            True,
        ),
        ("sentence-piece", {"added_tokens": phi3}, True),
        (
            "sentence-piece",
            {"normalizer": SPACES, "pre_tokenizer": idle, "added_tokens": gemma},
            True,
        ),
        ("word-piece", {}, True),
        (
            "word-piece",
            {
                "post_processor": {
                    "type": "BertProcessing",
                    "cls": ["[CLS]", 2],
                    "sep": ["[SEP]", 3],
                }
            },
            True,
        ),
        *(("word-piece", {"normalizer": bert | case}, True) for case in cases),
        *(("word-piece", change, False) for change in others),
    ]


def variants(files: dict[str, Json]) -> list[tuple[str, Json, bool]]:
    """A base file, fields to replace in it, and whether a GGUF of it tokenises the same."""
    fussy = finish(
        files["byte-level"],
        tk.decoders.ByteLevel(),
        tk.AddedToken("<left>", lstrip=True),
        tk.AddedToken("<right>", rstrip=True, normalized=False),
        tk.AddedToken("word", single_word=True),
        tk.AddedToken("HELLO"),
    )["added_tokens"]
    digits = [{"type": "Digits", "individual_digits": each} for each in (True, False)]
    strip = {"type": "Strip", "strip_left": True, "strip_right": False}
    exact = [
        {"pre_tokenizer": byte_level(regex=True)},
        then_bytes(digits[0], regex=True),
        then_bytes(split(GPT2_LIKE)),
        {**then_bytes(split(GPT2_LIKE)), "model": {"ignore_merges": True}},
    ]
    others = [
        {"pre_tokenizer": byte_level(prefix=True, regex=True)},
        then_bytes(digits[1], {"type": "Punctuation", "behavior": "Contiguous"}),
        then_bytes(split(r"\s+$")),
        *(
            then_bytes(split(r"[\sa]", each, flip))
            for each in BEHAVIORS
            for flip in (False, True)
        ),
        *({"normalizer": {"type": form}} for form in ("NFC", "NFD", "NFKC", "NFKD")),
        {"normalizer": strip},
        {"added_tokens": fussy},
        {"added_tokens": fussy, "normalizer": {"type": "Lowercase"}},
    ]
    return [
        *(("byte-level", change, True) for change in exact),
        *(("byte-level", change, False) for change in others),
        ("sentence-piece", {}, True),
        ("sentence-piece", {"normalizer": SPACES}, True),
        ("sentence-piece", metaspace("never", False), True),
        ("sentence-piece", metaspace("first", False), False),
        ("sentence-piece", metaspace("always", True), False),
        ("sentence-piece", {"model": {"byte_fallback": False}}, False),
        *family_variants(files),
        *unigram_variants(files["unigram"]),
    ]


def encodings(tokenizer: tk.Tokenizer) -> list[list[int]]:
    return [
        tokenizer.encode(text, add_special_tokens=False).ids
        for text in [*TEXTS, UNSEEN]
    ]


def save(name: str, value: Any) -> None:
    path = Path(__file__).with_name("recorded") / f"{name}.json"
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps(value, separators=(",", ":")) + "\n")


def main() -> None:
    files = {
        "byte-level": byte_level_file(),
        "sentence-piece": sentence_piece_file(),
        "word-piece": word_piece_file(),
        "unigram": unigram_file(),
    }
    cases = []
    for base, change, same_in_gguf in variants(files):
        model = files[base]["model"] | change.get("model", {})
        tokenizer = tk.Tokenizer.from_str(
            json.dumps(files[base] | change | {"model": model})
        )
        ids = encodings(tokenizer)
        tokenizer.encode_special_tokens = True
        # Only here can the library's plain text never be merged into a control token.
        plain = SENTENCES if base == "word-piece" else TEXTS[:3]
        sentences = [[text, tokenizer.encode(text).ids] for text in plain]
        case = {"base": base, "change": change, "same_in_gguf": same_in_gguf}
        if base in ("word-piece", "unigram"):
            pair = tokenizer.encode(*TEXTS[2:4])
            case["pair"] = [TEXTS[2:4], pair.ids, pair.type_ids]
        cases.append(case | {"ids": ids, "sentences": sentences})
    smollm2 = encodings(tk.Tokenizer.from_file(f"{sys.argv[1]}/tokenizer.json"))
    renderings = [
        [each, _compile_jinja_template(each).render(CONTEXT)] for each in TEMPLATES
    ]
    for name, file in files.items():
        save(name, file)
    save(
        "encodings", {"texts": [*TEXTS, UNSEEN], "variants": cases, "smollm2": smollm2}
    )
    save("renderings", {"context": CONTEXT, "cases": renderings})


if __name__ == "__main__":
    main()
