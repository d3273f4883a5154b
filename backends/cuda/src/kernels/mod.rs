//! From the files in `shaders/cuda` to images that the driver loads.

mod library;
mod nvrtc;
mod source;
mod store;

use tokenrail_error::Result;

pub(crate) use nvrtc::Compiler;
pub(crate) use source::{
    Ending, FEW_ROWS, Family, HEADS, Operation, PADDED_HEADS, SPLIT_SLOTS, TILE, TILE_ROWS, WARPS,
};
pub(crate) use store::Store;

/// Compiles every kernel for an architecture, such as 75 for compute capability 7.5. It needs NVRTC
/// but no driver. Gives each module's name and the compiler's log, which lists what its kernels use.
pub fn compile_all(architecture: i32) -> Result<Vec<(String, String)>> {
    let compiler = Compiler::open(architecture, i32::MAX)?;
    let compile = |family: Family| {
        let (_, log) = compiler.compile(&family.source(), &["--ptxas-options=-v"])?;
        Ok((format!("{family:?}"), log))
    };
    Family::all(architecture).map(compile).collect()
}
