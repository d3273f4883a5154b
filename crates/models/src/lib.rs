//! Architectures as per-layer data, lowered to a plan.
//!
//! A family (`families/`) reads a `config.json` or GGUF metadata into an `Architecture`: a list of
//! layers, each naming its mixer and feed-forward. `lower` turns any architecture into a plan, and
//! `roles` knows what each kind of file calls the weights. Float and quantised files share all of it.

#![forbid(unsafe_code)]

mod architecture;
mod blank;
mod checkpoint;
mod convert;
mod families;
pub mod inspect;
mod json;
mod lower;
mod model;
mod reread;
mod roles;
mod synthetic;
mod text;

pub use checkpoint::Source;
pub use convert::convert;
pub use model::{LoadOptions, Model};
pub use synthetic::{Shape, write_random_weights};
pub use text::Text;
