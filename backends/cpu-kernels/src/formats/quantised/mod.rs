//! Every quantised format, decoded from its [`Scheme`].
//!
//! A group's codes are multiplied with the input's as integers. The sum is then scaled by the
//! group's step and the input's scale, and the group's offset comes in through the sum of the
//! input's codes.

mod chunks;
mod stripes;

use core::array::from_fn;

use bytemuck::{cast, cast_slice};
use tokenrail_quant::{Format, Scale, Scheme};

use super::bits::{self, Line};
use super::{Packed, rows};
use crate::layout::{MAX_PLANES, head_bytes, lines_per_plane, scale_bytes};
use crate::simd::{QUAD, Simd};
use crate::{Layout, PANEL, chunked, product};

/// A byte from each row, aligned for lines.
type Unit = [u32; PANEL / 4];

/// A panel whose stripes are one of the file's blocks from each row.
///
/// `FORMAT` is an index into [`Format::ALL`]. `BLOCKS` is the input's blocks in a stripe: it follows
/// from that, but Rust can't yet derive the size of an array from a parameter.
#[derive(Clone, Copy)]
pub(crate) struct Quantised<'a, const FORMAT: usize, const BLOCKS: usize> {
    /// For each stripe its scales, then lines of factors.
    heads: &'a [Unit],
    /// The lines of codes, dealt out in turn.
    planes: [&'a [Line]; MAX_PLANES],
    /// The codes' table, if they have one. It may be that of a twin of `FORMAT`.
    table: [u8; 16],
}

/// What a stripe's steps and offsets are made from, for `V` vectors of rows.
struct Terms<S: Simd, const V: usize, const QUADS: usize> {
    scales: [[S::Float; V]; 2],
    /// One in each byte.
    factors: [[S::Int; V]; QUADS],
}

impl<'a, const FORMAT: usize, const BLOCKS: usize> Quantised<'a, FORMAT, BLOCKS> {
    const SCHEME: Scheme = Format::ALL[FORMAT].scheme().unwrap();
    /// The formats of most files get more code, which would take too long to compile for all.
    const COMMON: bool = matches!(
        Format::ALL[FORMAT],
        Format::Q8_0 | Format::Q4_0 | Format::Q5_0 | Format::Q4_K | Format::Q6_K
    );
    const WIDTH: usize = lines_per_plane(Self::SCHEME);
    const PLANES: usize = Self::SCHEME.codes.bits as usize / Self::WIDTH;
    const HEAD_BYTES: usize = head_bytes(Self::SCHEME);
    const SCALE_BYTES: usize = scale_bytes(Self::SCHEME);
    const FACTORS: usize = Self::SCHEME.factor_count();

    /// A stripe's scales, and the lines of its factors.
    #[inline(always)]
    fn head(&self, stripe: usize) -> (&'a [Unit], [&'a Line; 8]) {
        let head = &self.heads[stripe * Self::HEAD_BYTES..][..Self::HEAD_BYTES];
        let (scales, factors) = head.split_at(Self::SCALE_BYTES);
        let mut lines = [&[0; PANEL]; 8];
        for (line, stored) in lines.iter_mut().zip(cast_slice(factors)) {
            *line = stored;
        }
        (scales, lines)
    }

    /// The lines of the 32 codes at this index in a row.
    #[inline(always)]
    fn codes(&self, block: usize) -> [&'a Line; 8] {
        let mut lines = [&[0; PANEL]; 8];
        for plane in 0..Self::PLANES {
            let stored = &self.planes[plane][block * Self::WIDTH..][..Self::WIDTH];
            for (line, stored) in lines[plane * Self::WIDTH..].iter_mut().zip(stored) {
                *line = stored;
            }
        }
        lines
    }

    /// One quad of a block's codes, after any table, for `LANES` rows from `row` on.
    #[inline(always)]
    fn quad<S: Simd>(&self, simd: S, lines: &[&Line], quad: usize, row: usize) -> S::Int {
        let codes = bits::load(simd, Self::SCHEME.codes.bits, lines, quad, row);
        if const { Self::SCHEME.codes.table.is_some() } {
            return simd.look_up(self.table, codes);
        }
        codes
    }

    #[inline(always)]
    fn terms<S: Simd, const V: usize>(
        &self,
        simd: S,
        stripe: usize,
        first_row: usize,
    ) -> Terms<S, V, BLOCKS> {
        let (stored, lines) = self.head(stripe);
        let mut scales = [[simd.splat(0.0); V]; 2];
        let mut factors = [[simd.splat_int(0); V]; BLOCKS];
        for v in 0..V {
            let row = first_row + v * S::LANES;
            if const { matches!(Self::SCHEME.scale, Scale::Power) } {
                let exponents = simd.shift_left(simd.load_i8(&cast_slice(stored)[row..]), 23);
                scales[0][v] = simd.mul(cast(simd.magnitude(cast(exponents))), simd.splat(0.5));
            } else {
                for (scales, halves) in scales.iter_mut().zip(cast_slice::<_, [i16; PANEL]>(stored))
                {
                    scales[v] = simd.load_f16(&halves[row..]);
                }
            }
            for (quad, factors) in factors[..Self::FACTORS / QUAD].iter_mut().enumerate() {
                factors[v] = bits::load(simd, Self::SCHEME.factor_bits(), &lines, quad, row);
            }
        }
        Terms { scales, factors }
    }

    /// The step (0) or the offset (1) of one of the stripe's groups.
    #[inline(always)]
    fn term<S: Simd, const V: usize>(
        simd: S,
        terms: &Terms<S, V, BLOCKS>,
        group: usize,
        term: usize,
    ) -> [S::Float; V] {
        let mut values = terms.scales[term];
        if let Some(field) = Self::SCHEME.factors {
            let index = group * Self::SCHEME.terms + term;
            for (value, &bytes) in values.iter_mut().zip(&terms.factors[index / QUAD]) {
                let shifted = simd.shift_right(bytes, (index % QUAD * 8) as u32);
                let factor = simd.to_float(simd.and(shifted, simd.splat_int(0xff)));
                let [slope, start] = field.line();
                let factor = match field.eighths {
                    true => simd.mul_add(factor, simd.splat(slope), simd.splat(start)),
                    false => simd.sub(factor, simd.splat(field.zero.into())),
                };
                *value = simd.mul(*value, factor);
            }
        }
        values
    }
}

impl<'a, const FORMAT: usize, const BLOCKS: usize> Packed<'a> for Quantised<'a, FORMAT, BLOCKS> {
    fn new(layout: &Layout, matrix: &'a [u8], panel: usize) -> Self {
        Self {
            heads: cast_slice(&matrix[layout.heads(panel)]),
            planes: from_fn(|plane| match plane < Self::PLANES {
                true => cast_slice(&matrix[layout.strand(panel, plane)]),
                false => &[][..],
            }),
            table: (Self::SCHEME.codes.table).map_or([0; 16], |_| table_of(layout.format())),
        }
    }

    fn multiply<S: Simd>(self, simd: S, inputs: &[u8], results: &mut [[f32; PANEL]]) {
        if const { S::LANES == chunked::LANES } {
            chunked::multiply(simd, self, cast_slice(inputs), results);
        } else {
            product::multiply(simd, self, inputs, results);
        }
    }

    fn pack(layout: &Layout, matrix: &mut [u8], row: usize, bytes: &[u8]) {
        if const { Self::COMMON } {
            rows::pack(
                const { Format::ALL[FORMAT] },
                &Self::SCHEME,
                layout,
                matrix,
                row,
                bytes,
            );
        } else {
            rows::pack_any(layout, matrix, row, bytes);
        }
    }

    fn decode(layout: &Layout, matrix: &'a [u8], row: usize, values: &mut [f32]) {
        rows::decode(layout, matrix, row, values);
    }
}

fn table_of(format: Format) -> [u8; 16] {
    let table = format.scheme().and_then(|scheme| scheme.codes.table);
    table.unwrap_or_default()
}
