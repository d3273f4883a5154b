//! GGUF, versions 2 and 3, little-endian: typed metadata, a table of tensors, then their bytes.

mod metadata;
mod read;
mod write;

pub use metadata::{FromValue, Metadata, Value};
pub use read::Gguf;
pub use write::{Entry, Writer};

use tokenrail_quant::Format;

const MAGIC: &[u8; 4] = b"GGUF";
const ALIGNMENT_KEY: &str = "general.alignment";
const DEFAULT_ALIGNMENT: u32 = 32;

/// ggml's tensor types by id, so that those we lack can be named. Empty ones are retired.
const TENSOR_TYPES: [&str; 40] = [
    "F32", "F16", "Q4_0", "Q4_1", "", "", "Q5_0", "Q5_1", "Q8_0", "Q8_1", "Q2_K", "Q3_K", "Q4_K",
    "Q5_K", "Q6_K", "Q8_K", "IQ2_XXS", "IQ2_XS", "IQ3_XXS", "IQ1_S", "IQ4_NL", "IQ3_S", "IQ2_S",
    "IQ4_XS", "I8", "I16", "I32", "I64", "F64", "IQ1_M", "BF16", "", "", "", "TQ1_0", "TQ2_0", "",
    "", "", "MXFP4",
];

/// The value of `general.file_type` for a file that is mostly of this format.
pub fn file_type(format: Format) -> u32 {
    match format {
        Format::F32 => 0,
        Format::F16 => 1,
        Format::Q4_0 => 2,
        Format::Q8_0 => 7,
        Format::BF16 => 32,
    }
}
