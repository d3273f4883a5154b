//! Joins the files that make a module. Sizes are arguments, so only formats have modules of their own.

use std::fmt::Write;

use tokenrail_plan::{
    Activation, Ask, Cache, CacheFormat, DeltaHeads, Function, Gating, Questioner, Routing, TAPS,
};
use tokenrail_quant::{Format, Scheme};

use crate::driver::{ARGUMENT_BYTES, THREADS};
use crate::weights::Planes;

pub(crate) const WARPS: usize = THREADS / 32;
/// The rows of the input that `matvec_few` takes at once.
pub(crate) const FEW_ROWS: usize = 4;
/// The pairs of weight rows that a block of `matmul` takes, and its rows of the input.
pub(crate) const TILE: usize = 32;
/// The rows that a block of `prefill` takes.
pub(crate) const TILE_ROWS: usize = 16 * WARPS;
/// The sizes that `prefill` pads a head to.
pub(crate) const PADDED_HEADS: [usize; 3] = [64, 128, 256];
/// The query heads that a block of `attend` takes.
pub(crate) const HEADS: usize = 4;
/// A split of attention is a multiple of this many slots.
pub(crate) const SPLIT_SLOTS: usize = 32;
/// The most threads that survey a row of logits.
pub(crate) const MOST_STRIPES: usize = 64 * THREADS;

// A thread takes a quad of a head, and one of a row's picks.
const _: () = assert!(Cache::MAX_HEAD_SIZE <= 4 * THREADS && Routing::MAX_PICKS <= THREADS);

/// What the kernels' `apply` does.
#[derive(Clone, Copy)]
pub(crate) enum Operation {
    Sigmoid,
    Silu,
    GeluTanh,
    Gelu,
    Cap,
    Relu,
    Unchanged,
}

/// `activate` in `product.cuh` has the same list.
impl From<Activation> for Operation {
    fn from(activation: Activation) -> Self {
        match activation {
            Activation::Silu => Self::Silu,
            Activation::GeluTanh => Self::GeluTanh,
        }
    }
}

impl From<Gating> for Operation {
    fn from(gating: Gating) -> Self {
        match gating {
            Gating::Sigmoid => Self::Sigmoid,
            Gating::Activation(activation) => activation.into(),
            Gating::Plain => Self::Unchanged,
        }
    }
}

impl Operation {
    /// With the function's limit, or 0.
    pub(crate) fn of(function: Function) -> (Self, f32) {
        match function {
            Function::Gelu => (Self::Gelu, 0.0),
            Function::Cap(limit) => (Self::Cap, limit),
            Function::GeluTanh => (Self::GeluTanh, 0.0),
            Function::Clamp(_) => (Self::Unchanged, 0.0),
            Function::Relu => (Self::Relu, 0.0),
        }
    }
}

/// What becomes of a product.
#[derive(Clone, Copy)]
pub(crate) enum Ending {
    Store,
    Add,
    /// It is multiplied by the activation of what the output holds.
    Gate,
}

/// The kernels that are compiled together.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Family {
    Rowwise,
    Experts,
    Recurrent,
    Choosing,
    Matrix(Format),
    Attention(CacheFormat),
    /// With the size that heads are padded to, and the values of a head that a block makes.
    Prefill(CacheFormat, usize, usize),
}

macro_rules! files {
    ($($name:literal),*) => {
        concat!($(
            "#line 1 \"", $name, "\"\n",
            include_str!(concat!("../../../../shaders/cuda/", $name)),
        )*)
    };
}

impl Family {
    /// The results stay in registers, of which Turing's shorter products need more.
    pub(crate) fn prefill_columns(size: usize, architecture: i32) -> usize {
        size.min(if architecture >= 80 { 128 } else { 64 })
    }

    pub(super) fn all(architecture: i32) -> impl Iterator<Item = Self> {
        let matrices = Format::ALL.iter().copied().map(Self::Matrix);
        let attention = [CacheFormat::Q16, CacheFormat::Q8]
            .into_iter()
            .flat_map(move |format| {
                let columns = |size| Self::prefill_columns(size, architecture);
                let prefills = PADDED_HEADS.map(|size| Self::Prefill(format, size, columns(size)));
                prefills.into_iter().chain([Self::Attention(format)])
            });
        let others = [
            Self::Rowwise,
            Self::Experts,
            Self::Recurrent,
            Self::Choosing,
        ];
        others.into_iter().chain(matrices).chain(attention)
    }

    pub(crate) fn source(self) -> String {
        let mut constants = vec![
            ("THREADS", THREADS),
            ("ARGUMENT_BYTES", ARGUMENT_BYTES),
            ("FEW_ROWS", FEW_ROWS),
            ("TILE", TILE),
            ("TILE_ROWS", TILE_ROWS),
            ("HEADS", HEADS),
            ("SPLIT_SLOTS", SPLIT_SLOTS),
            ("TAPS", TAPS),
            ("MAX_EXPERTS", Routing::MAX_EXPERTS),
            ("MAX_DELTA_SIZE", DeltaHeads::MAX_SIZE),
            ("SIGMOID", Operation::Sigmoid as usize),
            ("SILU", Operation::Silu as usize),
            ("GELU_TANH", Operation::GeluTanh as usize),
            ("GELU", Operation::Gelu as usize),
            ("CAP", Operation::Cap as usize),
            ("RELU", Operation::Relu as usize),
            ("END_ADD", Ending::Add as usize),
            ("END_GATE", Ending::Gate as usize),
        ];
        let mut files = vec![files!(
            "device.cuh",
            "common.cuh",
            "rounded.cuh",
            "routes.cuh"
        )];
        match self {
            Self::Rowwise => files.push(files!("rowwise.cu")),
            Self::Experts => files.push(files!("experts.cu")),
            Self::Recurrent => files.push(files!("recurrent.cu")),
            Self::Choosing => {
                let capacity = Questioner::capacity(Ask::MAX_COUNT);
                constants.extend([("MAX_COUNT", Ask::MAX_COUNT), ("CAPACITY", capacity)]);
                constants.push(("MOST_STRIPES", MOST_STRIPES));
                files.push(files!("choose.cu"));
            }
            Self::Matrix(format) => {
                let shared = files!("gather.cu", "linear/product.cuh", "linear/matvec.cu");
                if let Some(scheme) = format.scheme() {
                    constants.extend(scheme_constants(scheme));
                    let matmul = files!("linear/tile.cuh", "linear/matmul_integer.cu");
                    files.extend([files!("formats/quantised.cuh"), shared, matmul]);
                } else {
                    constants.push(("VALUE_BYTES", format.block_bytes()));
                    constants.push(("IS_HALF", (format == Format::F16).into()));
                    let matmul = files!("linear/matmul_float.cu");
                    files.extend([files!("formats/float.cuh"), shared, matmul]);
                }
            }
            Self::Attention(format) => {
                constants.push(("CODE_BYTES", format.code_bytes()));
                files.push(files!(
                    "attention/cache.cuh",
                    "attention/reach.cuh",
                    "attention/rotate.cu",
                    "attention/attend.cu"
                ));
            }
            Self::Prefill(format, size, columns) => {
                constants.push(("CODE_BYTES", format.code_bytes()));
                constants.extend([("HEAD_SIZE", size), ("COLUMNS", columns)]);
                files.push(files!(
                    "attention/cache.cuh",
                    "attention/reach.cuh",
                    "attention/prefill.cu"
                ));
            }
        }
        let mut source = String::new();
        for (name, value) in constants {
            _ = writeln!(source, "#define {name} {value}u");
        }
        source + &files.concat()
    }
}

fn scheme_constants(scheme: Scheme) -> [(&'static str, usize); 17] {
    let (planes, codes) = (Planes::of(scheme), scheme.codes);
    let signed = (codes.table.unwrap_or_default()).map(|code| code.wrapping_sub(codes.zero));
    let table = |word: usize| u32::from_le_bytes(signed.as_chunks().0[word]) as usize;
    [
        ("BLOCK_UNITS", scheme.len / 32),
        ("GROUP", scheme.group),
        ("TERMS", scheme.terms),
        ("SCALE_BYTES", scheme.scale.bytes()),
        ("LOW_BITS", planes.low_bits),
        ("HIGH_BITS", planes.high_bits),
        ("CODE_ZERO", codes.zero.into()),
        ("HAS_SIGNED_CODES", planes.has_signed_codes.into()),
        ("FACTOR_BYTES", planes.factor_bytes),
        ("FACTOR_BITS", scheme.factor_bits() as usize),
        ("FACTOR_ZERO", scheme.factors.map_or(0, |f| f.zero.into())),
        ("EIGHTHS", scheme.factors.is_some_and(|f| f.eighths).into()),
        ("HAS_TABLE", codes.table.is_some().into()),
        ("TABLE_0", table(0)),
        ("TABLE_1", table(1)),
        ("TABLE_2", table(2)),
        ("TABLE_3", table(3)),
    ]
}
