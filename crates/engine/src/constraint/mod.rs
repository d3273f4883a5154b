//! What a request allows the reply to be, and compiling that.

pub(crate) mod checker;
pub(crate) mod form;
pub(crate) mod masks;
pub(crate) mod shapes;

use std::sync::{Arc, Mutex};

use serde_json::Value;
use tokenrail_error::{Code, Error, Result};
use tokenrail_grammar::{Grammar, GrammarBuilder, JsonOptions, Matcher};
use tokenrail_parts::GRAMMARS;

use crate::lexicon::{Lexicon, set};
use crate::request::json_text::parse_json;
use crate::request::{Request, invalid};
use crate::tools::{Calls, Readers};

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
        if let Some(Value::String(text)) = &request.schema {
            let parse = || parse_json(text, Code::ConstraintInvalid).map_err(|e| e.at("schema"));
            request.schema = Some(GRAMMARS.call(parse)?);
        }
        if request.schema.as_ref().is_some_and(is_wrapper) {
            let message = "this only wraps a schema, and would allow any JSON. Give the inner one";
            return Err(invalid(message).at("schema"));
        }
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

    pub(crate) fn schema(&self) -> Option<&Value> {
        match self {
            Self::Schema(schema) => Some(schema),
            _ => None,
        }
    }

    pub(crate) fn compile(&self, json: &JsonOptions) -> Result<Grammar> {
        let in_grammar = |error: Error| error.at("grammar");
        match self {
            Self::Schema(schema) => {
                Grammar::json_schema_with(schema, json).map_err(|e| e.at("schema"))
            }
            Self::Regex(pattern) => Grammar::regex(pattern).map_err(|e| e.at("regex")),
            Self::Lark(source) => GRAMMARS.call(|| Grammar::lark(source).map_err(in_grammar)),
            Self::Gbnf(source) => GRAMMARS.call(|| Grammar::gbnf(source).map_err(in_grammar)),
        }
    }
}

/// Whether it is OpenAI's `{name, schema}`, whose keys mean nothing to JSON Schema.
fn is_wrapper(schema: &Value) -> bool {
    let keys = ["name", "description", "strict", "schema", "json_schema"];
    let wraps = schema["schema"].is_object() || schema["json_schema"].is_object();
    let mut own = schema.as_object().into_iter().flatten();
    wraps && own.all(|(key, _)| keys.contains(&key.as_str()))
}

pub(crate) fn json_options(any_order: bool) -> JsonOptions {
    let mut options = JsonOptions::default();
    options.any_order = any_order;
    options
}

/// A constraint that is ready to use.
pub(crate) struct Compiled {
    /// What it was compiled from, as text: two schemas that differ only in the order of their
    /// properties are equal as values, but not as constraints.
    source: String,
    pub(crate) grammar: Arc<Grammar>,
    pub(crate) matcher: Matcher,
    pub(crate) readers: Arc<Readers>,
}

/// The constraints of the last requests that had one, oldest first, with their warm caches: an
/// agent sends the same tools every turn.
#[derive(Default)]
pub(crate) struct Recent(Mutex<Vec<Compiled>>);

impl Recent {
    fn take(&self, source: &str) -> Option<Compiled> {
        let mut all = self.0.lock().ok()?;
        let index = all.iter().position(|other| other.source == source)?;
        Some(all.remove(index))
    }

    /// Adds one, and forgets the oldest if there are then more than `most`.
    pub(crate) fn keep(&self, compiled: Option<Compiled>, most: usize) {
        let Ok(mut all) = self.0.lock() else { return };
        all.extend(compiled);
        if all.len() > most {
            all.remove(0);
        }
    }
}

impl Compiled {
    /// Takes one of `recent` if it is the same constraint.
    pub(crate) fn new(
        answer: Option<&Answer>,
        calls: Option<&Calls>,
        json: &JsonOptions,
        lexicon: &Lexicon,
        recent: &Recent,
    ) -> Result<Option<Self>> {
        let source = format!("{answer:?}{calls:?}{json:?}");
        if let Some(mut compiled) = recent.take(&source) {
            compiled.matcher.reset();
            return Ok(Some(compiled));
        }
        let (grammar, readers) = match (calls, answer) {
            (Some(calls), _) => compile_calls(answer, calls, json)?,
            (None, Some(answer)) => (answer.compile(json)?, Readers::new()),
            (None, None) => return Ok(None),
        };
        let grammar = Arc::new(grammar);
        let vocabulary = lexicon.vocabulary()?;
        grammar.check_vocabulary(&vocabulary)?;
        Ok(Some(Self {
            source,
            matcher: Matcher::new(Arc::clone(&grammar), vocabulary),
            grammar,
            readers: Arc::new(readers),
        }))
    }

    /// Replaces `mask` with the tokens that may come next. `is_tag` says whether a marker's name
    /// would be a tag of the call syntax here.
    pub(crate) fn write_mask(
        &mut self,
        mask: &mut Vec<u32>,
        lexicon: &Lexicon,
        is_tag: &dyn Fn(&[u8]) -> bool,
    ) {
        mask.clear();
        mask.extend(self.matcher.mask());
        // A marker's name is fair text for a string, but the control token is not.
        let is_text = |&&id: &&u32| !is_tag(lexicon.bytes(id));
        let forbidden = lexicon.markers.iter().filter(is_text);
        forbidden.for_each(|&id| set(mask, id, false));
    }
}

/// The grammar of a reply that may hold calls, or of just the calls if the rest is free text.
fn compile_calls(
    answer: Option<&Answer>,
    calls: &Calls,
    json: &JsonOptions,
) -> Result<(Grammar, Readers)> {
    let mut builder = GrammarBuilder::new();
    let (mut start, readers) = calls.rule(&mut builder, json, answer.is_some())?;
    match answer {
        None => {}
        Some(answer) if calls.required => drop(answer.compile(json)?),
        Some(Answer::Schema(schema)) => {
            let answer = builder
                .json_schema_with(schema, json)
                .map_err(|e| e.at("schema"))?;
            start = builder.choice(&[start, answer]);
        }
        Some(_) => {
            return Err(invalid(
                "a call can't be told apart from an answer under a regex or grammar. \
                 Use a schema, or set the tool choice to none or required",
            ));
        }
    }
    Ok((builder.finish(start)?, readers))
}
