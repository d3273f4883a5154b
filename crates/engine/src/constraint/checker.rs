//! Tests constraints against texts without generating.

use std::sync::Arc;

use serde::Deserialize;
use serde_json::{Value, json};
use tokenrail_error::Result;
use tokenrail_grammar::{Matcher, Vocabulary};
use tokenrail_models::Text;

use crate::constraint::{Answer, json_options};
use crate::hash::Hash;
use crate::lexicon::{Lexicon, allows};
use crate::request::invalid;
use crate::request::long_integers::keep_long_integers;

/// The end token of [`Vocabulary::bytes`].
const BYTES_END: u32 = 256;

/// Answers the lines of `tokenrail match`. A text matches when the masks that generation would use
/// allow each of its tokens, and then the end.
pub struct Checker {
    model: Option<(Text, Lexicon)>,
    vocabulary: Arc<Vocabulary>,
    end: u32,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Line {
    kind: Kind,
    source: Value,
    texts: Vec<String>,
    #[serde(default)]
    digests: bool,
    #[serde(default)]
    any_order: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Kind {
    JsonSchema,
    Regex,
    Lark,
    Gbnf,
}

impl Checker {
    /// Checks with a model's tokens, or else with one token for each byte.
    pub fn new(text: Option<Text>) -> Result<Self> {
        let Some(text) = text else {
            return Ok(Self {
                model: None,
                vocabulary: Arc::new(Vocabulary::bytes()),
                end: BYTES_END,
            });
        };
        let lexicon = Lexicon::new(&text, text.tokenizer.len(), "");
        Ok(Self {
            vocabulary: lexicon.vocabulary()?,
            end: text.end_tokens.first().copied().unwrap_or_default(),
            model: Some((text, lexicon)),
        })
    }

    /// Turns `{"kind", "source", "texts"}` into `{"matches"}` or `{"error"}`. With `"digests": true`
    /// there is also, for each text, a hash of every mask along it, to compare two builds by.
    pub fn check_line(&self, line: &str) -> String {
        let answer = self.check(line);
        let answer = answer.unwrap_or_else(|error| json!({ "error": error }));
        answer.to_string()
    }

    fn check(&self, line: &str) -> Result<Value> {
        let line = keep_long_integers(line)?;
        let line: Line = serde_json::from_str(&line).map_err(|error| invalid(error.to_string()))?;
        let source = || match line.source.as_str() {
            Some(source) => Ok(source.to_owned()),
            None => Err(invalid("`source` must be a string for this kind")),
        };
        let answer = match line.kind {
            Kind::JsonSchema => Answer::Schema(line.source.clone()),
            Kind::Regex => Answer::Regex(source()?),
            Kind::Lark => Answer::Lark(source()?),
            Kind::Gbnf => Answer::Gbnf(source()?),
        };
        let grammar = answer.compile(&json_options(line.any_order))?;
        let mut matcher = Matcher::new(Arc::new(grammar), Arc::clone(&self.vocabulary));
        let (mut matches, mut digests) = (Vec::new(), Vec::new());
        for text in &line.texts {
            matcher.reset();
            let mut hash = Hash::EMPTY;
            let mut allowed = |matcher: &mut Matcher, token| {
                let mask = matcher.mask();
                if line.digests {
                    hash = hash.add(mask);
                }
                allows(mask, token)
            };
            matches.push(self.tokens(text).is_some_and(|tokens| {
                let step = |token| allowed(&mut matcher, token) && matcher.advance(token);
                tokens.into_iter().all(step) && allowed(&mut matcher, self.end)
            }));
            matcher.check_ambiguity()?;
            digests.push(format!("{:016x}", hash.0));
        }
        Ok(match line.digests {
            true => json!({ "matches": matches, "digests": digests }),
            false => json!({ "matches": matches }),
        })
    }

    /// The tokenizer's own split where that gives back the text, and otherwise any that does.
    fn tokens(&self, text: &str) -> Option<Vec<u32>> {
        let Some((Text { tokenizer, .. }, lexicon)) = &self.model else {
            return Some(text.bytes().map(u32::from).collect());
        };
        let exact = |tokens: &Vec<u32>| {
            let pieces = tokens.iter().filter_map(|&id| tokenizer.token_bytes(id));
            pieces.flatten().eq(text.as_bytes())
        };
        let encoded = tokenizer.encode(text).ok().filter(exact);
        encoded.or_else(|| lexicon.spell(text.as_bytes()))
    }
}
