//! A tokenizer in the terms of GGUF's `tokenizer.ggml.*` metadata.

use std::cmp::Reverse;
use std::collections::HashSet;

use tokenrail_error::{Code, Error, Result};
use tokenrail_order::Order;
use tokenrail_parts::UNIGRAM;

use super::added::AddedToken;
use super::character_map::CharacterMap;
use super::description::{
    Alphabet, Description, Frame, Kind, MAX_PIECE_BYTES, METASPACE, Merging, Method, Token,
    check_size, invalid, looks_like_control, quoted, split_merge, unsupported,
};
use super::families::FAMILIES;
use super::normalize::{Normalizer, Rewrite};
use super::unigram::Unigram;
use super::wordpiece::{self, WORD_CHARACTERS, WordPiece};
use super::words::{Behavior, Prefix, Step};

/// Everything that a GGUF file says about its tokens. Most fields are `tokenizer.ggml.*` keys.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct GgufVocabulary {
    /// `model`: "gpt2" for byte-level BPE, "llama" or "gemma4" for SentencePiece, "bert" for
    /// WordPiece, "t5" for Unigram.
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
    /// `add_eos_token`.
    pub add_eos: Option<bool>,
    /// `seperator_token_id`, so spelled, which ends a WordPiece model's text.
    pub separator: Option<u32>,
    /// `normalizer.nfc`.
    pub nfc: Option<bool>,
    /// `normalizer.lowercase`, for WordPiece.
    pub lowercase: Option<bool>,
    /// `normalizer.strip_accents`, for WordPiece.
    pub strip_accents: Option<bool>,
    /// `precompiled_charsmap`: Unigram's rules for normalising text.
    pub character_map: Vec<u8>,
    /// `remove_extra_whitespaces`, for Unigram.
    pub squeezes_spaces: Option<bool>,
    /// The other tokens that end a reply, such as `eot_token_id`.
    pub ends: Vec<u32>,
    /// `general.name`, the only sign in llama.cpp's files that a vocabulary is Phi-3's.
    pub name: Option<String>,
    /// The tokens that swallow the white space before them.
    pub strip_left: Vec<u32>,
    /// The tokens that swallow the white space after them.
    pub strip_right: Vec<u32>,
}

impl GgufVocabulary {
    pub(super) fn describe(mut self) -> Result<Description> {
        self.check()?;
        let texts = std::mem::take(&mut self.tokens);
        let tokens = typed_tokens(texts, &self.token_types).map_err(key("token_type"))?;
        let mut description = match (self.model.as_str(), self.pre.as_deref()) {
            ("gemma4", _) | ("gpt2", Some("gemma4")) => self.gemma4(tokens)?,
            ("gpt2", _) => self.byte_level(tokens)?,
            ("llama", _) => self.sentence_piece(tokens)?,
            ("bert", _) => self.word_piece(tokens)?,
            ("t5", _) => UNIGRAM.call(|| self.unigram(tokens))?,
            (other, _) => {
                let error = unsupported(format!("the tokenizer model {}", quoted(other)));
                return Err(key("model")(error));
            }
        };
        if self.nfc == Some(true) {
            description.normalizer.0.insert(0, Rewrite::Nfc);
        }
        self.add_tokens(&mut description);
        Ok(description)
    }

    fn byte_level(&mut self, tokens: Vec<Token>) -> Result<Description> {
        let name = self.pre.as_deref().unwrap_or("default");
        let family = FAMILIES.iter().find(|family| family.names.contains(&name));
        let family = family.ok_or_else(|| key("pre")(unknown_family(name)))?;
        Ok(Description {
            tokens,
            added: Vec::new(),
            method: Method::Merging(Merging {
                merges: self.take_merges()?,
                whole_words: family.whole_words,
                ..Merging::default()
            }),
            normalizer: Normalizer::default(),
            steps: family.steps(),
            alphabet: Alphabet::ByteLevel,
            frame: self.frame(self.bos, family.bos),
        })
    }

    fn sentence_piece(&self, tokens: Vec<Token>) -> Result<Description> {
        let merges = scored_merges(&tokens, &self.scores).map_err(key("scores"))?;
        let second_token = (tokens.len() > 1).then_some(1);
        let frame = self.frame(self.bos.or(second_token), true);
        Ok(self.with_merges(tokens, merges, self.add_space_prefix.unwrap_or(true), frame))
    }

    /// SentencePiece with its merges listed.
    fn gemma4(&mut self, tokens: Vec<Token>) -> Result<Description> {
        // The first of these files wrongly say that no BOS is wanted.
        self.add_bos = None;
        let merges = self.take_merges()?;
        Ok(self.with_merges(tokens, merges, false, self.frame(self.bos, true)))
    }

    fn with_merges(
        &self,
        tokens: Vec<Token>,
        merges: Vec<(String, String)>,
        space_prefix: bool,
        frame: Frame,
    ) -> Description {
        let unknown = tokens.iter().position(|each| each.kind == Kind::Unknown);
        Description {
            tokens,
            added: Vec::new(),
            method: Method::Merging(Merging {
                merges,
                unknown: self.unknown.or(unknown.map(|id| id as u32)),
                fuse_unknown: true,
                byte_fallback: true,
                whole_words: false,
            }),
            normalizer: Normalizer::sentence_piece(space_prefix),
            steps: Vec::new(),
            alphabet: Alphabet::SentencePiece,
            frame,
        }
    }

    fn word_piece(&self, mut tokens: Vec<Token>) -> Result<Description> {
        tokens.iter_mut().for_each(wordpiece::from_gguf_spelling);
        // Older files leave some of these ids unstated.
        let find = |id: Option<u32>, name: &str| {
            let named = || Some(tokens.iter().position(|each| each.text == name)? as u32);
            let missing = || key("tokens")(invalid(format!("there is no {name} token")));
            id.or_else(named).ok_or_else(missing)
        };
        let lowercase = self.lowercase.unwrap_or(true);
        Ok(Description {
            added: Vec::new(),
            method: Method::WordPiece(WordPiece {
                unknown: find(self.unknown, "[UNK]")?,
                word_characters: WORD_CHARACTERS,
            }),
            normalizer: wordpiece::normalizer(self.strip_accents.unwrap_or(lowercase), lowercase),
            steps: wordpiece::steps(),
            alphabet: Alphabet::WordPiece,
            frame: Frame {
                before: vec![find(self.bos, "[CLS]")?],
                after: vec![find(self.separator.or(self.eos), "[SEP]")?],
                pair: None,
            }
            .with_pair(false),
            tokens,
        })
    }

    fn unigram(&mut self, tokens: Vec<Token>) -> Result<Description> {
        let unknown = tokens.iter().position(|each| each.kind == Kind::Unknown);
        let unknown = self.unknown.or(unknown.map(|id| id as u32));
        let scores = self.scores.iter().copied().map(f64::from).collect();
        let map = CharacterMap::new(std::mem::take(&mut self.character_map))?;
        self.add_eos.get_or_insert(true);
        let flags = [self.squeezes_spaces, self.add_space_prefix];
        let [squeezes, space_prefix] = flags.map(|flag| flag == Some(true));
        Ok(Description {
            method: Method::Unigram(Unigram::new(&tokens, scores, unknown)?),
            tokens,
            added: Vec::new(),
            normalizer: Normalizer(Vec::from_iter(map.map(Rewrite::Map))),
            steps: unigram_steps(squeezes, space_prefix),
            alphabet: Alphabet::SentencePiece,
            // Older files don't say, and a model that has such a token wants it.
            frame: self.frame(self.bos, true),
        })
    }

    fn take_merges(&mut self) -> Result<Vec<(String, String)>> {
        listed_merges(std::mem::take(&mut self.merges)).map_err(key("merges"))
    }

    fn frame(&self, bos: Option<u32>, usually_added: bool) -> Frame {
        Frame {
            before: Vec::from_iter(bos.filter(|_| self.add_bos.unwrap_or(usually_added))),
            after: Vec::from_iter(self.eos.filter(|_| self.add_eos == Some(true))),
            pair: None,
        }
        .with_pair(true)
    }

    /// Lists the tokens that are found whole.
    fn add_tokens(&self, description: &mut Description) {
        let name = self.name.as_deref().unwrap_or_default().to_lowercase();
        let is_phi3 = self.model == "llama" && (name.contains("phi-3") || name.contains("phi3"));
        let set = |ids: &[u32]| ids.iter().copied().collect::<HashSet<u32>>();
        let (left, right) = (set(&self.strip_left), set(&self.strip_right));
        let mut declared = set(&self.ends);
        declared.extend(self.bos.into_iter().chain(self.eos));
        for (id, token) in (0..).zip(&mut description.tokens) {
            // Some converters leave these typed as text, and a user could then spell them.
            if token.kind == Kind::UserDefined && declared.contains(&id) {
                token.kind = Kind::Control;
            }
            if matches!(
                token.kind,
                Kind::Unknown | Kind::Control | Kind::UserDefined
            ) {
                description.added.push(AddedToken {
                    id,
                    control: !token.kind.is_text(),
                    normalized: description.alphabet == Alphabet::WordPiece,
                    single_word: false,
                    lstrip: left.contains(&id),
                    rstrip: right.contains(&id) || (is_phi3 && strips_in_phi3(&token.text)),
                });
            }
        }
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
            ("seperator", self.separator),
        ] {
            if let Some(id) = id.filter(|&id| id as usize >= size) {
                let error = invalid(format!("token {id} is outside the vocabulary of {size}"));
                return Err(error.at(format_args!("tokenizer.ggml.{name}_token_id")));
            }
        }
        Ok(())
    }
}

/// Where spaces are squeezed, each word gets one in front.
pub(super) fn unigram_steps(squeezes: bool, space_prefix: bool) -> Vec<Step> {
    let prefix = match squeezes || space_prefix {
        true => Prefix::Always,
        false => Prefix::Never,
    };
    let mut steps = Vec::from_iter(squeezes.then(Step::at_white_space));
    steps.push(Step::Metaspace(prefix));
    steps.push(Step::split(METASPACE, Behavior::MergedWithNext));
    steps
}

/// Whether one of Phi-3's added tokens swallows the white space after it.
pub(super) fn strips_in_phi3(text: &str) -> bool {
    !matches!(text, "<unk>" | "<s>" | "<|endoftext|>")
}

fn key(name: &str) -> impl Fn(Error) -> Error {
    move |error| error.at(format_args!("tokenizer.ggml.{name}"))
}

fn typed_tokens(texts: Vec<String>, types: &[i32]) -> Result<Vec<Token>> {
    let typed = |(id, text): (usize, String)| {
        let kind = match types.get(id) {
            _ if text.is_empty() => Kind::Unused,
            // Some converters give their padding other types.
            _ if text.starts_with("[PAD") && text == padding(id) => Kind::Unused,
            None | Some(1 | 4) if looks_like_control(&text) => Kind::Control,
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

/// The spelling of an id that the tokenizer doesn't use.
pub(super) fn padding(id: usize) -> String {
    format!("[PAD{id}]")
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
pub(super) fn scored_merges(tokens: &[Token], scores: &[f32]) -> Result<Vec<(String, String)>> {
    if scores.len() != tokens.len() || scores.iter().any(|score| score.is_nan()) {
        return Err(invalid(
            "SentencePiece needs a number as each token's score",
        ));
    }
    let pieces = tokens.iter().zip(scores);
    // A user-defined token is found before any merging, unless the text spells it with spaces.
    let pieces = pieces.filter(|(token, _)| match token.kind {
        Kind::UserDefined => token.text.contains(METASPACE),
        kind => kind == Kind::Normal,
    });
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
    merges.order_by(|a, b| (b.0.total_cmp(&a.0)).then(lengths(a.1, a.2).cmp(&lengths(b.1, b.2))));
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
