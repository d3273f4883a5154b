//! A loaded model, which steps generations through its back end.

use std::rc::Rc;

use tokenrail_error::Result;
use tokenrail_models::Model;
use tokenrail_plan::Backend;

use crate::constraint::Compiled;
use crate::conversation::Chat;
use crate::generation::Generation;
use crate::history::History;
use crate::lexicon::Lexicon;
use crate::outcome::Event;
use crate::trace::KeptFiles;

/// A model on a back end.
pub struct Engine {
    pub(crate) model: Model,
    pub(crate) backend: Box<dyn Backend>,
    /// A missing or broken template only matters to requests that have messages.
    pub(crate) chat: Result<Chat>,
    pub(crate) lexicon: Rc<Lexicon>,
    /// The constraint of the last request that had one.
    pub(crate) last_compiled: Option<Compiled>,
    /// The tokens whose keys and values the back end's cache holds, from slot 0.
    pub(crate) cached: Vec<u32>,
    pub(crate) history: History,
    pub(crate) files: Option<Box<dyn KeptFiles>>,
    /// How many steps have been submitted.
    pub(crate) steps: u64,
    /// The most tokens of a prompt in one step.
    pub(crate) stride: usize,
}

impl Engine {
    /// Takes a back end into which the model's weights have been written.
    pub fn new(model: Model, backend: Box<dyn Backend>) -> Result<Self> {
        let chat = Chat::new(model.text());
        let markup = chat.as_ref().map(Chat::markup).unwrap_or_default();
        Ok(Self {
            lexicon: Rc::new(Lexicon::new(model.text(), model.plan().tokens, &markup)),
            chat,
            model,
            backend,
            last_compiled: None,
            cached: Vec::new(),
            history: History::default(),
            files: None,
            steps: 0,
            stride: usize::MAX,
        })
    }

    /// Has each step read at most so many tokens of a prompt, so that on a slow device the caller
    /// gets its turn in good time.
    pub fn set_stride(&mut self, tokens: usize) {
        self.stride = tokens.max(1);
    }

    /// How many tokens the cache holds.
    pub fn cached_tokens(&self) -> usize {
        self.cached.len()
    }

    /// Runs one step: a batch of the prompt, or one or more new tokens. Call it until it gives
    /// [`Event::Result`] or an error. Neither an error nor dropping the future harms the engine.
    pub async fn advance(&mut self, generation: &mut Generation) -> Result<Vec<Event>> {
        let mut events = Vec::new();
        if let Some(error) = &generation.failure {
            return Err(error.clone());
        }
        if generation.ended.is_none()
            && let Err(error) = self.progress(generation, &mut events).await
        {
            // Whatever spoilt this step may be in the cache.
            self.cached.clear();
            // Twice, since this future may be dropped in between.
            generation.failure = Some(error.clone());
            return Err(generation.failure.insert(self.explain(error).await).clone());
        }
        if let Some(notes) = &mut generation.notes {
            events.extend(notes.pending.drain(..).map(Event::Token));
        }
        if let Some(reason) = generation.ended {
            let result = generation.finish(reason, &mut events);
            events.push(Event::Result { result });
            self.last_compiled = generation.compiled.take().or(self.last_compiled.take());
        }
        Ok(events)
    }
}
