//! The mask engine through its public interface. It is one binary because each costs a link.
#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used)]

mod cases;
mod corpus;
mod distinct;
mod field_types;
mod formats;
mod generated;
mod interface;
mod notations;
mod python;
mod quotes;
mod refusals;
mod scale;
mod spacing;
mod support;
