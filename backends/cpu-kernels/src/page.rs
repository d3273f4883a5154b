//! The layout of the key-value cache.
//!
//! A page holds one head's keys and values for [`PAGE`] slots, as integer codes under `f32` scales.
//! Both lie as panels: keys with a slot to a row, and values with a slot to a column. So attention
//! is two ordinary products. As in a matrix, columns are dealt out to four planes.

use core::ops::Range;

use bytemuck::{cast_slice, cast_slice_mut};

use crate::PANEL;
use crate::formats::float::{Floats, Value};
use crate::quantise::{ROUNDER, scale_for};
use crate::simd::QUAD;

/// Slots in a page.
pub const PAGE: usize = 256;

type Scales = [f32; PAGE];

/// What a page holds of each slot.
#[derive(Clone, Copy, Debug)]
pub struct Head {
    /// Values in a key, and in a value.
    pub size: usize,
    /// Whether codes have 8 bits, and not 16.
    pub narrow: bool,
    /// The most of a key's values that share a scale, a multiple of 4.
    pub key_group: usize,
}

impl Head {
    /// The size of a page, a multiple of 64. All-zero bytes are a valid page.
    pub const fn page_bytes(self) -> usize {
        let codes = PAGE * (self.size + self.size.next_multiple_of(PANEL));
        self.scale_bytes() + codes * if self.narrow { 1 } else { 2 }
    }

    /// Those of each group of the keys, and then those of the values.
    const fn scale_bytes(self) -> usize {
        (self.size.div_ceil(self.key_group) + 1) * size_of::<Scales>()
    }
}

pub(crate) trait Code: Value + Into<f32> {
    const LARGEST: f32;

    fn from_low_bits(bits: u32) -> Self;
}

impl Code for i16 {
    const LARGEST: f32 = Self::MAX as f32;

    #[inline(always)]
    fn from_low_bits(bits: u32) -> Self {
        bits as Self
    }
}

impl Code for i8 {
    const LARGEST: f32 = Self::MAX as f32;

    #[inline(always)]
    fn from_low_bits(bits: u32) -> Self {
        bits as Self
    }
}

pub(crate) struct Page<'a, C> {
    /// For each group.
    pub(crate) key_scales: &'a [Scales],
    pub(crate) value_scales: &'a Scales,
    /// For each `PANEL` slots, a column for each place in the head.
    keys: &'a [[C; PANEL]],
    /// For each `PANEL` places in the head, a column for each slot.
    values: &'a [[C; PANEL]],
}

impl<'a, C: Code> Page<'a, C> {
    pub(crate) fn new(bytes: &'a [u8], head: Head) -> Self {
        let (scales, codes) = bytes.split_at(head.scale_bytes());
        let scales: &[Scales] = cast_slice(scales);
        let (key_scales, value_scales) = scales.split_at(scales.len() - 1);
        let (keys, values) = cast_slice(codes).split_at(PAGE / PANEL * head.size);
        Self {
            key_scales,
            value_scales: &value_scales[0],
            keys,
            values,
        }
    }

    /// Some quads of the keys of the `PANEL` slots at this index.
    pub(crate) fn keys(&self, panel: usize, quads: Range<usize>) -> Floats<'a, C> {
        let first = panel * (self.keys.len() / (PAGE / PANEL) / QUAD);
        Floats::within(self.keys, first + quads.start..first + quads.end)
    }

    /// The `PANEL` places at this index in the values of some whole quads of slots.
    pub(crate) fn values(&self, panel: usize, first_slot: usize, slots: usize) -> Floats<'a, C> {
        let first = (panel * PAGE + first_slot) / QUAD;
        Floats::within(self.values, first..first + slots / QUAD)
    }

    fn decode(&self, group: usize, slot: usize, key: &mut [f32], value: &mut [f32]) {
        let first = slot / PANEL * key.len();
        for (place, x) in key.iter_mut().enumerate() {
            let code = self.keys[dealt(first + place, self.keys.len())][slot % PANEL];
            *x = code.into() * self.key_scales[place / group][slot];
        }
        for (place, x) in value.iter_mut().enumerate() {
            let column = self.values[dealt(place / PANEL * PAGE + slot, self.values.len())];
            *x = column[place % PANEL].into() * self.value_scales[slot];
        }
    }
}

/// Where the column at this index lies, once they are dealt out.
#[inline(always)]
fn dealt(index: usize, columns: usize) -> usize {
    index % QUAD * (columns / QUAD) + index / QUAD
}

#[inline(always)]
pub(crate) fn store<C: Code>(page: &mut [u8], head: Head, slot: usize, [key, value]: [&[f32]; 2]) {
    let (scales, codes) = page.split_at_mut(head.scale_bytes());
    let scales: &mut [Scales] = cast_slice_mut(scales);
    let columns: &mut [[C; PANEL]] = cast_slice_mut(codes);
    let (keys, values) = columns.split_at_mut(PAGE / PANEL * head.size);

    let mut index = slot / PANEL * head.size;
    for (group, scales) in key.chunks(head.key_group).zip(&mut *scales) {
        let inverse;
        (scales[slot], inverse) = scale::<C>(group);
        for &x in group {
            keys[dealt(index, keys.len())][slot % PANEL] = code(x * inverse);
            index += 1;
        }
    }

    let inverse;
    (scales[scales.len() - 1][slot], inverse) = scale::<C>(value);
    for (panel, part) in value.chunks(PANEL).enumerate() {
        let column = &mut values[dealt(panel * PAGE + slot, values.len())];
        for (place, &x) in column.iter_mut().zip(part) {
            *place = code(x * inverse);
        }
    }
}

/// Reads one slot of a page back, as attention sees it.
pub fn decode_slot(page: &[u8], head: Head, slot: usize, key: &mut [f32], value: &mut [f32]) {
    match head.narrow {
        true => Page::<i8>::new(page, head).decode(head.key_group, slot, key, value),
        false => Page::<i16>::new(page, head).decode(head.key_group, slot, key, value),
    }
}

/// Gives the offset in a page and the size of each scale and run of codes that a slot has.
#[inline(always)]
fn parts_of(head: Head, slot: usize, mut each: impl FnMut(usize, usize)) {
    let scales = (0..head.scale_bytes()).step_by(size_of::<Scales>());
    scales.for_each(|start| each(start + 4 * slot, 4));
    let code = if head.narrow { 1 } else { 2 };
    let (keys, values) = (PAGE / PANEL * head.size, head.size.div_ceil(PANEL) * PAGE);
    let at = |column: usize, place: usize| head.scale_bytes() + (column * PANEL + place) * code;
    for index in (slot / PANEL * head.size..).take(head.size) {
        each(at(dealt(index, keys), slot % PANEL), code);
    }
    for place in (0..head.size).step_by(PANEL) {
        let column = keys + dealt(place / PANEL * PAGE + slot, values);
        each(at(column, 0), PANEL.min(head.size - place) * code);
    }
}

/// Copies all that a page has of one slot to `packed`, which is just as large.
pub fn pack_slot(page: &[u8], head: Head, slot: usize, packed: &mut [u8]) {
    let mut done = 0;
    parts_of(head, slot, |at, len| {
        packed[done..done + len].copy_from_slice(&page[at..at + len]);
        done += len;
    });
}

/// The reverse of [`pack_slot`].
pub fn unpack_slot(page: &mut [u8], head: Head, slot: usize, packed: &[u8]) {
    let mut done = 0;
    parts_of(head, slot, |at, len| {
        page[at..at + len].copy_from_slice(&packed[done..done + len]);
        done += len;
    });
}

#[inline(always)]
fn scale<C: Code>(values: &[f32]) -> (f32, f32) {
    let magnitudes = values.iter().map(|x| x.abs().to_bits() as i32);
    scale_for(magnitudes.fold(0, i32::max), C::LARGEST)
}

#[inline(always)]
fn code<C: Code>(scaled: f32) -> C {
    C::from_low_bits((scaled + ROUNDER).to_bits())
}
