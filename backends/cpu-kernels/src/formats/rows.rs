//! Writes and reads single rows of a quantised matrix.

use core::array::from_fn;

use bytemuck::{cast_slice, cast_slice_mut};
use tokenrail_quant::{Format, Parts, Scale, Scheme};

use super::bits::{self, Line};
use crate::layout::{LINE_BYTES, MAX_PLANES, head_bytes, lines_per_plane, scale_bytes};
use crate::simd::BLOCK;
use crate::{Layout, PANEL};

/// It is quickest where the format and its scheme are constants.
#[inline(always)]
pub(super) fn pack(
    format: Format,
    scheme: &Scheme,
    layout: &Layout,
    matrix: &mut [u8],
    row: usize,
    bytes: &[u8],
) {
    let (panel, row, width) = (row / PANEL, row % PANEL, lines_per_plane(*scheme));
    let (planes, heads) = matrix.split_at_mut(layout.heads(panel).start);
    let planes: &mut [Line] = cast_slice_mut(&mut planes[..layout.heads(0).start]);
    let heads = heads.chunks_exact_mut(head_bytes(*scheme) * PANEL);
    let mut next: [_; MAX_PLANES] = from_fn(|plane| layout.strand(panel, plane).start / LINE_BYTES);
    let mut parts = Parts::EMPTY;
    for (head, block) in heads.zip(bytes.chunks_exact(scheme.bytes())) {
        format.split(block, &mut parts);
        let (scales, factors) = head.split_at_mut(scale_bytes(*scheme) * PANEL);
        for (term, &scale) in parts.scales[..scheme.terms].iter().enumerate() {
            match scheme.scale {
                Scale::Half => cast_slice_mut(scales)[term * PANEL + row] = scale,
                Scale::Power => scales[term * PANEL + row] = scale as u8,
            }
        }
        if let Some(field) = scheme.factors {
            let words = bits::pack(field.bits, &parts.factors[..scheme.factor_count()]);
            for (line, word) in cast_slice_mut::<_, Line>(factors).iter_mut().zip(words) {
                line[row] = word;
            }
        }
        for codes in parts.codes[..scheme.len].chunks_exact(BLOCK) {
            let mut deal = |words: &[u32]| {
                for (words, next) in words.chunks(width).zip(&mut next) {
                    for &word in words {
                        planes[*next][row] = word;
                        *next += 1;
                    }
                }
            };
            // The usual widths are unrolled even where the scheme is no constant.
            match scheme.codes.bits {
                4 => deal(&bits::pack(4, codes)[..4]),
                5 => deal(&bits::pack(5, codes)[..5]),
                bits => deal(&bits::pack(bits, codes)[..bits as usize]),
            }
        }
    }
}

/// One copy of [`pack`], for the formats that have none of their own. Were it given their schemes,
/// the compiler would make a copy for each.
#[inline(never)]
pub(super) fn pack_any(layout: &Layout, matrix: &mut [u8], row: usize, bytes: &[u8]) {
    if let Some(scheme) = &layout.format().scheme() {
        pack(layout.format(), scheme, layout, matrix, row, bytes);
    }
}

/// Only one row of a table is read for each token, so the formats share this code in the same way.
#[inline(never)]
pub(super) fn decode(layout: &Layout, matrix: &[u8], row: usize, values: &mut [f32]) {
    let Some(scheme) = &layout.format().scheme() else {
        return;
    };
    let (panel, row, width) = (row / PANEL, row % PANEL, lines_per_plane(*scheme));
    let heads = matrix[layout.heads(panel)].chunks_exact(head_bytes(*scheme) * PANEL);
    let (mut parts, mut lines, mut block) = (Parts::EMPTY, [&[0; PANEL]; 8], 0);
    for (head, values) in heads.zip(values.chunks_exact_mut(scheme.len)) {
        let (scales, factors) = head.split_at(scale_bytes(*scheme) * PANEL);
        for (term, scale) in parts.scales[..scheme.terms].iter_mut().enumerate() {
            *scale = match scheme.scale {
                Scale::Half => cast_slice(scales)[term * PANEL + row],
                Scale::Power => scales[term * PANEL + row].into(),
            };
        }
        for (line, stored) in lines.iter_mut().zip(cast_slice(factors)) {
            *line = stored;
        }
        let factors = &mut parts.factors[..scheme.factor_count()];
        bits::unpack(scheme.factor_bits(), &lines, row, factors);
        for codes in parts.codes[..scheme.len].chunks_exact_mut(BLOCK) {
            for (index, line) in lines[..scheme.codes.bits as usize].iter_mut().enumerate() {
                let plane = cast_slice(&matrix[layout.strand(panel, index / width)]);
                *line = &plane[block * width + index % width];
            }
            bits::unpack(scheme.codes.bits, &lines, row, codes);
            block += 1;
        }
        scheme.decode(&parts, values);
    }
}
