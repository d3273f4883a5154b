//! The kernels that multiply by weights, and how they deal out their work.

use tokenrail_plan::Activation;
use tokenrail_quant::Format;

use crate::bands::UNIT;
use crate::{BAND_ROWS, COPY_LANES, Matmul, Matvec};

/// Tokens in a matmul's tile, and rows too.
pub(crate) const TILE_EDGE: u32 = 64;

/// A product of one to three weights with one input.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Linear {
    /// The format of each weight.
    pub formats: Vec<Format>,
    /// Whether the input is RMS-normalised on the way in. Never so for a matmul, whose
    /// [`Kernel::Prepare`](crate::Kernel::Prepare) does that.
    pub normed: bool,
    /// What becomes of the products.
    pub ending: Ending,
    /// How the work is dealt out.
    pub tiling: Tiling,
}

/// What a [`Linear`] kernel does with its products.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Ending {
    /// Each overwrites an output of its own.
    Store,
    /// The only one is added to the output.
    Add,
    /// The output is an activation of the first, times the second.
    Gate(Activation),
}

/// How a [`Linear`] kernel deals out its work.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Tiling {
    /// A workgroup takes one band and a few tokens. Make it with [`Tiling::matvec`].
    #[non_exhaustive]
    Matvec {
        /// Tokens for each workgroup.
        tokens: u32,
        /// The lanes that share the columns of a strip.
        across: u32,
        /// How they multiply and add.
        variant: Matvec,
    },
    /// A workgroup takes four bands and 64 tokens, through workgroup memory. Its input is what a
    /// [`Kernel::Prepare`](crate::Kernel::Prepare) left. Make it with [`Tiling::matmul`].
    #[non_exhaustive]
    Matmul {
        /// How it multiplies.
        variant: Matmul,
    },
}

/// What an input is prepared as. A matmul's tiles hold the same numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Form {
    /// `f32`.
    Floats,
    /// `f16`, under a scale for each row or token.
    Halves,
    /// Bytes, under a scale for every 32.
    Bytes,
    /// The same bytes for a matvec, with each token's units together.
    Units,
}

impl Ending {
    /// Products that go into one result.
    pub fn sides(self) -> u32 {
        match self {
            Self::Store | Self::Add => 1,
            Self::Gate(_) => 2,
        }
    }
}

impl Tiling {
    /// A matvec for one to four `tokens`, and weights of these formats and so many `columns`.
    pub fn matvec(tokens: u32, formats: &[Format], columns: u32, variant: Matvec) -> Self {
        let is_quantised = formats.iter().any(|format| format.is_quantised());
        let has_no_floats = formats.iter().all(|format| format.is_quantised());
        // The fewest lanes, in whole waves of 32, that need no more passes than 128 would.
        let spans = columns.div_ceil(UNIT as u32 * span(formats)).max(1);
        let across = spans.div_ceil(spans.div_ceil(32));
        // In the end each result needs a lane. A float weight's quads go round all the lanes, so one
        // token needs as many as four do, or its sums would be taken in another order.
        let least = if has_no_floats { 4 * tokens } else { 16 };
        Self::Matvec {
            tokens,
            across: across.max(least).next_multiple_of(8),
            variant: Matvec {
                packed_dots: variant.packed_dots && is_quantised,
                // A float weight needs the input as it is.
                prepared: variant.prepared && variant.packed_dots && has_no_floats,
                ..variant
            },
        }
    }

    /// A matmul for weights of these formats. The input of a float weight is never rounded.
    pub fn matmul(formats: &[Format], variant: Matmul) -> Self {
        let may_round = formats.iter().all(|format| format.is_quantised());
        let variant = match may_round || variant.form() == Form::Floats {
            true => variant,
            false => Matmul::Floats,
        };
        Self::Matmul { variant }
    }

    /// Results for each token, and tokens, that one workgroup computes.
    pub fn tile(self, ending: Ending) -> [u32; 2] {
        match self {
            Self::Matvec { tokens, .. } => [BAND_ROWS as u32, tokens],
            Self::Matmul { .. } => [TILE_EDGE / ending.sides(), TILE_EDGE],
        }
    }

    /// The form that its input has to be prepared in, if any.
    pub fn form(self) -> Option<Form> {
        match self {
            Self::Matvec { variant, .. } => variant.prepared.then_some(Form::Units),
            Self::Matmul { variant } => Some(variant.form()),
        }
    }
}

impl Form {
    /// The room that so many tokens take when they are prepared.
    pub fn bytes(self, tokens: usize, columns: usize) -> u64 {
        if self == Self::Units {
            return 4 * columns as u64 * tokens as u64;
        }
        let entries = 1 + columns.div_ceil(UNIT) as u64 * u64::from(self.entries());
        16 * entries * (tokens as u64).next_multiple_of(TILE_EDGE.into())
    }

    /// The workgroups that prepare one token.
    pub fn groups(self, columns: u32) -> u32 {
        match self {
            Self::Floats | Self::Halves | Self::Bytes => 1,
            Self::Units => columns.div_ceil(UNIT as u32 * COPY_LANES),
        }
    }

    /// The 16-byte entries that a unit of one row or token takes.
    pub(crate) fn entries(self) -> u32 {
        match self {
            Self::Floats => 8,
            Self::Halves => 4,
            Self::Bytes | Self::Units => 3,
        }
    }
}

/// The units that a lane of a matvec takes at a time: two, if they are sure to share their scales.
pub(crate) fn span(formats: &[Format]) -> u32 {
    1 + u32::from(formats.iter().all(|format| format.block_len() > UNIT))
}
