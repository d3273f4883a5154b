//! A tokenizer in the terms of GGUF's `tokenizer.ggml.*` metadata, to read and to write.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};

use tokenrail_error::{Code, Error, Result};

use super::added::AddedToken;
use super::description::{
    Alphabet, Description, Kind, Merging, Token, check_size, invalid, quoted, split_merge,
    unsupported,
};
use super::families::FAMILIES;
use super::normalize::{Normalizer, Rewrite};
use super::words::{Behavior, Prefix, Step};
use super::{Tokenizer, json};

/// Finding a SentencePiece token's merges is quadratic in its length. Real ones are under 100.
const MAX_PIECE_BYTES: usize = 512;

/// Everything that a GGUF file says about its tokens. Each field is a `tokenizer.ggml.*` key.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct GgufVocabulary {
    /// `model`: "gpt2" for byte-level BPE, "llama" for SentencePiece.
    pub model: String,
    /// `pre`: the name of a byte-level model's pre-tokenizer.
    pub pre: Option<String>,
    /// `tokens`, indexed by id.
    pub tokens: Vec<String>,
    /// `token_type`. Empty if every token is normal.
    pub token_types: Vec<i32>,
    /// `scores`: SentencePiece makes the token with the highest first.
    pub scores: Vec<f32>,
    /// `merges` of a byte-level model, each `left right`.
    pub merges: Vec<String>,
    /// `bos_token_id`.
    pub bos: Option<u32>,
    /// `eos_token_id`.
    pub eos: Option<u32>,
    /// `unknown_token_id`.
    pub unknown: Option<u32>,
    /// `add_bos_token`.
    pub add_bos: Option<bool>,
    /// `add_space_prefix`.
    pub add_space_prefix: Option<bool>,
}

impl GgufVocabulary {
    pub(super) fn describe(self) -> Result<Description> {
        self.check()?;
        let key = |name| move |error: Error| error.at(format_args!("tokenizer.ggml.{name}"));
        let mut tokens = typed_tokens(self.tokens, &self.token_types).map_err(key("token_type"))?;
        let mut merging = Merging::default();
        let (alphabet, normalizer, steps, default_bos, wants_bos);
        match self.model.as_str() {
            "gpt2" => {
                let name = self.pre.as_deref().unwrap_or("default");
                let family = FAMILIES.iter().find(|family| family.names.contains(&name));
                let family = family.ok_or_else(|| key("pre")(unknown_family(name)))?;
                merging.merges = listed_merges(self.merges).map_err(key("merges"))?;
                merging.whole_words = family.whole_words;
                (alphabet, normalizer) = (Alphabet::ByteLevel, Normalizer::default());
                (steps, default_bos, wants_bos) = (family.steps(), None, family.bos);
            }
            "llama" => {
                merging.merges = scored_merges(&tokens, &self.scores).map_err(key("scores"))?;
                let unknown = tokens.iter().position(|each| each.kind == Kind::Unknown);
                merging.unknown = self.unknown.or(unknown.map(|id| id as u32));
                (merging.byte_fallback, merging.fuse_unknown) = (true, true);
                alphabet = Alphabet::SentencePiece;
                normalizer = Normalizer::sentence_piece(self.add_space_prefix.unwrap_or(true));
                let second_token = (tokens.len() > 1).then_some(1);
                (steps, default_bos, wants_bos) = (Vec::new(), second_token, true);
            }
            other => {
                let error = unsupported(format!("the tokenizer model {}", quoted(other)));
                return Err(key("model")(error));
            }
        }
        // Some converters leave these two typed as text, and a user could then spell them.
        for id in [self.bos, self.eos].into_iter().flatten() {
            let token = &mut tokens[id as usize];
            if token.kind == Kind::UserDefined {
                token.kind = Kind::Control;
            }
        }
        let wants_bos = self.add_bos.unwrap_or(wants_bos);
        Ok(Description {
            added: added_tokens(&tokens),
            bos: self.bos.or(default_bos).filter(|_| wants_bos),
            tokens,
            merging,
            normalizer,
            steps,
            alphabet,
        })
    }

    fn check(&self) -> Result<()> {
        let size = self.tokens.len();
        check_size(size).map_err(|error| error.at("tokenizer.ggml.tokens"))?;
        let lists = [
            ("token_type", self.token_types.len()),
            ("scores", self.scores.len()),
        ];
        for (name, length) in lists {
            if length != 0 && length != size {
                let error = invalid(format!("there are {length} entries for {size} tokens"));
                return Err(error.at(format_args!("tokenizer.ggml.{name}")));
            }
        }
        for (name, id) in [
            ("bos", self.bos),
            ("eos", self.eos),
            ("unknown", self.unknown),
        ] {
            if let Some(id) = id.filter(|&id| id as usize >= size) {
                let error = invalid(format!("token {id} is outside the vocabulary of {size}"));
                return Err(error.at(format_args!("tokenizer.ggml.{name}_token_id")));
            }
        }
        Ok(())
    }

    /// Describes a tokenizer.json for a model with `size` logits, padding with unused tokens.
    /// `eos` is left to the caller, and so is `bos` if the tokenizer doesn't add one.
    ///
    /// A tokenizer that GGUF can't express is refused, but for two losses that all published GGUFs
    /// share: NFC normalisation is dropped, and a SentencePiece model that puts a space only at the
    /// very start also gets one after each control token.
    pub fn from_tokenizer_json(json: &str, size: usize) -> Result<Self> {
        let mut description = json::describe(json)?;
        check_size(size)?;
        if description.tokens.len() > size {
            return Err(invalid(format!(
                "the tokenizer has {} tokens but the model has only {size}",
                description.tokens.len()
            )));
        }
        let mut added = description.added.iter();
        if added.any(|token| token.lstrip || token.rstrip || token.single_word) {
            return Err(inexpressible(
                "added tokens that depend on what is beside them",
            ));
        }
        description.tokens.resize(size, Token::default());
        let mut this = match description.alphabet {
            Alphabet::ByteLevel => Self::byte_level(&description)?,
            Alphabet::SentencePiece => Self::sentence_piece(&description)?,
        };
        this.bos = description.bos;
        this.add_bos = Some(description.bos.is_some());
        this.unknown = description.merging.unknown;
        for (id, token) in description.tokens.into_iter().enumerate() {
            this.token_types.push(token.kind as i32);
            this.tokens.push(match token.kind {
                Kind::Unused => format!("[PAD{id}]"),
                _ => token.text,
            });
        }
        // Never write a vocabulary that won't load.
        Tokenizer::from_gguf(this.clone())?;
        Ok(this)
    }

    fn byte_level(description: &Description) -> Result<Self> {
        let merging = &description.merging;
        if !matches!(description.normalizer.0[..], [] | [Rewrite::Nfc]) {
            return Err(inexpressible("this normalizer"));
        }
        let mut families = FAMILIES.iter();
        let family = families
            .find(|each| {
                each.whole_words == merging.whole_words && each.steps() == description.steps
            })
            .ok_or_else(|| inexpressible("this pre-tokenizer"))?;
        let merges = merging.merges.iter();
        Ok(Self {
            model: "gpt2".into(),
            pre: Some(family.names[0].into()),
            merges: merges
                .map(|(left, right)| format!("{left} {right}"))
                .collect(),
            add_space_prefix: Some(false),
            ..Self::default()
        })
    }

    fn sentence_piece(description: &Description) -> Result<Self> {
        let (normalizer, merging) = (&description.normalizer, &description.merging);
        // Gemma splits at spaces after replacing them all, which does nothing.
        let idle_split = Step::split(" ", Behavior::MergedWithPrevious);
        let unsplit = description.steps.iter().all(|step| *step == idle_split);
        let space_prefix = match description.steps[..] {
            [Step::Metaspace(prefix)] if normalizer.is_empty() => prefix != Prefix::Never,
            _ if unsplit && *normalizer == Normalizer::sentence_piece(true) => true,
            _ if unsplit && *normalizer == Normalizer::sentence_piece(false) => false,
            _ => return Err(inexpressible("this normalizer and pre-tokenizer")),
        };

        let mut first_ranks = HashMap::new();
        for (rank, (left, right)) in merging.merges.iter().enumerate() {
            first_ranks.entry(format!("{left}{right}")).or_insert(rank);
        }
        let score = |token: &Token| first_ranks.get(&token.text).map_or(0.0, |&at| -(at as f32));
        let scores: Vec<f32> = description.tokens.iter().map(score).collect();
        let listed: HashSet<_> = merging.merges.iter().collect();
        let implied = scored_merges(&description.tokens, &scores)?;
        if !merging.byte_fallback
            || merging.whole_words
            || !implied.iter().all(|merge| listed.contains(merge))
        {
            return Err(inexpressible(
                "merges that are neither byte-level nor SentencePiece's",
            ));
        }
        Ok(Self {
            model: "llama".into(),
            pre: Some("default".into()),
            scores,
            add_space_prefix: Some(space_prefix),
            ..Self::default()
        })
    }
}

fn typed_tokens(texts: Vec<String>, types: &[i32]) -> Result<Vec<Token>> {
    let typed = |(id, text): (usize, String)| {
        let kind = match types.get(id) {
            _ if text.is_empty() => Kind::Unused,
            None | Some(1) => Kind::Normal,
            Some(2) => Kind::Unknown,
            Some(3) => Kind::Control,
            Some(4) => Kind::UserDefined,
            Some(0 | 5) => Kind::Unused,
            Some(6) => Kind::Byte,
            Some(other) => return Err(invalid(format!("token {id} has the unknown type {other}"))),
        };
        Ok(Token { text, kind })
    };
    texts.into_iter().enumerate().map(typed).collect()
}

fn added_tokens(tokens: &[Token]) -> Vec<AddedToken> {
    let added = |(id, token): (u32, &Token)| {
        matches!(
            token.kind,
            Kind::Unknown | Kind::Control | Kind::UserDefined
        )
        .then(|| AddedToken {
            id,
            control: !token.kind.is_text(),
            ..AddedToken::default()
        })
    };
    (0..).zip(tokens).filter_map(added).collect()
}

fn listed_merges(lines: Vec<String>) -> Result<Vec<(String, String)>> {
    let mut merges = Vec::with_capacity(lines.len());
    for line in lines {
        let malformed = || invalid(format!("{} is not two tokens and a space", quoted(&line)));
        merges.push(split_merge(&line).ok_or_else(malformed)?);
    }
    Ok(merges)
}

/// SentencePiece joins any two neighbours that make a token, best score first. As a list of
/// merges, that is every way to cut a token into two others.
fn scored_merges(tokens: &[Token], scores: &[f32]) -> Result<Vec<(String, String)>> {
    if scores.len() != tokens.len() || scores.iter().any(|score| score.is_nan()) {
        return Err(invalid(
            "SentencePiece needs a number as each token's score",
        ));
    }
    let pieces = tokens.iter().zip(scores);
    let pieces = pieces.filter(|(token, _)| token.kind == Kind::Normal);
    let known: HashSet<&str> = pieces.clone().map(|(token, _)| &*token.text).collect();
    let mut merges = Vec::new();
    for (Token { text, .. }, &score) in pieces {
        if text.len() > MAX_PIECE_BYTES {
            let fault = format!("{} is over {MAX_PIECE_BYTES} bytes long", quoted(text));
            return Err(invalid(fault));
        }
        for (cut, _) in text.char_indices().skip(1) {
            let (left, right) = text.split_at(cut);
            if known.contains(left) && known.contains(right) {
                merges.push((score + 0.0, left, right));
            }
        }
    }
    // Among equal scores SentencePiece takes the leftmost pair, so the left token keeps growing.
    let lengths = |left: &str, right: &str| Reverse((left.len(), right.len()));
    merges.sort_by(|a, b| (b.0.total_cmp(&a.0)).then(lengths(a.1, a.2).cmp(&lengths(b.1, b.2))));
    let owned = |(_, left, right): (f32, &str, &str)| (left.to_owned(), right.to_owned());
    Ok(merges.into_iter().map(owned).collect())
}

fn unknown_family(name: &str) -> Error {
    if name != "default" {
        return unsupported(format!("the pre-tokenizer {}", quoted(name)));
    }
    Code::ModelUnsupported.error(
        "the file doesn't name its pre-tokenizer, and a guess would tokenise wrongly; convert the \
         model again with a current converter",
    )
}

fn inexpressible(what: &str) -> Error {
    Code::ModelUnsupported.error(format!(
        "GGUF has no way to describe {what}; run the model from its safetensors folder instead"
    ))
}
