//! The ways to compute a product, of which a device takes those that it is fastest at.

use tokenrail_quant::Format;

use crate::{Form, Tiling};

/// What a device offers beyond plain WGSL.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Features {
    /// Subgroup operations, with subgroups of any size.
    pub subgroups: bool,
    /// `dot4I8Packed`.
    pub packed_dots: bool,
    /// The type `f16`.
    pub f16: bool,
    /// Subgroup matrices: Dawn's in a page, and natively naga's cooperative ones.
    pub matrices: Option<MatrixShape>,
}

/// A product of subgroup matrices with `f32` results, which the kernels can use.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct MatrixShape {
    pub(crate) halves: bool,
    pub(crate) sizes: [u32; 3],
    pub(crate) lanes: u32,
}

impl MatrixShape {
    /// The SIMD-group matrices of Apple's GPUs, from the family Apple7 on. Natively there are no others.
    pub const APPLE: Self = Self {
        halves: true,
        sizes: [8; 3],
        lanes: 32,
    };

    /// For one of an adapter's configurations whose results are `f32`: whether its factors are `f16`
    /// or `f32`, and its M, N and K. `lanes` is the adapter's largest subgroup size.
    #[cfg(target_arch = "wasm32")]
    pub fn usable(halves: bool, sizes: [u32; 3], lanes: u32) -> Option<Self> {
        let fits = sizes.iter().all(|size| [8, 16].contains(size));
        (fits && [4, 8, 16, 32, 64].contains(&lanes)).then_some(Self {
            halves,
            sizes,
            lanes,
        })
    }
}

/// How products are computed for a step of a few rows, and for experts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Matvec {
    /// Whether inputs are rounded to bytes, and meet quantised weights in packed dot products.
    pub packed_dots: bool,
    /// Whether a dispatch of its own rounds them once, where otherwise every workgroup does.
    pub prepared: bool,
    /// Whether subgroup operations help to add up the lanes.
    pub subgroups: bool,
}

impl Matvec {
    /// Those that a device can run, from the plainest on. The first needs no feature.
    pub fn offered(features: Features) -> Vec<Self> {
        let all = [(false, false), (false, true), (true, false), (true, true)];
        let all = all.into_iter().map(|(packed_dots, subgroups)| Self {
            packed_dots,
            prepared: false,
            subgroups,
        });
        // Only once, since each costs a compilation and a timing.
        let prepared = Self {
            packed_dots: true,
            prepared: true,
            subgroups: features.subgroups,
        };
        all.chain([prepared])
            .filter(|it| {
                it.packed_dots <= features.packed_dots && it.subgroups <= features.subgroups
            })
            .collect()
    }

    /// For reports, and for remembering a choice.
    pub fn name(self) -> &'static str {
        match (self.packed_dots, self.subgroups) {
            (false, false) => "floats",
            (false, true) => "floats+subgroups",
            (true, false) if self.prepared => "prepared",
            (true, true) if self.prepared => "prepared+subgroups",
            (true, false) => "dots",
            (true, true) => "dots+subgroups",
        }
    }
}

/// How products are computed for a step of many rows.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Matmul {
    /// From tiles of `f32`.
    #[default]
    Floats,
    /// From tiles of `f16`, with `f32` sums.
    Halves,
    /// From tiles of bytes, in packed dot products.
    PackedDots,
    /// In subgroup matrices.
    Matrices(MatrixShape),
}

impl Matmul {
    /// Those that a device can run, from the plainest on. The first needs no feature.
    pub fn offered(features: Features) -> Vec<Self> {
        let runs = |shape: &MatrixShape| features.subgroups && shape.halves <= features.f16;
        let all = [
            Some(Self::Floats),
            features.f16.then_some(Self::Halves),
            features.packed_dots.then_some(Self::PackedDots),
            features.matrices.filter(runs).map(Self::Matrices),
        ];
        all.into_iter().flatten().collect()
    }

    /// For reports, and for remembering a choice.
    pub fn name(self) -> &'static str {
        match self {
            Self::Floats => "floats",
            Self::Halves => "f16",
            Self::PackedDots => "dots",
            Self::Matrices(_) => "matrices",
        }
    }

    pub(crate) fn form(self) -> Form {
        match self {
            Self::Halves | Self::Matrices(MatrixShape { halves: true, .. }) => Form::Halves,
            Self::Floats | Self::Matrices(_) => Form::Floats,
            Self::PackedDots => Form::Bytes,
        }
    }
}

/// A variant of each hot kernel. The default needs no feature.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Variants {
    /// For a step of up to 16 rows, and for experts.
    pub matvec: Matvec,
    /// For a larger step.
    pub matmul: Matmul,
}

impl std::fmt::Display for Variants {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let (matvec, matmul) = (self.matvec.name(), self.matmul.name());
        write!(f, "matvec {matvec}, matmul {matmul}")
    }
}

impl Variants {
    /// The matvec for so many `tokens` at once, or without them the matmul.
    pub fn tiling(self, tokens: Option<u32>, formats: &[Format], columns: u32) -> Tiling {
        match tokens {
            Some(tokens) => Tiling::matvec(tokens, formats, columns, self.matvec),
            None => Tiling::matmul(formats, self.matmul),
        }
    }

    /// Whether the inputs of quantised weights are rounded, to bytes or to `f16`.
    pub fn round_inputs(self) -> bool {
        self.matvec.packed_dots || self.matmul.form() != Form::Floats
    }
}
