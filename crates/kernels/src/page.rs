//! The layout of the key-value cache.
//!
//! A page holds one head's keys and values for [`PAGE`] slots, as 16-bit codes with an `f32` scale
//! for each vector. Both lie as panels: keys with a slot to a row, and values with a slot to a
//! column. So attention is two ordinary products. As in a matrix, columns are dealt out to four
//! planes.

use bytemuck::{cast_slice, cast_slice_mut};

use crate::PANEL;
use crate::formats::float::Floats;
use crate::quantise::{ROUNDER, scale_for};
use crate::simd::QUAD;

/// Slots in a page.
pub const PAGE: usize = 256;

const SCALE_BYTES: usize = PAGE * size_of::<f32>();

type Column = [i16; PANEL];

/// The size of a page, a multiple of 64. All-zero bytes are a valid page.
pub const fn page_bytes(head_size: usize) -> usize {
    2 * SCALE_BYTES + key_bytes(head_size) + key_bytes(head_size.next_multiple_of(PANEL))
}

const fn key_bytes(head_size: usize) -> usize {
    PAGE * head_size * size_of::<i16>()
}

pub(crate) struct Page<'a> {
    pub(crate) key_scales: &'a [f32],
    pub(crate) value_scales: &'a [f32],
    /// For each `PANEL` slots, a column for each place in the head.
    keys: &'a [Column],
    /// For each `PANEL` places in the head, a column for each slot.
    values: &'a [Column],
}

impl<'a> Page<'a> {
    pub(crate) fn new(bytes: &'a [u8], head_size: usize) -> Self {
        let (scales, codes) = bytes.split_at(2 * SCALE_BYTES);
        let (key_scales, value_scales) = cast_slice(scales).split_at(PAGE);
        let (keys, values) = codes.split_at(key_bytes(head_size));
        Self {
            key_scales,
            value_scales,
            keys: cast_slice(keys),
            values: cast_slice(values),
        }
    }

    /// The keys of the `PANEL` slots at this index.
    pub(crate) fn keys(&self, panel: usize) -> Floats<'a, i16> {
        let stripes = self.keys.len() / (PAGE / PANEL) / QUAD;
        Floats::within(self.keys, panel * stripes..(panel + 1) * stripes)
    }

    /// The `PANEL` places at this index in the values of some whole quads of slots.
    pub(crate) fn values(&self, panel: usize, first_slot: usize, slots: usize) -> Floats<'a, i16> {
        let first = (panel * PAGE + first_slot) / QUAD;
        Floats::within(self.values, first..first + slots / QUAD)
    }
}

/// Where the column at this index lies, once they are dealt out.
#[inline(always)]
fn dealt(index: usize, columns: usize) -> usize {
    index % QUAD * (columns / QUAD) + index / QUAD
}

#[inline(always)]
pub(crate) fn store(page: &mut [u8], slot: usize, key: &[f32], value: &[f32]) {
    let (scales, codes) = page.split_at_mut(2 * SCALE_BYTES);
    let scales: &mut [f32] = cast_slice_mut(scales);
    let (keys, values) = cast_slice_mut::<_, Column>(codes).split_at_mut(PAGE / PANEL * key.len());

    let inverse;
    (scales[slot], inverse) = scale(key);
    for (index, &x) in (slot / PANEL * key.len()..).zip(key) {
        keys[dealt(index, keys.len())][slot % PANEL] = code(x * inverse);
    }

    let inverse;
    (scales[PAGE + slot], inverse) = scale(value);
    for (panel, part) in value.chunks(PANEL).enumerate() {
        let column = &mut values[dealt(panel * PAGE + slot, values.len())];
        for (place, &x) in column.iter_mut().zip(part) {
            *place = code(x * inverse);
        }
    }
}

/// Reads one slot of a page back, as attention sees it.
pub fn decode_slot(page: &[u8], slot: usize, key: &mut [f32], value: &mut [f32]) {
    let page = Page::new(page, key.len());
    for (index, x) in (slot / PANEL * key.len()..).zip(key) {
        let column = page.keys[dealt(index, page.keys.len())];
        *x = f32::from(column[slot % PANEL]) * page.key_scales[slot];
    }
    for (place, x) in value.iter_mut().enumerate() {
        let code =
            page.values[dealt(place / PANEL * PAGE + slot, page.values.len())][place % PANEL];
        *x = f32::from(code) * page.value_scales[slot];
    }
}

#[inline(always)]
fn scale(head: &[f32]) -> (f32, f32) {
    let magnitudes = head.iter().map(|x| x.abs().to_bits() as i32);
    scale_for(magnitudes.fold(0, i32::max), i16::MAX.into())
}

#[inline(always)]
fn code(scaled: f32) -> i16 {
    (scaled + ROUNDER).to_bits() as i16
}
