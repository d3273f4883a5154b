//! For tests: what those of several crates share. It depends on no back end.

#![allow(clippy::unwrap_used, reason = "a panic is how a test fails")]

mod files;
pub mod heap;
pub mod plans;
mod random_model;
mod scripts;
mod setup;
pub mod steps;

pub use files::{Data, Folder, constraint_cases, fixture, json_lines, reference_script};
pub use random_model::RandomModel;
pub use scripts::run_script;
pub use setup::{provided, skip, variable};
