//! SIMD kernels for the CPU back end. They allocate nothing and know nothing of threads.
//!
//! A matrix is stored as *panels* of [`PANEL`] rows, interleaved so that each lane of a vector
//! belongs to a different row. A product then broadcasts its inputs and never sums across lanes,
//! and each result is the same sequence of operations however many inputs are multiplied at once.
//!
//! Three parts meet here, and each can be extended without touching the others:
//!
//! - `simd`: one file for each instruction set, behind a small trait.
//! - `formats`: how float and quantised weights lie in a panel, and their decoders.
//! - the skeletons (`product`, `chunked`, `quantise`, `attention`, `recurrent`, `rowwise`), generic over both.
//!
//! [`Kernels`] is the skeletons compiled for one instruction set. Slices of the wrong size or
//! alignment are a fault of the caller, and panic.

#![no_std]

mod attention;
mod chunked;
mod formats;
mod kernels;
mod layout;
mod page;
mod product;
mod quantise;
mod recurrent;
mod rowwise;
mod simd;

pub use attention::{
    AddBiases, Queries, SCORES, Span, finish_attention, merge_attention, partial_len,
};
pub use formats::{decode_row, pack_row};
pub use kernels::{Kernels, available, best};
pub use layout::Layout;
pub use page::{Head, PAGE, decode_slot, pack_slot, unpack_slot};
pub use recurrent::Delta;

/// Rows in a panel: with four bytes of each, a cache line.
pub const PANEL: usize = 16;
