//! What a request allows the reply to be, and compiling that.

use std::sync::Arc;

use serde_json::Value;
use tokenrail_error::{Code, Result};
use tokenrail_grammar::{Grammar, GrammarBuilder, Vocabulary};
use tokenrail_models::Text;

use crate::request::{Request, invalid};
use crate::tools::Calls;

/// The form that an answer has to take.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Answer {
    Schema(Value),
    Regex(String),
    Lark(String),
    Gbnf(String),
}

impl Answer {
    /// Takes the request's one constraint out of it.
    pub(crate) fn take(request: &mut Request) -> Result<Option<Self>> {
        let all = [
            request.schema.take().map(Self::Schema),
            request.regex.take().map(Self::Regex),
            request.lark.take().map(Self::Lark),
            request.gbnf.take().map(Self::Gbnf),
        ];
        let mut given = all.into_iter().flatten();
        match (given.next(), given.next()) {
            (answer, None) => Ok(answer),
            _ => Err(invalid("give one schema, regex or grammar, not several")),
        }
    }

    pub(crate) fn compile(&self) -> Result<Grammar> {
        match self {
            Self::Schema(schema) => Grammar::json_schema(schema).map_err(|e| e.at("schema")),
            Self::Regex(pattern) => Grammar::regex(pattern).map_err(|e| e.at("regex")),
            Self::Lark(source) => Grammar::lark(source).map_err(|e| e.at("grammar")),
            Self::Gbnf(source) => Grammar::gbnf(source).map_err(|e| e.at("grammar")),
        }
    }
}

/// The grammar of a reply, or of its calls if the rest is free text. `None` if all of it is free.
pub(crate) fn compile(answer: Option<&Answer>, calls: Option<&Calls>) -> Result<Option<Grammar>> {
    let Some(calls) = calls else {
        return answer.map(Answer::compile).transpose();
    };
    let mut builder = GrammarBuilder::new();
    let mut start = calls.rule(&mut builder)?;
    match answer {
        None => {}
        Some(answer) if calls.required => drop(answer.compile()?),
        Some(Answer::Schema(schema)) => {
            let answer = builder.json_schema(schema).map_err(|e| e.at("schema"))?;
            start = builder.choice(&[start, answer]);
        }
        Some(_) => {
            return Err(invalid(
                "a call can't be told apart from an answer under a regex or grammar. \
                 Use a schema, or set the tool choice to none or required",
            ));
        }
    }
    builder.finish(start).map(Some)
}

/// The mask engine's view of a tokenizer, for a model with `size` logits.
pub(crate) fn vocabulary(text: &Text, size: usize) -> Result<Arc<Vocabulary>> {
    let known = |id: &u32| (*id as usize) < size;
    let ends: Vec<u32> = text.end_tokens.iter().copied().filter(known).collect();
    if ends.is_empty() {
        let message = "the model names no end token, so constrained output could never end";
        return Err(Code::ModelInvalid.error(message));
    }
    let tokens = (0..size as u32).map(|id| text.tokenizer.token_bytes(id));
    Vocabulary::new(tokens, &ends).map(Arc::new)
}

pub(crate) fn allows(mask: &[u32], token: u32) -> bool {
    let word = mask.get(token as usize / 32);
    word.is_some_and(|word| word >> (token % 32) & 1 == 1)
}

pub(crate) fn forbid(mask: &mut [u32], token: u32) {
    if let Some(word) = mask.get_mut(token as usize / 32) {
        *word &= !(1 << (token % 32));
    }
}
