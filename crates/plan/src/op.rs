//! The ops that a plan is made of.

use serde::{Deserialize, Serialize};

macro_rules! ids {
    ($($(#[$doc:meta])* $name:ident;)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
        pub struct $name(pub usize);
    )*};
}

ids! {
    /// An index into [`Plan::weights`](crate::Plan::weights).
    WeightId;
    /// An index into [`Plan::buffers`](crate::Plan::buffers).
    BufferId;
    /// An index into [`Plan::caches`](crate::Plan::caches).
    CacheId;
    /// An index into [`Plan::ropes`](crate::Plan::ropes).
    RopeId;
}

/// RMS normalisation: `x / sqrt(mean(x²) + epsilon) × weight`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Norm {
    /// One `F32` row, as wide as `x`.
    pub weight: WeightId,
    /// Keeps an all-zero row finite.
    pub epsilon: f32,
}

/// What a matrix is applied to.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Input {
    /// The rows to read. They are left as they are.
    pub buffer: BufferId,
    /// Applied to each row on the way in.
    pub norm: Option<Norm>,
}

impl From<BufferId> for Input {
    fn from(buffer: BufferId) -> Self {
        Self { buffer, norm: None }
    }
}

/// One matrix of an [`Op::Linear`], and where its product goes.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Projection {
    /// As many columns as the input is wide.
    pub weight: WeightId,
    /// As wide as the weight has rows.
    pub output: BufferId,
}

/// The non-linearity of an [`Op::GatedLinear`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Activation {
    /// `x / (1 + exp(-x))`.
    Silu,
}

/// One fused operation on every row of a step. The buffers of one op are all different, and its
/// weights may each have a different format.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Op {
    /// `output = table[token]`.
    Embed {
        /// A row for each token id.
        table: WeightId,
        /// Overwritten.
        output: BufferId,
    },
    /// `output = weight · input`, for one to three weights that share an input.
    Linear {
        /// The shared input.
        input: Input,
        /// The products to compute.
        projections: Vec<Projection>,
    },
    /// `output += weight · input`: a projection onto the residual stream.
    LinearAdd {
        /// Read as it is.
        input: BufferId,
        /// The matrix.
        weight: WeightId,
        /// Added to.
        output: BufferId,
    },
    /// `output = activation(gate · input) × (up · input)`.
    GatedLinear {
        /// The shared input.
        input: Input,
        /// The matrix whose product passes through the activation.
        gate: WeightId,
        /// A matrix of the same shape.
        up: WeightId,
        /// The non-linearity.
        activation: Activation,
        /// Overwritten.
        output: BufferId,
    },
    /// Rotates each head of `query` in place by the row's position, and stores the rotated `key`
    /// and the `value` in the row's cache slot.
    RotateAndCache {
        /// Query heads, end to end.
        query: BufferId,
        /// Key heads. Their contents afterwards are unspecified.
        key: BufferId,
        /// Value heads.
        value: BufferId,
        /// Covers a whole head.
        rope: RopeId,
        /// Where keys and values go.
        cache: CacheId,
    },
    /// `output = softmax(scale × query · keys) · values` for each head, over the slots of the row's
    /// sequence up to and including its own. With `n` query heads to each cached head, query head
    /// `h` reads cached head `h / n`.
    Attention {
        /// Query heads, end to end.
        query: BufferId,
        /// Already holds the keys and values of this step.
        cache: CacheId,
        /// Multiplies each score.
        scale: f32,
        /// Overwritten; as wide as `query`.
        output: BufferId,
    },
    /// `output[i] = input[step.outputs[i]]`. The first op of [`Plan::head`](crate::Plan::head).
    Select {
        /// A buffer of the body.
        input: BufferId,
        /// A buffer of the head.
        output: BufferId,
    },
}

impl Op {
    /// A short name for reports and labels.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Embed { .. } => "embed",
            Self::Linear { .. } => "linear",
            Self::LinearAdd { .. } => "linear_add",
            Self::GatedLinear { .. } => "gated_linear",
            Self::RotateAndCache { .. } => "rotate_and_cache",
            Self::Attention { .. } => "attention",
            Self::Select { .. } => "select",
        }
    }

    /// What the op's matrices are applied to, if they are applied to anything.
    pub fn input(&self) -> Option<Input> {
        match *self {
            Self::Linear { input, .. } | Self::GatedLinear { input, .. } => Some(input),
            Self::LinearAdd { input, .. } => Some(input.into()),
            Self::Embed { .. }
            | Self::RotateAndCache { .. }
            | Self::Attention { .. }
            | Self::Select { .. } => None,
        }
    }

    /// The op's matrices, or its table. A norm's gains are in [`Op::input`].
    pub fn matrices(&self) -> Vec<WeightId> {
        match *self {
            Self::Embed { table: weight, .. } | Self::LinearAdd { weight, .. } => vec![weight],
            Self::Linear {
                ref projections, ..
            } => projections.iter().map(|p| p.weight).collect(),
            Self::GatedLinear { gate, up, .. } => vec![gate, up],
            Self::RotateAndCache { .. } | Self::Attention { .. } | Self::Select { .. } => vec![],
        }
    }

    /// The buffers that the op's results depend on.
    pub fn reads(&self) -> Vec<BufferId> {
        match *self {
            Self::Embed { .. } => vec![],
            Self::Linear { input, .. } | Self::GatedLinear { input, .. } => vec![input.buffer],
            Self::LinearAdd { input, output, .. } => vec![input, output],
            Self::RotateAndCache {
                query, key, value, ..
            } => vec![query, key, value],
            Self::Attention { query: input, .. } | Self::Select { input, .. } => vec![input],
        }
    }

    /// The buffers that hold the op's results.
    pub fn writes(&self) -> Vec<BufferId> {
        match *self {
            Self::Linear {
                ref projections, ..
            } => projections.iter().map(|p| p.output).collect(),
            Self::RotateAndCache { query: output, .. }
            | Self::Embed { output, .. }
            | Self::LinearAdd { output, .. }
            | Self::GatedLinear { output, .. }
            | Self::Attention { output, .. }
            | Self::Select { output, .. } => vec![output],
        }
    }

    /// Every buffer that the op reads or writes.
    pub(crate) fn buffers_mut(&mut self) -> Vec<&mut BufferId> {
        match self {
            Self::Embed { output, .. } => vec![output],
            Self::Linear { input, projections } => {
                let outputs = projections.iter_mut().map(|p| &mut p.output);
                outputs.chain([&mut input.buffer]).collect()
            }
            Self::GatedLinear { input, output, .. } => vec![&mut input.buffer, output],
            Self::RotateAndCache {
                query, key, value, ..
            } => vec![query, key, value],
            Self::Attention { query, output, .. } => vec![query, output],
            Self::LinearAdd { input, output, .. } | Self::Select { input, output } => {
                vec![input, output]
            }
        }
    }
}
