//! From the files in `shaders/cuda` to images that the driver loads.

mod library;
mod nvrtc;
mod source;
mod store;

use tokenrail_error::Result;

pub(crate) use nvrtc::Compiler;
pub(crate) use source::{
    Ending, FEW_ROWS, Family, HEADS, MOST_STRIPES, Operation, PADDED_HEADS, SPLIT_SLOTS, TILE,
    TILE_ROWS, WARPS,
};
pub(crate) use store::Store;

/// A module as NVRTC made it.
#[derive(Debug)]
pub struct Compiled {
    /// Such as `Matrix(Q4_0)`.
    pub name: String,
    /// Its machine code.
    pub image: Vec<u8>,
    /// The compiler's, which lists what each kernel uses.
    pub log: String,
}

/// Compiles the modules whose names are `wanted` for an architecture, such as 75 for compute
/// capability 7.5. It needs NVRTC but no driver.
pub fn compile(architecture: i32, wanted: impl Fn(&str) -> bool) -> Result<Vec<Compiled>> {
    let compiler = Compiler::open(architecture, i32::MAX)?;
    let compile = |(name, family): (String, Family)| {
        let (image, log) = compiler.compile(&family.source(), &["--ptxas-options=-v"])?;
        Ok(Compiled { name, image, log })
    };
    let named = Family::all(architecture).map(|family| (format!("{family:?}"), family));
    named
        .filter(|(name, _)| wanted(name))
        .map(compile)
        .collect()
}
