//! Conversations, tool calls and constrained generation.
//!
//! The engine knows no back end and does no I/O. A front end opens a [`Model`], writes its weights
//! into a back end, and hands both to an [`Engine`]. Each [`Request`] then becomes a [`Generation`],
//! a state machine that [`Engine::advance`] moves on by one step at a time, so that the caller can
//! stream, yield or stop between any two steps. [`Engine::advance_together`] has several share each
//! forward pass.

#![forbid(unsafe_code)]

mod batch;
mod cache;
mod constraint;
mod decode;
mod diagnose;
mod drafter;
mod engine;
mod hash;
mod images;
mod lexicon;
mod prompt;
mod reply;
mod request;
mod tools;

pub use batch::{Batch, BatchRequest, LabelScore, Ranked, Results, Task};
pub use cache::shelf::{Shelf, Shelved};
pub use constraint::checker::Checker;
pub use constraint::masks::Masks;
pub use decode::generation::Generation;
pub use diagnose::inspect::{ChatReport, Inspection};
pub use drafter::{Clock, Drafter};
pub use engine::Engine;
pub use images::parts::{ImageUrl, image_url};
pub use prompt::omitted::Shortened;
pub use reply::outcome::{Continued, Event, FinishReason, Outcome, ToolCall, Usage};
pub use reply::quotes::Quote;
pub use reply::token_notes::{Candidate, Origin, TokenNote};
pub use request::json_text::parse_json;
pub use request::long_integers::keep_long_integers;
pub use request::start::{RenderedPrompt, Starter};
pub use request::{OnLimit, OnOverflow, Persist, Request, ToolChoice};
pub use tokenrail_conformance::{Blame, Fault, OpTrace, Trace};
pub use tokenrail_error::{Code, Error, Result};
pub use tokenrail_image::{ImageFile, Picture, Size, digest_of_pixels, on_white};
pub use tokenrail_models::inspect::Inspector;
pub use tokenrail_models::{
    Adapter, AdapterHeader, Assistant, Capacity, LoadOptions, Model, Source, Text, Vision,
    conversion_type, gpu_batch,
};
pub use tokenrail_plan::{Backend, CacheFormat, LocalFuture, Plan, Row, Step};
pub use tokenrail_quant::Format;
pub use tokenrail_text::{decode_text, splits_at_newlines};
pub use tokenrail_weights::Files;
