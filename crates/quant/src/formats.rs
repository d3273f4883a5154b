//! What each quantised format's parts mean, and where they lie. The layouts are ggml's, but for
//! the flat formats'.

use crate::layout::Place::{Bytes, Split, Tangled, Whole};
use crate::layout::{Bits, Layout, Place};
use crate::scheme::{Field, Scale, Scheme};

pub(crate) const Q8_0: Layout = small(Field::centred(8), 1, Bytes(2));
pub(crate) const Q4_0: Layout = small(Field::centred(4), 1, Whole(bits(2, 4, 16)));
pub(crate) const Q4_1: Layout = small(Field::unsigned(4), 2, Whole(bits(4, 4, 16)));
pub(crate) const Q5_0: Layout = small(Field::centred(5), 1, Split(bits(6, 4, 16), bits(2, 1, 1)));
pub(crate) const Q5_1: Layout = small(Field::unsigned(5), 2, Split(bits(8, 4, 16), bits(4, 1, 1)));
pub(crate) const IQ4_NL: Layout = small(NON_LINEAR, 1, Whole(bits(2, 4, 16)));

pub(crate) const MXFP4: Layout = {
    let mut layout = small(DOUBLED_FP4, 1, Whole(bits(1, 4, 16)));
    layout.scheme.scale = Scale::Power;
    layout
};

pub(crate) const Q2_K: Layout = Layout {
    scheme: large(Field::unsigned(2), 16, 2, Field::unsigned(4)),
    scales_at: 80,
    factors: Some(Whole(bits(0, 4, 1))),
    codes: Whole(bits(16, 2, 32)),
};

pub(crate) const Q3_K: Layout = Layout {
    scheme: large(Field::centred(3), 16, 1, Field::centred(6)),
    scales_at: 108,
    factors: Some(Split(bits(96, 4, 8), bits(104, 2, 4))),
    codes: Split(bits(32, 2, 32), bits(0, 1, 32)),
};

pub(crate) const Q4_K: Layout = Layout {
    scheme: large(Field::unsigned(4), 32, 2, Field::unsigned(6)),
    scales_at: 0,
    factors: Some(Tangled(4)),
    codes: Whole(bits(16, 4, 32)),
};

pub(crate) const Q5_K: Layout = Layout {
    scheme: large(Field::unsigned(5), 32, 2, Field::unsigned(6)),
    scales_at: 0,
    factors: Some(Tangled(4)),
    codes: Split(bits(48, 4, 32), bits(16, 1, 32)),
};

pub(crate) const Q6_K: Layout = Layout {
    scheme: large(Field::centred(6), 16, 1, Field::centred(8)),
    scales_at: 208,
    factors: Some(Bytes(192)),
    codes: Split(bits(0, 4, 64), bits(128, 2, 32)),
};

pub(crate) const IQ4_XS: Layout = Layout {
    scheme: large(NON_LINEAR, 32, 1, Field::centred(6)),
    scales_at: 0,
    factors: Some(Split(bits(4, 4, 1), bits(2, 2, 1))),
    codes: Whole(bits(8, 4, 16)),
};

pub(crate) const IQ3_S_FLAT: Layout = flat(three_bits_and_sign(120), 32, 0);
pub(crate) const IQ3_XXS_FLAT: Layout = flat(three_bits_and_sign(124), 32, 0);
pub(crate) const IQ2_FLAT: Layout = flat(THREE_MAGNITUDES, 16, 0);
pub(crate) const IQ1_M_FLAT: Layout = flat(SHIFTED_EITHER_WAY, 16, 0);
pub(crate) const IQ2_XXS_FLAT: Layout = flat(THREE_MAGNITUDES, 32, 0);
pub(crate) const IQ1_S_FLAT: Layout = flat(SHIFTED_UP, 32, 8);

/// Evenly spaced, as far as the largest magnitude allows.
const fn three_bits_and_sign(most: i8) -> Field {
    let integers = [
        -most, -104, -88, -72, -56, -40, -24, -8, 8, 24, 40, 56, 72, 88, 104, most,
    ];
    Field::tabled(integers, 128)
}

const THREE_MAGNITUDES: Field = Field::tabled([-43, -43, -25, -8, 8, 25, 43, 43], 43);
/// −8, 0 and 8, each less or plus one. With the same zero as above, the two can share kernels.
const SHIFTED_EITHER_WAY: Field = Field::tabled([-9, -9, -7, -1, 1, 7, 9, 9], 43);
const SHIFTED_UP: Field = Field::tabled([-7, 1, 9, 9], 7);

/// Closer together near zero, where most weights are.
const NON_LINEAR: Field = Field::tabled(
    [
        -127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113,
    ],
    128,
);

/// Floats of a sign, two bits of exponent and one of fraction, doubled to make them integers.
const DOUBLED_FP4: Field = Field::tabled(
    [0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12],
    12,
);

/// Scales, and then 32 codes.
const fn small(codes: Field, terms: usize, place: Place) -> Layout {
    Layout {
        scheme: Scheme {
            len: 32,
            group: 32,
            terms,
            scale: Scale::Half,
            codes,
            factors: None,
        },
        scales_at: 0,
        factors: None,
        codes: place,
    }
}

/// 256 codes, in groups that have factors.
const fn large(codes: Field, group: usize, terms: usize, factors: Field) -> Scheme {
    Scheme {
        len: 256,
        group,
        terms,
        scale: Scale::Half,
        codes,
        factors: Some(factors),
    }
}

/// A scale, factors that are odd eighths, and codes in runs that are as long as they can be.
const fn flat(codes: Field, group: usize, factors_zero: u8) -> Layout {
    let (width, at) = (codes.bits as usize, 2 + 128 / group);
    Layout {
        scheme: large(codes, group, 1, Field::eighths(factors_zero)),
        scales_at: 0,
        factors: Some(Whole(bits(2, 4, 128 / group))),
        codes: match width {
            3 => Split(bits(at, 2, 64), bits(at + 64, 1, 32)),
            _ => Whole(bits(at, width, 32 * width)),
        },
    }
}

const fn bits(at: usize, width: usize, span: usize) -> Bits {
    Bits { at, width, span }
}
