//! Conversations, tool calls and constrained generation.
//!
//! The engine knows no back end and does no I/O. A front end opens a [`Model`], writes its weights
//! into a back end, and hands both to an [`Engine`]. Each [`Request`] then becomes a [`Generation`],
//! a state machine that [`Engine::advance`] moves on by one step at a time, so that the caller can
//! stream, yield or stop between any two steps. [`Engine::advance_together`] has several share each
//! forward pass.

#![forbid(unsafe_code)]

mod ahead;
mod checker;
mod constraint;
mod conversation;
mod cursor;
mod draft;
mod embedding;
mod engine;
mod escape;
mod generation;
mod habits;
mod hash;
mod history;
mod inspect;
mod key;
mod lanes;
mod lexicon;
mod listed;
mod long_integers;
mod loops;
mod masks;
mod message;
mod notes;
mod outcome;
mod outside;
mod prefill;
mod reasoning;
mod recall;
mod reply;
mod request;
mod sample;
mod scores;
mod search;
mod snapshots;
mod start;
mod step;
mod tools;
mod trace;
mod turns;
mod variables;
mod verify;
mod withdraw;

pub use checker::Checker;
pub use embedding::Embedding;
pub use engine::Engine;
pub use generation::Generation;
pub use inspect::{ChatReport, Inspection};
pub use long_integers::keep_long_integers;
pub use masks::Masks;
pub use notes::{Candidate, Origin, TokenNote};
pub use outcome::{Continued, Event, FinishReason, Outcome, ToolCall, Usage};
pub use request::{OnLimit, Request, ToolChoice};
pub use start::{RenderedPrompt, Starter};
pub use tokenrail_conformance::{Blame, Fault, OpTrace, Trace};
pub use tokenrail_error::{Code, Error, Result};
pub use tokenrail_models::inspect::Inspector;
pub use tokenrail_models::{LoadOptions, Model, Source, Text, conversion_type, gpu_batch};
pub use tokenrail_plan::{Backend, CacheFormat, Plan, Row, Step};
pub use tokenrail_quant::Format;
pub use tokenrail_text::decode_text;
pub use tokenrail_weights::Files;
