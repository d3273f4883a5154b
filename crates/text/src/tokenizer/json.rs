//! Reads a Hugging Face tokenizer.json. Its truncation, padding and dropout are training settings,
//! and are ignored; any other part that is not understood is refused by name.

use std::fmt;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Deserialize;
use serde::de::{self, DeserializeOwned, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::Value;
use serde_json::value::RawValue;
use tokenrail_error::{Error, Result};
use tokenrail_parts::UNIGRAM;

use super::added::AddedToken;
use super::character_map::CharacterMap;
use super::description::{
    Alphabet, Description, Frame, Kind, METASPACE, Merging, Method, PairFrame, Token, check_size,
    invalid, looks_like_control, quoted, split_merge, unsupported,
};
use super::families::{DIGIT, GPT2};
use super::normalize::{Normalizer, Rewrite};
use super::unicode::PUNCTUATION;
use super::unigram::Unigram;
use super::vocabulary::fallback_byte;
use super::wordpiece::{self, CONTINUATION, MAX_WORD_CHARACTERS, WORD_CHARACTERS, WordPiece};
use super::words::{Behavior, Prefix, Step};

/// The most parts in one stage. Real tokenizers have under ten.
const MAX_PARTS: usize = 32;

#[derive(Deserialize)]
struct File<'a> {
    #[serde(default)]
    added_tokens: Vec<AddedEntry>,
    #[serde(default)]
    normalizer: Value,
    #[serde(default)]
    pre_tokenizer: Value,
    #[serde(default)]
    post_processor: Value,
    #[serde(default)]
    decoder: Value,
    #[serde(borrow)]
    model: Model<'a>,
}

#[derive(Deserialize)]
struct AddedEntry {
    content: String,
    #[serde(flatten)]
    token: AddedToken,
}

/// The two big fields stay unparsed until the model's type is known, and never become a `Value`.
#[derive(Deserialize)]
struct Model<'a> {
    #[serde(rename = "type")]
    kind: Option<String>,
    #[serde(borrow)]
    vocab: &'a RawValue,
    #[serde(borrow)]
    merges: Option<&'a RawValue>,
    unk_token: Option<String>,
    unk_id: Option<u32>,
    continuing_subword_prefix: Option<String>,
    end_of_word_suffix: Option<String>,
    fuse_unk: Option<bool>,
    byte_fallback: Option<bool>,
    ignore_merges: Option<bool>,
    max_input_chars_per_word: Option<usize>,
}

pub(super) fn describe(json: &str) -> Result<Description> {
    let file: File = parse(json)?;
    let within = |field| move |error: Error| error.at(field);
    let (mut tokens, method) = model(file.model).map_err(within("model"))?;
    let added = add_tokens(file.added_tokens, &mut tokens).map_err(within("added_tokens"))?;
    if let Some(unknown) = method.unknown() {
        tokens[unknown as usize].kind = Kind::Unknown;
    }
    Ok(Description {
        normalizer: normalizer(&file.normalizer).map_err(within("normalizer"))?,
        steps: steps(&file.pre_tokenizer).map_err(within("pre_tokenizer"))?,
        alphabet: match method {
            Method::WordPiece(_) => Alphabet::WordPiece,
            Method::Unigram(_) => Alphabet::SentencePiece,
            Method::Merging(_) => alphabet(&file.decoder).map_err(within("decoder"))?,
        },
        frame: frame(&file.post_processor, tokens.len()).map_err(within("post_processor"))?,
        tokens,
        added,
        method,
    })
}

fn parse<'a, T: Deserialize<'a>>(json: &'a str) -> Result<T> {
    serde_json::from_str(json).map_err(invalid)
}

fn model(model: Model) -> Result<(Vec<Token>, Method)> {
    // Older files don't state the type.
    let is_word_piece = match model.kind.as_deref() {
        None if model.unk_id.is_some() => return UNIGRAM.call(|| unigram(&model)),
        Some("Unigram") => return UNIGRAM.call(|| unigram(&model)),
        None => model.max_input_chars_per_word.is_some(),
        Some("WordPiece") => true,
        Some("BPE") => false,
        Some(kind) => return Err(unsupported(format!("the tokenizer model {}", quoted(kind)))),
    };
    let usual_prefix = if is_word_piece { CONTINUATION } else { "" };
    if (model.continuing_subword_prefix).is_some_and(|prefix| prefix != usual_prefix)
        || (model.end_of_word_suffix).is_some_and(|suffix| !suffix.is_empty())
    {
        return Err(unsupported("this subword prefix or end-of-word suffix"));
    }
    let byte_fallback = model.byte_fallback == Some(true);
    let Entries(entries) = parse(model.vocab.get()).map_err(|error| error.at("vocab"))?;
    let mut tokens = Vec::with_capacity(entries.len());
    for (text, id) in entries {
        let is_byte = byte_fallback && fallback_byte(&text).is_some();
        let kind = if is_byte { Kind::Byte } else { Kind::Normal };
        place(&mut tokens, id, Token { text, kind })?;
    }
    check_size(tokens.len())?;
    let unknown = model.unk_token.filter(|text| !text.is_empty());
    let unknown = unknown.and_then(|text| tokens.iter().position(|token| token.text == text));
    let unknown = unknown.map(|id| id as u32);

    if is_word_piece {
        let word_characters = model.max_input_chars_per_word.unwrap_or(WORD_CHARACTERS);
        if word_characters > MAX_WORD_CHARACTERS {
            let feature = format!("a `max_input_chars_per_word` over {MAX_WORD_CHARACTERS}");
            return Err(unsupported(feature));
        }
        let pieces = WordPiece {
            unknown: unknown.ok_or_else(|| invalid("`unk_token` is not in the vocabulary"))?,
            word_characters,
        };
        return Ok((tokens, Method::WordPiece(pieces)));
    }
    let merges = model.merges.ok_or_else(|| invalid("`merges` is missing"))?;
    let merges: Vec<Merge> = parse(merges.get()).map_err(|error| error.at("merges"))?;
    let merging = Merging {
        merges: merges.into_iter().map(|Merge(pair)| pair).collect(),
        unknown,
        fuse_unknown: model.fuse_unk == Some(true),
        byte_fallback,
        whole_words: model.ignore_merges == Some(true),
    };
    Ok((tokens, Method::Merging(merging)))
}

fn unigram(model: &Model) -> Result<(Vec<Token>, Method)> {
    if model.byte_fallback == Some(true) {
        return Err(unsupported("a Unigram model with `byte_fallback`"));
    }
    let entries: Vec<(String, f64)> = parse(model.vocab.get()).map_err(|e| e.at("vocab"))?;
    check_size(entries.len())?;
    let typed = |(text, score): (String, f64)| {
        let kind = match text.is_empty() {
            true => Kind::Unused,
            false => Kind::Normal,
        };
        (Token { text, kind }, score)
    };
    let (tokens, scores): (Vec<_>, _) = entries.into_iter().map(typed).unzip();
    let unigram = Unigram::new(&tokens, scores, model.unk_id)?;
    Ok((tokens, Method::Unigram(unigram)))
}

fn place(tokens: &mut Vec<Token>, id: u32, token: Token) -> Result<()> {
    let needed = (id as usize).saturating_add(1);
    check_size(needed).map_err(|error| error.at(format_args!("token {id}")))?;
    if tokens.len() < needed {
        tokens.resize(needed, Token::default());
    }
    let slot = &mut tokens[id as usize];
    if slot.kind != Kind::Unused && slot.text != token.text {
        let (old, new) = (quoted(&slot.text), quoted(&token.text));
        return Err(invalid(format!("token {id} is both {old} and {new}")));
    }
    if !token.text.is_empty() {
        *slot = token;
    }
    Ok(())
}

fn add_tokens(entries: Vec<AddedEntry>, tokens: &mut Vec<Token>) -> Result<Vec<AddedToken>> {
    let mut added = Vec::new();
    for AddedEntry { content, mut token } in entries {
        token.control |= looks_like_control(&content);
        let kind = if token.control {
            Kind::Control
        } else {
            Kind::UserDefined
        };
        let text = content;
        place(tokens, token.id, Token { text, kind })?;
        added.push(token);
    }
    Ok(added)
}

/// One part of a stage, such as `{"type": "NFC"}`.
struct Part<'a> {
    kind: &'a str,
    fields: &'a Value,
}

impl<'a> Part<'a> {
    /// A stage's parts in order. A sequence holds its own under `list`.
    fn flatten(stage: &'a Value, list: &str) -> Result<Vec<Self>> {
        let (mut parts, mut waiting) = (Vec::new(), vec![stage]);
        while let Some(fields) = waiting.pop() {
            match (fields["type"].as_str(), fields[list].as_array()) {
                _ if fields.is_null() => {}
                (Some("Sequence"), Some(inner)) => waiting.extend(inner.iter().rev()),
                (Some(kind), _) => parts.push(Self { kind, fields }),
                (None, _) => return Err(invalid("`type` is missing")),
            }
        }
        if parts.len() > MAX_PARTS {
            return Err(unsupported(format!("a sequence of over {MAX_PARTS} parts")));
        }
        Ok(parts)
    }

    fn get<T: DeserializeOwned>(&self, name: &str) -> Result<T> {
        T::deserialize(&self.fields[name]).map_err(|error| invalid(error).at(name))
    }

    fn get_or<T: DeserializeOwned>(&self, name: &str, default: T) -> Result<T> {
        Ok(self.get::<Option<T>>(name)?.unwrap_or(default))
    }

    /// The pattern, if it is literal text.
    fn literal(&self) -> Option<&str> {
        let literal = self.fields["pattern"]["String"].as_str();
        literal.filter(|text| !text.is_empty())
    }

    fn refuse(&self) -> Error {
        unsupported(format!("{} with these settings", quoted(self.kind)))
    }
}

fn normalizer(stage: &Value) -> Result<Normalizer> {
    let mut rewrites = Vec::new();
    for part in Part::flatten(stage, "normalizers")? {
        if part.kind == "BertNormalizer" {
            rewrites.extend(bert_rewrites(&part)?);
            continue;
        }
        rewrites.push(match (part.kind, part.literal()) {
            ("NFC", _) => Rewrite::Nfc,
            ("NFD", _) => Rewrite::Nfd,
            ("NFKC", _) => Rewrite::Nfkc,
            ("NFKD", _) => Rewrite::Nfkd,
            ("Lowercase", _) => Rewrite::Lowercase,
            ("Strip", _) => Rewrite::Strip {
                left: part.get("strip_left")?,
                right: part.get("strip_right")?,
            },
            ("Prepend", _) => Rewrite::Prepend(part.get("prepend")?),
            ("Replace", Some(from)) => Rewrite::Replace {
                from: from.to_owned(),
                to: part.get("content")?,
            },
            ("Replace", None) if part.fields["pattern"]["Regex"] == " {2,}" => {
                UNIGRAM.call(|| part.get("content").map(Rewrite::Squeeze))?
            }
            ("Precompiled", _) => match UNIGRAM.call(|| character_map(&part))? {
                Some(map) => Rewrite::Map(map),
                None => continue,
            },
            _ => return Err(part.refuse()),
        });
    }
    Ok(Normalizer(rewrites))
}

fn character_map(part: &Part) -> Result<Option<CharacterMap>> {
    let bytes = BASE64_STANDARD.decode(part.get_or("precompiled_charsmap", String::new())?);
    let bytes = bytes.map_err(|error| invalid(error).at("precompiled_charsmap"))?;
    CharacterMap::new(bytes)
}

fn bert_rewrites(part: &Part) -> Result<Vec<Rewrite>> {
    let lowercase = part.get_or("lowercase", true)?;
    let strip_accents = part.get_or("strip_accents", lowercase)?;
    let clean = part.get_or("clean_text", true)?;
    let ideographs = part.get_or("handle_chinese_chars", true)?;
    let Normalizer(mut rewrites) = wordpiece::normalizer(strip_accents, lowercase);
    rewrites.retain(|rewrite| match rewrite {
        Rewrite::Clean => clean,
        Rewrite::SpaceIdeographs => ideographs,
        _ => true,
    });
    Ok(rewrites)
}

fn steps(stage: &Value) -> Result<Vec<Step>> {
    let mut steps = Vec::new();
    for part in Part::flatten(stage, "pretokenizers")? {
        match part.kind {
            "Split" => steps.push(split(&part)?),
            "Digits" => steps.push(match part.get("individual_digits")? {
                true => Step::split(DIGIT, Behavior::Isolated),
                false => Step::split(DIGIT, Behavior::Contiguous),
            }),
            "Punctuation" => {
                let behavior = part.get_or("behavior", Behavior::Isolated)?;
                steps.push(Step::split(PUNCTUATION, behavior));
            }
            "WhitespaceSplit" => steps.push(Step::at_white_space()),
            "BertPreTokenizer" => steps.extend(wordpiece::steps()),
            // Each further one would double the text.
            "ByteLevel" if !steps.contains(&Step::ByteLevel) => {
                if part.get("add_prefix_space")? {
                    steps.push(Step::LeadingSpace);
                }
                if part.get_or("use_regex", true)? {
                    steps.push(Step::split(GPT2, Behavior::Isolated));
                }
                steps.push(Step::ByteLevel);
            }
            "Metaspace" if part.fields["replacement"] == METASPACE => {
                steps.push(Step::Metaspace(
                    match part.get_or("add_prefix_space", true)? {
                        true => part.get_or("prepend_scheme", Prefix::Always)?,
                        false => Prefix::Never,
                    },
                ));
                if part.get_or("split", true)? {
                    steps.push(Step::split(METASPACE, Behavior::MergedWithNext));
                }
            }
            _ => return Err(part.refuse()),
        }
    }
    Ok(steps)
}

fn split(part: &Part) -> Result<Step> {
    let pattern = match (part.literal(), part.fields["pattern"]["Regex"].as_str()) {
        (Some(literal), _) => regex_syntax::escape(literal),
        // One spelling for line breaks lets a pattern be compared with the known ones.
        (_, Some(regex)) => regex.replace('\r', r"\r").replace('\n', r"\n"),
        _ => return Err(invalid("`Split` has no pattern")),
    };
    Ok(Step::Split {
        pattern,
        behavior: part.get("behavior")?,
        invert: part.get_or("invert", false)?,
    })
}

fn alphabet(stage: &Value) -> Result<Alphabet> {
    let mut alphabet = None;
    for part in Part::flatten(stage, "decoders")? {
        let spaces = match part.kind {
            "Replace" => part.literal() == Some(METASPACE) && part.fields["content"] == " ",
            "Metaspace" => part.fields["replacement"] == METASPACE,
            _ => false,
        };
        match part.kind {
            "ByteLevel" if alphabet.is_none() => alphabet = Some(Alphabet::ByteLevel),
            _ if spaces && alphabet.is_none() => alphabet = Some(Alphabet::SentencePiece),
            // These work on the whole output, and change no token's bytes.
            "ByteFallback" | "Fuse" | "Strip" => {}
            _ => return Err(part.refuse()),
        }
    }
    alphabet.ok_or_else(|| unsupported("a tokenizer without a ByteLevel or Metaspace decoder"))
}

/// The tokens that the post-processor puts round texts.
fn frame(stage: &Value, size: usize) -> Result<Frame> {
    let mut frame = Frame::default();
    for part in Part::flatten(stage, "processors")? {
        let own = match part.kind {
            "ByteLevel" => continue,
            "RobertaProcessing" | "BertProcessing" => Frame {
                before: vec![known_id(&part.fields["cls"][1], size)?],
                after: vec![known_id(&part.fields["sep"][1], size)?],
                pair: None,
            }
            .with_pair(part.kind == "RobertaProcessing"),
            "TemplateProcessing" => {
                let single = gaps(&part, "single", size)?;
                // Some files' template for pairs names tokens that they lack, and is never used.
                let pair = gaps(&part, "pair", size).ok();
                Frame {
                    before: single.before,
                    after: [single.between, single.after].concat(),
                    pair: pair.filter(|pair| !pair.between.is_empty()),
                }
            }
            _ => return Err(part.refuse()),
        };
        let is_alone = frame.before.is_empty() && frame.after.is_empty();
        frame.pair = own.pair.filter(|_| is_alone);
        frame.before.splice(..0, own.before);
        frame.after.extend(own.after);
    }
    Ok(frame)
}

/// The tokens before, between and after the texts in one of a processor's templates.
fn gaps(part: &Part, template: &str, size: usize) -> Result<PairFrame> {
    let listed = |list| short_list(list).ok_or_else(|| part.refuse());
    let (mut gaps, mut texts) = (PairFrame::default(), 0);
    for piece in listed(&part.fields[template])? {
        let Some(name) = piece["SpecialToken"]["id"].as_str() else {
            gaps.second_type = u32::from(piece["Sequence"]["type_id"].as_u64() > Some(0));
            texts += 1;
            continue;
        };
        let gap = match texts {
            0 => &mut gaps.before,
            1 => &mut gaps.between,
            _ => &mut gaps.after,
        };
        for id in listed(&part.fields["special_tokens"][name]["ids"])? {
            gap.push(known_id(id, size)?);
        }
    }
    Ok(gaps)
}

fn short_list(list: &Value) -> Option<&Vec<Value>> {
    list.as_array().filter(|items| items.len() <= MAX_PARTS)
}

fn known_id(id: &Value, size: usize) -> Result<u32> {
    match id.as_u64() {
        Some(id) if id < size as u64 => Ok(id as u32),
        _ => Err(invalid("a token that it adds is not in the vocabulary")),
    }
}

/// A JSON object's entries, repeated keys included.
struct Entries(Vec<(String, u32)>);

impl<'de> Deserialize<'de> for Entries {
    fn deserialize<D: Deserializer<'de>>(from: D) -> std::result::Result<Self, D::Error> {
        from.deserialize_map(Self(Vec::new()))
    }
}

impl<'de> Visitor<'de> for Entries {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object of tokens and their ids")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> std::result::Result<Self, A::Error> {
        while let Some(entry) = map.next_entry()? {
            self.0.push(entry);
        }
        Ok(self)
    }
}

/// A merge, written `"left right"` or `["left", "right"]`.
#[derive(Default)]
struct Merge((String, String));

impl<'de> Deserialize<'de> for Merge {
    fn deserialize<D: Deserializer<'de>>(from: D) -> std::result::Result<Self, D::Error> {
        from.deserialize_any(Self::default())
    }
}

impl<'de> Visitor<'de> for Merge {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("two tokens, as an array or with a space between them")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> std::result::Result<Self, E> {
        let malformed = || E::invalid_value(de::Unexpected::Str(text), &self);
        split_merge(text).map(Self).ok_or_else(malformed)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, pair: A) -> std::result::Result<Self, A::Error> {
        Deserialize::deserialize(de::value::SeqAccessDeserializer::new(pair)).map(Self)
    }
}
