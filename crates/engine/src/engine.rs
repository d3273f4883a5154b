//! A loaded model: starts generations and steps them through its back end.

use std::sync::Arc;

use tokenrail_error::{Code, Result};
use tokenrail_grammar::{Matcher, Vocabulary};
use tokenrail_models::Model;
use tokenrail_plan::{Backend, Row, Step};
use tokenrail_sampler::Sampler;

use crate::constraint::{self, Answer};
use crate::conversation::Chat;
use crate::generation::Generation;
use crate::hash::Hash;
use crate::outcome::{Event, Usage};
use crate::reply::Reply;
use crate::request::{Request, invalid};
use crate::tools::{Calls, Syntax};

/// OpenAI's limit is 4.
const MAX_STOPS: usize = 256;
const MAX_STOP_BYTES: usize = 4096;

/// What a matcher was compiled from, as text: two schemas that differ only in the order of their
/// properties are equal as values, but not as constraints.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct ConstraintKey(String);

/// The last request's matcher with its warm caches. An agent sends the same tools every turn.
struct Compiled {
    key: ConstraintKey,
    matcher: Matcher,
    warnings: Vec<String>,
}

/// A model on a back end.
pub struct Engine {
    model: Model,
    backend: Box<dyn Backend>,
    /// A missing or broken template only matters to requests that have messages.
    chat: Result<Chat>,
    /// Built by the first constrained request.
    vocabulary: Option<Arc<Vocabulary>>,
    compiled: Option<Compiled>,
    /// Allows every token that the tokenizer has. A model may have spare logits beyond them.
    free_mask: Vec<u32>,
    /// The tokens whose keys and values the back end's cache holds, from slot 0.
    cached: Vec<u32>,
}

impl Engine {
    /// Takes a back end into which the model's weights have been written.
    pub fn new(model: Model, backend: Box<dyn Backend>) -> Result<Self> {
        let logits = model.plan().tokens;
        let mut free_mask = vec![0; logits.div_ceil(32)];
        for token in 0..logits.min(model.text().tokenizer.len()) {
            free_mask[token / 32] |= 1 << (token % 32);
        }
        Ok(Self {
            chat: Chat::new(model.text()),
            model,
            backend,
            vocabulary: None,
            compiled: None,
            free_mask,
            cached: Vec::new(),
        })
    }

    /// Checks a request, compiles its constraint and renders its prompt. Whatever is wrong with a
    /// request is refused here, before any work on the back end.
    pub fn start(&mut self, mut request: Request) -> Result<Generation> {
        let answer = Answer::take(&mut request)?;
        let syntax = self.chat.as_ref().map_or(Syntax::GENERIC, |c| c.syntax);
        let calls = Calls::of(&request, syntax)?;
        check_stops(&request.stop, answer.is_some())?;
        let settings = request.sampling();
        let seed = [settings.seed as u32, (settings.seed >> 32) as u32];
        let sampler = Sampler::new(settings, self.model.plan().tokens)?;

        let key = ConstraintKey(format!("{answer:?}{calls:?}"));
        let compiled = self.compile(&key, answer.as_ref(), calls.as_ref())?;
        let (matcher, warnings) = compiled.map(|c| (c.matcher, c.warnings)).unzip();
        let tokens = self.encode(&mut request, calls.as_ref())?;
        let call_ids = Hash::EMPTY.add(&seed).add(&tokens);
        Ok(Generation {
            usage: Usage {
                prompt_tokens: tokens.len(),
                ..Usage::default()
            },
            begun: false,
            budget: self.budget(tokens.len(), request.max_tokens)?,
            tokens,
            sampler,
            reply: Reply::new(
                matcher,
                answer.as_ref(),
                calls.as_ref(),
                &request.stop,
                call_ids,
            ),
            key,
            warnings: warnings.unwrap_or_default(),
            mask: Vec::new(),
            ended: None,
        })
    }

    /// Runs one step: a batch of the prompt, or one new token. Call it until it gives
    /// [`Event::Result`] or an error. Neither an error nor dropping the future harms the engine.
    pub async fn advance(&mut self, generation: &mut Generation) -> Result<Vec<Event>> {
        let mut events = Vec::new();
        if generation.ended.is_none()
            && let Err(error) = self.step(generation, &mut events).await
        {
            // Whatever spoilt this step may be in the cache.
            self.cached.clear();
            return Err(error);
        }
        if let Some(reason) = generation.ended {
            let result = generation
                .reply
                .finish(reason, generation.usage, &mut events);
            events.push(Event::Result { result });
            if let Some(matcher) = generation.reply.take_matcher() {
                self.compiled = Some(Compiled {
                    key: generation.key.clone(),
                    matcher,
                    warnings: generation.warnings.clone(),
                });
            }
        }
        Ok(events)
    }

    async fn step(&mut self, generation: &mut Generation, events: &mut Vec<Event>) -> Result<()> {
        // The last token always runs, since its logits are wanted.
        let tokens = &generation.tokens;
        let shared = self.cached.iter().zip(&tokens[..tokens.len() - 1]);
        let start = shared.take_while(|(cached, token)| cached == token).count();
        let end = tokens.len().min(start + self.model.plan().limits.batch);
        self.cached.truncate(start);
        if !std::mem::replace(&mut generation.begun, true) {
            generation.usage.cached_tokens = start;
        }

        let row = |position: usize| Row {
            token: tokens[position],
            position: position as u32,
            first_slot: 0,
        };
        let rows: Vec<Row> = (start..end).map(row).collect();
        let last = (end == tokens.len()).then_some(rows.len() as u32 - 1);
        self.backend.submit(Step {
            rows: &rows,
            outputs: last.as_slice(),
        })?;
        if last.is_some() {
            // A GPU is at work meanwhile.
            generation.prepare(&self.free_mask);
        }
        let logits = self.backend.finish().await?;
        self.cached.extend(rows.iter().map(|row| row.token));
        match last {
            Some(_) => generation.extend(logits, self.model.text(), events),
            None => Ok(()),
        }
    }

    fn compile(
        &mut self,
        key: &ConstraintKey,
        answer: Option<&Answer>,
        calls: Option<&Calls>,
    ) -> Result<Option<Compiled>> {
        if let Some(mut compiled) = self.compiled.take_if(|compiled| compiled.key == *key) {
            compiled.matcher.reset();
            return Ok(Some(compiled));
        }
        let Some(grammar) = constraint::compile(answer, calls)? else {
            return Ok(None);
        };
        let vocabulary = match &self.vocabulary {
            Some(vocabulary) => Arc::clone(vocabulary),
            None => constraint::vocabulary(self.model.text(), self.model.plan().tokens)?,
        };
        self.vocabulary = Some(Arc::clone(&vocabulary));
        Ok(Some(Compiled {
            key: key.clone(),
            warnings: grammar.warnings().to_vec(),
            matcher: Matcher::new(Arc::new(grammar), vocabulary),
        }))
    }

    fn encode(&self, request: &mut Request, calls: Option<&Calls>) -> Result<Vec<u32>> {
        let text = self.model.text();
        let messages = std::mem::take(&mut request.messages);
        let tokens = match (&request.prompt, messages.is_empty()) {
            (None, false) => {
                let chat = self.chat.as_ref().map_err(Clone::clone)?;
                chat.encode(text, messages, calls)?
            }
            (Some(prompt), true) => {
                let mut tokens = text.tokenizer.encode(prompt)?;
                let bos = text.tokenizer.bos();
                tokens.splice(..0, bos.filter(|bos| tokens.first() != Some(bos)));
                tokens
            }
            (None, true) => return Err(invalid("there are no messages")),
            (Some(_), false) => return Err(invalid("give messages or a prompt, not both")),
        };
        let size = self.model.plan().tokens;
        match tokens.iter().max() {
            None => Err(invalid("the prompt is empty")),
            Some(&token) if token as usize >= size => Err(Code::ModelInvalid.error(format!(
                "the tokenizer made token {token}, but the model has only {size}"
            ))),
            Some(_) => Ok(tokens),
        }
    }

    fn budget(&self, prompt: usize, max_tokens: Option<u32>) -> Result<usize> {
        let (context, longest) = (self.model.plan().limits.slots, self.model.trained_context());
        if prompt >= context {
            let or_else = match prompt < longest {
                true => format!(", or load the model with a larger context (up to {longest})"),
                false => String::new(),
            };
            return Err(Code::ContextExceeded.error(format!(
                "the prompt is {prompt} tokens, which leaves no room for a reply in the context \
                 of {context}. Shorten it{or_else}"
            )));
        }
        match max_tokens {
            Some(0) => Err(invalid("the token limit must be at least 1")),
            Some(limit) => Ok((context - prompt).min(limit as usize)),
            None => Ok(context - prompt),
        }
    }
}

fn check_stops(stops: &[String], constrained: bool) -> Result<()> {
    let fits = |stop: &String| (1..=MAX_STOP_BYTES).contains(&stop.len());
    if stops.len() > MAX_STOPS || !stops.iter().all(fits) {
        Err(invalid(format!(
            "there may be {MAX_STOPS} stop strings, each of 1 to {MAX_STOP_BYTES} bytes"
        )))
    } else if constrained && !stops.is_empty() {
        Err(invalid(
            "a stop string could cut a constrained answer short. Leave one of them out",
        ))
    } else {
        Ok(())
    }
}
