//! A loaded model, which steps generations through its back end.

use std::sync::Arc;

use tokenrail_error::Result;
use tokenrail_models::{Capacity, Model};
use tokenrail_plan::Backend;

use crate::cache::lanes::Lanes;
use crate::cache::shelf::Store;
use crate::decode::generation::Generation;
use crate::decode::run_ahead::Ahead;
use crate::diagnose::trace::KeptFiles;
use crate::drafter::Drafter;
use crate::images::encode::Eyes;
use crate::reply::outcome::Event;
use crate::request::Request;
use crate::request::start::{RenderedPrompt, Starter};

/// A model on a back end.
pub struct Engine {
    pub(crate) model: Model,
    pub(crate) backend: Box<dyn Backend>,
    pub(crate) eyes: Option<Box<Eyes>>,
    pub(crate) drafter: Option<Box<Drafter>>,
    pub(crate) starter: Arc<Starter>,
    pub(crate) lanes: Lanes,
    pub(crate) ahead: Option<Ahead>,
    pub(crate) files: Option<Box<dyn KeptFiles>>,
    pub(crate) store: Option<Store>,
    pub(crate) passes: u64,
    /// The most tokens of a prompt in one step.
    pub(crate) stride: usize,
    /// The tokens whose work a step of an image encoder may take.
    pub(crate) image_stride: usize,
}

impl Engine {
    /// Takes a back end into which the model's weights have been written.
    pub fn new(model: Model, backend: Box<dyn Backend>) -> Result<Self> {
        Ok(Self {
            starter: Arc::new(Starter::new(&model)),
            lanes: Lanes::new(&model, backend.traits().rewind),
            ahead: None,
            model,
            backend,
            eyes: None,
            drafter: None,
            files: None,
            store: None,
            passes: 0,
            stride: usize::MAX,
            image_stride: usize::MAX,
        })
    }

    /// Frees the room that the back end was made with, so that the cache takes memory only as it fills.
    pub async fn give_back_room(&mut self) -> Result<()> {
        match self.model.plan().first_room {
            Some(_) => self.resize().await,
            None => Ok(()),
        }
    }

    /// The model, for which an image encoder can be opened.
    pub fn model(&self) -> &Model {
        &self.model
    }

    /// What turns requests into generations. Another thread may use it while this one steps.
    pub fn starter(&self) -> Arc<Starter> {
        Arc::clone(&self.starter)
    }

    /// See [`Starter::start`].
    pub fn start(&self, request: Request) -> Result<Generation> {
        self.starter.start(request)
    }

    /// See [`Starter::render`].
    pub fn render(&self, request: Request) -> Result<RenderedPrompt> {
        self.starter.render(request)
    }

    /// Has each step do about the work of so many tokens of a prompt, so that on a slow device the
    /// caller gets its turn in good time. A step may still read `least` tokens, for a back end that
    /// gives the caller turns in the middle of it.
    pub fn set_stride(&mut self, tokens: usize, least: usize) {
        self.image_stride = tokens.max(1);
        self.stride = self.image_stride.max(least);
    }

    /// How many tokens the cache holds.
    pub fn cached_tokens(&self) -> usize {
        self.lanes.all.iter().map(|lane| lane.cached.len()).sum()
    }

    /// How many tokens of its prompt a generation has behind it, those from the cache included.
    pub fn prompt_read(&self, generation: &Generation) -> usize {
        let all = generation.usage.prompt_tokens;
        match generation.is_running() {
            true => self.lanes.held(generation).min(all),
            false => all,
        }
    }

    /// How many forward passes have been started.
    pub fn passes(&self) -> u64 {
        self.passes
    }

    /// The most tokens of prompt and reply together.
    pub fn context(&self) -> usize {
        self.model.context()
    }

    /// What the cache may hold.
    pub fn capacity(&self) -> Capacity {
        self.model.capacity()
    }

    /// Values in an embedding, or logits of a token.
    pub fn output_width(&self) -> usize {
        let plan = self.model.plan();
        plan[plan.output].width
    }

    /// Runs one step: some of an image, a batch of the prompt, or one or more new tokens. Call it
    /// until it gives [`Event::Result`] or an error.
    /// Neither an error nor dropping the future harms the engine, but
    /// a dropped future takes its events with it.
    ///
    /// If another generation has taken its place in the cache, it goes on to its next token, or two
    /// long prompts that take turns would undo each other's work for ever.
    pub async fn advance(&mut self, generation: &mut Generation) -> Result<Vec<Event>> {
        let displaced = generation.standing.is_some() && self.lanes.current(generation).is_none();
        generation.rests = false;
        let (len, mut events) = (generation.tokens.len(), Vec::new());
        loop {
            events.extend(self.step(&mut [generation]).await.into_iter().flatten());
            if !(displaced && generation.tokens.len() == len && generation.is_running()) {
                return self.sum_up(generation, events);
            }
        }
    }

    /// Runs one forward pass for several generations, and gives what [`Self::advance`] would for
    /// each. Those past the model's `sequences`, its memory or the pass's room wait with no events.
    pub async fn advance_together(
        &mut self,
        generations: &mut [&mut Generation],
    ) -> Vec<Result<Vec<Event>>> {
        let events = self.step(generations).await;
        let pairs = generations.iter_mut().zip(events);
        pairs.map(|(g, events)| self.sum_up(g, events)).collect()
    }

    fn sum_up(
        &mut self,
        generation: &mut Generation,
        mut events: Vec<Event>,
    ) -> Result<Vec<Event>> {
        if let Some(error) = &generation.failure {
            return Err(error.clone());
        }
        if let Some(notes) = &mut generation.notes {
            events.extend(notes.pending.drain(..).map(Event::Token));
        }
        if let Some(part) = generation.probation.as_ref().map(|it| it.part) {
            part.enter(|| generation.review(&mut events))?;
        }
        if let Some(reason) = generation.ended {
            self.note_lasting(generation);
            let result = generation.finish(reason, &mut events);
            events.push(Event::Result { result });
            (self.starter.recent).keep(generation.compiled.take(), self.lanes.all.len());
        }
        Ok(events)
    }
}
