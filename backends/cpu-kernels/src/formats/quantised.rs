//! Every quantised format, from its [`Scheme`].
//!
//! A group's codes are multiplied with the input's as integers. The sum is then scaled by the
//! group's step and the input's scale, and the group's offset comes in through the sum of the
//! input's codes.

use core::array::from_fn;

use bytemuck::{cast, cast_slice};
use tokenrail_quant::{Format, Scale, Scheme};

use super::bits::{self, Line};
use super::{Packed, Panel, Sums, rows};
use crate::layout::{LINE_BYTES, MAX_PLANES, head_bytes, lines_per_plane, scale_bytes};
use crate::product::{Prefetcher, each_at};
use crate::quantise::Block;
use crate::simd::{BLOCK, QUAD, Simd};
use crate::{Layout, PANEL};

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
    const GROUP_QUADS: usize = Self::SCHEME.group / QUAD;
    const NARROW: bool = Self::SCHEME.codes.largest() as usize * Self::GROUP_QUADS < 256;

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

    #[inline(always)]
    fn prefetch(&self, simd: impl Simd, ahead: usize) {
        for plane in &self.planes[..Self::PLANES] {
            for line in 0..Self::WIDTH {
                simd.prefetch(
                    plane
                        .as_ptr()
                        .wrapping_add(line)
                        .wrapping_byte_add(ahead)
                        .cast(),
                );
            }
        }
        let among_heads = ahead * Self::HEAD_BYTES * PANEL / (BLOCKS * Self::STEP_BYTES);
        simd.prefetch(self.heads.as_ptr().wrapping_byte_add(among_heads).cast());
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

    #[inline(always)]
    fn add_quad<S: Simd, const V: usize, const T: usize>(
        &self,
        simd: S,
        (codes, quad, first_row): (&[&Line], usize, usize),
        inputs: [&Block<S>; T],
        products: &mut [[S::Int; V]; T],
    ) {
        let field = Self::SCHEME.codes;
        let mut weights = [simd.weights(simd.splat_int(0), 0); V];
        for (v, weights) in weights.iter_mut().enumerate() {
            let mut codes = bits::load(simd, field.bits, codes, quad, first_row + v * S::LANES);
            if const { Self::SCHEME.codes.table.is_some() } {
                codes = simd.look_up(self.table, codes);
            }
            *weights = simd.weights(codes, field.zero);
        }
        for t in 0..T {
            for v in 0..V {
                let quad = &inputs[t].quads[quad];
                products[t][v] = simd.dot(Self::NARROW, products[t][v], weights[v], quad);
            }
        }
    }

    /// Scales the products of one of the stripe's groups, and adds them to the sums. Each stage is
    /// done for the whole tile, so that no instruction waits for the one before it.
    #[inline(always)]
    fn add_group<S: Simd, const V: usize, const T: usize>(
        simd: S,
        (terms, group): (&Terms<S, V, BLOCKS>, usize),
        inputs: [&Block<S>; T],
        integers: [[S::Int; V]; T],
        sums: &mut Sums<S, V, T>,
    ) {
        macro_rules! each {
            ($t:ident, $v:ident => $body:expr) => {
                for $t in 0..T {
                    for $v in 0..V {
                        $body;
                    }
                }
            };
        }
        let (len, zero) = (Self::SCHEME.group, simd.zero_left(Self::SCHEME.codes.zero));
        let mut products = [[simd.splat(0.0); V]; T];
        each!(t, v => products[t][v] = simd.to_float(simd.total(Self::NARROW, integers[t][v])));
        if const { Self::SCHEME.codes.zero != 0 && !S::SIGNED_WEIGHTS } {
            each!(t, v => {
                let negated_sum = simd.splat(inputs[t].negated_sum(len, group));
                products[t][v] = simd.mul_add(negated_sum, simd.splat(zero.into()), products[t][v]);
            });
        }
        let steps = Self::term(simd, terms, group, 0);
        each!(t, v => products[t][v] = simd.settle(simd.mul(products[t][v], steps[v])));
        if const { Self::SCHEME.terms == 2 } {
            let offsets = Self::term(simd, terms, group, 1);
            each!(t, v => {
                let negated_sum = simd.splat(inputs[t].negated_sum(len, group));
                products[t][v] = simd.settle(simd.mul_add(negated_sum, offsets[v], products[t][v]));
            });
        }
        each!(t, v => {
            sums[t][v] = simd.mul_add(products[t][v], simd.splat(inputs[t].scale), sums[t][v]);
        });
    }
}

impl<const FORMAT: usize, const BLOCKS: usize> Panel for Quantised<'_, FORMAT, BLOCKS> {
    type Input<S: Simd> = [Block<S>; BLOCKS];
    const INTEGER: bool = true;
    const EVERY_TILE: bool = Self::COMMON;
    const STEP_BYTES: usize = Self::WIDTH * LINE_BYTES;

    #[inline(always)]
    fn stripes(&self) -> usize {
        self.planes[0].len() / (BLOCKS * Self::WIDTH)
    }

    #[inline(always)]
    fn strand_bytes(&self) -> usize {
        size_of_val(self.planes[0])
    }

    #[inline(always)]
    fn trimmed(mut self) -> Self {
        let stripes = self.stripes();
        self.heads = &self.heads[..stripes * Self::HEAD_BYTES];
        for plane in &mut self.planes[..Self::PLANES] {
            *plane = &plane[..stripes * BLOCKS * Self::WIDTH];
        }
        self
    }

    #[inline(always)]
    fn accumulate<S: Simd, const V: usize, const T: usize>(
        &self,
        simd: S,
        (stripe, first_row): (usize, usize),
        stripes: [&[Block<S>; BLOCKS]; T],
        sums: &mut Sums<S, V, T>,
        prefetcher: &mut Prefetcher,
    ) {
        let terms = self.terms(simd, stripe, first_row);
        for block in 0..BLOCKS {
            self.prefetch(simd, prefetcher.step());
            let codes = &self.codes(stripe * BLOCKS + block)[..];
            let inputs = each_at(stripes, block);

            let zeros = [[simd.splat_int(0); V]; T];
            let (mut products, wanted) = (zeros, simd.opaque(u8::MAX));
            macro_rules! add_quads {
                ($($quad:literal)*) => {$(
                    if const { $quad % Self::GROUP_QUADS == 0 } || wanted & (1 << $quad) != 0 {
                        self.add_quad(simd, (codes, $quad, first_row), inputs, &mut products);
                    }
                    if const { ($quad + 1) % Self::GROUP_QUADS == 0 } {
                        let group = (block * BLOCK + $quad * QUAD) / Self::SCHEME.group;
                        let products = core::mem::replace(&mut products, zeros);
                        Self::add_group(simd, (&terms, group), inputs, products, sums);
                    }
                )*};
            }
            add_quads!(0 1 2 3 4 5 6 7);
        }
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
