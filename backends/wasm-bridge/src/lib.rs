//! A back end in another address space, such as a second WebAssembly module.
//!
//! A [`Client`] turns each use of the `Backend` trait into a message, and a [`Server`] carries it
//! out. Both come from one build, so the messages are no stored format.

#![forbid(unsafe_code)]

mod client;
mod server;

use std::borrow::Cow;
use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tokenrail_plan::{BufferId, CacheId, Piece, Plan, Ready, Row, StateId, Step, Wanted, WeightId};

pub use client::{Client, Transport};
pub use server::Server;

/// The back end that is meant, and what it is to do.
type Message<'a> = (u32, Call<'a>);

/// Each gets floats in reply, often none.
#[derive(Serialize, Deserialize)]
enum Call<'a> {
    Create(Arc<Plan>),
    Free,
    /// The payload is rows, from this one on.
    WriteWeight(WeightId, usize),
    /// Gives the logits.
    Run(SentStep<'a>, Vec<Wanted>),
    /// Gives one value if it could.
    CopySlots(usize, usize, Range<usize>),
    Resize(Cow<'a, [usize]>),
    /// Gives their bytes, four to a value.
    ReadPieces(Cow<'a, [Piece]>),
    /// The payload is their bytes.
    WritePieces(Cow<'a, [Piece]>),
    RunOp(SentStep<'a>, usize),
    ReadBuffer(BufferId, usize),
    /// Gives each slot's key and then its value.
    ReadCache(CacheId, Range<usize>),
    ReadState(StateId, u32),
}

#[derive(Serialize, Deserialize)]
struct SentStep<'a> {
    rows: Cow<'a, [Row]>,
    outputs: Cow<'a, [u32]>,
    ready: Cow<'a, [Ready]>,
    is_draft: bool,
}

impl<'a> SentStep<'a> {
    fn new(step: Step<'a>) -> Self {
        Self {
            rows: step.rows.into(),
            outputs: step.outputs.into(),
            ready: step.ready.into(),
            is_draft: step.is_draft,
        }
    }

    fn into_owned(self) -> SentStep<'static> {
        SentStep {
            rows: self.rows.into_owned().into(),
            outputs: self.outputs.into_owned().into(),
            ready: self.ready.into_owned().into(),
            is_draft: self.is_draft,
        }
    }

    fn step(&self) -> Step<'_> {
        Step {
            ready: &self.ready,
            is_draft: self.is_draft,
            ..Step::new(&self.rows, &self.outputs)
        }
    }
}
