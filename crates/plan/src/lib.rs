//! Fused ops, the back-end trait and the scalar reference.
//!
//! A model is lowered once to a [`Plan`]: an immutable list of already-fused [`Op`]s over weights,
//! activation buffers and key-value caches. A [`Backend`] prepares whatever it needs from the plan,
//! and from then on a [`Step`] changes only data. [`Interpreter`] defines what every op computes,
//! and [`Reference`] makes a back end of it.
//!
//! Activations are rows of `f32`, one row for each token of the step.

#![forbid(unsafe_code)]

mod backend;
mod builder;
mod interpreter;
mod op;
mod plan;
mod reference;
mod rope;

pub use backend::{Backend, LocalFuture, Probe, Row, Slot, Step, Wanted};
pub use builder::PlanBuilder;
pub use interpreter::{Interpreter, WeightRows};
pub use op::{Activation, BufferId, CacheId, Input, Norm, Op, Projection, RopeId, WeightId};
pub use plan::{Buffer, Cache, Limits, Plan, Weight};
pub use reference::Reference;
pub use rope::{Pairing, Rope};
