//! Fused ops, the back-end trait and the scalar reference.
//!
//! A model is lowered once to a [`Plan`]: an immutable list of already-fused [`Op`]s over weights,
//! activation buffers, key-value caches and recurrent states. A [`Backend`] prepares whatever it needs from the plan,
//! and from then on a [`Step`] changes only data. [`Interpreter`] defines what every op computes,
//! and [`Reference`] makes a back end of it.
//!
//! Activations are rows of `f32`, one row for each token of the step.

#![forbid(unsafe_code)]

mod attention;
mod backend;
mod builder;
mod chooser;
mod draft;
mod ids;
mod interpreter;
mod keeper;
mod operands;
mod ops;
mod plan;
mod questions;
mod reference;
mod rooms;
mod rope;
mod sharing;
mod step;

pub use attention::{Cache, CacheFormat, Distances, Reach, Scoring};
pub use backend::{Backend, LocalFuture, Probe, Rounding, RowSource, Slot, Traits};
pub use builder::PlanBuilder;
pub use chooser::{Chooser, Pending, Question, Ticket};
pub use draft::{Block, DraftStep};
pub use ids::{BufferId, CacheId, RopeId, StateId, WeightId};
pub use interpreter::{Interpreter, WeightRows};
pub use keeper::{Keeper, Piece};
pub use operands::Ids;
pub use ops::*;
pub use plan::{Buffer, Limits, Plan, Weight};
pub use questions::{Asked, LogitsRow, Questioner};
pub use reference::Reference;
pub use rooms::{Kept, Rooms};
pub use rope::{Growth, LongRope, Pairing, Rope};
pub use step::{Placing, Ready, Row, Step, Wanted};
pub use tokenrail_sampler::{Ask, Shortlist};
