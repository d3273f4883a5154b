//! What an image encoder is, apart from its weights.
//!
//! An image is cut into square *patches*, each of which is a row of the encoder's one step. A square
//! of neighbouring patches is merged into each of the image's tokens.

use tokenrail_error::Result;
use tokenrail_image::Filter;
use tokenrail_plan::{Activation, Pairing, Rope};

use super::layout::{Sizing, Spelling};
use crate::architecture::{check_positive, check_size, check_supported};

/// Real ones are at most 48 pixels wide, and 4 of them make a token's side.
const MAX_PATCH: usize = 128;
const MAX_MERGE: usize = 16;
const MAX_LAYERS: usize = 256;

pub(super) struct Encoder {
    /// A patch's side, in pixels.
    pub(super) patch: usize,
    /// A token's side, in patches.
    pub(super) merge: usize,
    /// Of a patch's row, between layers.
    pub(super) width: usize,
    pub(super) sizing: Sizing,
    pub(super) colours: Colours,
    pub(super) order: Order,
    pub(super) positions: Option<Positions>,
    pub(super) stages: Vec<Stage>,
    pub(super) spelling: Spelling,
    pub(super) reading: Reading,
}

/// How the model's processor makes numbers of pixels.
#[derive(Clone, Copy)]
pub(super) struct Colours {
    pub(super) filter: Filter,
    /// For each channel, on a scale of 0 to 1.
    pub(super) mean: [f32; 3],
    pub(super) deviation: [f32; 3],
}

/// The order of a patch's values.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Order {
    /// Each channel's in turn, so many times over, as if for the frames of a video.
    Planes(usize),
    /// Each pixel's in turn.
    Pixels,
}

/// A table of what is added to a patch for its place.
pub(super) struct Positions {
    pub(super) tensor: &'static str,
    pub(super) side: usize,
    pub(super) kind: Table,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Table {
    /// A row for each place of a square, which is stretched over the image.
    Square,
    /// Rows for x and rows for y, which are added. They alternate, or all those for x come first.
    Axes { alternate: bool },
}

/// How the text model reads an image's tokens.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Reading {
    AsText,
    /// Each sees all the others.
    AtOnce,
    /// Each is rotated by its row and its column.
    AsGrid,
}

/// One thing that is done to every row. Tensors are named without `.weight` or `.bias`.
pub(super) enum Stage {
    Linear(Linear),
    Norm(Norm),
    Gelu,
    /// Comes straight after a product or a norm.
    AddPositions,
    Layers(Box<Layers>),
    /// `(x × gain − shift) × factors`, as Gemma 4 has it.
    Standardise {
        gain: f32,
        shift: &'static str,
        factors: &'static str,
    },
    /// Puts the rows of each token end to end.
    Join,
    /// Takes their mean.
    Average,
}

#[derive(Clone, Copy)]
pub(super) struct Linear {
    pub(super) tensor: &'static str,
    pub(super) rows: usize,
    pub(super) is_biased: bool,
    pub(super) form: Form,
}

/// How a file has a matrix.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Form {
    Plain,
    Transposed,
    /// Its columns take one value of each joined row in turn.
    Unfolded,
    /// As one for each of two frames, which are the same image.
    TwoFrames,
}

#[derive(Clone, Copy)]
pub(super) struct Norm {
    /// `None` if it has no gains.
    pub(super) tensor: Option<&'static str>,
    pub(super) kind: NormKind,
    pub(super) epsilon: f32,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum NormKind {
    Layer,
    Rms,
    /// The file holds each gain less one.
    RmsLessOne,
}

/// Transformer layers, all alike, in which each patch sees every other.
pub(super) struct Layers {
    pub(super) count: usize,
    pub(super) names: &'static LayerNames,
    pub(super) heads: usize,
    pub(super) cached_heads: usize,
    pub(super) head_size: usize,
    pub(super) rotation: Option<Axial>,
    pub(super) hidden: usize,
    /// Without a gate they have layer norms, biases and GELU by tanh. With one, RMS norms.
    pub(super) gate: Option<Activation>,
    pub(super) epsilon: f32,
    /// As in Gemma 4: queries, keys, values and each block's result have norms, and scores no scale.
    pub(super) is_normed_throughout: bool,
    /// Whether each product's input and result are held between bounds.
    pub(super) is_clipped: bool,
}

/// What a file calls the tensors of a layer.
pub(super) struct LayerNames {
    pub(super) layers: &'static str,
    /// Before attention and after it, and then likewise for the feed-forward block.
    pub(super) norms: [&'static str; 4],
    /// Of queries, keys and values: one tensor, or three.
    pub(super) inputs: &'static [&'static str],
    pub(super) head_norms: [&'static str; 2],
    pub(super) output: &'static str,
    /// Gate, up and down.
    pub(super) feed_forward: [&'static str; 3],
}

/// A rotation of half of a head's pairs by a patch's row, and of the others by its column.
#[derive(Clone, Copy)]
pub(super) struct Axial {
    pub(super) base: f32,
    pub(super) kind: AxialKind,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum AxialKind {
    /// Both have the same frequencies.
    Alike,
    /// They take turns at those of a whole head.
    InTurn(Pairing),
    /// As `Alike`, with the column first, and each half of the head paired within itself.
    Halved,
}

impl Axial {
    pub(super) fn rope(self, head_size: usize) -> Rope {
        let each = head_size / 4;
        let frequency = |pair: usize| {
            let step = match self.kind {
                AxialKind::InTurn(_) => 2 * (pair % each) + pair / each,
                _ => 2 * (pair % each),
            };
            libm::powf(self.base, (2 * step) as f32 / head_size as f32).recip()
        };
        let (pairing, axes) = match self.kind {
            AxialKind::Alike => (Pairing::Halves, [1, 2]),
            AxialKind::InTurn(pairing) => (pairing, [1, 2]),
            AxialKind::Halved => (Pairing::Halves, [2, 1]),
        };
        Rope {
            axes: (0..2 * each).map(|pair| axes[pair / each]).collect(),
            ..Rope::new(pairing, (0..2 * each).map(frequency).collect())
        }
    }
}

impl Stage {
    pub(super) fn linear(tensor: &'static str, rows: usize, is_biased: bool, form: Form) -> Self {
        Self::Linear(Linear {
            tensor,
            rows,
            is_biased,
            form,
        })
    }

    pub(super) fn norm(tensor: Option<&'static str>, kind: NormKind, epsilon: f32) -> Self {
        Self::Norm(Norm {
            tensor,
            kind,
            epsilon,
        })
    }
}

impl Encoder {
    /// A token's side, in pixels.
    pub(super) fn unit(&self) -> usize {
        self.patch * self.merge
    }

    /// The values that a patch's pixels make.
    pub(super) fn patch_values(&self) -> usize {
        let frames = match self.order {
            Order::Planes(frames) => frames,
            Order::Pixels => 1,
        };
        3 * frames * self.patch * self.patch
    }

    /// Refuses numbers that no model has, before anything is computed from them.
    pub(super) fn check(&self) -> Result<()> {
        check_supported("a patch's side", self.patch, MAX_PATCH)?;
        check_supported("the patches along a token's side", self.merge, MAX_MERGE)?;
        check_supported("the encoder's width", self.width, 1 << 16)?;
        if let Order::Planes(frames) = self.order {
            check_supported("the frames of a patch", frames, 2)?;
        }
        for (mean, deviation) in self.colours.mean.into_iter().zip(self.colours.deviation) {
            check_positive("a colour's deviation", deviation)?;
            check_positive("the size of a colour's mean", 1.0 + mean.abs())?;
        }
        if let Some(positions) = &self.positions {
            check_supported("the side of the positions' table", positions.side, 1 << 15)?;
        }
        for stage in &self.stages {
            match stage {
                Stage::Norm(norm) => check_positive("a norm's epsilon", norm.epsilon)?,
                Stage::Layers(layers) => layers.check()?,
                _ => {}
            }
        }
        self.sizing.check(self.patch, self.unit())
    }
}

impl Layers {
    fn check(&self) -> Result<()> {
        check_supported("the number of the encoder's layers", self.count, MAX_LAYERS)?;
        for heads in [self.heads, self.cached_heads] {
            check_size(
                "the encoder's heads' width",
                heads.saturating_mul(self.head_size),
            )?;
        }
        check_supported("the encoder's head size", self.head_size, 512)?;
        check_size("the encoder's feed-forward width", self.hidden)?;
        check_positive("a norm's epsilon", self.epsilon)?;
        check_positive("the RoPE base", self.rotation.map_or(1.0, |it| it.base))
    }
}
