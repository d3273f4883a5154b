//! Reads the slots of a cache, which lie as `attention/cache.cuh` describes.

use tokenrail_plan::{Cache, CacheFormat, Slot};

/// Of one head in one slot.
pub(crate) fn entry_bytes(shape: Cache) -> usize {
    shape.slot_bytes() as usize / shape.heads
}

pub(crate) fn decode(shape: Cache, bytes: &[u8]) -> Slot {
    let (size, mut slot) = (shape.head_size, Slot::default());
    for entry in bytes.chunks_exact(entry_bytes(shape)) {
        let (codes, scales) = entry.split_at(2 * size * shape.format.code_bytes());
        let code = |i: usize| match shape.format {
            CacheFormat::Q16 => f32::from(i16::from_le_bytes(codes.as_chunks().0[i])),
            CacheFormat::Q8 => f32::from(codes[i].cast_signed()),
        };
        let scale = |i: usize| f32::from_le_bytes(scales.as_chunks().0[i]);
        let key = (0..size).map(|i| code(i) * scale(i / shape.format.key_group()));
        slot.key.extend(key);
        let value = (0..size).map(|i| code(size + i) * scale(shape.key_scales()));
        slot.value.extend(value);
    }
    slot
}
