//! Architectures as per-layer data, lowered to a plan.
//!
//! A family (`families/`) reads a `config.json` or GGUF metadata into an `Architecture`: a list of
//! layers, each describing its mixer and feed-forward. `lower` turns any architecture into a plan,
//! and `roles` knows what each kind of file calls the weights. Float and quantised files share it all.
//! `vision` does the same for image encoders.

#![forbid(unsafe_code)]

mod adapter;
mod architecture;
mod assistant;
mod batch;
mod binder;
mod binding;
mod blank;
mod checkpoint;
mod convert;
mod families;
pub mod inspect;
mod json;
mod lower;
mod mixture;
mod model;
mod on_demand;
mod parts;
mod pooling;
mod roles;
mod rotation;
mod scaled;
mod synthetic;
mod text;
mod vision;
mod weights;

pub use adapter::{Adapter, AdapterHeader, Adapters};
pub use assistant::Assistant;
pub use batch::gpu_batch;
pub use checkpoint::Source;
pub use convert::convert;
pub use mixture::conversion_type;
pub use model::{Capacity, LoadOptions, Model};
pub use pooling::{Classifier, Pooled, Pooling, Prompts, Scale};
pub use synthetic::{Shape, write_random_weights};
pub use text::{Sampling, Text};
pub use vision::{Layout, Patches, Sight, Vision};
pub use weights::Weights;
