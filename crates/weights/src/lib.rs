//! GGUF and safetensors readers and a GGUF writer.
//!
//! Nothing here touches a disk or a network: bytes come through [`Files`]. Opening a file reads
//! only its header, and checks every count and offset in it against the file's size. Tensors then
//! stream through a few MiB at a time, so a model never has to sit whole in memory.

#![forbid(unsafe_code)]

mod checksum;
mod files;
pub mod gguf;
mod health;
mod impostor;
mod packing;
pub mod safetensors;
mod scales;
mod table;
mod tensor;

pub use checksum::Verifying;
pub use files::{Files, KeptFile, read_whole};
pub use health::Health;
pub use packing::Packing;
pub use scales::{Scales, join_scales};
pub use table::{Listed, Table};
pub use tensor::{RowReader, Tensor};

#[cfg(test)]
mod tests;
