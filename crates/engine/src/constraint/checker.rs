//! Tests constraints against texts without generating.

use serde::Deserialize;
use serde_json::{Value, json};
use tokenrail_error::Result;
use tokenrail_models::Text;
use tokenrail_text::Tokenizer;

use crate::constraint::{Answer, Compiled, Recent, json_options};
use crate::hash::Hash;
use crate::lexicon::{Lexicon, allows};
use crate::prompt::conversation::Chat;
use crate::request::invalid;
use crate::request::long_integers::keep_long_integers;

/// Answers the lines of `tokenrail match`. A text matches when the masks that generation would use
/// allow each of its tokens, and then the end.
pub struct Checker {
    tokenizer: Option<Tokenizer>,
    lexicon: Lexicon,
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
        let lexicon = text.as_ref().map_or_else(Lexicon::of_bytes, |text| {
            let markup = Chat::new(text).map(|chat| chat.markup());
            Lexicon::new(text, text.tokenizer.len(), &markup.unwrap_or_default())
        });
        // Tokens that serve no constraint are refused once, and not on every line.
        lexicon.vocabulary()?;
        let tokenizer = text.map(|text| text.tokenizer);
        Ok(Self { tokenizer, lexicon })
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
        let (json, lexicon) = (json_options(line.any_order), &self.lexicon);
        let compiled = Compiled::new(Some(&answer), None, &json, lexicon, &Recent::default())?;
        let mut compiled = compiled.ok_or_else(|| invalid("there is no constraint"))?;
        let (mut mask, mut matches, mut digests) = (Vec::new(), Vec::new(), Vec::new());
        for text in &line.texts {
            compiled.matcher.reset();
            let mut hash = Hash::EMPTY;
            let mut allows_any = |compiled: &mut Compiled, tokens: &[u32]| {
                // Without tools, nothing is a tag.
                compiled.write_mask(&mut mask, lexicon, &|_| false);
                if line.digests {
                    hash = hash.add(&mask);
                }
                tokens.iter().any(|&token| allows(&mask, token))
            };
            matches.push(self.tokens(text).is_some_and(|tokens| {
                let step =
                    |token| allows_any(&mut compiled, &[token]) && compiled.matcher.advance(token);
                tokens.into_iter().all(step) && allows_any(&mut compiled, &lexicon.ends)
            }));
            compiled.matcher.check_ambiguity()?;
            digests.push(format!("{:016x}", hash.0));
        }
        Ok(match line.digests {
            true => json!({ "matches": matches, "digests": digests }),
            false => json!({ "matches": matches }),
        })
    }

    /// The tokenizer's own split where that gives back the text, and otherwise any that does.
    fn tokens(&self, text: &str) -> Option<Vec<u32>> {
        let Some(tokenizer) = &self.tokenizer else {
            return Some(text.bytes().map(u32::from).collect());
        };
        let exact = |tokens: &Vec<u32>| {
            let pieces = tokens.iter().filter_map(|&id| tokenizer.token_bytes(id));
            pieces.flatten().eq(text.as_bytes())
        };
        let encoded = tokenizer.encode(text).ok().filter(exact);
        let lexicon = &self.lexicon;
        encoded.or_else(|| lexicon.spell_without(text.as_bytes(), &lexicon.markers))
    }
}
