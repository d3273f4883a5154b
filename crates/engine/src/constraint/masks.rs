//! The mask engine alone, for logits that some other runtime computes.

use std::sync::Arc;

use tokenrail_error::Result;
use tokenrail_grammar::{Grammar, Matcher, Vocabulary};
use tokenrail_text::{decode_text, token_bytes};

use crate::constraint::{Answer, json_options};
use crate::request::{Request, invalid};

/// A vocabulary, against which constraints are compiled.
pub struct Masks(Arc<Vocabulary>);

impl Masks {
    /// From each token's bytes, in order of id. A control token has none.
    pub fn from_tokens<'a>(tokens: impl Iterator<Item = &'a [u8]>, ends: &[u32]) -> Result<Self> {
        let tokens = (0..)
            .zip(tokens)
            .map(|(id, bytes)| (!bytes.is_empty() && !ends.contains(&id)).then_some(bytes));
        Ok(Self(Arc::new(Vocabulary::new(tokens, ends)?)))
    }

    /// From the text of a tokenizer.json.
    pub fn from_tokenizer(json: &str, ends: &[u32]) -> Result<Self> {
        let tokens = token_bytes(&decode_text(json.as_bytes())?)?;
        Self::from_tokens(tokens.iter().map(Vec::as_slice), ends)
    }

    /// How many tokens there are.
    pub fn size(&self) -> usize {
        self.0.len()
    }

    /// Compiles the constraint of a request.
    pub fn compile(&self, mut request: Request) -> Result<(Arc<Grammar>, Matcher)> {
        let answer = Answer::take(&mut request)?;
        let answer = answer.ok_or_else(|| invalid("give a `schema`, `regex`, `lark` or `gbnf`"))?;
        let grammar = Arc::new(answer.compile(&json_options(request.any_order))?);
        grammar.check_vocabulary(&self.0)?;
        Ok((
            Arc::clone(&grammar),
            Matcher::new(grammar, Arc::clone(&self.0)),
        ))
    }
}
