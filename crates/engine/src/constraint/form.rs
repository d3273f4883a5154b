//! What a request's schemas come to beside masks: what the model is told, what is taken out of its
//! answer, and what it may quote.

use std::sync::Arc;

use serde_json::{Map, Value};
use tokenrail_error::Result;
use tokenrail_parts::{ANSWERS, Answers};

use crate::constraint::shapes::{Shapes, count_objects};
use crate::constraint::{Answer, Compiled, Recent, json_options};
use crate::lexicon::Lexicon;
use crate::prompt::expected::Expected;
use crate::prompt::message::{self, Role};
use crate::reply::quotes::Sources;
use crate::reply::remarks::Remarks;
use crate::reply::sieve::Sieve;
use crate::request::Request;
use crate::tools::Calls;

const OFFLINE: &str = "answers.wasm did not load, so the schema is enforced, but the model is not \
    shown it and no value is left out as made up";

#[derive(Default)]
pub(crate) struct Form {
    /// `None` if there is nothing to it.
    pub(crate) part: Option<Answers>,
    pub(crate) expected: Option<Expected>,
    pub(crate) warnings: Vec<String>,
    /// With the answer that the model is held to in place of the request's.
    shapes: Option<(Arc<Shapes>, Answer)>,
    sources: Arc<Sources>,
    has_quotes: bool,
    has_images: bool,
}

impl Form {
    pub(crate) fn of(
        request: &Request,
        answer: Option<&Answer>,
        calls: Option<&Calls>,
        labels: Option<&[String]>,
    ) -> Result<Self> {
        let schema = answer.and_then(Answer::schema);
        let tools = calls.iter().flat_map(|calls| &calls.tools);
        let mut schemas = tools.map(|tool| &tool.schema).chain(schema);
        let quotes = |object: &Map<String, Value>| object.get("x-quote") == Some(&true.into());
        let has_quotes = schemas.any(|schema| count_objects(schema, &quotes) > 0);
        let is_needed = labels.is_some() || has_quotes || request.confidence;
        if !is_needed && schema.is_none() {
            return Ok(Self::default());
        }
        match ANSWERS.here() {
            Ok(part) => part.enter(|| Self::read(part, request, schema, labels, has_quotes)),
            Err(error) if is_needed => Err(error),
            // A loaded model answers without a network.
            Err(_) => Ok(Self {
                warnings: vec![OFFLINE.to_owned()],
                ..Self::default()
            }),
        }
    }

    fn read(
        part: Answers,
        request: &Request,
        schema: Option<&Value>,
        labels: Option<&[String]>,
        has_quotes: bool,
    ) -> Result<Self> {
        let messages = message::parse_all(request.messages.clone())?;
        // The start of a reply that is given stays as it is, whatever members it has.
        let last = messages.last().filter(|it| it.role == Role::Assistant);
        let is_fresh = last.is_none_or(|last| last.content.is_empty());
        let shapes = schema.filter(|_| is_fresh).and_then(Shapes::of);
        let may_lack = shapes.as_ref().is_some_and(|it| it.0.may_lack_members());
        let expected = schema.and_then(|schema| Expected::of_schema(schema, may_lack));
        let expected = expected.or(labels.map(Expected::of_labels));
        let texts = messages.into_iter().map(|message| message.content);
        Ok(Self {
            part: Some(part),
            warnings: Vec::new(),
            expected: expected.filter(|_| request.show_schema != Some(false)),
            shapes: shapes.map(|(shapes, written)| (Arc::new(shapes), Answer::Schema(written))),
            sources: Arc::new(Sources::new(texts.chain(request.prompt.clone()).collect())),
            has_quotes,
            has_images: request.has_images(),
        })
    }

    /// Leaves nothing to quote in these messages. The others keep their indices.
    pub(crate) fn forget(&mut self, messages: &[usize]) {
        let mut texts = self.sources.texts.clone();
        for &index in messages {
            texts.get_mut(index).into_iter().for_each(String::clear);
        }
        self.sources = Arc::new(Sources::new(texts));
    }

    /// The constraint, and its warnings.
    pub(crate) fn compile(
        &mut self,
        (answer, calls): (Option<&Answer>, Option<&Calls>),
        any_order: bool,
        (lexicon, recent): (&Lexicon, &Recent),
    ) -> Result<(Option<Compiled>, Vec<String>)> {
        let mut json = json_options(any_order);
        if self.has_quotes {
            json.quotable.clone_from(&self.sources.texts);
        }
        let compile = |answer| Compiled::new(answer, calls, &json, lexicon, recent);
        let warnings_of = |it: &Option<Compiled>| {
            (it.as_ref()).map_or(Vec::new(), |it| it.grammar.warnings().to_vec())
        };
        let shaped = self
            .shapes
            .as_ref()
            .map(|(_, written)| compile(Some(written)));
        // Only the request's own schema gives errors and warnings their right places.
        match shaped {
            Some(Ok(shaped)) if warnings_of(&shaped).is_empty() => Ok((shaped, Vec::new())),
            Some(Ok(shaped)) => Ok((shaped, warnings_of(&compile(answer)?))),
            Some(Err(_)) | None => {
                let own = compile(answer)?;
                let warnings = warnings_of(&own);
                self.shapes = None;
                Ok((own, warnings))
            }
        }
    }

    /// What follows the reply, if anything does.
    pub(crate) fn remarks(&self, confidence: bool) -> Option<Remarks> {
        let part = self.part?;
        part.enter(|| {
            let shapes = self.shapes.as_ref().map(|(shapes, _)| Arc::clone(shapes));
            let shapes = shapes.filter(|shapes| shapes.may_lack_members());
            Some(Remarks {
                part,
                sieve: shapes
                    .map(|shapes| Sieve::new(shapes, Arc::clone(&self.sources), self.has_images)),
                quotable: self.has_quotes.then(|| Arc::clone(&self.sources)),
                is_weighed: confidence,
            })
        })
    }
}
