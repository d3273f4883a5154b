//! The kernels.

use tokenrail_plan::{CacheFormat, Gating};
use tokenrail_quant::Format;

use crate::{Control, Form, Linear};

/// Lanes in a workgroup of a kernel that only passes along rows.
pub const COPY_LANES: u32 = 64;
/// Cached keys are stored in pages of this many slots.
pub const PAGE_SLOTS: u32 = 32;
/// A row that sees no more slots is not split, since the merge would cost more than it saves.
pub const UNSPLIT_SLOTS: u32 = 128;
/// A step's rows are put in tiles of so many, for attention.
pub const TILE_ROWS: u32 = 32;
/// The slots that any attention workgroup takes at a time divide this.
pub const TILE_SLOTS: u32 = 128;
/// Picks of one expert that a workgroup takes together.
pub const TILE_PICKS: u32 = 4;
/// Stands for the start of a vector that an op lacks.
pub const NO_VECTOR: u32 = u32::MAX;

/// One compute shader. Equal kernels have equal source.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Kernel {
    /// Copies rows out of a table.
    Gather {
        /// The table's.
        format: Format,
        /// Whether it adds the rows of positions, or copies those of tokens.
        positions: bool,
    },
    /// Normalises rows.
    Normalise,
    /// Passes values through a function.
    Map,
    /// Gathers the rows whose output is wanted.
    Select,
    /// Makes an input ready for a product.
    Prepare {
        /// Whether it is RMS-normalised.
        normed: bool,
        /// What it becomes.
        form: Form,
    },
    /// Applies weights to an input.
    Linear(Linear),
    /// Multiplies values by their gates.
    Gate(Gating),
    /// The same, with both held within a limit.
    ClampedGate,
    /// Clears the columns that are not of a row's adapter.
    KeepAdapter,
    /// Copies a slice of each group of a row.
    Splice,
    /// Rotates heads in place.
    Turn,
    /// Picks each row's experts.
    Route,
    /// Puts the picks of each expert in tiles of [`TILE_PICKS`].
    Group,
    /// Applies the picked experts. It is a matvec of one pick, or of a tile, and does not add.
    Experts(Linear),
    /// Adds its expert's biases to the result of each pick.
    AddBiases,
    /// Sums the results of each row's picks.
    Blend,
    /// Convolves each value with those of earlier rows.
    Convolve,
    /// Runs the gated delta rule.
    Delta {
        /// Values in a key.
        key_size: u32,
    },
    /// Runs the selective scan.
    Scan {
        /// Values in a key.
        key_size: u32,
    },
    /// Rotates queries and keys, and fills the cache.
    Rotate {
        /// Values in a head.
        head_size: u32,
        /// The cache's.
        format: CacheFormat,
        /// Whether queries and keys are normalised first.
        normed: bool,
        /// Whether a pair is two neighbours, or one value from each half of the head.
        adjacent: bool,
    },
    /// Attends for each row that is in no tile, over the cache or one split of it.
    Attend {
        /// Values in a head.
        head_size: u32,
        /// The cache's.
        format: CacheFormat,
        /// Query heads for each workgroup: one to four that share a cached head.
        heads: u32,
        /// Whether scores have biases by distance, or sinks.
        learned: bool,
    },
    /// The same for tiles of rows. A workgroup takes one head of [`Kernel::prefill_rows`] rows.
    Prefill {
        /// Values in a head.
        head_size: u32,
        /// The cache's.
        format: CacheFormat,
        /// Whether scores have biases by distance, or sinks.
        learned: bool,
    },
    /// Copies slots of a cache.
    CopySlots {
        /// Values in a head.
        head_size: u32,
        /// The cache's.
        format: CacheFormat,
    },
    /// Does something round a step that is no op.
    Control(Control),
    /// Joins the splits of an attention.
    Merge {
        /// Values in a head.
        head_size: u32,
    },
}

impl Kernel {
    /// Rows for each workgroup of [`Kernel::Prefill`]. The sums of the largest heads would not fit
    /// in registers for a whole tile.
    pub fn prefill_rows(head_size: u32) -> u32 {
        TILE_ROWS / head_size.div_ceil(256)
    }
}
