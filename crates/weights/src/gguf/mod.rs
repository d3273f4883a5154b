//! GGUF, versions 2 and 3, little-endian: typed metadata, a table of tensors, then their bytes.

mod metadata;
mod read;
mod split;
mod types;
mod write;

pub use metadata::{FromValue, Metadata, Value};
pub use read::Gguf;
pub use split::Split;
pub use write::{Entry, Writer};

use tokenrail_quant::Format;

const MAGIC: &[u8; 4] = b"GGUF";
const ALIGNMENT_KEY: &str = "general.alignment";
const DEFAULT_ALIGNMENT: u32 = 32;

/// The value of `general.file_type` for a file that is mostly of this format.
pub fn file_type(format: Format) -> u32 {
    match format {
        Format::F32 => 0,
        Format::F16 => 1,
        Format::Q4_0 => 2,
        Format::Q4_1 => 3,
        Format::Q8_0 => 7,
        Format::Q5_0 => 8,
        Format::Q5_1 => 9,
        Format::Q2_K => 10,
        Format::Q3_K => 11,
        Format::Q4_K => 15,
        Format::Q5_K => 16,
        Format::Q6_K => 18,
        Format::IQ4_NL => 25,
        Format::IQ4_XS => 30,
        Format::BF16 => 32,
        Format::MXFP4 => 38,
        // No file has these. This is llama.cpp's value for one that does not say.
        Format::IQ3_S_FLAT
        | Format::IQ3_XXS_FLAT
        | Format::IQ2_FLAT
        | Format::IQ1_M_FLAT
        | Format::IQ2_XXS_FLAT
        | Format::IQ1_S_FLAT => 1024,
    }
}
